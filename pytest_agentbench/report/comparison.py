"""Whether one run is better than another, paired by task."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.records import Plan
from pytest_agentbench.report.metrics import Metrics, Row, rows_of
from pytest_agentbench.report.paired import ALPHA, clusters_needed, difference, holm
from pytest_agentbench.report.runs import SuiteRun
from pytest_agentbench.report.statistics import grouped, mean
from pytest_agentbench.report.wording import plain


class Pair(NamedTuple):
    before: Row
    after: Row

    @property
    def change(self) -> Fraction:
        before, after = self
        passes = after.tally.passes * before.scored - before.tally.passes * after.scored
        return Fraction(passes, before.scored * after.scored)


def check_comparable(before: Plan, after: Plan, which: str) -> None:
    check_same_measure(before, after, which)
    if not {task.id for task in before.tasks} & {task.id for task in after.tasks}:
        raise SetupError(f"{which} cannot be compared: they share no task of {before.suite}. Select the same tasks.")


def check_same_measure(before: Plan, after: Plan, which: str) -> None:
    defining = {*before.defining, *after.defining}
    differing = {name: pair for name, pair in before.differences(after).items() if name in defining}
    changes = [f"{name} is {plain(one)} and {plain(another)}" for name, (one, another) in differing.items()]
    if changes:
        raise SetupError(
            f"{which} cannot be compared, because they measure different things in {before.suite}: "
            f"{'; '.join(changes)}. Run one of them again with the other's settings and data."
        )


def compare(before: SuiteRun, after: SuiteRun) -> Metrics:
    """The figures for one pair of runs, with its tasks and categories. `decide` adds the verdict."""
    old, new = rows_of(before), rows_of(after)
    return overall(old, new) | in_detail(old, new) | {"same_run": is_same_run(before.plan, after.plan)}


def is_same_run(one: Plan, other: Plan) -> bool:
    is_alike = (one.setup, one.environment) == (other.setup, other.environment)
    return bool(one.started) and one.started == other.started and is_alike


def overall(old: Mapping[str, Row], new: Mapping[str, Row]) -> Metrics:
    planned = _paired(old, new)
    pairs = _scored(planned)
    unscored = sum(pair.before.unscored for pair in planned), sum(pair.after.unscored for pair in planned)
    return {
        **_figures(pairs),
        "left_out": len(old.keys() | new.keys()) - len(pairs),
        "unscored": {"baseline": unscored[0], "run": unscored[1]},
        "complete": bool(pairs) and not any(unscored),
        "difference_bounds": _bounds(planned),
    }


def in_detail(old: Mapping[str, Row], new: Mapping[str, Row]) -> Metrics:
    pairs = _scored(_paired(old, new))
    members = grouped((name, pair) for pair in pairs for name in set(pair.before.task.categories))
    return {
        "fixed": [_changed(pair) for pair in pairs if pair.change > 0],
        "broken": [_changed(pair) for pair in pairs if pair.change < 0],
        "categories": {name: _figures(members[name]) for name in sorted(members)},
    }


def decide(comparisons: Sequence[Metrics]) -> None:
    """Add each verdict, after Holm's adjustment over the overall tests and, separately, over the categories.

    An incomplete pair gets no verdict, so it can raise no false alarm and does not count against the complete ones.
    Its own provisional p-value is adjusted among all.
    """
    wholes = [(comparison, comparison["complete"]) for comparison in comparisons]
    parts = [(part, whole["complete"]) for whole in comparisons for part in whole.get("categories", {}).values()]
    for family in (wholes, parts):
        for test in _adjusted([test for test, _ in family]):
            test |= {"verdict": "incomplete", "too_few_tasks": False}
        for test in _adjusted([test for test, is_complete in family if is_complete]):
            if test["p_adjusted"] <= ALPHA:
                test["verdict"] = "better" if test["difference"] > 0 else "worse"
            else:
                test |= {"verdict": "no_difference", "too_few_tasks": test["clusters"] < clusters_needed(test["tests"])}


def _adjusted(tests: Sequence[Metrics]) -> Sequence[Metrics]:
    for test, p in zip(tests, holm([test["p_value"] for test in tests]), strict=True):
        test |= {"p_adjusted": p, "tests": len(tests)}
    return tests


def _paired(old: Mapping[str, Row], new: Mapping[str, Row]) -> list[Pair]:
    return [Pair(old[task], new[task]) for task in sorted(old.keys() & new.keys())]


def _scored(planned: Sequence[Pair]) -> list[Pair]:
    return [pair for pair in planned if pair.before.scored and pair.after.scored]


def _figures(pairs: Sequence[Pair]) -> Metrics:
    if not pairs:
        unknown = ("baseline_pass_at_1", "pass_at_1", "difference", "ci95", "detectable")
        return {"tasks": 0, "clusters": 0, "p_value": 1.0, **dict.fromkeys(unknown)}
    found = difference([(pair.before.tally.cluster, pair.change) for pair in pairs])
    return {
        "tasks": len(pairs),
        "clusters": found.clusters,
        "baseline_pass_at_1": mean(pair.before.tally.passes / pair.before.scored for pair in pairs),
        "pass_at_1": mean(pair.after.tally.passes / pair.after.scored for pair in pairs),
        "difference": found.value,
        "ci95": found.interval,
        "p_value": found.p_value,
        "detectable": found.detectable,
    }


def _bounds(planned: Sequence[Pair]) -> tuple[float, float] | None:
    """The lowest and highest difference that the unscored attempts leave open."""

    def lowest(before: Row, after: Row) -> float:
        return after.tally.passes / after.tally.runs - (before.tally.passes + before.unscored) / before.tally.runs

    if not planned:
        return None
    return mean(lowest(*pair) for pair in planned), -mean(lowest(pair.after, pair.before) for pair in planned)


def _changed(pair: Pair) -> Metrics:
    before, after = ([row.tally.passes, row.scored] for row in pair)
    return {"task": pair.before.task.id, "baseline": before, "run": after}
