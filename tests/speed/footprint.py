"""How many of the package's files run code in one grounding attempt, and in one step on a phone."""

import contextlib
import json
import subprocess

from tests.speed.measuring import PYTEST, environment
from tests.support.servers import RigServer, make_grounding_data

# It keeps the last whole stretch, so that nothing is counted which is done only once in a run.
PLUGIN = """
import json, pathlib, sys, threading
import pytest, pytest_agentbench
from pytest_agentbench.benchmarks.androidworld import Episode

PACKAGE, files, stretches, act = str(pathlib.Path(pytest_agentbench.__file__).parent), set(), [], Episode.act

def profile(frame, event, _):
    if event == "call" and frame.f_code.co_filename.startswith(PACKAGE):
        if threading.current_thread().name not in ("progress", "live page", "clock"):
            files.add(frame.f_code.co_filename.removeprefix(PACKAGE + "/"))

def cut():
    stretches.append(sorted(files))
    files.clear()

def act_and_cut(*args, **kwargs):
    result = act(*args, **kwargs)
    cut()
    return result

Episode.act = act_and_cut
sys.setprofile(profile), threading.setprofile(profile)

def pytest_runtest_logfinish():
    cut()

def pytest_sessionfinish():
    pathlib.Path("files.json").write_text(json.dumps(stretches[2]))
"""


def rows(folder, _):
    for work, files in footprints(folder).items():
        yield f"Files whose code runs in {work}", len(files), None, None


def footprints(folder):
    make_grounding_data(folder, "--records=8", "--images=4")
    (folder / "counting.py").write_text(PLUGIN)
    with (
        contextlib.closing(RigServer("model", "--data", folder / "osworld_g")) as model,
        contextlib.closing(RigServer("device", "--taps", 5)) as device,
    ):
        grounding = "--bench=osworld-g", f"--bench-data={folder}", "--bench-concurrency=1"
        phone = "--bench=androidworld", f"--bench-param=server_urls={device.url}", "--bench-param=action_pause=0"
        return {
            "a grounding attempt": files_of(folder, *grounding, *model.flags, "--bench-param=agent_profile=qwen3vl"),
            "a phone step": files_of(folder, *phone, *model.flags, "--bench-param=sample_ids=CameraTakePhoto_0"),
        }


def files_of(folder, *flags):
    done = subprocess.run(
        [*PYTEST, "-pcounting", *flags], cwd=folder, env=environment(), capture_output=True, text=True
    )
    assert " passed" in done.stdout, done
    return json.loads((folder / "files.json").read_text())
