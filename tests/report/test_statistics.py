import random

import numpy as np
import pytest
from pytest import approx

from pytest_agentbench.report import statistics as stats
from pytest_agentbench.report.statistics import Tally

MIXED = [Tally(c, n, index) for index, (c, n) in enumerate([(5, 5), (3, 5), (0, 5), (1, 2)])]


def single_runs(passes, tasks):
    return [Tally(int(index < passes), 1, index) for index in range(tasks)]


def clusters(tallies):
    return stats.cluster_sums((tally.cluster, tally.passes / tally.runs) for tally in tallies)


def test_tasks_with_unequal_runs():
    assert stats.estimate(MIXED).value == approx(0.525)
    assert stats.mean(stats.pass_at_k(tally, 2) for tally in MIXED) == approx(0.725)
    assert stats.mean(stats.pass_hat_k(tally, 2) for tally in MIXED) == approx(0.325)
    assert (stats.pass_at_k(MIXED[-1], 3), stats.pass_hat_k(MIXED[-1], 3)) == (None, None)
    assert stats.effective_size(clusters(MIXED)) == approx(5.943802, abs=1e-6)
    assert stats.estimate(MIXED).interval == approx((0.202144, 0.828227), abs=1e-6)
    assert np.std(stats.bootstrap_draws([MIXED])) == approx(0.206, abs=0.015)


@pytest.mark.parametrize(
    ("passes", "tasks", "expected"), [(0, 30, (0, 0.113513)), (30, 30, (0.886487, 1)), (70, 100, (0.604151, 0.781051))]
)
def test_plain_wilson(passes, tasks, expected):
    assert stats.wilson(clusters(single_runs(passes, tasks))) == approx(expected, abs=1e-6)


def test_bootstrap_of_70_in_100():
    found = stats.estimate(single_runs(70, 100))
    assert (found.method, found.interval) == ("bootstrap", approx((0.61, 0.79), abs=0.02))


def test_clusters():
    tallies = [Tally(y, 1, name) for name, ys in enumerate([[1, 1, 1], [0, 0], [1, 0], [1]]) for y in ys]
    assert stats.estimate(tallies).value == 0.625
    assert stats.effective_size(clusters(tallies)) == approx(4.504021, abs=1e-6)
    assert stats.estimate(tallies).interval == approx((0.234004, 0.900920), abs=1e-6)
    assert stats.estimate(single_runs(5, 8)).interval == approx((0.305742, 0.863156), abs=1e-6)


@pytest.mark.parametrize(
    ("passes", "tasks", "method"),
    [(10, 30, "bootstrap"), (9, 30, "wilson"), (21, 30, "wilson"), (14, 29, "wilson"), (1, 1, "none")],
)
def test_bootstrap_is_the_headline_only_where_it_covers(passes, tasks, method):
    assert stats.estimate(single_runs(passes, tasks)).method == method


def test_strata_must_be_large_and_keep_clusters_whole():
    tallies = [tally._replace(stratum=str(tally.passes)) for tally in single_runs(20, 40)]
    found = stats.estimate(tallies)
    assert (found.stratified, found.bootstrap, found.method) == (True, (0.5, 0.5), "wilson")
    assert not stats.estimate([*tallies, Tally(1, 1, "new", "tiny")]).stratified
    assert not stats.estimate([*tallies, Tally(0, 1, 0, "0")]).stratified


def test_bootstrap_agrees_with_the_literal_algorithm_and_ignores_order():
    chance = random.Random(1)
    groups = [[(chance.randint(0, 3) * (g % 2), 3) for _ in range(chance.randint(1, 6))] for g in range(40)]
    tallies = [Tally(c, n, g) for g, group in enumerate(groups) for c, n in group]
    literal = [
        stats.mean(
            sum(chance.random() < c / n for _ in range(n)) / n for g in chance.choices(groups, k=40) for c, n in g
        )
        for _ in range(1000)
    ]
    draws = stats.bootstrap_draws([tallies])
    assert (draws.mean(), draws.std()) == (approx(np.mean(literal), abs=0.006), approx(np.std(literal), rel=0.1))
    assert stats.estimate(tallies) == stats.estimate(chance.sample(tallies, len(tallies)))


@pytest.mark.parametrize("percent", [50, 95])
def test_percentiles_are_those_of_numpy(percent):
    generator = np.random.default_rng(0)
    for size in range(1, 200):
        seconds = generator.random(size).round(3).tolist()
        assert stats.percentile(seconds, percent) == np.percentile(seconds, percent)
