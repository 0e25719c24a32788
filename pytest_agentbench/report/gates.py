"""Whether a run is good enough for CI to pass."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import NormalDist
from typing import NamedTuple

from pytest_agentbench.core.config import Options
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.records import Plan
from pytest_agentbench.core.text import count, some
from pytest_agentbench.report.comparison import (
    SCRIPTED_AGENTS,
    changed_task,
    check_comparable,
    compare,
    decide,
    points,
    points_span,
    verdict,
)
from pytest_agentbench.report.document import passes_awaiting
from pytest_agentbench.report.loading import load_runs
from pytest_agentbench.report.metrics import Metrics, awaiting, rows_of
from pytest_agentbench.report.runs import SuiteRun
from pytest_agentbench.report.settling import gate_verdict, settlement
from pytest_agentbench.report.statistics import DETECTABLE_ERRORS, mean

_TOLERANCE = 1e-9  # of a point
_ONLY_REVIEW = "The gate fails only for want of a review: see `agentbench review`."


class GateResult(NamedTuple):
    passed: bool
    reason: str

    def __str__(self) -> str:
        return f"Gate {'passed' if self.passed else 'FAILED'}: {self.reason}"


class CannotSettle(Exception):
    """Only a whole run can give the verdict. The text says why."""


class Gates:
    """The checks behind `--bench-fail-under`, `--bench-baseline` and `--bench-margin`."""

    def __init__(self, options: Options, baseline: Path | None, plans: Sequence[Plan]) -> None:
        """Raises `SetupError` if the baseline cannot judge these plans."""
        if options.margin is not None and not baseline:
            raise SetupError("A margin is a drop from a baseline. Give --bench-baseline too, or leave the margin out.")
        self._fail_under, self._margin = options.fail_under, options.margin
        self._baselines = _load_baselines(baseline, plans) if baseline else {}

    def judge(self, runs: Sequence[SuiteRun], document: Metrics) -> list[GateResult]:
        """Apply each gate to the runs. The list is empty if there is no gate."""
        if self._fail_under is None and not self._baselines:
            return []
        suites = document["suites"]
        runs = [run for run in runs if run.plan.suite in suites]
        complete = [run for run in runs if suites[run.plan.suite]["complete"]]
        verdicts = [
            self._unfinished(run, suites[run.plan.suite]) for run in runs if not suites[run.plan.suite]["complete"]
        ]
        if self._fail_under is not None:
            verdicts += [_threshold(run.plan.suite, suites[run.plan.suite], self._fail_under) for run in complete]
        if self._baselines:
            verdicts += self._regressions(complete)
        return verdicts

    def threshold(self, plan: Plan) -> float | None:
        """The pass@1 with which a run of this plan passes every gate; None without gates. Raises `CannotSettle`."""
        needed = [] if self._fail_under is None else [self._fail_under / 100]
        if self._baselines:
            if self._margin is None:
                raise CannotSettle("a baseline without --bench-margin is tested on the whole run")
            rows = rows_of(self._baselines[plan.suite])
            if lacking := [task.id for task in plan.own_tasks() if task.id not in rows]:
                raise CannotSettle(f"the baseline lacks {some(lacking)}")
            tallies = (rows[task.id].tally for task in plan.own_tasks())
            needed.append(mean(tally.passes / tally.runs for tally in tallies) - self._margin / 100)
        if needed and max(needed) <= 0:
            raise CannotSettle("any score would pass the gate")
        return max(needed, default=None)

    def _unfinished(self, run: SuiteRun, metrics: Metrics) -> GateResult:
        """The verdict on a run with unscored attempts, which fails unless `--bench-stop-early` has settled it."""
        name, threshold = run.plan.suite, None
        with contextlib.suppress(CannotSettle):
            threshold = self.threshold(run.plan) if run.plan.early_stop else None
        if threshold is None or (reaches := gate_verdict(run, threshold)) is None:
            state = "stopped early, and has not settled this gate" if "settled" in metrics else "is INCOMPLETE"
            return GateResult(False, f"{name} {state}")
        reason = f"{name} pass@1 {'reaches' if reaches else 'is under'} {threshold * 100:.4g}%"
        if self._margin is not None and threshold * 100 > (self._fail_under or 0) + _TOLERANCE:
            reason += f", which is the baseline's less the margin of {self._margin:g} points"
        reason += f"; settled after {metrics['scored']} of {metrics['planned']} attempts."
        if self._margin is not None:
            comparison = compare(self._baselines[name], run)
            reason += _by_chance(comparison, self._margin, comparison["tasks"] / metrics["tasks"])
        return GateResult(reaches, reason)

    def _regressions(self, runs: Sequence[SuiteRun]) -> Iterator[GateResult]:
        """Compare each run with its baseline.

        Passes that await review count as failures in the new run and as passes in the baseline, so that they cannot
        hide a regression.
        """
        pairs = [(self._baselines[run.plan.suite], run) for run in runs]
        worst = best = _compared([(old, new.without_awaiting()) for old, new in pairs])
        if any(_awaiting(run) for pair in pairs for run in pair):
            best = _compared([(old.without_awaiting(), new) for old, new in pairs])
        for (old, new), comparison, at_best in zip(pairs, worst, best, strict=True):
            agent = old.plan.setup.get("agent")
            baseline = f"the {agent} baseline" if agent in SCRIPTED_AGENTS else "the baseline"
            passes = self._passes(comparison)
            words = [self._finding(comparison, new.plan.suite, baseline), *_remarks(comparison, passes=passes)]
            words += _review_remarks(old, new)
            if self._passes(at_best) and not passes and (_awaiting(old) or _awaiting(new)):
                words.append(_ONLY_REVIEW)
            yield GateResult(passes, " ".join(words))

    def _passes(self, comparison: Metrics) -> bool:
        if self._margin is None or not comparison["complete"]:
            return comparison["verdict"] in ("better", "no_difference")
        return bool(comparison["difference"] * 100 >= -self._margin - _TOLERANCE)

    def _finding(self, comparison: Metrics, run: str, baseline: str) -> str:
        if self._margin is None or not comparison["complete"]:
            return verdict(comparison, run, baseline) + _could_have_missed(comparison)
        change = f"{points(comparison['difference'])} points from {baseline} (95% CI {points_span(comparison['ci95'])})"
        side = "is no drop beyond" if self._passes(comparison) else "is a drop beyond"
        return f"{run} is {change}, which {side} the margin of {self._margin:g}.{_by_chance(comparison, self._margin)}"


def _could_have_missed(comparison: Metrics) -> str:
    if comparison["verdict"] != "no_difference":
        return ""
    size = "any drop" if comparison["too_few_tasks"] else f"a drop of up to {comparison['detectable'] * 100:.1f} points"
    return f" This gate could have missed {size}. To set the limit yourself, give a margin."


def _by_chance(comparison: Metrics, margin: float, share_run: float = 1) -> str:
    """How often a full run that is as good as the baseline would fail. `share_run` of its tasks were compared."""
    if not comparison["detectable"]:
        return ""
    error = comparison["detectable"] / DETECTABLE_ERRORS * math.sqrt(share_run)
    chance = NormalDist(0, error).cdf(-margin / 100)
    how_often = "under 1%" if chance < 0.01 else f"about {chance:.0%}"
    return f" Chance alone would fail an equally good run {how_often} of the time."


def _compared(pairs: Sequence[tuple[SuiteRun, SuiteRun]]) -> list[Metrics]:
    decide(comparisons := [compare(*pair) for pair in pairs])
    return comparisons


def _awaiting(run: SuiteRun) -> int:
    return sum(result.awaits_review for result in run.results.values())


def _review_remarks(baseline: SuiteRun, run: SuiteRun) -> Iterator[str]:
    if number := _awaiting(run):
        yield f"Not counted: {passes_awaiting(number)}."
    if number := _awaiting(baseline):
        yield f"The baseline has {passes_awaiting(number)}; only a rejection lowers it."


def _threshold(name: str, metrics: Metrics, percent: float) -> GateResult:
    counted = metrics["review"]["without_awaiting"] if awaiting(metrics) else metrics
    score, at_best = (round(of["pass_at_1"] * 100, 9) for of in (counted, metrics))  # 0.57 * 100 is just under 57
    passed = score >= percent
    reason = f"{name} pass@1 {score:.6g}% {'reaches' if passed else 'is under'} {percent:g}%"
    if awaiting(metrics):
        reason += f". Not counted: {passes_awaiting(awaiting(metrics))}, which would make it {at_best:.6g}%."
    return GateResult(passed, f"{reason} {_ONLY_REVIEW}" if score < percent <= at_best else reason)


def _remarks(comparison: Metrics, *, passes: bool) -> Iterator[str]:
    if comparison["same_run"]:
        yield "The baseline is this same run."
    if comparison["left_out"]:
        yield f"Left out: {count(comparison['left_out'], 'task')}."
    if comparison["complete"] and not passes:
        yield f"Broken: {some(map(changed_task, comparison['broken']))}."


def _load_baselines(path: Path, plans: Sequence[Plan]) -> dict[str, SuiteRun]:
    try:
        runs = {run.plan.suite: run for run in load_runs([path])}
    except SetupError as problem:
        raise SetupError(f"The baseline cannot be used. {problem}") from None
    for plan in plans:
        if plan.suite not in runs:
            raise SetupError(f"The baseline {path} holds {some(runs)}, not {plan.suite}. Give a run of that suite.")
        check_comparable(runs[plan.suite].plan, plan, f"The baseline {path} and this run")
        _check_can_judge(runs[plan.suite], plan, path)
    return runs


def _check_can_judge(baseline: SuiteRun, plan: Plan, path: Path) -> None:
    # A practice run whose model variable is unset falls back to the oracle, which never regresses.
    if plan.setup.get("agent") == "oracle" and baseline.plan.setup.get("agent") not in SCRIPTED_AGENTS:
        raise SetupError(f"The agent is the oracle, which would always pass against {path}. Give a model or an agent.")
    if settlement(baseline):
        raise SetupError(
            f"The baseline {path} stopped early, so it has no pass@1. Finish it: resume it without --bench-stop-early."
        )
    known, own = rows_of(baseline), plan.own_tasks()
    shared = [known[task.id] for task in own if task.id in known]
    if own and not shared:
        raise SetupError(f"The baseline {path} has none of this run's tasks of {plan.suite}. Select the same tasks.")
    if unscored := [row.task.id for row in shared if row.unscored]:
        raise SetupError(
            f"The baseline {path} is INCOMPLETE: it has unscored attempts of {some(unscored)}. "
            "Finish it with --bench-resume, or give a folder that holds all its shards."
        )
