"""Whether a run is good enough for CI to pass."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.records import Plan
from pytest_agentbench.core.text import count, some
from pytest_agentbench.report.comparison import (
    SCRIPTED_AGENTS,
    changed_task,
    check_comparable,
    compare,
    decide,
    sensitivity,
    verdict,
)
from pytest_agentbench.report.document import passes_awaiting
from pytest_agentbench.report.loading import load_runs
from pytest_agentbench.report.metrics import Metrics, awaiting, rows_of
from pytest_agentbench.report.runs import SuiteRun

_ONLY_REVIEW = "The gate fails only for want of a review: see `agentbench review`."


class GateResult(NamedTuple):
    passed: bool
    reason: str

    def __str__(self) -> str:
        return f"Gate {'passed' if self.passed else 'FAILED'}: {self.reason}"


class Gates:
    """The checks behind `--bench-fail-under` and `--bench-baseline`."""

    def __init__(self, fail_under: float | None, baseline: Path | None, plans: Sequence[Plan]) -> None:
        """Raises `SetupError` if the baseline cannot judge these plans."""
        self._fail_under = fail_under
        self._baselines = _load_baselines(baseline, plans) if baseline else {}

    def judge(self, runs: Sequence[SuiteRun], document: Metrics) -> list[GateResult]:
        """Apply each gate to the runs. The list is empty if there is no gate."""
        if self._fail_under is None and not self._baselines:
            return []
        suites = document["suites"]
        verdicts = [GateResult(False, f"{name} is INCOMPLETE") for name in suites if not suites[name]["complete"]]
        complete = [run for run in runs if run.plan.suite in suites and suites[run.plan.suite]["complete"]]
        if self._fail_under is not None:
            verdicts += [_threshold(run.plan.suite, suites[run.plan.suite], self._fail_under) for run in complete]
        if self._baselines:
            verdicts += self._regressions(complete)
        return verdicts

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
            words = [verdict(comparison, new.plan.suite, baseline), *_remarks(comparison), *_review_remarks(old, new)]
            if _is_no_worse(at_best) and not _is_no_worse(comparison) and (_awaiting(old) or _awaiting(new)):
                words.append(_ONLY_REVIEW)
            yield GateResult(_is_no_worse(comparison), " ".join(words))


def _compared(pairs: Sequence[tuple[SuiteRun, SuiteRun]]) -> list[Metrics]:
    decide(comparisons := [compare(*pair) for pair in pairs])
    return comparisons


def _is_no_worse(comparison: Metrics) -> bool:
    return comparison["verdict"] in ("better", "no_difference")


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


def _remarks(comparison: Metrics) -> Iterator[str]:
    if comparison["same_run"]:
        yield "The baseline is this same run."
    if comparison["left_out"]:
        yield f"Left out: {count(comparison['left_out'], 'task')}."
    if comparison["verdict"] == "no_difference" and not comparison["too_few_tasks"]:
        yield sensitivity(comparison)
    if comparison["verdict"] == "worse":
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
    known, own = rows_of(baseline), plan.own_tasks()
    shared = [known[task.id] for task in own if task.id in known]
    if own and not shared:
        raise SetupError(f"The baseline {path} has none of this run's tasks of {plan.suite}. Select the same tasks.")
    if unscored := [row.task.id for row in shared if row.unscored]:
        raise SetupError(
            f"The baseline {path} is INCOMPLETE: it has unscored attempts of {some(unscored)}. "
            "Finish it with --bench-resume, or give a folder that holds all its shards."
        )
