"""What happens between the end of a coding agent's work and its verdict."""

import signal

import pytest

from tests.benchmarks.coding.android_bench.models import SUBMIT, bash, following
from tests.faults import worlds
from tests.faults.service import Case, Service
from tests.support.project import wait_for

pytestmark = pytest.mark.docker
WORLDS = [worlds.AndroidBench, worlds.Harbor]
CTRL_C_AS_A_REPLY_IS_COUNTED = """
import os, signal
from pytest_agentbench.core.attempt import Attempt

def spend(attempt, *args, spend=Attempt.spend, **kwargs):
    spend(attempt, *args, **kwargs)
    if str(attempt.usage.calls) == os.environ.get("LAST_REPLY"):
        os.killpg(0, signal.SIGINT)

Attempt.spend = spend
"""


@pytest.mark.parametrize("kind", WORLDS)
@pytest.mark.parametrize("moment", ["as it submits", "in the verifier"])
def test_ctrl_c_after_the_agent_has_submitted(kind, moment, request, project, scripted, docker):
    world = kind(request)
    world.check = f"touch /tmp/verifying; sleep 2; {world.check}"
    service = Service(world, [Case("none", 9, solves=True)])
    project.write("conftest.py", CTRL_C_AS_A_REPLY_IS_COUNTED)
    env = {"LAST_REPLY": "3"} if moment == "as it submits" else {}
    running = project.start(*world.lay(1)[1], *scripted(service).flags, "--bench-out=run", env=env)
    if not env:
        wait_for(lambda: any('"checkpoint"' in line for line in _journal(project)))
        running.send(signal.SIGINT)
    run = running.wait()
    assert "INCOMPLETE" in run.text, run
    assert project.finish(run).code == 0
    assert list(service.answered.values()) == [1, 1, 1]
    assert docker.work_images() == []


def test_ctrl_c_with_a_reply_that_does_not_submit_ends_the_run_there(request, project, scripted):
    world = worlds.AndroidBench(request)
    service = Service(world, [Case("none", 9, solves=True)])
    project.write("conftest.py", CTRL_C_AS_A_REPLY_IS_COUNTED)
    run = project.pytest(*world.lay(1)[1], *scripted(service).flags, env={"LAST_REPLY": "1"})
    assert "INCOMPLETE" in run.text, run
    assert list(service.answered.values()) == [1]


def _journal(project):
    path = project.path / "run/journal.jsonl"
    return path.read_text().splitlines() if path.exists() else []


@pytest.mark.parametrize("kind", WORLDS)
def test_a_short_key_within_the_work_does_not_change_what_is_verified(kind, request, project, scripted):
    world = kind(request)
    world.check = f"grep -qx +123456''7890 {world.file}"
    server = scripted(following(bash(f"mkdir -p app/src/main; echo +1234567890 >{world.file}"), SUBMIT))
    run = project.pytest(*world.lay(1)[1], *server.flags, "--bench-out=run", env={"MODEL_API_KEY": "12345678"})
    assert run.code == 0, run
    assert not [path for path in project.path.glob("run/**/*.*") if b"12345678" in path.read_bytes()]


@pytest.mark.parametrize("kind", WORLDS)
def test_an_agent_that_hangs_has_its_work_scored(kind, request, project):
    world = kind(request)
    work = f"mkdir -p app/src/main; (echo line; echo line) >>{world.file}"
    project.write("hanging.py", f"import time\ndef solve(workspace):\n    workspace.run({work!r})\n    time.sleep(600)")
    run = project.pytest(
        *world.lay(1)[1], "--bench-agent=hanging:solve", "--bench-param=time_limit=4", "--bench-out=run"
    )
    (result,) = project.results().values()
    assert (result["correct"], result["details"]["cut_short"]["status"]) == (True, "OUT_OF_TIME"), run


def test_the_image_of_work_that_was_never_scored_is_kept_until_it_is_cleaned_up(request, project, docker):
    world = worlds.Harbor(request)
    world.check = "echo no emulator >/logs/verifier/infra-error.txt"
    project.write("idle.py", "def solve(workspace): pass")
    project.pytest(*world.lay(1)[1], "--bench-agent=idle:solve", "--bench-param=max_reruns=0")
    assert "Left image agentbench-work:" in project.agentbench("cleanup").text
    assert "Removed image" in project.agentbench("cleanup", "--kept").text
    assert docker.work_images() == []
