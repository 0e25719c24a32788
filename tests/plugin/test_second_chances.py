"""Crashes, time limits and edits: what an agent produced is scored once, and the report counts every exception."""

import signal
import socket
import urllib.error
import urllib.request

import anthropic
import httpx
import openai
import pytest
import requests

from pytest_agentbench.benchmarks.agent import is_service_failure
from pytest_agentbench.core.digests import digest
from pytest_agentbench.core.user_code import own_imports
from tests.support.project import wait_for
from tests.support.servers import chat, error

GROUNDING = "--bench=osworld-g", "--bench-demo", "--bench-agent=mine.py:solve", "--bench-out=run"
RESUME = *GROUNDING, "--bench-resume"
AGENT = """
import os, pathlib, time

def solve(screen):
    print(screen.id, file=open("notes", "a"), flush=True)
    {}
    return HITS[screen.id]

from pytest_agentbench.benchmarks.grounding.datasets import PRACTICE, read_dataset
HITS = {{task.id: task.target.inner_point() for task in read_dataset(PRACTICE, "refined").tasks}}
"""


@pytest.fixture
def agent(project):
    """Writes a grounding agent that runs this line, and then hits its target."""
    return lambda line: project.write("mine.py", AGENT.format(line))


@pytest.mark.parametrize("workers", ["-n0", "-n2"])
def test_a_crash_is_scored_and_a_resume_does_not_repeat_it(project, agent, notes, workers):
    agent("if screen.id in ('mail-1', 'mail-2'): raise ValueError('I cannot find it')")
    project.pytest(*GROUNDING, workers)
    project.pytest(*RESUME, workers)
    metrics = project.metrics()
    assert (metrics["complete"], metrics["statuses"], len(notes())) == (True, {"PASSED": 23, "AGENT_CRASHED": 2}, 25)
    assert "I cannot find it" in project.results()["mail-1"]["message"]
    assert "retries" not in metrics


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("raise __import__('asyncio').CancelledError", "raised CancelledError"),
        ("raise BaseExceptionGroup('both', [GeneratorExit()])", "raised BaseExceptionGroup"),
        ("return None, None", "returned (None, None). Return (x, y)"),
        ("return float('nan'), 1", "returned (nan, 1)"),
    ],
)
def test_any_fault_of_an_agent_costs_only_its_own_task(project, agent, fault, said):
    agent(f"if screen.id == 'mail-1': {fault}")
    project.pytest(*GROUNDING)
    assert project.metrics()["statuses"] == {"PASSED": 24, "AGENT_CRASHED": 1}
    assert said in project.results()["mail-1"]["message"]


@pytest.mark.parametrize("workers", ["-n0", "-n2"])
def test_five_crashes_stop_the_run_and_a_mended_agent_runs_them_again(project, agent, workers):
    agent("1 / 0")
    run = project.pytest(*GROUNDING, "--bench-runs=4", workers)
    assert ("crashed in each of its first 5" in run.text, 'mine.py", line 6, in solve' in run.text) == (True, True), run
    crashed = project.metrics()["scored"]
    assert 5 <= crashed < 100
    agent("pass")
    project.pytest(*RESUME, "--bench-runs=4").refused("allow_code_change=true")
    run = project.pytest(*RESUME, "--bench-runs=4", "--bench-param=allow_code_change=true", workers)
    retries = project.metrics()["retries"]
    assert (project.metrics()["passed"], retries["passes"]) == (100, crashed)
    assert retries["without_retried"]["passed"] == 100 - crashed
    assert f"{crashed} passes needed another try" in run.text
    assert f"{crashed} passes needed another try" in (project.path / "run/report.html").read_text()
    assert f"{crashed} passes needed another try" in project.agentbench("compare", "run", "run/junit.xml").text


def test_quick_crashes_among_slow_answers_do_not_stop_the_run(project, agent):
    agent("time.sleep(2) if screen.id == 'mail-0' else 1 / 0")
    project.pytest(*GROUNDING, "-kmail")
    assert (project.metrics()["complete"], project.metrics()["passed"]) == (True, 1)


def test_a_services_failure_in_an_agent_is_no_score_and_its_resume_is_counted(project, agent, scripted):
    server = scripted(lambda _: error(503) if len(server.requests) == 1 else {})
    agent(f"import httpx; httpx.get('{server.url}', trust_env=False).raise_for_status()")
    project.pytest(*GROUNDING, "-kmail-0")
    assert project.results()["mail-0"]["blame"] == "infra"
    project.pytest(*RESUME, "-kmail-0")
    (retry,) = project.results()["mail-0"]["retries"]
    assert (retry["kind"], "503" in retry["reason"], project.metrics()["retries"]["passes"]) == ("restart", True, 1)


CLIENTS = {
    "urllib": lambda url: urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=0.3),
    "httpx": lambda url: httpx.get(url, timeout=0.3).raise_for_status(),
    "requests": lambda url: requests.get(url, timeout=0.3).raise_for_status(),
    "openai": lambda url: openai.OpenAI(base_url=url, api_key="k", max_retries=0, timeout=0.3).models.list(),
    "anthropic": lambda url: anthropic.Anthropic(base_url=url, api_key="k", max_retries=0, timeout=0.3).models.list(),
}


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("fault", [429, 500, 529, "dropped", "refused", "silent"])
def test_each_clients_errors_are_known_as_a_services(client, fault, scripted):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{port.getsockname()[1]}"
        if fault == "silent":
            port.listen()
        elif fault != "refused":
            url = scripted(lambda _: None if fault == "dropped" else error(fault)).url
        with pytest.raises(RuntimeError) as raised:
            try:
                CLIENTS[client](url)
            except Exception:
                raise RuntimeError("my own words") from None
    assert is_service_failure(raised.value)
    assert is_service_failure(ExceptionGroup("of tasks", [ValueError(), raised.value]))


@pytest.mark.parametrize(
    "raised",
    [
        ValueError("Connection refused, HTTP 500"),
        TimeoutError("my own deadline"),
        FileNotFoundError(),
        SystemExit(500),
        urllib.error.HTTPError("url", 400, "Bad Request", {}, None),
    ],
    ids=repr,
)
def test_other_errors_are_the_agents(raised):
    assert not is_service_failure(raised)


@pytest.mark.parametrize("limit", ["--bench-param=time_limit=300", "--timeout=3"])
@pytest.mark.parametrize("how", ["--bench-concurrency=2", "--bench-concurrency=1", "-n1"])
def test_a_grounding_agent_that_hangs_is_out_of_time(project, agent, notes, limit, how):
    skipped = 300 if "time_limit" in limit else 0  # pytest's timer knows only real time
    agent(f"if screen.id in ('mail-0', 'mail-2'): screen.attempt.clock.refund(-{skipped}); time.sleep(600)")
    for args in (GROUNDING, RESUME):
        project.pytest(*args, "--bench-param=limit=5", limit, how)
    assert (project.metrics()["statuses"], len(notes())) == ({"PASSED": 3, "OUT_OF_TIME": 2}, 5)


def test_pytests_timeout_scores_a_phone_agents_work(project):
    conftest = """
        import signal, time, pytest
        @pytest.fixture
        def agent(agent, task):
            def solve(episode):
                if task.id == "CameraSnap_0":
                    agent.solve(episode)
                episode.attempt.clock.refund(-300)
                signal.setitimer(signal.ITIMER_REAL, 0.01)  # pytest's timer runs out
                time.sleep(600)
            return solve
    """
    project.write("conftest.py", conftest)
    project.pytest("--bench=androidworld", "--bench-demo", "--bench-out=run", "-kCameraSnap", "--timeout=300")
    statuses = {name: result["status"] for name, result in project.results().items()}
    assert statuses == {"CameraSnap_0": "PASSED", "CameraSnap_1": "OUT_OF_TIME"}


def test_pytests_timeout_during_a_wait_is_an_infra_error(project, own, scripted):
    server = scripted(lambda _: error(429, headers={"Retry-After": "600"}))
    project.pytest(*own("model.ask(attempt, 'hi')", tasks="a", fixtures="model"), "--timeout=3", *server.flags)
    assert project.results()["a"]["blame"] == "infra"


def test_only_work_that_a_kill_loses_counts_as_started_again(project, own, notes, scripted):
    body = """
        ask = lambda: model.ask(attempt, task.id)
        attempt.once("answer", ask) if task.id == "kept" else ask()
        note(task.id)
        time.sleep(600 * (not os.path.exists("go")))
    """
    args = *own(body, tasks=["kept", "lost"], fixtures="model"), *scripted(lambda _: chat("hi")).flags, "-n2"
    running = project.start(*args)
    wait_for(lambda: len(notes()) == 2)
    running.send(signal.SIGKILL)
    running.wait()
    project.write("go", "")
    run = project.pytest(*args, "--bench-resume")
    assert {name: "retries" in result for name, result in project.results().items()} == {"kept": False, "lost": True}
    assert "1 attempt had to start again. 1 pass needed another try. Without it: pass@1 50.0%" in run.text


def test_a_shard_that_ci_runs_again_counts_as_a_retry(project, own):
    args = own("if not os.path.exists('go') and task.id == 'a': raise InfraError('lost', rerun=False)", tasks="ab")
    project.pytest(args[0], "--bench-out=shards/first")
    project.write("go", "")
    project.pytest(args[0], "--bench-out=shards/second")
    assert "1 pass needed another try" in project.agentbench("report", "shards").text


def test_a_resume_is_refused_after_a_module_that_the_agent_imports_is_edited(project, agent):
    agent("import helper")
    project.write("helper.py", "ANSWER = 1")
    project.pytest(*GROUNDING)
    project.write("unrelated.py", "")
    assert project.pytest(*RESUME).code == 0
    project.write("helper.py", "ANSWER = 2")
    project.pytest(*RESUME).refused("a module that it imports")


def test_imports_are_followed_through_packages_but_not_into_libraries(project):
    files = {
        "mine.py": "import json, httpx, pytest_agentbench\nfrom my_kit.eyes import look\ndef f(): import my_late",
        "my_kit/__init__.py": "",
        "my_kit/eyes.py": "from . import lens\nfrom .deep.er import (\n    a,\n)",
        "my_kit/lens.py": "import importlib\nimportlib.import_module('my_plugin')\nimport mine",
        "my_kit/deep/er.py": "from ..shared import *",
        "my_kit/shared.py": "not python (",
        "my_late.py": "sys.path.insert(0, str(Path(__file__).parent / 'tools'))\nimport my_tool",
        "tools/my_tool.py": "spec_from_file_location('loaded', 'loaded.py')",
        "tools/loaded.py": f"NO_PATHS = '\\0', '{'long ' * 2000}', ''",
        "my_plugin.py": "",
    }
    paths = [project.write(name, text) for name, text in files.items()]
    project.write("my_kit/unused.py", "")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(project.path)
        assert sorted(own_imports(paths[:1])) == sorted(paths[1:])


@pytest.mark.parametrize("key", [(1, 2), b"raw", frozenset("a")], ids=repr)
def test_a_checksum_covers_entries_with_any_key(key):
    assert len({digest({key: "one"}), digest({key: "two"}), digest({(3, 4): "one"}), digest({})}) == 4
