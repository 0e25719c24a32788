"""`breakpoint()` in an agent, answered at a real terminal."""

import contextlib
import os
import pty
import threading

import pytest

from tests.support.project import wait_for

GROUNDING = "--bench=osworld-g", "--bench-demo", "--bench-agent=mine.py:solve", "--bench-param=limit=6"
BAR = b"\x1b7"  # saving the cursor, with which each drawing of the progress bar begins
ALL_AT_ONCE = """
import asyncio, time

{kind} solve(screen):
    {pause}  # so that every thread has started
    breakpoint()
    return 1, 1
"""


class Terminal:
    def __init__(self, project, *args):
        self._ours, theirs = pty.openpty()
        self.process = project.start("--bench-out=run", *args, env={"TERM": "xterm", "CI": ""}, terminal=theirs).process
        os.close(theirs)
        self.shown = b""
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        with contextlib.suppress(OSError):
            while chunk := os.read(self._ours, 65536):
                self.shown += chunk

    def answer(self, prompt, text):
        """Type at the prompt with this number."""
        wait_for(lambda: self.shown.count(b"(Pdb)") >= prompt)
        os.write(self._ours, f"{text}\n".encode())

    def close(self):
        os.close(self._ours)


@pytest.fixture
def terminal(project):
    with contextlib.ExitStack() as stack:
        yield lambda *args: stack.enter_context(contextlib.closing(Terminal(project, *args)))


@pytest.mark.parametrize(("kind", "pause"), [("def", "time.sleep(1)"), ("async def", "await asyncio.sleep(1)")])
def test_one_debugger_is_open_at_a_time_and_no_bar_covers_it(project, terminal, kind, pause):
    project.write("mine.py", ALL_AT_ONCE.format(kind=kind, pause=pause))
    run = terminal(*GROUNDING)
    run.answer(1, "p time.sleep(1.5), screen.size")
    wait_for(lambda: b"(None, (" in run.shown)
    assert run.shown.count(b"PDB set_trace") == 1
    assert BAR not in run.shown.partition(b"(Pdb)")[2]
    for prompt in range(2, 8):
        run.answer(prompt, "continue")
    assert (run.process.wait(120), project.metrics()["complete"]) == (1, True)


@pytest.mark.parametrize("concurrency", [1, 16])
def test_quitting_the_debugger_ends_the_run_and_scores_nothing(project, terminal, concurrency):
    project.write("mine.py", ALL_AT_ONCE.format(kind="def", pause="time.sleep(1)"))
    run = terminal(*GROUNDING, f"--bench-concurrency={concurrency}")
    run.answer(1, "quit")
    assert (run.process.wait(120), project.metrics()["not_run"]) == (2, 6)


def test_time_in_the_debugger_is_not_the_agents(project, terminal):
    project.write("mine.py", "def solve(episode):\n    breakpoint()\n    return")
    args = "--bench=androidworld", "--bench-demo", "--bench-agent=mine.py:solve", "-kCameraSnap_0"
    run = terminal(*args, "--bench-param=time_limit=3")
    run.answer(1, "import time; time.sleep(4)")
    run.answer(2, "continue")
    run.process.wait(120)
    assert project.results()["CameraSnap_0"]["details"]["ended"] == "stopped"


def test_under_an_ides_debugger_predictions_are_made_one_at_a_time(project):
    project.write("pydevd.py", "import sys\ndef trace(*_): pass\ndef pytest_collection_finish(): sys.settrace(trace)")
    project.write(
        "mine.py", "import threading\ndef solve(screen): print(threading.current_thread().name, file=open('in', 'a'))"
    )
    project.pytest(*GROUNDING, "-ppydevd")
    assert (project.path / "in").read_text().split() == ["MainThread"] * 6
