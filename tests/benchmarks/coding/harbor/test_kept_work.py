"""After a verification is lost, the agent's work is verified again, or else the report counts a new start."""

import pytest

from tests.benchmarks.coding.harbor.samples import COMPOSE, OFFLINE, reward_if

pytestmark = pytest.mark.docker

KILL = """
import os, signal
from pytest_agentbench.benchmarks.coding.harbor.verifier import Verifier

if "KILL" in os.environ:
    Verifier.run = lambda *args: os.kill(os.getpid(), signal.SIGKILL)
"""
AGENT = """
import os

def solve(workspace):
    with open("agent.log", "a") as log:
        print("ran", file=log)
    workspace.run(os.environ.get("KILL", "touch done"))
"""
IS_SERVING = "grep -qs 900 /proc/$(cat /pid)/cmdline"
SERVE = "sleep 900 >/dev/null 2>&1 & echo $! >/pid"


def service(image, before=""):
    """The image's entry point starts a server, which the tests need."""
    return {
        "environment/Dockerfile": f'FROM {image}\nCOPY start /\nENTRYPOINT ["sh", "/start"]',
        "environment/start": f'{before}\n{SERVE}\nexec "$@"\n',
        "tests/test.sh": reward_if(f"{IS_SERVING} && [ -e done ]"),
    }


@pytest.fixture
def killed_and_resumed(harbor, project, docker):
    """Gives the verdict, how often the agent ran, and whether the report counts a retry. A second run would pass."""

    def run(first):
        project.write("conftest.py", KILL)
        project.write("by_shell.py", AGENT)
        killed = project.pytest(*harbor.flags, "--bench-agent=by_shell:solve", "--bench-out=run", env={"KILL": first})
        assert killed.code == -9, killed
        result = harbor.run("--bench-resume", agent="by_shell:solve")["one"]
        docker.wait_until_clean()
        assert docker.work_images() == []
        return result["status"], len(harbor.agent_runs()), "had to start again" in harbor.outcome.text

    return run


def test_a_health_check_that_only_looks(harbor, killed_and_resumed):
    harbor.task("one", OFFLINE + 'healthcheck = { command = "test ! -e spoilt", retries = 0 }')
    assert killed_and_resumed("touch spoilt") == ("FAILED", 1, False), harbor.outcome


@pytest.mark.parametrize(("work", "status"), [("true", "FAILED"), ("touch done", "PASSED")])
def test_a_server_that_can_be_started_again(harbor, killed_and_resumed, work, status):
    config = f'{OFFLINE}healthcheck = {{ command = "{IS_SERVING}", interval_sec = 0.1, retries = 600 }}'
    harbor.task("one", config, service(harbor.image), image=None)
    assert killed_and_resumed(work) == (status, 1, True), harbor.outcome


def test_a_server_whose_start_undoes_the_work(harbor, killed_and_resumed):
    harbor.task("one", OFFLINE, service(harbor.image, before="rm -f /app/done"), image=None)
    assert killed_and_resumed("touch done") == ("PASSED", 2, True), harbor.outcome


def test_a_server_that_the_work_keeps_from_starting(harbor, killed_and_resumed):
    config = (
        f'{OFFLINE}healthcheck = {{ command = "[ ! -e spoilt ] && {{ {SERVE}; }}", interval_sec = 0, retries = 0 }}'
    )
    harbor.task("one", config)
    assert killed_and_resumed("touch spoilt") == ("PASSED", 2, True), harbor.outcome


def test_a_second_service(harbor, killed_and_resumed, compose):
    harbor.task("one", OFFLINE, {COMPOSE: f"services: {{db: {{image: '{harbor.image}', command: sleep 600}}}}"})
    assert killed_and_resumed("true") == ("PASSED", 2, True), harbor.outcome


def test_work_whose_image_is_gone(harbor, project):
    test = '[ "$UP" ] || echo down >/logs/verifier/infra-error.txt\n' + reward_if("[ -e done ]")
    harbor.task("one", OFFLINE + '[verifier]\nenv.UP = "${UP:-}"', {"tests/test.sh": test})
    harbor.run(agent={"one": "true"})
    project.agentbench("cleanup", "--kept")
    result = harbor.run("--bench-resume", agent={"one": "touch done"}, env={"UP": "yes"})["one"]
    assert [(retry["kind"], retry["times"]) for retry in result["retries"]] == [("restart", 1)], harbor.outcome
    assert "1 pass needed another try" in harbor.outcome.text


def test_work_that_is_dropped_with_a_verdict_that_does_not_stand(harbor, project):
    config = OFFLINE + '[verifier]\nenv.UP = "${UP:-}"'
    harbor.task("one", config, {"tests/test.sh": reward_if('[ "$UP" -a -e done ]')})
    args, agent = ["--bench-param=keep_agent_processes=true"], {"one": "touch done"}
    harbor.run(*args, agent=agent)
    assert harbor.run(*args, "--bench-resume", agent=agent)["one"]["blame"] == "infra"
    assert harbor.agent_runs() == ["one"]
    result = harbor.run(*args, "--bench-resume", agent=agent, env={"UP": "yes"})["one"]
    assert (result["correct"], [retry["kind"] for retry in result["retries"]]) == (True, ["restart"]), harbor.outcome
