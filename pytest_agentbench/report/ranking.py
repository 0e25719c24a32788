"""The order of runs, the groups that cannot be told apart, and the frontier of score against cost."""

import itertools
from collections.abc import Collection, Mapping, Sequence

from pytest_agentbench.report.metrics import Metrics, rows_of
from pytest_agentbench.report.runs import SuiteRun
from pytest_agentbench.report.statistics import mean
from pytest_agentbench.report.wording import letters


def standings(runs: Mapping[str, SuiteRun], described: Metrics, pairs: Sequence[Metrics]) -> Metrics:
    """Only complete runs get a rank, a group or a place on the frontier. The others follow them in the ranking."""
    shared = set.intersection(*({task.id for task in run.plan.own_tasks()} for run in runs.values()))
    scores = {label: _score(run, shared) for label, run in runs.items() if described[label]["scored"]}
    order = sorted(runs, key=lambda label: (not described[label]["complete"], -scores.get(label, -1)))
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
    """Groups in which two runs are together at least once if, and only if, they were not told apart."""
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
    """The runs that no other matches for less or beats for as much, cheapest first. A partly known cost is left out."""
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
