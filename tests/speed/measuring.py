"""Running a command in an empty folder under the rig's `measure.py`."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.servers import RIG

PYTEST = (sys.executable, "-m", "pytest")


def environment():
    """With bytecode cached, as it is for users."""
    return {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}


def measured(*command, expect=(0,), says="", env=None):
    """Wall and CPU seconds, and peak memory."""
    env = environment() | (env or {})
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log")
        wrapped = [sys.executable, RIG / "measure.py", "--log", log, "--", *command]
        figures = json.loads(subprocess.run(wrapped, cwd=folder, env=env, check=True, capture_output=True).stdout)
        assert figures["exit"] in expect, log.read_text()
        assert says in log.read_text(), log.read_text()
        return figures


def medians(repeats, **commands):
    """The median figures of each command. They take turns, so that a change in load falls on all alike."""
    rounds = [{name: command() for name, command in commands.items()} for _ in range(repeats)]
    return {
        name: {figure: statistics.median(one[name][figure] for one in rounds) for figure in rounds[0][name]}
        for name in commands
    }
