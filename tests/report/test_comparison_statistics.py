"""The paired statistics. The expected values come from scipy 1.17.1 and statsmodels 0.15.0."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_agentbench.report import statistics
from pytest_agentbench.report.comparison import compare
from pytest_agentbench.report.leaderboard import pair_tests
from pytest_agentbench.report.statistics import holm, sign_flip
from tests.report.stored import made_run


def close(expected):
    return pytest.approx(expected, abs=1e-6)


def out_of(runs, passes):
    return ["P" * passed + "F" * (runs - passed) for passed in passes]


def test_one_run_a_task_is_exact_mcnemar():
    found = compare(made_run("F" * 12 + "P" * 3 + "P" * 85), made_run("P" * 12 + "F" * 3 + "P" * 85))
    assert (found["difference"], found["p_value"]) == close((0.09, 0.03515625))
    assert found["ci95"] == close((0.010881, 0.165590))
    assert found["detectable"] == close(2.8016 * (0.165590 - 0.010881) / 2 / 1.959964)


def test_identical_runs_still_have_an_interval():
    found = compare(made_run("PF" * 15), made_run("PF" * 15))
    assert (found["p_value"], *found["ci95"]) == close((1, -0.086619, 0.086619))


def test_five_runs_a_task():
    found = compare(made_run(out_of(5, [0, 1, 2, 5, 3, 0, 4, 1])), made_run(out_of(5, [3, 3, 2, 5, 5, 1, 3, 5])))
    assert (found["difference"], found["p_value"], *found["ci95"]) == close((0.275, 0.09375, -0.114689, 0.554689))


def test_holm():
    assert holm([0.01, 0.04, 0.03, 0.005]) == close([0.03, 0.06, 0.06, 0.02])
    assert holm([0.9, 0.8]) == [1, 1]


def test_whole_clusters_are_flipped():
    clustered = [made_run(letter * 12, cluster=lambda n: str(n // 4)) for letter in "FP"]
    assert compare(*clustered)["p_value"] == close(2 / 2**3)
    assert compare(made_run("F" * 12), made_run("P" * 12))["p_value"] == close(2 / 2**12)


def test_one_cluster_has_no_interval():
    found = compare(made_run("F"), made_run("P"))
    assert (found["difference"], found["p_value"], found["ci95"], found["detectable"]) == (1, 1, None, None)


@given(st.lists(st.fractions(-3, 3, max_denominator=6), max_size=7))
def test_the_p_value_is_the_share_of_sign_patterns(totals):
    sums = [abs(sum(pattern)) for pattern in itertools.product(*([total, -total] for total in totals))]
    assert sign_flip(totals) == close(sum(value >= abs(sum(totals)) for value in sums) / len(sums))


def test_random_flips_agree_with_the_exact_test(monkeypatch):
    totals = [Fraction(n, 3) for n in (1, 1, 2, -1, 3, 2, -2, 1, 3, 1, -1, 2)]
    exact = sign_flip(totals)
    monkeypatch.setattr(statistics, "MOST_EXACT_STEPS", 0)
    assert exact != sign_flip(totals) == pytest.approx(exact, abs=0.01)


def test_many_changes_do_not_overflow():
    normal = math.erfc((300 - 1) / math.sqrt(20_000) / math.sqrt(2))
    assert sign_flip([Fraction(1)] * 10_150 + [Fraction(-1)] * 9_850) == pytest.approx(normal, rel=1e-3)


@pytest.mark.parametrize(("runs", "cluster_size"), [((1, 1), 1), ((5, 5), 1), ((1, 10), 1), ((1, 1), 4)])
def test_equal_models_give_about_five_percent_false_alarms_at_most(runs, cluster_size):
    """Each model has its own chance on each cluster, from the same distribution."""
    generator, trials, alarms = np.random.default_rng(1), 1000, 0
    for _ in range(trials):
        chances = generator.beta(1 / 3, 1 / 3, (2, 100 // cluster_size)).repeat(cluster_size, axis=1)
        a, b = (generator.binomial(n, chance).tolist() for n, chance in zip(runs, chances, strict=True))
        changes = [(i // cluster_size, Fraction(b[i] * runs[0] - a[i] * runs[1], math.prod(runs))) for i in range(100)]
        alarms += statistics.difference(changes).p_value <= statistics.ALPHA
    print(f"false alarms: {alarms / trials:.1%}")
    assert 0.015 < alarms / trials < 0.065  # 5% and two standard errors


def false_claims(trials, tasks, runs, cluster_size=1):
    """How often a leaderboard of six equally good models calls any better, and how often it would with no adjustment.

    On each cluster, the models share their chance half of the time, and otherwise each has its own.
    """
    generator, raw, adjusted = np.random.default_rng(2), 0, 0
    for _ in range(trials):
        own = generator.beta(1 / 3, 1 / 3, (7, tasks // cluster_size))
        chances = np.where(generator.random(own.shape[1]) < 0.5, own[0], own[1:]).repeat(cluster_size, axis=1)
        models = {
            str(number): made_run(out_of(runs, passes), cluster=lambda n: str(n // cluster_size))
            for number, passes in enumerate(generator.binomial(runs, chances))
        }
        tests = pair_tests({"quiz": models})["quiz"].values()
        raw += any(test["p_value"] <= statistics.ALPHA for test in tests)
        adjusted += any(test["verdict"] in ("better", "worse") for test in tests)
    return adjusted / trials, raw / trials


def test_six_equal_models_give_a_false_better_in_five_percent_at_most():
    adjusted, raw = false_claims(100, tasks=40, runs=3)
    assert adjusted <= 0.05 < raw


if __name__ == "__main__":
    for shape in ((100, 1), (100, 5), (200, 1, 4)):
        print("tasks, runs, cluster size:", shape, "{:.2%}, and {:.2%} unadjusted".format(*false_claims(2000, *shape)))
