"""Running git on this machine."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

# A git hook sets these, and they would point our commands at another repository or change their output.
_NOT_INHERITED = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_DIFF_OPTS")
_NO_HOUSEKEEPING = ("gc.auto=0", "maintenance.auto=false")


def run_git(
    *words: str,
    cwd: Path | None,
    timeout: float | None,
    settings: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
    stdin: bytes = b"",
) -> subprocess.CompletedProcess[bytes]:
    """Run git with no prompts and no background work. `settings` are `NAME=VALUE` entries for its config.

    The caller checks the exit status. Raises `OSError` if git cannot start, and `subprocess.TimeoutExpired`.
    """
    options = [word for setting in (*_NO_HOUSEKEEPING, *settings) for word in ("-c", setting)]
    variables = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
    variables |= {"GIT_TERMINAL_PROMPT": "0", **(env or {})}
    command = ["git", *options, *words]
    return subprocess.run(command, cwd=cwd, env=variables, input=stdin, capture_output=True, timeout=timeout)
