"""Why attempts failed: each planted failure gets its own cause, in every report and in `load`."""

import csv
import io
import json
import re
from xml.etree import ElementTree

import pytest

import pytest_agentbench
from pytest_agentbench.core.causes import cause_of
from pytest_agentbench.core.records import Result
from tests.report.stored import agentbench, made_run, write_junit

PHONE = """
from pytest_agentbench.benchmarks.androidworld import Action

def solve(episode):
    task = episode.attempt.task
    while not episode.over:
        episode.screenshot()
        if task == "CameraSnap_0":
            episode.act(Action("status", goal_status="complete"))
        elif task == "CameraSnap_1":
            episode.act(Action("status", goal_status="infeasible"))
        elif task == "AppOpen_0":
            episode.act(Action("answer", text="42"), Action("status", goal_status="complete"))
        elif task == "AppOpen_1":
            episode.act(Action("navigate_home"))
        elif task == "ContactsCreate_0":
            episode.act(reply="Let me think.", problem="there is no action in the reply")
        elif task == "ContactsCreate_1":
            episode.act(Action("open_app", app_name="Clock") if episode.step % 2 else Action("navigate_home"))
        elif task == "ClockStartStopwatch_0":  # one action again and again, which changes the screen each time
            episode.act(Action("open_app", app_name="Clock") if episode.step == 1 else Action("click", x=270, y=708))
        else:
            raise ValueError("I am lost")
"""
PHONE_CAUSES = {
    "CameraSnap_0": "claimed success wrongly",
    "CameraSnap_1": "gave up",
    "AppOpen_0": "wrong answer",
    "AppOpen_1": "repeated an action",
    "ContactsCreate_0": "unusable replies",
    "ContactsCreate_1": "out of steps",
    "ClockStartStopwatch_0": "out of steps",
    "ClockStartStopwatch_1": "agent crashed",
}
GROUNDING = """
def locate(screen):
    target = screen.attempt.given.target
    if target.kind == "refusal":
        return 500, 500
    (left, top), *_ = sorted(target.outline())
    answers = {"mail-0": (left - 10, top), "mail-1": (left + 900, top + 500), "mail-2": (5000, 10), "mail-3": (-1, -1)}
    return answers.get(screen.id, None if screen.id == "mail-4" else target.inner_point())
"""
GROUNDING_CAUSES = {
    "mail-0": "near miss",
    "mail-1": "far miss",
    "mail-2": "outside the image",
    "mail-3": "refused a real target",
    "mail-4": "unreadable",
}


def causes_in(path):
    return {row["task"]: row["cause"] for row in pytest_agentbench.load(path).attempts if row["cause"]}


def as_an_earlier_release_stored_it(run):
    for file in [run / "junit.xml", *run.glob("details/*/*/*/result.json")]:
        file.write_text(re.sub(r',"(cause":"[^"]*"|steps":\d+)', "", file.read_text()))


def test_each_way_of_failing_on_a_phone_has_its_cause(project):
    project.write("planted.py", PHONE)
    tasks = f"--bench-param=sample_ids={','.join(PHONE_CAUSES)}"
    flags = "--bench=androidworld", "--bench-demo", "--bench-param=max_steps=5", "--bench-agent=planted:solve"
    run = project.pytest(*flags, tasks, "--bench-out=run")
    assert causes_in(project.path / "run") == PHONE_CAUSES, run
    score, causes, report = run.text.splitlines()[-4:-1]
    assert score.startswith("androidworld-practice: pass@1 0.0% (95% CI")
    assert causes.startswith("Unsolved: 2 out of steps, 1 agent crashed, ")
    assert (causes.endswith(", 2 other"), report) == (True, "Report: run/report.html")
    assert [word for word in ("server: ", "Bootstrap", "upstream's rate", "Latency") if word in run.text] == []
    assert "server: " in (project.path / "run/summary.md").read_text()

    as_an_earlier_release_stored_it(project.path / "run")
    rows = pytest_agentbench.load(project.path / "run").attempts
    assert {row["task"]: row["cause"] for row in rows} == PHONE_CAUSES
    assert {row["task"]: row["steps"] for row in rows}.items() >= {"CameraSnap_0": 1, "AppOpen_1": 5}.items()


def test_each_way_of_missing_a_target_has_its_cause_in_every_file(project):
    project.write("planted.py", GROUNDING)
    run = project.pytest("--bench=osworld-g", "--bench-demo", "--bench-agent=planted:locate", "--bench-out=run")
    folder, results = project.path / "run", project.results()
    absent = [task for task, result in results.items() if result["details"]["target"]["kind"] == "refusal"]
    expected = GROUNDING_CAUSES | dict.fromkeys(absent, "clicked an absent target")
    assert causes_in(folder) == causes_in(folder / "junit.xml") == expected, run
    assert len(set(expected.values())) == len(project.metrics()["causes"]) == 6
    failures = ElementTree.parse(folder / "junit.xml").findall(".//failure")
    assert sorted(failure.get("type") for failure in failures) == sorted(expected.values())
    rows = csv.DictReader(io.StringIO(agentbench("export", folder, "--csv").text))
    assert {row["task"]: row["cause"] for row in rows if row["cause"]} == expected
    assert "| near miss | 1 |" in (folder / "summary.md").read_text()

    as_an_earlier_release_stored_it(folder)
    assert causes_in(folder) == expected


@pytest.mark.parametrize(
    "details", [{"hits": 3}, {"ending": [], "change": 1}, {"androidworld_score": 0, "steps": 1, "ended": "complete"}]
)
def test_details_of_another_shape_leave_the_status_as_the_cause(details):
    assert cause_of(Result("s", "t", 1, "FAILED", "agent", details=details)) == "failed"


def test_a_users_benchmark_sets_its_own_cause_and_load_gives_each_variants_rows(project):
    suite = """
        from pytest_agentbench import Benchmark, Task, benchmark

        class Quiz(Benchmark):
            name = "quiz"

            def load(self):
                return [Task(id=name, categories=("easy", "short")) for name in "abc"]

        @benchmark(Quiz)
        def test_quiz(task, attempt, bench):
            attempt.details["goal"] = f"Spell {task.id}."
            attempt.cause = "misspelt" if task.id == "a" else ""
            assert task.id == "c" or bench.variant == "good"
    """
    project.write("test_quiz.py", suite)
    project.write("agentbench.yaml", "variants: {good: , bad: }")
    run = project.pytest("--bench=quiz", "--bench-out=run")
    loaded = pytest_agentbench.load(project.path / "run")
    causes = {(row["variant"], row["task"]): row["cause"] for row in loaded.attempts if row["cause"]}
    assert (causes, len(loaded.attempts)) == ({("bad", "a"): "misspelt", ("bad", "b"): "failed"}, 6), run
    assert loaded.metrics["bad"] == json.loads((project.path / "run/bad/metrics.json").read_bytes())
    for row in loaded.attempts:
        assert (row["goal"], row["categories"]) == (f"Spell {row['task']}.", "easy|short")
        assert row["folder"] == str(project.path / f"run/{row['variant']}/details/quiz/{row['task']}/attempt-1")
        assert all(value is None or isinstance(value, str | int | float) for value in row.values())


def test_load_refuses_a_path_that_holds_no_run(tmp_path):
    with pytest.raises(pytest_agentbench.SetupError, match="holds no run"):
        pytest_agentbench.load(tmp_path)


def test_compare_shows_which_causes_grew_and_shrank(tmp_path):
    before, after = made_run("FFFFPPPPPP"), made_run("FFFFFPPPPP")
    for run, causes in ((before, "aaab"), (after, "abbbb")):
        for result, cause in zip(run.results.values(), causes, strict=False):
            result.cause = {"a": "near miss", "b": "unreadable"}[cause]
    compared = agentbench("compare", write_junit(tmp_path / "a.xml", before), write_junit(tmp_path / "b.xml", after))
    assert re.search(r"unreadable +1 +4 +\+30\.0\nnear miss +3 +1 +-20\.0", compared.text), compared
