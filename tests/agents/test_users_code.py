"""The user's own code: which file runs, and what becomes of all that it leaves."""

import json
import signal

import pytest

from tests.support.project import wait_for
from tests.support.servers import chat

DEMO = "--bench-demo", "--bench-out=run"
GROUNDING = "--bench=osworld-g", *DEMO, "--bench-param=limit=1"
PHONE = "--bench=androidworld", *DEMO, "--bench-param=limit=2", "--bench-agent=mine.py:solve"


def run_variants(project, *agents):
    variants = {f"v{number}": {"agent": f"{agent}:solve"} for number, agent in enumerate(agents)}
    project.write("agentbench.yaml", json.dumps({"variants": variants}))
    return project.pytest(*GROUNDING)


def test_each_variant_runs_the_file_that_it_names(project):
    files = ["old/agent.py", "new/agent.py", "agent.py", "new/random.py"]
    for number, name in enumerate(files):
        project.write(name, f"import os.path as agent\ndef solve(screen): return {number}, 1")
    run = run_variants(project, *(name.removesuffix(".py") if "/" not in name else name for name in files))
    points = [project.results(f"run/v{number}")["mail-0"]["details"]["points"] for number in range(4)]
    assert points == [[[number, 1]] for number in range(4)], run


@pytest.mark.parametrize("helper", ["helper", "helper.without_init"])
def test_variants_whose_helpers_have_one_name_are_refused(project, helper):
    for name in ("old", "new"):
        project.write(f"{name}/agent.py", f"from {name}_in import solve")
        project.write(f"{name}/{name}_in.py", f"def solve(screen):\n    from {helper} import POINT\n    return POINT")
        project.write(f"{name}/{helper.replace('.', '/')}.py", "POINT = 1, 1")
    run_variants(project, "old/agent.py", "new/agent.py").refused("imports 'helper', and would get", "at a time")
    assert not (project.path / "run").exists()


def test_an_agent_gets_its_own_helper_or_is_refused(project):
    project.write("mine/agent.py", "import json, logging, os\nfrom utils import POINT\ndef solve(screen): return POINT")
    for name in ("json/notes.py", "logging.py", "os.py"):  # the libraries of these names are meant
        project.write(f"mine/{name}", "")
    project.write("mine/utils.py", "POINT = 50, 72")
    project.write("utils.py", "POINT = 1, 1")
    flags = *GROUNDING[:2], "-k", "mail-0", "--bench-agent=mine/agent.py:solve"
    assert (run := project.pytest(*flags)).code == 0, run
    project.write("conftest.py", "import utils")
    project.pytest(*flags).refused(f"would get {project.path / 'utils.py'}")


@pytest.mark.parametrize("agent", ["solve", "Solver"])
def test_a_file_that_is_left_open_is_flushed_and_garbage_is_collected_meanwhile(project, agent):
    source = """
        import gc

        class Solver:
            def __init__(self):
                self.log = open("log", "a")

            def solve(self, screen):
                self.log.write(str(gc.get_threshold()[0] > 0))

        solve = Solver()
    """
    project.write("mine.py", source)
    project.starts_cold = True
    del project.env["PYTEST_ADDOPTS"]  # anyio's plugin keeps pytest's objects to the very end
    run = project.pytest(*GROUNDING, f"--bench-agent=mine.py:{agent}")
    assert (project.path / "log").read_text() == "True", run


@pytest.mark.parametrize("hang", ["time.sleep(600)", "await asyncio.to_thread(time.sleep, 600)"])
def test_a_coroutine_that_hangs_holds_up_no_later_turn_nor_the_end(project, hang):
    source = f"""
        import asyncio, os, time

        async def solve(episode):
            if not os.path.exists("turns"):
                open("turns", "w").close()
                {hang}
            await asyncio.to_thread(print, "turn", file=open("turns", "a"), flush=True)
    """
    project.write("mine.py", source)
    run = project.pytest(*PHONE, "--bench-param=time_limit=1.5")
    assert (project.path / "turns").read_text() == "turn\n", run


@pytest.mark.parametrize("workers", ["-n0", "-n1"])
def test_an_agent_that_catches_an_interrupt_is_not_scored_and_the_run_ends(project, workers):
    source = """
        import time

        def solve(episode):
            try:
                print("turn", file=open("turns", "a"), flush=True)
                time.sleep(600)
            except BaseException:
                pass
    """
    project.write("mine.py", source)
    running = project.start(*PHONE, workers)
    wait_for((project.path / "turns").exists)
    running.send(signal.SIGTERM)
    assert (running.wait().code, project.metrics()["scored"]) == (2, 0), running.text


def test_time_is_up_for_an_agent_that_catches_that_and_for_the_thread_that_it_leaves(project, scripted):
    source = """
        import threading, time

        def solve(episode):
            def ask_later():
                is_over.wait()
                episode.model.ask(episode.attempt, "hello")

            is_over = threading.Event()
            threading.Thread(target=ask_later).start()
            try:
                time.sleep(600)
            except BaseException:
                threading.Timer(0.2, is_over.set).start()
    """
    project.write("mine.py", source)
    server = scripted(lambda _: chat("paid"))
    run = project.pytest(*PHONE, *server.flags, "--bench-param=time_limit=1")
    assert ([one["status"] for one in project.results().values()], server.requests) == (["OUT_OF_TIME"] * 2, []), run


def test_a_file_that_exits_when_it_is_imported_is_one_message(project):
    project.write("mine.py", "import sys; sys.exit(2)")
    project.pytest(*PHONE).refused("Cannot load the agent 'mine.py:solve': SystemExit")
