"""The metrics.json document: every figure that a report shows."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, get_args

from pytest_agentbench.core.causes import cause_of
from pytest_agentbench.core.clock import PARTS
from pytest_agentbench.core.records import FORMAT, NOT_RUN, Plan, PlannedTask, Result, RetryKind, Usage
from pytest_agentbench.core.review import unsolved
from pytest_agentbench.core.settings import Group
from pytest_agentbench.core.text import canonical, some, tidy_keys
from pytest_agentbench.report import statistics
from pytest_agentbench.report.runs import SuiteRun
from pytest_agentbench.report.settling import settlement
from pytest_agentbench.report.statistics import DRAWS, SEED, Tally, cluster_sums, estimate, grouped, mean, wilson

Metrics = dict[str, Any]

FAR_HIGHER = 0.15
MOST_K_SHOWN = 10
MOST_LEFT_OUT_NAMED = 20
_WITHOUT_AWAITING = (
    "passed",
    "pass_at_1",
    "ci95",
    "ci_method",
    "mean_score",
    "pass_at_k",
    "pass_hat_k",
    "readings",
    "category_mean",
    "categories",
    "groups",
)
_RATES: Metrics = {  # each with its value when it is unknown
    **dict.fromkeys(("pass_at_1", "ci95", "bootstrap", "scored_pass_at_1", "best_case", "mean_score", "category_mean")),
    **{name: {} for name in ("pass_at_k", "pass_hat_k", "readings", "categories", "groups")},
    "ci_method": "none",
}


@dataclass(frozen=True, slots=True)
class Row:
    """One task's results, counted over its planned attempts, so that an unscored one counts as a failure."""

    task: PlannedTask
    results: list[Result]
    tally: Tally
    scored: int
    unscored: int
    errors: int

    @classmethod
    def of(cls, task: PlannedTask, results: list[Result]) -> "Row":
        cluster = task.id if task.cluster is None else (task.cluster,)
        tally = Tally(sum(result.correct for result in results), len(results), cluster, task.stratum)
        scored, errors = sum(r.scored for r in results), sum(r.blame == "infra" for r in results)
        return cls(task, results, tally, scored, len(results) - scored, errors)


def rows_of(run: SuiteRun) -> dict[str, Row]:
    return {task.id: Row.of(task, results) for task, results in run.by_task()}


def metrics_document(runs: Iterable[SuiteRun]) -> Metrics:
    return {"format": FORMAT, "suites": {run.plan.suite: suite_metrics(run) for run in runs if run.plan.own_tasks()}}


def suite_metrics(run: SuiteRun) -> Metrics:
    """A suite's figures. It has `review` and `retries` only if some attempt has had one, and `settled` likewise."""
    figures = _figures(run)
    if any(result.review for result in run.results.values()):
        figures["review"] = _review(run, figures)
    if any(result.retries for result in run.results.values()):
        figures["retries"] = _retries(run)
    if settled := settlement(run):
        return _without_rates(figures) | {"settled": settled, "stopped": None}
    return figures


def _without_rates(figures: Metrics) -> Metrics:
    """Blank the rates of a run that stopped because of its results. They are biased, and their intervals invalid."""
    blanked = figures | {name: blank for name, blank in _RATES.items() if name in figures}
    for part, name in (("review", "without_awaiting"), ("retries", "without_retried")):
        if part in figures:
            blanked[part] = figures[part] | {name: _without_rates(figures[part][name])}
    return blanked


def awaiting(metrics: Metrics) -> int:
    """How many passes await review. `metrics` are those of a suite, or of a run in a leaderboard."""
    return int(metrics["review"]["awaiting"]) if "review" in metrics else 0


def _review(run: SuiteRun, figures: Metrics) -> Metrics:
    attempts = [
        {"task": one.task, "attempt": one.attempt, "state": review.state, "flags": list(review.evidence)}
        | {"decisions": [asdict(decision) for decision in review.decisions]}
        for _, results in sorted(run.by_task(), key=lambda pair: pair[0].id)
        for one in results
        if (review := one.review)
    ]
    states = Counter(attempt["state"] for attempt in attempts)
    without = _figures(run.without_awaiting()) if states["awaiting"] else figures
    return {
        **{state: states[state] for state in ("awaiting", "accepted", "rejected")},
        "without_awaiting": {name: without[name] for name in _WITHOUT_AWAITING},
        "attempts": attempts,
    }


def _retries(run: SuiteRun) -> Metrics:
    """What was tried again, and the score with each pass that had a second chance counted as a failure."""
    results = list(run.results.values())
    attempts = Counter(kind for result in results for kind in {retry.kind for retry in result.retries})
    passes = {result.key: unsolved(result) for result in results if result.correct and result.had_second_chance}
    without = _rates(list(rows_of(replace(run, results=run.results | passes)).values()))
    return {
        "attempts": {kind: attempts[kind] for kind in get_args(RetryKind)},
        "passes": len(passes),
        "without_retried": {name: without[name] for name in ("passed", "pass_at_1", "ci95", "ci_method")},
    }


def _figures(run: SuiteRun) -> Metrics:
    plan = run.plan
    rows = list(rows_of(run).values())
    results = [result for row in rows for result in row.results]
    members = grouped((name, row) for row in rows for name in set(row.task.categories))
    categories = {name: _rates(members[name]) for name in sorted(members)}
    overall = _rates(rows)
    readings = _readings(plan, rows)
    flags = Counter(flag for result in results for flag in result.flags)
    return {
        **overall,
        "available_tasks": plan.available,
        **({"left_out": plan.left_out} if plan.left_out else {}),
        "runs": plan.runs,
        "shard": plan.shard,
        "reruns": sum(result.reruns for result in results),
        "stopped": None if overall["complete"] else plan.stopped,
        "mean_score": mean(result.score or 0 for result in results),
        "pass_at_k": _by_k(rows, plan.runs, statistics.pass_at_k),
        "pass_hat_k": _by_k(rows, plan.runs, statistics.pass_hat_k),
        "readings": {name: reading for name, reading in readings.items() if not plan.readings[name].advice},
        "aggregation_mode": plan.aggregation_mode,
        "category_mean": mean(category["pass_at_1"] for category in categories.values()) if categories else None,
        "categories": categories,
        "groups": _groups(plan.category_hierarchy or {}, members),
        **_statuses(results),
        "causes": causes_of(results),
        "flags": {
            name: {"label": plan.flags[name].label if name in plan.flags else name, "attempts": flags[name]}
            for name in sorted(flags)
        },
        "usage": _spending([result.usage for result in results], overall["passed"]),
        "judge_usage": _spending([result.judge_usage for result in results], overall["passed"]),
        "latency_seconds": {
            "passed": _latency(result for result in results if result.correct),
            "failed": _latency(result for result in results if result.blame == "agent"),
        },
        "time_spent": _time_spent(results),
        "warnings": _warnings(plan, overall, readings, results),
        "notes": [*_left_out_notes(plan), *plan.notes],
        "date": plan.started[:10],
        "setup": plan.setup,
        "shown": plan.shown,
        "observed": plan.observed,
    }


def _left_out_notes(plan: Plan) -> list[str]:
    kept, by_reason = len(plan.own_tasks()), grouped((why, task) for task, why in sorted(plan.left_out.items()))
    share = f"Only {kept} of {kept + len(plan.left_out)} tasks can be run."
    return [f"{share} Left out, because {why}: {some(tasks, MOST_LEFT_OUT_NAMED)}." for why, tasks in by_reason.items()]


def _rates(rows: Sequence[Row]) -> Metrics:
    found = estimate([row.tally for row in rows])
    planned, passed = sum(row.tally.runs for row in rows), sum(row.tally.passes for row in rows)
    scored, errors = sum(row.scored for row in rows), sum(row.errors for row in rows)
    return {
        "tasks": len(rows),
        "clusters": found.clusters,
        "planned": planned,
        "scored": scored,
        "passed": passed,
        "errors": errors,
        "not_run": planned - scored - errors,
        "complete": scored == planned,
        "pass_at_1": found.value,
        "ci95": found.interval,
        "ci_method": found.method,
        "bootstrap": {"ci95": found.bootstrap, "stratified": found.stratified, "draws": DRAWS, "seed": SEED},
        "scored_pass_at_1": mean(row.tally.passes / row.scored for row in rows if row.scored) if scored else None,
        "best_case": mean((row.tally.passes + row.unscored) / row.tally.runs for row in rows),
    }


def _with_wilson(values: Sequence[tuple[Row, float]], *, by_cluster: bool = False) -> Metrics:
    clusters = cluster_sums((row.tally.cluster, value) for row, value in values)
    if by_cluster:
        clusters = [(total / members, 1) for total, members in clusters]
    value = math.fsum(total for total, _ in clusters) / sum(members for _, members in clusters)
    return {"value": value, "ci95": wilson(clusters), "ci_method": "wilson" if len(clusters) > 1 else "none"}


def _by_k(rows: Sequence[Row], runs: int, chance: Callable[[Tally, int], float | None]) -> Metrics:
    """pass@k or pass^k for each k. The interval is Wilson's, because resampling runs biases these estimates."""
    ks = sorted({*range(2, min(runs, MOST_K_SHOWN) + 1), runs} - {1})
    return {str(k): _with_wilson([(row, chance(row.tally, k) or 0) for row in rows]) for k in ks}


def _readings(plan: Plan, rows: Sequence[Row]) -> Metrics:
    def values(name: str) -> list[tuple[Row, float]]:
        return [(row, math.fsum([r.readings.get(name, 0) for r in row.results]) / plan.runs) for row in rows]

    return {
        name: {"label": reading.label, **_with_wilson(values(name), by_cluster=reading.by_cluster)}
        for name, reading in plan.readings.items()
    }


def _warnings(plan: Plan, overall: Metrics, readings: Metrics, results: Sequence[Result]) -> list[str]:
    flags = Counter(flag for result in results if result.scored for flag in result.flags)
    warnings = [
        f"{flags[name]} of {overall['scored']} scored attempts: {flag.label}. {flag.advice}"
        for name, flag in plan.flags.items()
        if flag.advice and flags[name] > overall["scored"] * flag.many
    ]
    rivals = [name for name, reading in plan.readings.items() if reading.advice]
    best = max(rivals, key=lambda name: readings[name]["value"], default=None)
    gain = readings[best]["value"] - overall["pass_at_1"] if best else 0
    if best and gain * overall["planned"] >= max(FAR_HIGHER * overall["scored"], 2):
        reading = plan.readings[best]
        more = f"{round(gain * overall['planned'])} more attempts would pass"
        effect = f"pass@1 would be {readings[best]['value']:.1%}" if overall["complete"] else more
        warnings.append(f"{reading.label}, {effect}. {reading.advice}")
    return warnings


def _groups(tree: dict[str, Group | None], members: dict[str, list[Row]]) -> Metrics:
    """The rate of each inner node of `category_hierarchy`, by its path."""
    rates: dict[str, float] = {}
    loose = tidy_keys(members)

    def visit(path: str, name: str, group: Group | None) -> tuple[dict[str, Row], float]:
        if not (group and group.children):
            rows = {row.task.id: row for row in loose.get(canonical(name), ())}
            return rows, _rate(rows.values())
        parts = [(*visit(f"{path}/{key}", key, child), child or Group()) for key, child in group.children.items()]
        rows = {task: row for part, _, _ in parts for task, row in part.items()}  # an overlapping task counts once
        weights = [
            (rate, child.weight if group.aggregation == "weighted" else 1) for part, rate, child in parts if part
        ]
        if rows and group.aggregation in ("weighted", "unweighted"):
            rates[path] = math.fsum(rate * weight for rate, weight in weights) / sum(weight for _, weight in weights)
        elif rows:
            rates[path] = _rate(rows.values())
        return rows, rates.get(path, 0)

    for name, group in tree.items():
        visit(name, name, group)
    return dict(sorted(rates.items()))


def _rate(rows: Iterable[Row]) -> float:
    return mean([row.tally.passes / row.tally.runs for row in rows] or [0])


def _statuses(results: Sequence[Result]) -> Metrics:
    pairs = Counter((result.status, result.blame or "none") for result in results)
    blames: dict[str, dict[str, int]] = defaultdict(dict)
    for status, blame in sorted(pairs, key=lambda pair: (pair[0] == NOT_RUN, pair[1] != "none", pair[1], pair[0])):
        blames[status][blame] = pairs[status, blame]
    return {"statuses": {status: sum(by.values()) for status, by in blames.items()}, "status_blame": dict(blames)}


def causes_of(results: Iterable[Result]) -> dict[str, int]:
    """The number of unsolved attempts with each cause, commonest first."""
    causes = Counter(result.cause or cause_of(result) for result in results if result.blame == "agent")
    return dict(sorted(causes.items(), key=lambda item: (-item[1], item[0])))


def _spending(usages: Sequence[Usage | None], passed: int) -> Metrics:
    known = [usage for usage in usages if usage]

    def total(name: str, add: Callable[[list[Any]], float] = sum) -> float | None:
        values = [value for usage in known if (value := getattr(usage, name)) is not None]
        return add(values) if values else None

    cost, unpriced = total("cost_usd", math.fsum), total("unpriced_calls") or 0
    return {
        "calls": total("calls") or 0,
        **{name: total(name) for name in ("input_tokens", "output_tokens", "cached_tokens")},
        "cost_usd": cost,
        "cost_per_solved_usd": cost / passed if cost is not None and passed else None,
        "unpriced_calls": unpriced,
        "cost_is_lower_bound": cost is not None and unpriced > 0,
    }


def _time_spent(results: Sequence[Result]) -> Metrics | None:
    if not (laps := [result.time_spent for result in results if result.time_spent]):
        return None
    seconds = {part: round(math.fsum([lap.get(part, 0) for lap in laps]), 3) for part in PARTS}
    seconds = {part: spent for part, spent in seconds.items() if spent or part not in ("build", "tests")}
    return {"attempts": len(laps), "total_seconds": round(math.fsum(seconds.values()), 3), "seconds": seconds}


def _latency(results: Iterable[Result]) -> Metrics | None:
    seconds = [result.seconds for result in results if result.seconds is not None]
    if not seconds:
        return None
    median, p95 = statistics.percentile(seconds, 50), statistics.percentile(seconds, 95)
    return {"mean": round(mean(seconds), 3), "median": round(median, 3), "p95": round(p95, 3)}
