"""`--bench-baseline` and `--bench-fail-under`, in pytest and in `agentbench report`."""

import pytest

from pytest_agentbench.cli.main import main
from tests.report.stored import QUIZ, agentbench, made_run, write_junit

ORACLE, NOOP = ({"agent": agent, "model": None} for agent in ("oracle", "noop"))


@pytest.fixture
def gate(tmp_path):
    def run(baseline, *runs, flags=()):
        old = write_junit(tmp_path / "old.xml", *(baseline if isinstance(baseline, list) else [baseline]))
        return agentbench("report", write_junit(tmp_path / "new.xml", *runs), "--baseline", old, *flags)

    return run


def test_pytest_exits_as_the_gate_says(project):
    project.write("test_quiz.py", QUIZ)
    assert project.pytest("--bench-out=old", "--junitxml=old.xml", env={"KNOWN": "16"}).code == 1
    slightly_worse = project.pytest("--bench-baseline=old", env={"KNOWN": "11"})
    assert slightly_worse.code == 0, slightly_worse
    assert "Gate passed: No significant difference between quiz and the baseline: -25.0 points" in slightly_worse.text
    worse = project.pytest("--bench-baseline=old.xml", "-n2", env={"KNOWN": "10"})
    assert worse.code == 1, worse
    assert "Gate FAILED: quiz is worse than the baseline: -30.0 points" in worse.text
    assert "Broken: q10, q11" in worse.text
    incomplete = project.pytest("--bench-baseline=old", env={"KNOWN": "20", "BROKEN": "q19"})
    assert (incomplete.code, "Gate FAILED: quiz is INCOMPLETE" in incomplete.text) == (1, True), incomplete


def test_pytest_refuses_a_bad_baseline_before_anything_runs(project):
    project.write("test_quiz.py", QUIZ)
    write_junit(project.path / "old.xml", made_run("PF"))
    project.pytest("--bench-baseline=old.xml", "--bench-out=run").refused("old.xml", "cannot be compared")
    assert not (project.path / "run").exists()


@pytest.mark.parametrize(("outcomes", "code"), [("P" * 20, 0), ("PF" * 10, 0), ("F" * 20, 1), ("P" * 19 + "-", 1)])
def test_only_a_regression_or_an_incomplete_run_fails(gate, outcomes, code):
    assert gate(made_run("PF" * 10), made_run(outcomes)).code == code


@pytest.mark.parametrize(("percent", "outcomes", "code"), [(50, "PF" * 10, 0), (51, "PF" * 10, 1), (0, "F" * 20, 1)])
def test_both_gates_must_pass(gate, percent, outcomes, code):
    assert gate(made_run("PF" * 10), made_run(outcomes), flags=["--fail-under", percent]).code == code


@pytest.mark.parametrize(
    ("baseline", "phrase"),
    [
        (made_run("PF", suite="quiz-practice"), "holds quiz-practice, not quiz"),
        (made_run("PF", setup={"variant": "refined"}), "variant is refined and plain"),
        (made_run("PF", first=5), "share no task"),
        (made_run("PE"), "is INCOMPLETE: it has unscored attempts of t001"),
    ],
)
def test_a_baseline_that_cannot_judge_is_refused(gate, baseline, phrase):
    gate(baseline, made_run("PP")).refused("The baseline", phrase)


def test_an_unreadable_baseline_is_refused(tmp_path):
    run = write_junit(tmp_path / "new.xml", made_run("P"))
    agentbench("report", run, "--baseline", tmp_path / "absent").refused("The baseline cannot be used", "absent")


def test_the_oracle_cannot_pass_for_a_model(gate):
    gate(made_run("PF"), made_run("PP", setup=ORACLE)).refused("The agent is the oracle")
    outcome = gate(made_run("P" * 8, setup=ORACLE), made_run("F" * 8, setup=NOOP))
    assert (outcome.code, "worse than the oracle baseline" in outcome.text) == (1, True)


def test_a_gate_says_how_little_it_could_see(gate):
    outcome = gate(made_run("P" * 19 + "E"), made_run("FFFF"))
    assert outcome.code == 0
    assert "Too few independent tasks to tell quiz from the baseline" in outcome.text
    assert "on the 4 tasks in both. The runs share 4 tasks in 4 clusters, and a verdict takes 6" in outcome.text
    assert "Left out: 16 tasks." in outcome.text


def test_suites_share_the_five_percent(gate):
    before, after = made_run("P" * 6), made_run("F" * 6)
    assert gate(before, after).code == 1
    assert gate([before, made_run("PF", suite="other")], after, made_run("PF", suite="other")).code == 0


def test_a_reader_that_leaves_early_does_not_pass_the_gate(monkeypatch):
    def leave(_):
        raise BrokenPipeError

    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("pytest_agentbench.cli.reports.run_report", leave)
    assert main(["report", "--fail-under=100"]) == 141
