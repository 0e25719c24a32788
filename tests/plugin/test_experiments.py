"""Several variants in one run."""

import itertools
import json
import signal
import threading
from collections import Counter

import pytest

from pytest_agentbench.plugin.ordering import VariantScheduler
from tests.benchmarks.androidworld.support import FINISH, qwen
from tests.plugin.test_interruptions import PREDICT
from tests.plugin.test_secrets import LOUD, assert_nowhere
from tests.support.project import wait_for
from tests.support.servers import chat, error

PRICES = "prices: {input: 1000, output: 0}"  # a dollar a call
# Whether it follows the oracle depends on the task and the run, so a result in the wrong place changes its figures.
PATCHY = """
import zlib
from pytest_agentbench.benchmarks.androidworld import Action
from pytest_agentbench.benchmarks.androidworld.practice.tasks import instance

def solve(episode):
    kind, _, index = episode.attempt.task.rpartition("_")
    if zlib.crc32(f"{episode.attempt.number} {episode.attempt.task}".encode()) % 3:
        for _, body in instance(kind, int(index), 42).rehearse():
            episode.act(Action(**body))
"""
HOOKS = """
def note(*words):
    print(*words, file=open("heard", "a"))

def pytest_agentbench_run_started(plans, folder):
    note("started", plans[0].variant, folder.name)

def pytest_agentbench_attempt_finished(folder, variant):
    note("finished", variant, folder.parents[3].name)

def pytest_agentbench_report_ready(folder, variant):
    note("ready", variant, folder.name)
"""


def figures(project, out):
    """All but the times, and what a kill adds: attempts that started again, and the calls that they had paid for."""

    def kept(value):
        varying = ("date", "latency_seconds", "time_spent", "reruns", "retries", "usage")
        return {k: kept(v) for k, v in value.items() if k not in varying} if isinstance(value, dict) else value

    return kept(project.metrics(out=out))


def asked(server, since=0):
    return Counter(request.json["model"] for request in server.requests[since:])


def kill_resume_and_compare(project, scripted, selection, tasks):
    """Returns how many attempts each variant had scored at the kill, and its figures."""
    begun, numbers, killed = [], itertools.count(1), threading.Event()

    def model(request):
        steps = [qwen("open", text="Clock"), qwen("click", coordinate=[500, 590]), FINISH]
        step = request.body.count(b"Use open.") + request.body.count(b"Use click.")
        if step == 1:
            begun.append(request)
            if next(numbers) > tasks * 5 // 2:
                killed.wait(120)
        return steps[min(step, 2)]

    project.write("patchy.py", PATCHY)
    shared = f"model: {{base_url: '{scripted(model).url}', {PRICES}}}\n"
    project.write("alone.yaml", shared)
    project.write("agentbench.yaml", shared + "variants: {m: m, patchy: {agent: 'patchy:solve'}, idle: {agent: noop}}")
    args = "--bench=androidworld", "--bench-demo", "--bench-runs=5", *selection
    running = project.start(*args, "--bench-out=run", "-n2")
    wait_for(lambda: len(begun) >= tasks * 5 // 2 + 2, 600)  # both workers wait for the model
    running.send(signal.SIGKILL)
    running.wait()
    killed.set()
    alone = {"m": "--bench-model=m", "patchy": "--bench-agent=patchy:solve", "idle": "--bench-agent=noop"}
    at_the_kill = {name: len(project.results(f"run/{name}")) for name in alone}
    assert all(at_the_kill.values())
    resumed = project.pytest(*args, "--bench-out=run", "-n2", "--bench-resume", timeout=900)
    assert "Leaderboard: run/leaderboard.html" in resumed.text, resumed
    assert len(begun) == tasks * 5 + 2
    for name, flag in alone.items():
        project.pytest(*args, flag, f"--bench-out={name}", "--bench-config=alone.yaml", timeout=900)
        assert figures(project, f"run/{name}") == figures(project, name)
    (suite,) = json.loads((project.path / "run/leaderboard.json").read_bytes())["suites"].values()
    ranked, usage = suite["runs"]["m"], project.metrics(out="m")["usage"]
    assert ranked["usage"]["cost_usd"] == usage["cost_usd"] + 2
    assert ranked["per_attempt"]["cost_usd"] == usage["cost_usd"] / (tasks * 5)
    assert (ranked["cost_per_solved_usd"], ranked["path"]) == (pytest.approx(usage["cost_per_solved_usd"]), "run/m")
    return at_the_kill, {name: project.metrics(out=name) for name in alone}


def test_variants_that_are_killed_and_resumed_have_the_figures_of_their_own_runs(project, scripted):
    _, found = kill_resume_and_compare(project, scripted, ["--bench-param=sample_ids=ClockStartStopwatch_0"], 1)
    passes = {name: metrics["passed"] for name, metrics in found.items()}
    assert passes["idle"] == 0 < passes["patchy"] < passes["m"] == 5
    assert found["m"]["usage"]["cost_usd"] == 15


def test_a_dead_key_stops_one_variant_and_a_resume_pays_only_for_what_is_new(project, own, scripted):
    keys = {"ONE": "first-planted-key", "TWO": "second-planted-key", "THREE": "third-planted-key"}

    def model(request):
        if keys["TWO"] in request.headers["authorization"]:
            return error(401, f"Not one of {keys}")
        return chat(f"{request.json['model']} {keys}")

    server = scripted(model)
    config = f"""
    model: {{base_url: '{server.url}'}}
    variants:
      good: {{model: {{name: good, api_key_env: ONE}}}}
      dead: {{model: {{name: dead, api_key_env: TWO, headers: {{X-Key: {keys["THREE"]}}}}}}}
    """
    project.write("agentbench.yaml", config)
    project.write("conftest.py", HOOKS)
    args = own("assert prediction.startswith(bench.variant), prediction", "abc", "prediction, bench", PREDICT)
    run = project.pytest(*args, "--bench-fail-under=100", *LOUD, env=keys)
    run.refused("[dead] This variant has stopped.", "Gate passed: good:", "Gate FAILED: dead:", code=[1])
    assert (project.metrics(out="run/good")["passed"], project.metrics(out="run/good")["stopped"]) == (3, None)
    assert "refused the key" in project.metrics(out="run/dead")["stopped"]
    heard = Counter((project.path / "heard").read_text().splitlines())
    assert heard["finished good good"] == 3
    assert [heard[f"{event} {name} {name}"] for event in ("started", "ready") for name in ("good", "dead")] == [1] * 4
    junit = (project.path / "own.xml").read_text()
    assert (junit.count('"agentbench.variant" value="good"'), "agentbench.result" in junit) == (3, False)

    project.write("agentbench.yaml", config + "  late: {model: {name: wrong, api_key_env: ONE}}\n    runs: 2")
    for key in keys.values():
        assert_nowhere(project, run, key)
    before = len(server.requests)
    resumed = project.finish(run, env=keys | {"TWO": "a-mended-key"})
    assert asked(server, before) == {"good": 3, "dead": 6, "wrong": 6}, resumed
    assert [project.metrics(out=f"run/{name}")["passed"] for name in ("good", "dead", "late")] == [6, 6, 0]
    assert "late" in (project.path / "run/leaderboard.md").read_text()
    assert_nowhere(project, resumed, keys["ONE"])


def test_a_server_that_hangs_is_announced_and_holds_up_no_other_variant(project, scripted):
    released = threading.Event()
    hung, healthy = (
        scripted(lambda _: released.wait(120) and chat("click(1, 1)")),
        scripted(lambda _: chat("click(1, 1)")),
    )
    variants = {name: {"model": {"name": name, "base_url": one.url}} for name, one in (("hung", hung), ("ok", healthy))}
    project.write("agentbench.yaml", json.dumps({"variants": variants}))
    conftest = """
        from pytest_agentbench.core import clock
        from pytest_agentbench.plugin import predictions

        clock.SILENCE_SECONDS = predictions.STALL_SECONDS = 0.5
    """
    project.write("conftest.py", conftest)
    running = project.start("--bench=osworld-g", "--bench-demo", "--bench-concurrency=2", "--bench-out=run")
    announcement = f"Waiting for hung at {hung.url}/v1 (a request has had no answer; it is slow or hung)"
    wait_for(lambda: len(healthy.requests) == 25 and announcement in running.text, 60)
    assert len(hung.requests) < 25
    released.set()
    run = running.wait()
    assert [project.metrics(out=f"run/{name}")["scored"] for name in variants] == [25, 25], run
    assert (len(hung.requests), len(healthy.requests)) == (25, 25)


@pytest.mark.parametrize(
    ("args", "reply", "tasks"),
    [
        (["--bench=osworld-g", "-n2"], chat("click(1, 1)"), 25),
        (["--bench=androidworld", "--bench-param=limit=6", "-n3"], FINISH, 6),
    ],
    ids=["grounding", "phone"],
)
def test_a_server_that_hangs_never_gets_every_worker(project, scripted, args, reply, tasks):
    released = threading.Event()
    hung, healthy = scripted(lambda _: released.wait(120) and reply), scripted(lambda _: reply)
    variants = {name: {"model": {"name": name, "base_url": one.url}} for name, one in (("hung", hung), ("ok", healthy))}
    project.write("agentbench.yaml", json.dumps({"variants": variants}))
    running = project.start(*args, "--bench-demo", "--bench-out=run")
    wait_for(lambda: len(project.results("run/ok")) >= tasks - 2, 90)  # a waiting worker may have one in hand
    assert not project.results("run/hung")
    released.set()
    run = running.wait()
    assert [project.metrics(out=f"run/{name}")["scored"] for name in variants] == [tasks, tasks], run
    assert (len(hung.requests), len(healthy.requests)) == (tasks, tasks)


@pytest.mark.parametrize(("workers", "variants"), [(2, "ab"), (4, "ab"), (3, "abc"), (4, "abcdefghij")])
def test_workers_go_on_past_any_variant_that_hangs(workers, variants):
    order = [variant for _ in range(20) for variant in variants]
    for hung in variants:
        scheduler, pending, held = VariantScheduler(order), list(range(len(order))), [[] for _ in range(workers)]
        for _ in order:
            for own in held:
                if own and order[own[0]] != hung:
                    own.pop(0)
                while pending and len(own) < 2:
                    own.append(scheduler.pick(pending, own, [other for other in held if other is not own]))
                    pending.remove(own[-1])
        assert {order[item] for item in pending} == {hung}


def test_one_budget_leaves_the_variants_level_and_counts_those_that_sit_out(project, own, scripted):
    server = scripted(lambda _: chat("yes"))
    project.write("agentbench.yaml", f"model: {{base_url: '{server.url}', {PRICES}}}")
    project.write("pytest.ini", "[pytest]\naddopts = --bench-model=default --bench-max-cost=1")
    models = [f"--bench-model={name}" for name in ("org/a", "b", "c", "b")]
    args = own("model.ask(attempt, task.id)", "abcdefgh", "model")[0], *models
    run = project.pytest(*args, "--bench-max-cost=19")
    run.refused("Raise --bench-max-cost", code=[1])
    assert sorted(asked(server).values()) == [6, 6, 7]
    order = [(request.json["messages"][-1]["content"], request.json["model"]) for request in server.requests]
    turns = [order[start : start + 3] for start in range(0, 18, 3)]
    assert [len({str(task) for task, _ in turn}) for turn in turns] == [1] * 6
    assert len({turn[0][1] for turn in turns}) > 1

    project.pytest(*args, "--bench-max-cost=20", "--bench-resume", "-k", "org_a/")
    assert asked(server, 19) == {"org/a": 1}
    (folder,) = (project.path / ".agentbench/runs").iterdir()
    assert sorted(path.parent.name for path in folder.glob("*/run.json")) == ["b", "c", "org_a"]


def test_shards_baselines_and_a_model_fixture(project, scripted):
    server = scripted(lambda _: chat("click(50, 72)"))
    fixture = f"""
    import pytest
    from pytest_agentbench import Model

    @pytest.fixture(scope="session")
    def model():
        return Model({{"name": "mine", "base_url": "{server.url}"}})
    """
    project.write("conftest.py", fixture)
    project.write("agentbench.yaml", "variants: {base: , qwen: {benchmarks: {osworld-g: {agent_profile: qwen3vl}}}}")
    args = "--bench=osworld-g", "--bench-demo", "--bench-param=limit=4"
    project.pytest(*args, "--bench-out=old")
    assert Counter("tools" in request.json for request in server.requests) == {True: 4, False: 4}
    run = project.pytest(*args, "--bench-out=run", "--bench-shard=2/2", "--bench-baseline=old")
    run.refused("A shard has no leaderboard", "Gate passed: base:", "Gate passed: qwen:", code=[0])
    assert project.results("run/base").keys() == project.results("run/qwen").keys() == {"mail-1", "mail-3"}
    (project.path / "old/qwen").rename(project.path / "qwen")
    project.pytest(*args, "--bench-baseline=old").refused("Variant qwen: The baseline", "has base only")


def test_doctor_tries_each_variant(project, scripted):
    server = scripted(lambda request: chat("Red.") if request.json["model"] == "good" else error(404))
    run = project.agentbench("doctor", "androidworld", "--demo", "--model=good", "--model=gone", server.flags[1])
    good, _, gone = run.text.partition("androidworld-practice (gone)")
    assert (run.code, "FAIL" in good, "ok    endpoint" in good, "FAIL  endpoint" in gone) == (1, False, True, True), run
