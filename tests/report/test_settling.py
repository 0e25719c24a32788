"""The statistics of stopping early, and the gates with a margin. `tests.speed` has the same trials at full size."""

import random
import re
import statistics

import pytest

from pytest_agentbench.core.records import EarlyStop, RandomOrder, Result
from pytest_agentbench.report.metrics import suite_metrics
from pytest_agentbench.report.settling import GateTest, Outcomes, random_order
from tests.report.stored import agentbench, flagged_run, made_run, write_junit
from tests.speed.stopping import FAILURE, PASS, exactly, gate, race, shuffled_keys, ten_variants, wrong_gates


@pytest.mark.parametrize(
    "conditions", [{}, {"predicted": True}, {"workers": 8, "failure_seconds": 10, "errors": 0.02}], ids=str
)
def test_a_threshold_next_to_the_score_rarely_gets_the_wrong_verdict(conditions):
    assert wrong_gates(400, random.Random(1), size=100, **conditions) <= 0.065


def test_a_good_prediction_saves_attempts_and_a_bad_one_costs_few():
    chance, passes = random.Random(2), exactly(510, 0.74)
    earlier = {"none": (), "good": passes, "opposite": [not passed for passed in passes]}
    used = {
        name: statistics.fmean(gate(passes, 0.64, chance, earlier=known)[1] for _ in range(150))
        for name, known in earlier.items()
    }
    assert used["good"] < used["none"] / 2 < 0.14
    assert used["opposite"] < used["none"] + 0.03


def test_the_best_of_ten_is_kept_for_about_half_of_the_attempts():
    chance, shares = random.Random(3), []
    for variants in (ten_variants(232, chance) for _ in range(10)):
        dropped, share = race(variants, chance)
        assert max(range(10), key=lambda index: sum(variants[index])) not in dropped
        shares.append(share)
    assert statistics.fmean(shares) < 0.6


def test_the_range_holds_the_full_runs_score_however_the_run_stopped():
    chance, passes, misses = random.Random(4), exactly(200, 0.6), 0
    for _ in range(300):
        order, results = shuffled_keys(200, chance), {}
        test = GateTest(outcomes := Outcomes(order, results, {}), 0.5)
        for key in order:
            results[key] = PASS if passes[int(key.task)] else FAILURE
            if test.verdict() is not None:
                break
        low, high = outcomes.interval()
        misses += not low <= 0.6 <= high
        assert high - low < 0.7
    assert misses <= 15


def stopped_early(run, scored, threshold):
    """The run with only its first attempts in the random order."""
    run.plan.order, run.plan.early_stop = RandomOrder("seed", {}), EarlyStop(threshold, 0.05, is_race=False)
    run.results |= {key: Result(*key) for key in random_order(run.plan)[scored:]}
    return run.marked(run.plan.flags)


@pytest.mark.parametrize(("letter", "reaches"), [("P", True), ("F", False), ("E", None), ("?", None)])
def test_errors_and_passes_that_await_review_help_neither_verdict(letter, reaches):
    metrics = suite_metrics(stopped_early(flagged_run(letter * 100), 30, 0.5))
    assert metrics.get("settled", {}).get("reaches") is reaches


def test_results_after_a_missing_one_do_not_count():
    run = stopped_early(made_run("P" * 100), 30, 0.5)
    first = random_order(run.plan)[0]
    run.results[first] = Result(*first)
    assert "settled" not in suite_metrics(run)


def test_a_settled_run_has_no_rate_and_is_neither_ranked_nor_a_baseline(tmp_path):
    settled = write_junit(tmp_path / "settled.xml", stopped_early(made_run("P" * 100, cost=0.5), 20, 0.5))
    whole = write_junit(tmp_path / "whole.xml", made_run("PF" * 50))
    report = agentbench("report", settled, "--fail-under=50")
    assert "SETTLED after 20 of 100 attempts: pass@1 reaches 50%. The full run would score " in report.text
    assert ("saved 80 attempts: about $40.00" in report.text, report.code) == (True, 0), report
    agentbench("report", settled, "--fail-under=99").refused("has not settled this gate", code=[1])
    agentbench("report", whole, "--baseline", settled).refused("stopped early, so it has no pass@1")
    for form in ([], ["--markdown"], ["--csv"], ["--json"], ["--latex"], ["--out", tmp_path / "board"]):
        compared = agentbench("compare", whole, settled, *form)
        assert compared.code == 0, compared
        assert not re.findall(r"[^–-]100.0%|20.0%|\b0\.2,|\+50.0|INCOMPLETE", compared.text), compared
    assert "INCOMPLETE" not in report.text


@pytest.mark.parametrize(("margin", "code", "words"), [(10, 0, "no drop beyond"), (9.9, 1, "a drop beyond")])
def test_a_margin_decides_by_the_size_of_the_drop(tmp_path, margin, code, words):
    before = write_junit(tmp_path / "a.xml", made_run("P" * 30 + "F" * 20))
    after = write_junit(tmp_path / "b.xml", made_run("F" * 10 + "P" * 25 + "F" * 15))
    plain = agentbench("report", after, "--baseline", before)
    assert (plain.code, "could have missed a drop of up to 21.9 points" in plain.text) == (0, True), plain
    run = agentbench("report", after, "--baseline", before, f"--margin={margin}")
    run.refused(
        "is -10.0 points from the baseline", words, "fail an equally good run about 10% of the time", code=[code]
    )
    agentbench("report", after, "--margin=3").refused("Give --bench-baseline too")


@pytest.mark.parametrize(
    ("changed", "margin", "words"),
    [
        ("FP" * 2, 3, "B and A are the same, within the margin of 3 points"),
        ("FP" * 2, 0.5, "It may still be larger than the margin of 0.5 points"),
        ("FF" * 8, 5, "B is worse than A, but within the margin of 5 points"),
    ],
)
def test_compare_calls_runs_the_same_only_if_the_whole_interval_is_within_the_margin(tmp_path, changed, margin, words):
    before = "PF" * 200
    runs = made_run(before), made_run(changed + before[len(changed) :])
    compared = agentbench(
        "compare", *map(write_junit, (tmp_path / "a.xml", tmp_path / "b.xml"), runs), "--margin", margin
    )
    assert words in compared.text, compared
