"""Tasks with [[steps]]."""

import json

import pytest

from tests.benchmarks.coding.harbor.samples import reward_if, write_steps_task

pytestmark = pytest.mark.docker

# By task and step, a command in place of the one that solves the step.
AGENT = """
import json, os
from pathlib import Path
from pytest_agentbench import InfraError
from pytest_agentbench.core.records import Usage

def solve(workspace):
    task, step = workspace.attempt.task, workspace.prompt.split()[-1]
    if step == os.environ.get("DOWN_AT"):
        workspace.run("touch spoilt")
        raise InfraError("The model is down.", rerun=False)
    workspace.attempt.spend(Usage(1))
    workspace.attempt.trajectory.user(workspace.prompt)
    command = json.loads(Path("commands.json").read_text()).get(f"{task} {step}", f"touch {step}")
    seen = workspace.run(f"ls /tests/* /logs/verifier/* spoilt 2>/dev/null; {command}").text.split()
    with open("agent.log", "a") as log:
        print(task, step, workspace.attempt.usage.calls, *seen, file=log)
"""


@pytest.fixture
def run(harbor, project):
    def run(commands, *args, **env):
        project.write("stepping.py", AGENT)
        project.write("commands.json", json.dumps(commands))
        return harbor.run(*args, agent="stepping:solve", env=env)

    return run


def turns(project):
    return (project.path / "agent.log").read_text().splitlines()


def test_scores(harbor, project, docker, run):
    def task(name, *args, **options):
        write_steps_task(project.path / "tasks" / name, harbor.image, *args, **options)

    server = {
        "steps/ship/workdir/setup.sh": "sleep 600 >/dev/null 2>&1 & echo $! > pid",
        "steps/ship/tests/test.sh": reward_if("kill -0 $(cat pid) && [ ! -e /tests/planted ]"),
    }
    separate = 'artifacts = ["/app/build"]\nverifier.environment_mode = "separate"'
    task("mean", files=server, build=separate, ship='healthcheck.command = "test -s pid"')
    task("final", 'multi_step_reward_strategy = "final"')
    task("gated", plan="min_reward = 1", build="min_reward = { reward = 0.5 }")
    task(
        "wrecked",
        files={"steps/build/workdir/setup.sh": "test -f plan -a ! -e wreck", "steps/ship/solution/solve.sh": None},
    )
    commands = {"mean plan": "", "final plan": "", "gated build": "", "wrecked plan": "touch plan wreck"}
    results = run(commands | {"mean build": "touch build; mkdir /tests; touch /tests/planted"})

    scores = {name: (result["status"], round(result["score"], 2)) for name, result in results.items()}
    expected = {"mean": ("FAILED", 0.67), "final": ("PASSED", 1), "gated": ("FAILED", 0.5)}
    assert scores == expected | {"wrecked": ("ENVIRONMENT_ERROR", 0.5)}, harbor.outcome
    assert results["wrecked"]["blame"] == "agent"
    assert "the step build missed its min_reward" in results["gated"]["message"]
    assert [step["rewards"]["reward"] for step in results["mean"]["details"]["steps"].values()] == [0, 1, 1]
    assert harbor.artifact("mean", "steps/plan/verifier/reward.txt") == "0\n"
    # No agent saw the tests or the reward of an earlier step.
    ran = {"final": 3, "gated": 2, "mean": 3, "wrecked": 1}
    steps = list(enumerate(("plan", "build", "ship"), 1))
    assert turns(project) == [f"{name} {step} {n}" for name, number in ran.items() for n, step in steps[:number]]
    assert docker.work_images() == []


def test_no_step_is_paid_for_twice(harbor, project, docker, run):
    is_up = '[ "$UP" ] && ' + reward_if('[ -e plan -a -e build -a -e ship -a "$(cat setups)" = ready ]').join(
        ("{ ", "}")
    )
    files = {"steps/ship/tests/test.sh": is_up}
    write_steps_task(project.path / "tasks/one", harbor.image, files=files, ship='verifier.env.UP = "${UP:-}"')

    first = run({}, DOWN_AT="ship")["one"]
    assert (first["blame"], len(docker.work_images())) == ("infra", 1), harbor.outcome
    second = run({}, "--bench-resume")["one"]  # the last verifier is broken, for the solution too
    assert (second["blame"], second["status"]) == ("infra", "NO_REWARD"), harbor.outcome
    assert run({}, "--bench-resume", UP="yes")["one"]["status"] == "PASSED", harbor.outcome

    assert turns(project) == ["one plan 1", "one build 2", "one ship 3"]
    assert [(retry["reason"], retry["times"]) for retry in project.results()["one"]["retries"]] == [
        ("The model is down.", 1)
    ]
    trajectory = json.loads((project.path / "run/details/harbor/one/attempt-1/trajectory.json").read_text())
    told, ran = trajectory["steps"][::2], [step["tool_calls"][0]["arguments"] for step in trajectory["steps"][1::2]]
    assert [step["message"].split()[-1] for step in told] == ["plan", "build", "ship"]
    assert [call["command"].split()[-1] for call in ran] == ["plan", "build", "ship"]
    assert docker.work_images() == []


def test_a_0_for_an_earlier_step_does_not_outlast_the_fault_that_gave_it(harbor, project, docker, run):
    files = {"steps/plan/tests/test.sh": reward_if('[ "$UP" -a -e plan ]')}
    write_steps_task(project.path / "tasks/one", harbor.image, files=files, plan='verifier.env.UP = "${UP:-}"')
    first = run({})["one"]
    assert (first["blame"], first["reruns"], docker.work_images()) == ("infra", 0, []), harbor.outcome
    second = run({}, "--bench-resume", UP="yes")["one"]
    assert (second["score"], [retry["kind"] for retry in second["retries"]]) == (1, ["restart"]), harbor.outcome


def test_validation_runs_each_steps_solution(harbor, project):
    write_steps_task(project.path / "tasks/one", harbor.image, plan="min_reward = 1")
    outcome = project.agentbench("validate", "harbor", "--param=tasks_dir=tasks", "--runs=1")
    assert (outcome.code, "one: ok" in outcome.text) == (0, True), outcome
