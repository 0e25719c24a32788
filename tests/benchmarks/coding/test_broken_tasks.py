"""A 0 stands only if the task can be passed here."""

import os
import shlex
import shutil
import time

import pytest

from pytest_agentbench.benchmarks.coding.trial import PASS_KEPT_SECONDS, TaskHistory
from tests.benchmarks.coding.android_bench import quick
from tests.benchmarks.coding.harbor.conftest import harbor  # noqa: F401
from tests.benchmarks.coding.harbor.samples import OFFLINE, reward_if

# A fault that no file, image or setting shows, as when the host of the test runner is down.
OUTAGE = """
import os
from pytest_agentbench.benchmarks.coding.harbor.verifier import Verifier

def run(self, command, seconds, run=Verifier._run):
    return run(self, "echo 0 >/logs/verifier/reward.txt" if "OUTAGE" in os.environ else command, seconds)

Verifier._run = run
"""
NEVER = {"tests/test.sh": reward_if("false")}


def blames(results):
    return {name: result["blame"] for name, result in results.items()}


def checked(project):
    """The task of each attempt that verified the solution."""
    return sorted(path.parts[-4] for path in project.path.glob("run/details/*/*/*/artifacts/solved"))


def resume_with(project, run, words):
    """Add them to the command that the run printed."""
    command = shlex.split(run.text.partition("To finish the run: ")[2].splitlines()[0])
    return project.pytest(*(word for word in command if word.startswith("-") and word != "-m"), *words)


@pytest.mark.docker
def test_a_broken_task_is_named_and_a_resume_leaves_it_out(harbor, project):  # noqa: F811
    harbor.task("broken", files=NEVER)
    harbor.task("sound")
    harbor.task("unselected")
    agent = {"broken": "touch done", "sound": "true"}
    results = harbor.run("--bench-runs=2", "--bench-param=limit=2", "-n2", agent=agent)
    assert blames(results) == {"broken": "infra", "broken-run2": "infra", "sound": "agent", "sound-run2": "agent"}
    assert (checked(project), project.metrics()["complete"]) == (["broken", "sound"], False)
    offer = "--bench-param exclude_ids=broken"
    assert f"edit it and use `agentbench rescore`, or resume with {offer} " in harbor.outcome.text

    paid = harbor.agent_runs()
    resume_with(project, harbor.outcome, ["--bench-param=exclude_ids=sound"]).refused("has a score: sound")
    resumed = resume_with(project, harbor.outcome, offer.split())
    assert [project.metrics()[name] for name in ("planned", "errors", "complete")] == [2, 0, True], resumed
    for text in (resumed.text, project.agentbench("report", "run/junit.xml").text):
        assert "1 of 2 tasks" in text
        assert "Left out, because the user excluded it on a resume: broken." in text
    assert harbor.agent_runs() == paid


@pytest.mark.docker
def test_work_is_scored_once_the_fault_is_mended_and_no_agent_is_paid_meanwhile(harbor, project, docker):  # noqa: F811
    project.write("conftest.py", OUTAGE)
    harbor.task("one")
    args, agent = ["--bench-runs=2"], {"one": "touch done"}
    assert set(blames(harbor.run(*args, agent=agent, env={"OUTAGE": ""})).values()) == {"infra"}, harbor.outcome
    assert harbor.agent_runs() == ["one"]
    resume_with(project, harbor.outcome, ["--bench-param=exclude_ids=one"]).refused("No task is left without one")
    results = harbor.run(*args, "--bench-resume", agent=agent)
    assert [(result["score"], "retries" in result) for result in results.values()] == [(1, False)] * 2, harbor.outcome
    assert (harbor.agent_runs(), docker.work_images()) == (["one", "one"], [])


@pytest.mark.docker
def test_a_pass_is_remembered_for_the_same_task_and_limits(harbor, project):  # noqa: F811
    def check(*params, agent="noop"):
        shutil.rmtree(project.path / "run", ignore_errors=True)
        harbor.run(*(f"--bench-param={param}" for param in params), agent=agent)
        assert project.metrics()["complete"], harbor.outcome
        return checked(project)

    harbor.task("one")
    assert check(agent="oracle") == []
    assert check("step_limit=3") == []
    assert check("memory_mb=300") == ["one"]
    assert check("memory_mb=300") == []
    harbor.task("one", files={"tests/more": ""})
    assert check() == ["one"]


@pytest.mark.docker
def test_the_failures_that_stand(harbor, project):  # noqa: F811
    harbor.task("no-solution", files=NEVER | {"solution/solve.sh": None})
    harbor.task("graded", files={"tests/test.sh": "echo 0.$(ls | wc -l) >/logs/verifier/reward.txt"})
    harbor.task("slow-solution", files={"solution/solve.sh": "sleep 1; touch done"})
    results = harbor.run("--bench-param=time_limit=0.5", agent="noop")
    assert {name: (result["blame"], *result["flags"]) for name, result in results.items()} == {
        "no-solution": ("agent", "failure_not_checked"),
        "graded": ("agent", "solution_falls_short"),
        "slow-solution": ("agent",),
    }, harbor.outcome
    assert "1 attempt: the failure was not checked" in harbor.outcome.text


@pytest.mark.docker
def test_the_oracles_failure_is_a_plain_one(harbor, project):  # noqa: F811
    harbor.task("one", files=NEVER)
    assert (blames(harbor.run()), checked(project)) == ({"one": "agent"}, [])


@pytest.mark.docker
def test_a_0_without_a_verification_waits_for_the_check_and_earns_no_second_try(harbor, project):  # noqa: F811
    project.write("conftest.py", OUTAGE)
    harbor.task("one", OFFLINE)
    args, agent = ["--bench-param=on_agent_limit=zero"], {"another": ""}  # so it crashes
    assert blames(harbor.run(*args, agent=agent, env={"OUTAGE": ""})) == {"one": "infra"}, harbor.outcome
    assert blames(harbor.run(*args, "--bench-resume", agent=agent)) == {"one": "agent"}, harbor.outcome
    assert harbor.agent_runs() == ["one"]


@pytest.mark.docker
def test_android_bench_leaves_a_broken_task_out_by_its_list(project, docker):
    quick.write_task(project.path / "tasks", "broken", hidden={"app/src/test/fixed.sh": "false\n"})
    quick.write_task(project.path / "tasks", "sound")
    project.write("idle.py", "def solve(workspace): pass")
    run = project.pytest(*quick.flags(docker.image, test_attempts=1), "--bench-agent=idle:solve")
    statuses = {name: result["status"] for name, result in project.results().items()}
    assert statuses == {"broken": "INFRA_FAILURE", "sound": "AGENT_NO_PATCH"}, run
    assert "exclude_list=FILE" in run.text
    project.write("broken.txt", "broken\n")
    resumed = resume_with(project, run, ["--bench-param=exclude_list=broken.txt"])
    assert (project.metrics()["complete"], list(project.metrics()["left_out"])) == (True, ["broken"]), resumed


def test_a_pass_outranks_a_broken_solution_until_it_is_old(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    history = TaskHistory("here")
    history.note("passed")
    history.note("broken")
    assert (history.has_pass, history.was_broken, TaskHistory("there").has_pass) == (True, False, False)
    (passed,) = tmp_path.glob("**/*.passed")
    os.utime(passed, (long_ago := time.time() - PASS_KEPT_SECONDS - 1, long_ago))
    assert (history.has_pass, history.was_broken) == (False, True)


def test_without_a_cache_nothing_is_remembered(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    (history := TaskHistory("here")).note("passed")
    assert (history.has_pass, history.was_broken) == (False, False)
