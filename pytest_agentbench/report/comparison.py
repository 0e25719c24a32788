"""Whether one run is better than another, paired by task: first the figures, then the sentences that report them."""

from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.records import Plan
from pytest_agentbench.core.text import count, some
from pytest_agentbench.report.document import Block, Line, Table, percent, plain
from pytest_agentbench.report.metrics import Metrics, Row, causes_of, rows_of
from pytest_agentbench.report.runs import SuiteRun
from pytest_agentbench.report.statistics import ALPHA, clusters_needed, difference, grouped, holm, mean

SCRIPTED_AGENTS = {"oracle": "replays known solutions", "noop": "does nothing"}
MOST_TASKS_NAMED = 20
CLUSTER = "A cluster is a task with any related to it, such as those of one screenshot or task type; it counts once."


class Pair(NamedTuple):
    """One task in both runs."""

    before: Row
    after: Row

    @property
    def change(self) -> Fraction:
        """The change in the task's pass rate, over its scored attempts."""
        before, after = self
        passes = after.tally.passes * before.scored - before.tally.passes * after.scored
        return Fraction(passes, before.scored * after.scored)


def check_comparable(before: Plan, after: Plan, which: str) -> None:
    check_same_measure(before, after, which)
    if not {task.id for task in before.tasks} & {task.id for task in after.tasks}:
        raise SetupError(f"{which} cannot be compared: they share no task of {before.suite}. Select the same tasks.")


def check_same_measure(before: Plan, after: Plan, which: str) -> None:
    """Refuse runs that differ in a setting which defines the score. `which` names the two runs in the message."""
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
    """The difference over all shared tasks."""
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
    """The tasks that were fixed or broken, and the difference in each category and each cause of failure."""
    pairs = _scored(_paired(old, new))
    members = grouped((name, pair) for pair in pairs for name in set(pair.before.task.categories))
    return {
        "fixed": [_changed(pair) for pair in pairs if pair.change > 0],
        "broken": [_changed(pair) for pair in pairs if pair.change < 0],
        "categories": {name: _figures(members[name]) for name in sorted(members)},
        "causes": _causes(pairs),
    }


def _causes(pairs: Sequence[Pair]) -> Metrics:
    """Each cause's attempts in both runs, and the change in its share of all. The one that grew most is first."""
    sides = {"baseline": [pair.before for pair in pairs], "run": [pair.after for pair in pairs]}
    causes: Metrics = {}
    for side, rows in sides.items():
        scored = sum(row.scored for row in rows)
        for cause, attempts in causes_of(result for row in rows for result in row.results).items():
            counts = causes.setdefault(cause, {"baseline": 0, "run": 0, "change": 0.0})
            counts[side] = attempts
            counts["change"] += attempts / scored if side == "run" else -attempts / scored
    return dict(sorted(causes.items(), key=lambda item: -item[1]["change"]))


def without_rates(test: Metrics) -> Metrics:
    """Blank the figures of a comparison in which a run stopped early, since they would be biased."""
    blank = {name: value for name, value in _figures([]).items() if name not in ("tasks", "clusters")}
    return test | blank | {"stopped_early": True} | ({"categories": {}} if "categories" in test else {})


def decide(comparisons: Sequence[Metrics], margin: float | None = None) -> None:
    """Add each verdict, after Holm's adjustment over the overall tests and, separately, over the categories.

    An incomplete comparison gets no verdict, so the complete ones are adjusted without it. Its own provisional
    p-value is adjusted among all the tests. Two runs are the same if their whole interval is within `margin` points.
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
    for test in comparisons if margin is not None else ():
        is_within = test["complete"] and test["ci95"] and max(map(abs, test["ci95"])) * 100 <= margin
        test |= {"margin": margin, "within_margin": bool(is_within)}
        if is_within and test["verdict"] == "no_difference":
            test |= {"verdict": "same", "too_few_tasks": False}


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
    """The lowest and highest difference that is possible once the unscored attempts have been scored."""

    def lowest(before: Row, after: Row) -> float:
        return after.tally.passes / after.tally.runs - (before.tally.passes + before.unscored) / before.tally.runs

    if not planned:
        return None
    return mean(lowest(*pair) for pair in planned), -mean(lowest(pair.after, pair.before) for pair in planned)


def _changed(pair: Pair) -> Metrics:
    before, after = ([row.tally.passes, row.scored] for row in pair)
    return {"task": pair.before.task.id, "baseline": before, "run": after}


# In words


def pair_summary(comparison: Metrics, run: str, baseline: str) -> list[Block]:
    tables = [*cause_table(comparison, run, baseline), *_categories(comparison, run, baseline)]
    return [*findings(comparison, run, baseline), *_changes(comparison), *tables]


def verdicts(comparison: Metrics, run: str, baseline: str) -> Iterator[Line]:
    is_bad = comparison["verdict"] in ("worse", "incomplete") or comparison["too_few_tasks"]
    yield Line(verdict(comparison, run, baseline), "warning" if is_bad else "strong")
    if without := comparison.get("without_awaiting"):
        yield Line(f"Without the passes that await review: {verdict(without, run, baseline)}", "warning")


def verdict(comparison: Metrics, run: str, baseline: str) -> str:
    if comparison.get("stopped_early"):
        return f"The difference between {run} and {baseline} has no size yet, since a run stopped early."
    if comparison["verdict"] == "incomplete":
        unscored = zip((baseline, run), comparison["unscored"].values(), strict=True)
        causes = [f"{name} is INCOMPLETE ({count(number, 'unscored attempt')})" for name, number in unscored if number]
        return f"No verdict on {run} against {baseline}: {' and '.join(causes) or 'no task was scored in both'}."
    shared = f", on the {count(comparison['tasks'], 'task')} in both" if comparison["left_out"] else ""
    evidence = _evidence(comparison) + shared
    if comparison["too_few_tasks"]:
        return f"Too few independent tasks to tell {run} from {baseline}: {evidence}. {too_few(comparison)}"
    margin = f"the margin of {comparison['margin']:g} points" if "margin" in comparison else ""
    if comparison["verdict"] == "same":
        return f"{run} and {baseline} are the same, within {margin}: {evidence}."
    if comparison["verdict"] == "no_difference":
        doubt = f" It may still be larger than {margin}." if margin else ""
        return f"No significant difference between {run} and {baseline}: {evidence}.{doubt}"
    but = f", but within {margin}" if comparison.get("within_margin") else ""
    return f"{run} is {comparison['verdict']} than {baseline}{but}: {evidence}."


def too_few(test: Metrics) -> str:
    among = f" among {test['tests']} comparisons" if test["tests"] > 1 else ""
    held = f"{count(test['tasks'], 'task')} in {count(test['clusters'], 'cluster')}"
    return f"The runs share {held}, and a verdict{among} takes {clusters_needed(test['tests'])} clusters. {CLUSTER}"


def sensitivity(comparison: Metrics) -> str:
    if comparison["clusters"] < (needed := clusters_needed(comparison["tests"])):
        return f"With fewer than {needed} independent tasks, no difference can be significant."
    return f"These runs would usually detect a difference of about {comparison['detectable'] * 100:.1f} points or more."


def findings(comparison: Metrics, run: str, baseline: str) -> Iterator[Line]:
    if comparison.get("stopped_early"):
        yield Line("A run that stopped early has no rate to compare. To finish it, resume without --bench-stop-early.")
        return
    omitted = f"; {comparison['left_out']} left out, not being scored in both" if comparison["left_out"] else ""
    rates = f"{baseline} {percent(comparison['baseline_pass_at_1'])}, {run} {percent(comparison['pass_at_1'])}"
    shared = count(comparison["tasks"], "task")
    if comparison["clusters"] != comparison["tasks"]:
        shared += f" in {count(comparison['clusters'], 'cluster')}"
    yield Line(f"Paired on {shared}: {rates}{omitted}.")
    if not comparison["complete"]:
        if comparison["tasks"]:
            yield Line(f"Provisional, over scored attempts alone: {_evidence(comparison)}.")
        yield Line(f"Unscored attempts leave it anywhere from {points_span(comparison['difference_bounds'])} points.")
    if comparison["tasks"] and not comparison["too_few_tasks"]:
        yield Line(sensitivity(comparison))


def _evidence(test: Metrics) -> str:
    interval = f"95% CI {points_span(test['ci95'])}, " if test["ci95"] else ""
    adjusted = f" after Holm's adjustment for {test['tests']} comparisons" if test["tests"] > 1 else ""
    p = p_value(test["p_adjusted"])
    return f"{points(test['difference'])} points ({interval}p {p if '<' in p else f'= {p}'}{adjusted})"


def _changes(comparison: Metrics) -> Iterator[Line]:
    for kind in ("broken", "fixed"):
        names = some(map(changed_task, comparison[kind]), MOST_TASKS_NAMED)
        yield Line(f"{kind.title()} ({len(comparison[kind])}): {names or 'none'}")


def changed_task(change: Metrics) -> str:
    (was, of_then), (now, of_now) = change["baseline"], change["run"]
    passes = f" ({was}/{of_then} to {now}/{of_now})" if max(of_then, of_now) > 1 else ""
    return f"{change['task']}{passes}"


def cause_table(comparison: Metrics, run: str, baseline: str) -> Iterator[Table]:
    if causes := comparison["causes"]:
        rows = [[cause, one["baseline"], one["run"], points(one["change"])] for cause, one in causes.items()]
        yield Table(["cause", baseline, run, "points"], rows)


def _categories(comparison: Metrics, run: str, baseline: str) -> Iterator[Table]:
    if comparison["categories"]:
        headers = ["category", "tasks", baseline, run, "points", "95% CI", "p (Holm)", "verdict"]
        yield Table(headers, [[name, *category_cells(test)] for name, test in comparison["categories"].items()])


def category_cells(test: Metrics) -> list[object]:
    rates = [percent(test["baseline_pass_at_1"]), percent(test["pass_at_1"])]
    decided = test["verdict"] if test["verdict"] in ("better", "worse") else "-"
    figures = [points(test["difference"]), points_span(test["ci95"]), p_value(test["p_adjusted"])]
    return [test["tasks"], *rates, *figures, decided]


def points(change: float | None) -> str:
    return "-" if change is None else f"{change * 100:+z.1f}"


def points_span(interval: Sequence[float] | None) -> str:
    return "-" if interval is None else f"{points(interval[0])} to {points(interval[1])}"


def p_value(p: float) -> str:
    return "< 0.001" if p < 0.001 else f"{p:.3g}"
