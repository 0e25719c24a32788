"""Time in which the harness is stopped, as by Ctrl-Z or a paused virtual machine, is not the agent's."""

import signal
import threading
import time

import pytest

from tests.faults import worlds
from tests.faults.service import Case, Service
from tests.support.project import wait_for

LIMIT_SECONDS = 3
LIMIT = f"--bench-param=time_limit={LIMIT_SECONDS}"
GROUNDING_AGENT = """
import pathlib, time

def locate(screen):
    pathlib.Path("started").touch()
    while not pathlib.Path("stopped").exists():
        time.sleep(0.01)
    screen.attempt.load(screen.attempt.save("note.txt", "A worker must ask its controller for this."))
    return 50, 72
"""
WAYS_TO_STOP = pytest.mark.parametrize(
    ("workers", "group"), [("-n0", False), ("-n2", False), ("-n2", True)], ids=["alone", "controller", "all"]
)


def stop_past_the_limit(running, group, once_stopped):
    running.send(signal.SIGSTOP, group=group)
    once_stopped()
    time.sleep(LIMIT_SECONDS + 0.5)
    running.send(signal.SIGCONT, group=group)
    return running.wait()


def statuses(project):
    return [result["status"] for result in project.results().values()]


@WAYS_TO_STOP
def test_a_phone_episode_goes_on(request, project, scripted, workers, group):
    world, asked, stopped = worlds.AndroidWorld(request), threading.Event(), threading.Event()
    world.faults["held"] = lambda: asked.set() or stopped.wait(120)
    service = Service(world, [Case("held", 1, solves=True), Case("none", 9, solves=True)])
    args = *world.lay(2)[1], *scripted(service).flags, "--bench-param=action_pause=0"
    running = project.start(*args, LIMIT, workers, "--bench-out=run")
    wait_for(asked.is_set)
    run = stop_past_the_limit(running, group, stopped.set)
    assert (statuses(project), set(service.answered.values())) == (["PASSED"] * 2, {1}), run
    assert [result for result in project.results().values() if "cut_short" in result["details"]] == []


@WAYS_TO_STOP
def test_a_grounding_agent_goes_on(project, workers, group):
    project.write("mine.py", GROUNDING_AGENT)
    args = "--bench=osworld-g", "--bench-demo", "--bench-agent=mine:locate", "-kmail-0"
    running = project.start(*args, LIMIT, workers, "--bench-out=run")
    wait_for((project.path / "started").exists)
    run = stop_past_the_limit(running, group, (project.path / "stopped").touch)
    assert statuses(project) == ["PASSED"], run
