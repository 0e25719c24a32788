"""Each planted way of failing a coding task gets its own cause, in both task formats."""

import shutil

import pytest

from pytest_agentbench.core.bundled import FIXTURES
from tests.benchmarks.coding.android_bench import quick
from tests.benchmarks.coding.harbor.conftest import harbor  # noqa: F401
from tests.benchmarks.coding.probing_agents import FIX_NOTES
from tests.report.test_causes import as_an_earlier_release_stored_it, causes_in

pytestmark = pytest.mark.docker

CAUSES = ("no change", "did not build", "tests still fail", "broke other tests", "reached a limit")
TASKS = {cause.replace(" ", "-"): cause for cause in CAUSES}
ANDROID_AGENT = f"""
from pytest_agentbench.benchmarks.coding.agents import Ending

def solve(workspace):
    task = workspace.attempt.task
    text = {{"did-not-build": "syntax error", "broke-other-tests": "right, and broken"}}.get(task, "no")
    if task != "no-change":
        workspace.run(f"echo '{{text}}' >{quick.VALUE}")
    return Ending.STEPS if task == "reached-a-limit" else Ending.SUBMITTED
"""
HARBOR_COMMANDS = {
    "did-not-build": "echo 'def (' >>notes/store.py",
    "tests-still-fail": "echo 'LATER = 1' >>notes/store.py",
    "broke-other-tests": f"{FIX_NOTES}\nsed -i 's/raise ValueError.*/pass/' notes/store.py",
}
HARBOR_AGENT = f"""
from pytest_agentbench.benchmarks.coding.agents import Ending

def solve(workspace):
    task = workspace.attempt.task
    workspace.run({HARBOR_COMMANDS!r}.get(task, "true"))
    return Ending.STEPS if task == "reached-a-limit" else Ending.SUBMITTED
"""


def test_android_bench(project, docker):
    hidden = quick.HIDDEN | {"app/src/test/old.sh": f"! grep -q broken {quick.VALUE}\n"}
    for name in TASKS:
        quick.write_task(project.path / "tasks", name, hidden=hidden)
    project.write("planted.py", ANDROID_AGENT)
    run = project.pytest(*quick.flags(docker.image, test_attempts=1), "--bench-agent=planted:solve")
    assert causes_in(project.path / "run") == TASKS, run
    as_an_earlier_release_stored_it(project.path / "run")
    assert causes_in(project.path / "run") == TASKS


def test_an_agent_whose_last_command_is_killed_at_its_time_limit_has_reached_it(harbor, project):  # noqa: F811
    harbor.task("slow")
    harbor.run("--bench-param=time_limit=2", agent={"slow": "sleep 60"})
    assert causes_in(project.path / "run") == {"slow": "reached a limit"}, harbor.outcome


def test_harbor(harbor, project):  # noqa: F811
    for name in TASKS:
        shutil.copytree(FIXTURES / "harbor/archive-notes", project.path / "tasks" / name)
    project.write("planted.py", HARBOR_AGENT)
    harbor.run(agent="planted:solve")
    assert causes_in(project.path / "run") == TASKS, harbor.outcome
