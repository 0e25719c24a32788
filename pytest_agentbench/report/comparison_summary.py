"""One pair of runs in words and tables."""

from collections.abc import Iterator, Sequence

from pytest_agentbench.core.text import count, some
from pytest_agentbench.report.document import Block, Line, Table
from pytest_agentbench.report.metrics import Metrics
from pytest_agentbench.report.paired import clusters_needed
from pytest_agentbench.report.wording import percent

SCRIPTED_AGENTS = {"oracle": "replays known solutions", "noop": "does nothing"}
MOST_TASKS_NAMED = 20
CLUSTER = "A cluster is a task with any related to it, such as those of one screenshot or task type; it counts once."


def pair_summary(comparison: Metrics, run: str, baseline: str) -> list[Block]:
    return [*findings(comparison, run, baseline), *_changes(comparison), *_categories(comparison, run, baseline)]


def verdicts(comparison: Metrics, run: str, baseline: str) -> Iterator[Line]:
    is_bad = comparison["verdict"] in ("worse", "incomplete") or comparison["too_few_tasks"]
    yield Line(verdict(comparison, run, baseline), "warning" if is_bad else "strong")
    if without := comparison.get("without_awaiting"):
        yield Line(f"Without the passes that await review: {verdict(without, run, baseline)}", "warning")


def verdict(comparison: Metrics, run: str, baseline: str) -> str:
    if comparison["verdict"] == "incomplete":
        unscored = zip((baseline, run), comparison["unscored"].values(), strict=True)
        causes = [f"{name} is INCOMPLETE ({count(number, 'unscored attempt')})" for name, number in unscored if number]
        return f"No verdict on {run} against {baseline}: {' and '.join(causes) or 'no task was scored in both'}."
    shared = f", on the {count(comparison['tasks'], 'task')} in both" if comparison["left_out"] else ""
    evidence = _evidence(comparison) + shared
    if comparison["too_few_tasks"]:
        return f"Too few independent tasks to tell {run} from {baseline}: {evidence}. {too_few(comparison)}"
    if comparison["verdict"] == "no_difference":
        return f"No significant difference between {run} and {baseline}: {evidence}."
    return f"{run} is {comparison['verdict']} than {baseline}: {evidence}."


def too_few(test: Metrics) -> str:
    among = f" among {test['tests']} comparisons" * (test["tests"] > 1)
    held = f"{count(test['tasks'], 'task')} in {count(test['clusters'], 'cluster')}"
    return f"The runs share {held}, and a verdict{among} takes {clusters_needed(test['tests'])} clusters. {CLUSTER}"


def sensitivity(comparison: Metrics) -> str:
    if comparison["clusters"] < (needed := clusters_needed(comparison["tests"])):
        return f"With fewer than {needed} independent tasks, no difference can be significant."
    return f"These runs would usually detect a difference of about {comparison['detectable'] * 100:.1f} points or more."


def findings(comparison: Metrics, run: str, baseline: str) -> Iterator[Line]:
    omitted = f"; {comparison['left_out']} left out, not being scored in both" if comparison["left_out"] else ""
    rates = f"{baseline} {percent(comparison['baseline_pass_at_1'])}, {run} {percent(comparison['pass_at_1'])}"
    clusters = f" in {count(comparison['clusters'], 'cluster')}" * (comparison["clusters"] != comparison["tasks"])
    yield Line(f"Paired on {count(comparison['tasks'], 'task')}{clusters}: {rates}{omitted}.")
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
