"""The plugin's fixtures and hooks, and a conftest that overrides or implements them."""

import json
import textwrap

import pytest

from tests.benchmarks.coding.android_bench import quick
from tests.benchmarks.coding.harbor.support import write_task
from tests.support.servers import chat

NAMES = ["agent", "attempt", "bench", "container", "device", "model", "prediction", "task", "trial"]
PHONE = "--bench=androidworld", "--bench-demo", "--bench-param=sample_ids=SettingsWifiOff_0", "--bench-out=run"
GROUNDING = "--bench=osworld-g", "--bench-demo", "--bench-param=limit=3", "--bench-out=run"


def conftest(project, text):
    project.write(
        "conftest.py", "import asyncio, dataclasses, pytest\nfrom pytest_agentbench import *\n" + textwrap.dedent(text)
    )


def setup_of(project):
    (plan,) = json.loads((project.path / "run/run.json").read_bytes())["suites"].values()
    return plan["setup"]


def test_pytest_lists_them(project):
    listed = {line.partition(" -- ")[0] for line in project.pytest("--fixtures").text.splitlines()}
    assert listed >= set(NAMES)


def test_outside_a_benchmark_they_say_so_and_hide_no_other_plugins(project):
    project.write("other.py", "import pytest\n@pytest.fixture\ndef device(): return 'cuda'")
    project.write("test_plain.py", "def test_theirs(device): assert device == 'cuda'\ndef test_ours(task): pass")
    project.pytest("-pother").refused("1 passed, 1 error", "The task fixture needs @benchmark", code=[1])


def test_a_users_own_test_of_a_built_in_benchmark_gets_its_device(project):
    project.write(
        "test_mine.py",
        """
        from pytest_agentbench import benchmark

        @benchmark("androidworld")
        def test_mine(task, agent, device, bench, attempt):
            assert device.screenshot().size[0] > 100
            assert bench.start(task, device, attempt).play(agent)
        """,
    )
    run = project.pytest("test_mine.py", *PHONE[1:])
    assert (run.code, project.metrics()["passed"]) == (0, 1), run


@pytest.mark.parametrize("workers", ["-n0", "-n1"])
@pytest.mark.parametrize("suite", [PHONE, GROUNDING])
def test_a_conftests_agent_is_used_named_and_may_be_async(project, suite, workers):
    conftest(
        project,
        """
        @pytest.fixture
        def agent():
            async def act(work):
                await asyncio.sleep(0)
                work.attempt.details["by"] = "mine"
            return act
        """,
    )
    run = project.pytest(*suite, workers)
    assert {(result["details"]["by"], result["blame"]) for result in project.results().values()} == {
        ("mine", "agent")
    }, run
    assert setup_of(project)["agent"] == "conftest.py:agent"
    project.pytest(*suite[:-1], "--bench-agent=noop").refused("both say which agent")


def test_async_agents_share_one_event_loop(project):
    project.write(
        "mine.py",
        """
        import asyncio
        class Agent:
            async def locate(self, screen):
                assert vars(self).setdefault("loop", asyncio.get_running_loop()) is asyncio.get_running_loop()
                return -1, -1
        """,
    )
    run = project.pytest(*GROUNDING, "--bench-agent=mine:Agent")
    assert project.metrics()["complete"], run


@pytest.mark.parametrize("scope", ["function", "session"])
@pytest.mark.parametrize("suite", [(*PHONE, "--bench-param=step_budget_map=upstream"), GROUNDING])
def test_a_conftests_model_is_the_one_that_is_asked(project, scripted, suite, scope):
    server = scripted(
        lambda _: chat('<tool_call>{"name": "mobile_use", "arguments": {"action": "terminate", "status": "success"}}')
    )
    conftest(
        project,
        f"@pytest.fixture(scope={scope!r})\ndef model(): return Model({{'name': 'mine', 'base_url': {server.url!r}}})",
    )
    run = project.pytest(*suite)
    assert {request.json["model"] for request in server.requests} == {"mine"}, run
    assert (setup_of(project)["model"], project.metrics()["complete"]) == ("conftest.py:model", True)


@pytest.mark.parametrize("is_built_in", [True, False])
def test_a_run_has_one_model_whatever_its_fixture_reads(project, scripted, own, is_built_in):
    server = scripted(lambda _: chat("click(1, 1)"))
    options = f"{{'name': os.environ['CANDIDATE'], 'base_url': {server.url!r}}}"
    conftest(project, f"import os\n@pytest.fixture(scope='session')\ndef model(): return Model({options})")
    suite = GROUNDING if is_built_in else own("assert not model.ask(attempt, 'Why?')", "abc", "model")
    args, small = (*suite, "--bench-concurrency=1"), {"CANDIDATE": "small"}
    project.pytest(*args, "--bench-model=other", env=small).refused("gives the model small", "Keep one", code=[4])
    project.pytest(*args, "--bench-resume", "-x", env=small)
    project.pytest(*args, "--bench-resume", env={"CANDIDATE": "big"}).refused("this run began with small", code=[4])
    run = project.pytest(*args, "--bench-resume", env=small)
    assert [request.json["model"] for request in server.requests] == ["small"] * 3, run
    assert (setup_of(project)["model"], project.metrics()["complete"]) == ("conftest.py:model", True)


def test_an_own_test_may_call_an_async_agent_directly(project, own):
    project.write("mine.py", "async def solve(word): return word.upper()")
    args = own("assert agent.solve(task.id) == agent(task.id) == 'A'", "ab", "agent")
    project.pytest(*args).refused("Give --bench-agent")
    run = project.pytest(*args, "--bench-agent=mine:solve")
    assert {name: result["correct"] for name, result in project.results().items()} == {"a": True, "b": False}, run


def test_a_grounding_agent_may_ask_the_runs_model(project, scripted):
    project.write("mine.py", "def solve(screen): return eval(screen.model.ask(screen.attempt, screen.instruction))")
    run = project.pytest(*GROUNDING, "--bench-agent=mine:solve", *scripted(lambda _: chat("1, 2")).flags)
    assert [(r["details"]["points"], r["usage"]["calls"]) for r in project.results().values()] == [([[1, 2]], 1)] * 3, (
        run
    )


def test_a_conftests_device_needs_neither_docker_nor_a_server(project):
    conftest(
        project,
        """
        import PIL.Image
        from pytest_agentbench.benchmarks.androidworld import Outcome, Screenshot

        class Mine:
            name = "mine"
            def screenshot(self): return Screenshot(PIL.Image.new("RGB", (8, 16)))
            def perform(self, action): return Outcome.DONE
            def start(self, task): return "Look."
            def score(self, task): return 0.5

        @pytest.fixture
        def device(): return Mine()
        """,
    )
    args = "--bench=androidworld", "--bench-agent=noop", "--bench-param=limit=1", "--bench-out=run"
    run = project.pytest(*args, env={"DOCKER_HOST": "unix:///absent.sock"})
    assert [(r["score"], r["details"]["device"]) for r in project.results().values()] == [(0.5, "mine")], run
    assert setup_of(project)["device_fixture"] == "conftest.py:device"
    right = (project.path / "conftest.py").read_text()
    for number, (old, new, named) in enumerate([("Screenshot(P", "(P", "screenshot()"), ("0.5", "None", "score()")]):
        project.write("conftest.py", right.replace(old, new))
        project.pytest(*args[:-1], f"--bench-out={number}").refused(f"The device's {named} gave a", code=[4])


def test_a_conftests_task_is_the_one_that_is_asked(project, scripted):
    conftest(project, "@pytest.fixture\ndef task(task): return dataclasses.replace(task, instruction='Reworded.')")
    server = scripted(lambda _: chat("click(1, 1)"))
    project.pytest(*GROUNDING, *server.flags)
    assert [b"Reworded." in request.body for request in server.requests] == [True] * 3
    conftest(project, "@pytest.fixture\ndef task(task): return dataclasses.replace(task, instruction='Again.')")
    project.pytest(*GROUNDING, "--bench-resume", *server.flags).refused("has been edited")


@pytest.mark.parametrize(
    ("suite", "name", "workers"),
    [
        *((PHONE, name, "-n0") for name in ("task", "device", "agent", "model", "bench")),
        (GROUNDING, "task", "-n0"),
        (GROUNDING, "model", "-n2"),
    ],
)
def test_an_unrelated_fixture_of_the_same_name_is_a_usage_error_that_costs_nothing(
    project, scripted, suite, name, workers
):
    conftest(project, f"@pytest.fixture\ndef {name}(): return 'for other tests'")
    server = scripted(lambda _: chat(""))
    project.pytest(*suite, *server.flags, workers).refused(
        f"The fixture {name!r} in", "conftest.py gives a str", code=[4]
    )
    assert server.requests == []


def test_a_run_that_a_wrong_fixture_stopped_resumes_once_that_is_renamed(project):
    conftest(project, "@pytest.fixture\ndef task(): return 'for other tests'")
    assert "--bench-resume" in project.pytest(*GROUNDING).text
    conftest(project, "@pytest.fixture\ndef chore(): return 'for other tests'")
    assert project.pytest(*GROUNDING, "--bench-resume").code == 0


def test_a_container_marker_with_a_wrong_option_lists_the_right_ones(project):
    project.write("test_it.py", "import pytest\n@pytest.mark.container('x', memory=1)\ndef test_it(container): pass")
    project.pytest().refused("takes an image, then any of", "memory_mb", code=[1])


def test_an_unrelated_model_may_be_what_the_users_agent_is_made_of(project):
    conftest(
        project,
        "@pytest.fixture\ndef model(): return (1, 2)\n@pytest.fixture\ndef agent(model): return lambda _: model",
    )
    run = project.pytest(*GROUNDING)
    assert [result["details"]["points"] for result in project.results().values()] == [[[1, 2]]] * 3, run


@pytest.mark.parametrize("how", ["-n0", "-n1", "--bench-concurrency=1"])
def test_a_prediction_sees_its_own_tasks_fixtures(project, own, how):
    conftest(
        project, "@pytest.fixture(autouse=True)\ndef region(task, monkeypatch): monkeypatch.setenv('REGION', task.id)"
    )
    predict = "def predict(self, task, attempt): return os.environ['REGION']"
    run = project.pytest(
        *own("assert prediction == task.id", "abcdef", "prediction", predict),
        "--bench-model=m",
        "--bench-base-url=http://127.0.0.1:1",
        how,
    )
    assert project.metrics()["passed"] == 6, run
    assert ("each has fixtures of its own" in run.text) == (how == "-n0")


@pytest.mark.parametrize("workers", ["-n0", "-n2"])
def test_hooks_feed_a_tracker_once_for_each_attempt(project, own, workers):
    conftest(
        project,
        """
        def track(*words): print(*words, file=open("tracked", "a"))
        def pytest_agentbench_run_started(plans): track("started", plans[0].suite)
        def pytest_agentbench_attempt_finished(result, folder):
            track(result.task, result.status, result.details["note"], (folder / "result.json").exists())
            raise (RuntimeError if result.task == "a" else SystemExit)("the tracker is down")
        def pytest_agentbench_report_ready(metrics, folder):
            track("ready", metrics["suites"]["own"]["passed"], (folder / "report.html").exists())
        """,
    )
    body = """
        attempt.details["note"] = "n"
        if task.id == "b" and not os.path.exists("repaired"): raise InfraError("no")
    """
    args = *own(body, "ab"), "--bench-param=max_reruns=1", workers
    assert "'the tracker is down') at conftest.py:" in project.pytest(*args).text
    project.write("repaired", "")
    assert project.pytest(*args, "--bench-resume").code == 0
    tracked = (project.path / "tracked").read_text().splitlines()
    assert sorted(tracked[1:3]) == ["a PASSED n True", "b RUN_ERROR n True"]
    assert [tracked[0], *tracked[3:]] == [
        "started own",
        "ready 1 True",
        "started own",
        "b PASSED n True",
        "ready 2 True",
    ]


@pytest.mark.docker
def test_a_container_in_a_plain_test(project, docker):
    project.write(
        "test_plain.py",
        f"""
        import pytest

        @pytest.mark.container({docker.image!r}, memory_mb=256)
        def test_it(container):
            assert container.run("echo $((6 * 7))", timeout=60).text == "42\\n"
        """,
    )
    run = project.pytest("--strict-markers")
    assert (run.code, docker.containers()) == (0, []), run
    project.pytest(env={"DOCKER_HOST": "unix:///absent.sock"}).refused("No Docker engine answers", code=[1])


@pytest.mark.docker
@pytest.mark.parametrize("suite", ["android-bench", "harbor"])
@pytest.mark.parametrize("whose", ["ours", "their own"])
def test_a_conftests_container_is_where_the_agent_works(project, docker, suite, whose):
    if suite == "harbor":
        write_task(project.path / "tasks/one", 'network_mode = "no-network"', image=docker.image)
        args, work = ["--bench=harbor", "--bench-param=tasks_dir=tasks", "--bench-out=run"], "cp /tmp/hint done"
    else:
        quick.write_task(project.path / "tasks")
        args, work = quick.flags(docker.image), f"mkdir -p app/src/main; cp /tmp/hint {quick.VALUE}"
    other = f"""
        from pytest_agentbench.runtime.containers import Spec
        @pytest.fixture
        def container(bench):
            with bench.engine.start(Spec({docker.image!r})) as started:
                started.write_files({{"/tmp/hint": b"right\\n", "/workspace/testbed/{quick.VALUE}": b"wrong\\n"}})
                yield started
    """
    ours = (
        "@pytest.fixture\ndef container(container):\n    container.write('/tmp/hint', 'right\\n')\n    return container"
    )
    conftest(project, ours if whose == "ours" else other)
    project.write("mine.py", f"async def solve(workspace): workspace.run({work!r})")
    run = project.pytest(*args, "--bench-agent=mine:solve")
    assert (run.code, docker.containers()) == (0, []), run
