"""Refusals before a run, and `agentbench validate`."""

import contextlib
import os
import shutil

import pytest

from pytest_agentbench.core.bundled import FIXTURES
from pytest_agentbench.core.errors import SetupError
from tests.benchmarks.coding.harbor.support import write_task
from tests.support.benches import make_bench
from tests.support.project import ROOT

RUN = ["--bench=harbor", "--bench-param=tasks_dir=tasks", "--bench-agent=noop"]
VALIDATE = ["validate", "harbor", "--param=tasks_dir=tasks"]
SCORED = 'weights = { functional = 1 }\nchecks = [{ kind = "reward", component = "functional" }]'
JUDGED = 'weights = { visual = 1 }\nchecks = [{ kind = "accessibility", component = "visual", file = "a" }]'


def test_without_tasks(project):
    project.pytest("--bench=harbor", "--bench-agent=noop").refused("tasks_dir=DIR", "--bench-demo")


def test_no_model_is_paid_for_an_empty_instruction(project):
    write_task(project.path / "tasks/blank", files={"instruction.md": " \n"})
    model = ["--bench-model=any", "--bench-base-url=http://127.0.0.1:9"]
    project.pytest(*RUN[:2], *model).refused("instruction.md is empty")


def test_the_two_kinds_of_score_do_not_run_together(project):
    write_task(project.path / "tasks/plain")
    write_task(project.path / "tasks/scored", files={"tests/scoring.toml": SCORED})
    project.pytest(*RUN).refused("cannot be pooled", "scoring=android-bench-2")
    listed = project.pytest(*RUN, "--bench-param=scoring=android-bench-2", "--collect-only", "-q")
    assert ("[scored]" in listed.text, "[plain]" in listed.text) == (True, False)


@pytest.mark.docker
def test_the_two_kinds_of_score_do_not_merge_or_compare(harbor, project):
    harbor.task("one", files={"tests/scoring.toml": SCORED})
    assert harbor.run()["one"]["correct"]
    shutil.move(project.path / "run", project.path / "by-rubric")
    assert harbor.run("--bench-param=scoring=reward")["one"]["correct"]
    project.agentbench("compare", "run", "by-rubric").refused("scored_by")
    project.agentbench("report", "run", "by-rubric").refused("scored_by")


def test_a_judge_is_needed_and_does_not_get_the_agents_key(project):
    write_task(project.path / "tasks/one", files={"tests/scoring.toml": JUDGED})
    project.pytest(*RUN).refused("judge.name=MODEL")
    judge = ["--bench-param=judge.name=judge", "--bench-param=judge.base_url=http://127.0.0.1:9"]
    project.pytest(*RUN, *judge, env={"MODEL_API_KEY": "the-agents-key"}).refused("judge.api_key_env")


@pytest.mark.parametrize(("agent", "is_lent"), [("model", True), ("claude-code", False), ("noop", False)])
def test_only_the_built_in_agents_key_is_known_to_be_for_the_judges_service(tmp_path, monkeypatch, agent, is_lent):
    monkeypatch.setattr(os, "environ", {"MODEL_API_KEY": "the-agents-key", "OPENAI_BASE_URL": "http://127.0.0.1:9"})
    bench = make_bench("harbor", "judge.name=j", folder=tmp_path, agent=agent, model="m")
    with contextlib.closing(bench), contextlib.nullcontext() if is_lent else pytest.raises(SetupError, match="sent"):
        assert bench.judge.endpoint.key.reveal() == "the-agents-key"


@pytest.mark.parametrize(
    ("agent", "flags", "budget"),
    [
        ("noop", {}, "250 steps, $10, 60 s"),
        ("command", {}, "60 s"),
        ("command", {"model": "m", "base_url": "http://127.0.0.1:1"}, "250 steps, $10, 60 s"),
    ],
)
def test_the_budget_names_only_the_limits_that_are_kept(tmp_path, agent, flags, budget):
    bench = make_bench(
        "harbor", "time_limit=60", "agent_command=mine", folder=tmp_path, agent=agent, demo=True, **flags
    )
    assert bench.facts()["budget"] == budget


def test_scoring_by_a_file_that_no_task_has(project):
    write_task(project.path / "tasks/plain")
    project.pytest(*RUN, "--bench-param=scoring=android-bench-2").refused("has a tests/scoring.toml")


def test_the_lint_names_every_faulty_task(project):
    write_task(project.path / "tasks/gpu", "gpus = 1")
    write_task(project.path / "tasks/typo", "[agent]\ntimeout_secs = 5\n[notes]\ntimeout = 5")
    write_task(project.path / "tasks/blank", files={"instruction.md": "\n", "solution/solve.sh": None})
    write_task(project.path / "tasks/scored", files={"tests/scoring.toml": SCORED.replace("reward", "rewards")})
    outcome = project.agentbench(*VALIDATE, "--lint")
    assert outcome.code == 1, outcome
    for said in ("gpus", "did you mean timeout_sec?", "is empty", "no solution/solve.sh", "Did you mean 'reward'?"):
        assert said in outcome.text
    assert "warning: task.toml: the key notes.timeout would be ignored" in outcome.text
    assert "4 tasks linted, 4 with errors" in outcome.text


def test_the_bundled_tasks_and_the_manuals_scoring_file_pass_the_lint(project):
    shutil.copytree(ROOT / "examples/private_task", project.path / "tasks")
    shutil.copytree(FIXTURES / "harbor", project.path / "tasks", dirs_exist_ok=True)
    scoring = (
        (ROOT / "docs/reference/tasks.md").read_text().split("## The scoring file\n\n```toml\n")[1].split("```")[0]
    )
    write_task(project.path / "tasks/manual", files={"tests/scoring.toml": scoring})
    outcome = project.agentbench(*VALIDATE, "--lint")
    for said in ("archive-notes: ok", "due-dates: ok", "3 tasks linted, 0 with errors"):
        assert said in outcome.text


@pytest.mark.docker
def test_validation(harbor, project):
    harbor.task("sound")
    harbor.task("free", files={"tests/test.sh": "echo 1 > /logs/verifier/reward.txt"})
    harbor.task("unsolvable", files={"solution/solve.sh": "true"})
    outcome = project.agentbench(*VALIDATE, "--runs=1", "--out=run")
    assert outcome.code == 1, outcome
    for said in ("sound: ok", "free: error: the task passes", "unsolvable: error: the task's own"):
        assert said in outcome.text
    rewards = project.path.glob("run/details/*/sound/*/artifacts/*/verifier/reward.txt")
    assert {path.parts[-3]: path.read_text() for path in rewards} == {"unsolved": "0\n", "solved": "1\n"}
