"""Stopping early, samples that grow, and estimates, through real runs."""

import json
import re
import signal
import threading
from collections import Counter

import pytest

from pytest_agentbench.benchmarks.androidworld.tasks import embedded_types
from pytest_agentbench.benchmarks.base import sample_of
from tests.benchmarks.coding.harbor.support import write_task
from tests.support.project import wait_for
from tests.support.servers import chat

TASKS = [f"t{number}" for number in range(120)]
ASK = 'assert model.ask(attempt, task.id) == "right"'
SETTLED = re.compile(r"SETTLED after .*")


def task_of(request):
    return re.search(r"t\d+", str(request.json["messages"][-1]["content"]))[0]


def knowing(request):
    """A model named `knows-N` is right on N of every ten tasks."""
    known = int(request.json["model"].removeprefix("knows-"))
    return chat("right" if int(task_of(request)[1:]) % 10 < known else "wrong")


@pytest.fixture
def quiz(project, own, scripted):
    """The arguments that run 120 questions, and the server that answers them for a dollar each."""
    server = scripted(knowing)
    project.write("agentbench.yaml", f"model: {{base_url: '{server.url}', prices: {{input: 1000, output: 0}}}}")
    return own(ASK, TASKS, "model")[0], server


@pytest.mark.parametrize("workers", ["-n0", "-n2"])
@pytest.mark.parametrize(("model", "code", "words"), [("knows-10", 0, "reaches 50%"), ("knows-0", 1, "is under 50%")])
def test_a_gate_settles_and_a_resume_finishes_the_run(project, quiz, workers, model, code, words):
    bench, server = quiz
    args = bench, f"--bench-model={model}", "--bench-fail-under=50", workers, "--bench-out=run"
    run = project.pytest(*args, "--bench-stop-early", "--junitxml=own.xml")
    metrics, paid = project.metrics(), len(server.requests)
    assert (run.code, metrics["scored"], metrics["complete"], metrics["pass_at_1"]) == (code, paid, False, None), run
    assert paid < 30
    assert f"SETTLED after {paid} of 120 attempts: pass@1 {words}" in run.text
    assert f"saved {120 - paid} attempts: about ${120 - paid}.00" in run.text
    assert "INCOMPLETE" not in run.text + (project.path / "run/report.html").read_text().partition("<script")[0]
    assert [task_of(request) for request in server.requests] != TASKS[:paid]
    for junit in ("own.xml", "run/junit.xml"):
        report = project.agentbench("report", junit, "--fail-under=50")
        assert (report.code, SETTLED.search(report.text)[0]) == (code, SETTLED.search(run.text)[0]), report

    again = project.pytest(*args, "--bench-stop-early", "--bench-resume")
    assert (again.code, len(server.requests), "estimate" in again.text) == (code, paid, False), again
    run.text = run.text.replace("For the whole score: ", "To finish the run: ")
    assert project.finish(run).code == code
    assert (project.metrics()["complete"], sorted(map(task_of, server.requests))) == (True, sorted(TASKS))


def test_each_new_run_has_its_own_order_and_a_killed_one_keeps_its(project, own, scripted):
    held = threading.Event()
    server = scripted(lambda request: (len(server.requests) != 3 or held.wait(120)) and chat("right"))
    args = own(ASK, TASKS, "model")[0], *server.flags, "--bench-fail-under=50", "--bench-stop-early"
    running = project.start(*args, "--bench-out=run")
    wait_for(lambda: len(server.requests) == 3)
    running.send(signal.SIGKILL)
    running.wait()
    held.set()
    resumed = project.pytest(*args, "--bench-out=run", "--bench-resume")
    asked = list(map(task_of, server.requests))
    assert (resumed.code, asked[3], len(set(asked))) == (0, asked[2], len(asked) - 1), resumed
    project.pytest(*args, "--bench-out=other")
    assert list(map(task_of, server.requests[len(asked) :]))[:4] != [*asked[:2], *asked[3:5]]


@pytest.mark.parametrize("workers", ["-n0", "-n3"])
def test_an_experiment_drops_variants_until_one_is_left(project, quiz, workers):
    bench, server = quiz
    models = [f"--bench-model=knows-{known}" for known in (0, 10, 5)]
    run = project.pytest(bench, *models, "--bench-stop-early", "--bench-out=run", workers)
    places = {known: project.metrics(out=f"run/knows-{known}")["settled"]["place"] for known in (0, 5, 10)}
    assert places == {0: "dropped", 5: "dropped", 10: "first"}, run
    assert len(server.requests) < 240
    assert re.search(r"knows-10: SETTLED after \d+ of 120 attempts: it comes first", run.text)
    (suite,) = json.loads((project.path / "run/leaderboard.json").read_bytes())["suites"].values()
    scored = [suite["runs"][place["run"]]["scored"] for place in suite["ranking"][1:]]
    assert scored == sorted(scored, reverse=True)
    assert suite["ranking"][0] == {"run": "knows-10", "rank": None, "pass_at_1": None, "groups": []}
    assert "INCOMPLETE" not in run.text

    project.pytest(bench, *models, "--bench-resume", "--bench-out=run")
    assert Counter(request.json["model"] for request in server.requests) == {f"knows-{n}": 120 for n in (0, 5, 10)}


def test_a_baseline_gives_an_estimate_and_with_a_margin_settles(project, quiz):
    bench, server = quiz
    assert "estimate" not in project.pytest(bench, "--bench-model=knows-9", "--bench-out=base").text
    args = bench, "--bench-model=knows-1", "--bench-baseline=base", "--bench-stop-early", "--bench-out=run"
    run = project.pytest(*args, "--bench-margin=5")
    run.refused("is under 85%, which is the baseline's less the margin of 5 points; settled after", code=[1])
    assert re.search(
        r"estimate: about \$120.00, .* at 1 at a time, .* about 8 points; going by knows-9 in base", run.text
    )
    assert len(server.requests) < 160
    report = project.agentbench("report", "run/junit.xml", "--baseline=base/junit.xml", "--margin=5")
    assert (report.code, report.text.splitlines()[-1] in run.text) == (1, True), report
    summary = project.agentbench("report", "run", "--baseline=base", "--margin=5", "--markdown")
    assert "**Gate FAILED: own pass@1 is under 85%" in summary.text, summary
    doctor = project.agentbench("doctor", "own", "--model=knows-1", "--baseline=base", "--runs=2")
    assert "estimate: about $240.00" in doctor.text, doctor


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ([], "it needs --bench-fail-under"),
        (["--bench-fail-under=50", "--bench-shard=1/1"], "a shard sees only its own tasks"),
        (["--bench-baseline=base"], "a baseline without --bench-margin"),
        (["--bench-fail-under=0"], "any score would pass"),
    ],
)
def test_a_run_with_nothing_to_settle_says_so_first_and_goes_to_its_end(project, own, flags, reason):
    bench, out = own("pass", TASKS[:20], "")
    project.pytest(bench, "--bench-out=base")
    run = project.pytest(bench, out, "--bench-stop-early", *flags)
    assert run.text.index(f"has nothing to settle, so own runs to its end: {reason}") < run.text.index("run folder")
    assert (run.code, project.metrics()["complete"]) == (0, True)


def test_a_phone_run_settles(project):
    args = "--bench=androidworld", "--bench-demo", "--bench-agent=noop", "--bench-out=run"
    run = project.pytest(*args, "--bench-fail-under=80", "--bench-stop-early")
    assert (run.code, project.metrics()["settled"]["reaches"], project.metrics()["scored"] < 6) == (1, False, True), run


@pytest.mark.docker
def test_a_coding_run_settles(project, docker):
    write_task(project.path / "tasks/one", 'network_mode = "no-network"', image=docker.image)
    args = "--bench=harbor", "--bench-param=tasks_dir=tasks", "--bench-agent=oracle", "--bench-runs=30"
    run = project.pytest(*args, "--bench-fail-under=30", "--bench-stop-early", "--bench-out=run")
    assert (run.code, project.metrics()["settled"]["reaches"], project.metrics()["scored"] < 6) == (0, True, True), run
    assert docker.containers() == []


def test_a_sample_is_spread_over_categories_and_lies_within_every_larger_one():
    tasks = [kind.instance(index, 10) for kind in embedded_types().values() for index in range(2)]
    whole, smaller = Counter(task.stratum for task in tasks), set()
    for size in range(1, len(tasks) + 2):
        sample = sample_of(tasks, size)
        assert (len(sample), smaller <= set(sample)) == (min(size, len(tasks)), True)
        counts, smaller = Counter(task.stratum for task in sample), set(sample)
        assert all(abs(counts[name] - number * len(sample) / len(tasks)) <= 2.5 for name, number in whole.items())
    assert len({task.type for task in sample_of(tasks, 24)}) == 24
    assert set(sample_of(tasks[::-1], 24)) == set(sample_of(tasks, 24))


@pytest.mark.parametrize(
    ("first", "then", "tasks"),
    [
        ("--bench-param=sample=10", "--bench-param=sample=30", 30),
        ("--bench-param=limit=10", "-n2", 120),
        ("-kt11", "-kt11 or t22", 12),
    ],
)
def test_a_resume_widens_a_selection_and_pays_only_for_what_is_new(project, quiz, first, then, tasks):
    bench, server = quiz
    args = bench, "--bench-model=knows-5", "--bench-out=run"
    project.pytest(*args, first)
    before = len(server.requests)
    run = project.pytest(*args, then, "--bench-resume")
    assert f"estimate: about ${tasks - before}.00" in run.text, run
    assert (project.metrics()["scored"], len(server.requests), len(set(map(task_of, server.requests)))) == (tasks,) * 3
    project.pytest(*args, "--bench-param=limit=3", "--bench-resume").refused("tasks can only be added")


def test_a_shard_cannot_be_widened(project, own):
    args = *own("pass", fixtures=""), "--bench-shard=1/2"
    project.pytest(*args, "--bench-param=limit=2")
    project.pytest(*args, "--bench-resume").refused("a shard cannot take more tasks")
