"""Several runs, ranked and tested in pairs: the document that `agentbench compare --json` prints."""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.records import FORMAT, Plan
from pytest_agentbench.core.text import some
from pytest_agentbench.report.comparison import (
    check_comparable,
    check_same_measure,
    decide,
    in_detail,
    is_same_run,
    overall,
    without_rates,
)
from pytest_agentbench.report.document import letters
from pytest_agentbench.report.loading import Side
from pytest_agentbench.report.metrics import Metrics, awaiting, rows_of, suite_metrics
from pytest_agentbench.report.runs import SuiteRun
from pytest_agentbench.report.settling import settlement
from pytest_agentbench.report.statistics import mean

MAX_RUNS_COMPARED = 100
_COUNTS = ("tasks", "runs", "planned", "scored", "passed", "complete")
_OF_EACH_RUN = (*_COUNTS, "ci_method", "aggregation_mode", "usage", "stopped", "notes", "warnings")
_OF_SOME_RUNS = ("review", "retries", "settled")
_SCORES = ("pass_at_1", "ci95", "mean_score", "category_mean")
_SCORE_TABLES = ("readings", "pass_at_k", "pass_hat_k")
_DETAILS = ("fixed", "broken", "categories", "causes", "without_awaiting")

Tests = dict[tuple[str, str], Metrics]  # by the labels of the earlier and the later run


def leaderboard_document(sides: Sequence[Side], margin: float | None = None) -> Metrics:
    """Compare every side with every other, on the suites that all of them have. The first is the baseline."""
    suites = {name: {side.label: side.runs[name] for side in sides} for name in _shared_suites(sides)}
    tests = pair_tests(suites, margin)
    described = {name: {side.label: _describe(side, side.runs[name]) for side in sides} for name in suites}
    if any(awaiting(run) for runs in described.values() for run in runs.values()):
        _add_without_awaiting(tests, suites, described, margin)
    return {
        "format": FORMAT,
        "baseline": sides[0].label,
        "suites": {name: _suite(suites[name], described[name], tests[name]) for name in suites},
        "suites_left_out": sorted({name for side in sides for name in side.runs} - suites.keys()),
    }


def _shared_suites(sides: Sequence[Side]) -> list[str]:
    if not sides:
        raise SetupError("There is no run to rank.")
    if len(sides) > MAX_RUNS_COMPARED:
        raise SetupError(f"At most {MAX_RUNS_COMPARED} runs can be compared at once. Give fewer.")
    shared = [name for name in sides[0].runs if all(name in side.runs for side in sides)]
    if not shared:
        held = "; ".join(f"{side.path} holds {some(side.runs)}" for side in sides)
        raise SetupError(f"These runs cannot be compared: {held}. Give runs of the same suite.")
    for name, (one, other) in itertools.product(shared, itertools.combinations(sides, 2)):
        check = check_comparable if one is sides[0] else check_same_measure
        check(one.runs[name].plan, other.runs[name].plan, f"{one.path} and {other.path}")
    return shared


def pair_tests(suites: Mapping[str, Mapping[str, SuiteRun]], margin: float | None = None) -> dict[str, Tests]:
    """Test every pair of each suite's runs, with a 5% chance of any false alarm among all the tests."""
    tests = {name: _tests(runs) for name, runs in suites.items()}
    decide([test for of_suite in tests.values() for test in of_suite.values()], margin)
    return tests


def _tests(runs: Mapping[str, SuiteRun]) -> Tests:
    """Test every pair. To keep the document small, only pairs with the baseline list tasks and categories."""
    rows, baseline = {label: rows_of(run) for label, run in runs.items()}, next(iter(runs))
    settled = {label for label, run in runs.items() if settlement(run)}
    tests = {
        (one, other): overall(rows[one], rows[other])
        | {"same_run": is_same_run(runs[one].plan, runs[other].plan)}
        | (in_detail(rows[one], rows[other]) if one == baseline else {})
        for one, other in itertools.combinations(runs, 2)
    }
    return {pair: without_rates(test) if settled.intersection(pair) else test for pair, test in tests.items()}


def _add_without_awaiting(
    tests: Mapping[str, Tests], suites: Mapping[str, Mapping[str, SuiteRun]], described: Metrics, margin: float | None
) -> None:
    """Repeat every test with the passes that await review counted as failures."""
    strict = {name: {label: run.without_awaiting() for label, run in runs.items()} for name, runs in suites.items()}
    for name, again in pair_tests(strict, margin).items():
        for labels, test in again.items():
            if any(awaiting(described[name][label]) for label in labels):
                tests[name][labels]["without_awaiting"] = test


def _suite(runs: Mapping[str, SuiteRun], described: Metrics, tests: Tests) -> Metrics:
    baseline = next(iter(runs))
    pairs = [{"baseline": one, "run": other, **_in_brief(test)} for (one, other), test in tests.items()]
    return {
        "runs": described,
        **_standings(runs, described, pairs),
        "settings": _differing([run.plan for run in runs.values()], list(runs)),
        "pairs": pairs,
        "comparisons": {other: test for (one, other), test in tests.items() if one == baseline},
    }


def _in_brief(test: Metrics) -> Metrics:
    brief = {name: value for name, value in test.items() if name not in _DETAILS}
    return brief | ({"without_awaiting": _in_brief(test["without_awaiting"])} if "without_awaiting" in test else {})


def _describe(side: Side, run: SuiteRun) -> Metrics:
    metrics, plan = suite_metrics(run), run.plan
    scored = metrics["scored"]
    return {
        "path": str(side.path),
        "named": side.is_named,
        "agent": plan.setup.get("agent"),
        "model": plan.setup.get("model"),
        "started": plan.started,
        **{name: metrics[name] for name in (*_OF_EACH_RUN, *_OF_SOME_RUNS) if name in metrics},
        **{name: metrics[name] if scored else None for name in _SCORES},
        **{name: metrics[name] if scored else {} for name in _SCORE_TABLES},
        "causes": metrics["causes"],
        "categories": {name: _category(rates) for name, rates in metrics["categories"].items()},
        "per_attempt": {name: _mean_spent(run, name, scored) for name in ("cost_usd", "input_tokens", "output_tokens")},
        "cost_per_solved_usd": _mean_spent(run, "cost_usd", metrics["passed"]),
        "latency_seconds": _latency(run),
    }


def _category(rates: Metrics) -> Metrics:
    counts = {name: rates[name] for name in _COUNTS if name in rates}
    return counts | {name: rates[name] if rates["scored"] else None for name in ("pass_at_1", "ci95")}


def _mean_spent(run: SuiteRun, name: str, attempts: int) -> float | None:
    """A usage field's total over scored attempts, divided by `attempts`. Interrupted tries are left out."""
    amounts = [
        spent - (getattr(result.abandoned_usage, name, None) or 0)
        for result in run.results.values()
        if result.scored and (spent := getattr(result.usage, name, None)) is not None
    ]
    return round(math.fsum(amounts) / attempts, 12) if amounts and attempts else None


def _latency(run: SuiteRun) -> Metrics:
    seconds = [result.seconds for result in run.results.values() if result.scored and result.seconds is not None]
    figures = np.percentile(seconds, [50, 95]).round(3).tolist() if seconds else [None, None]
    return dict(zip(("median", "p95"), figures, strict=True))


def _differing(plans: Sequence[Plan], labels: Sequence[str]) -> Metrics:
    settings = [{**plan.environment, **plan.setup, "runs": plan.runs} for plan in plans]
    for known, plan in zip(settings, plans, strict=True):
        known |= {f"observed {name}": sorted(values) for name, values in plan.observed.items()}
    values = {name: [known.get(name) for known in settings] for name in sorted({n for s in settings for n in s})}
    return {name: dict(zip(labels, row, strict=True)) for name, row in values.items() if row.count(row[0]) < len(row)}


def _standings(runs: Mapping[str, SuiteRun], described: Metrics, pairs: Sequence[Metrics]) -> Metrics:
    """The ranking, its groups and the cost frontier. Unfinished runs have no rank or group.

    They come last, unless `--bench-stop-early` has settled that one comes first. Variants that it dropped are in
    the order of how long they lasted.
    """
    shared = set.intersection(*({task.id for task in run.plan.own_tasks()} for run in runs.values()))
    scores = {label: _score(run, shared) for label, run in runs.items() if described[label]["pass_at_1"] is not None}

    def standing(label: str) -> tuple[bool, bool, float, int]:
        run = described[label]
        is_first, lasted = run.get("settled", {}).get("place") == "first", run["scored"] if "settled" in run else 0
        return not is_first, not run["complete"], -scores.get(label, -1), -lasted

    order = sorted(runs, key=standing)
    ranked = {label: scores[label] for label in order if described[label]["complete"] and shared}
    apart = {frozenset((pair["baseline"], pair["run"])) for pair in pairs if pair["verdict"] in ("better", "worse")}
    groups = {letters(index).lower(): group for index, group in enumerate(alike(list(ranked), apart))}
    ranking = [
        {
            "run": label,
            "rank": 1 + sum(score > ranked[label] for score in ranked.values()) if label in ranked else None,
            "pass_at_1": scores.get(label),
            "groups": [name for name, group in groups.items() if label in group],
        }
        for label in order
    ]
    return {"shared_tasks": len(shared), "ranking": ranking, "groups": groups, "frontier": _frontier(ranked, described)}


def _score(run: SuiteRun, shared: Collection[str]) -> float:
    """pass@1 on the tasks that every run has, if there are any, so that an easier selection gains no place."""
    rows = [row for task, row in rows_of(run).items() if task in shared or not shared]
    return round(mean(row.tally.passes / row.tally.runs for row in rows), 12)  # equal scores must tie


def alike(order: Sequence[str], apart: Collection[frozenset[str]]) -> list[list[str]]:
    """Group the runs, so that two share a group exactly when their difference is not significant."""
    groups: list[list[str]] = []
    for pair in itertools.combinations_with_replacement(order, 2):
        if frozenset(pair) not in apart and not any({*pair} <= {*group} for group in groups):
            members = {*pair}
            for label in order:
                if all(frozenset((label, member)) not in apart for member in members):
                    members.add(label)
            groups.append([label for label in order if label in members])
    return groups


def _frontier(scores: Mapping[str, float], described: Metrics) -> list[str]:
    """The Pareto frontier of score against cost, cheapest first. Runs whose cost is not fully known are left out."""
    points = {
        label: (round(cost, 12), -score)
        for label, score in scores.items()
        if (cost := described[label]["per_attempt"]["cost_usd"]) is not None
        and not described[label]["usage"]["cost_is_lower_bound"]
    }
    return [
        label
        for label, point in sorted(points.items(), key=lambda item: item[1])
        if not any(other != point and other[0] <= point[0] and other[1] <= point[1] for other in points.values())
    ]
