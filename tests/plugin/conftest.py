import textwrap

import pytest

SUITE = """
import os, pathlib, signal, time
import pytest
from pytest_agentbench import *

class Own(Benchmark):
    name = "own"

    def load(self):
        return [Task(id=name, categories=("first" if i < 2 else "rest",)) for i, name in enumerate({tasks!r})]
{methods}

def note(text):
    with open("notes", "a") as file:
        print(text, file=file)

def hang_until_timeout():
    if signal.getitimer(signal.ITIMER_REAL)[0]:  # pytest's timer is running, and need not run its full length
        signal.setitimer(signal.ITIMER_REAL, 0.01)
    time.sleep(60)

@pytest.fixture
def device(task):
    note(f"up {{task.id}}")
    yield
    note(f"down {{task.id}}")
    if task.id.startswith("dirty"):
        raise InfraError("clean-up failed")

@benchmark(Own)
def test_own(task, attempt, {fixtures}):
{body}
"""


@pytest.fixture
def own(project):
    """Write a suite of the user's whose test has this body. Returns the arguments that run it."""

    def write(body, tasks="abcd", fixtures="device", methods=""):
        body, methods = (textwrap.indent(textwrap.dedent(text), "    ") for text in (body, methods))
        project.write("test_own.py", SUITE.format(tasks=list(tasks), body=body, fixtures=fixtures, methods=methods))
        return "--bench=own", "--bench-out=run"

    return write


@pytest.fixture
def notes(project):
    return lambda: (project.path / "notes").read_text().splitlines() if (project.path / "notes").exists() else []
