"""Whether a run is good enough for CI to pass."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pytest_agentbench.records import Plan
from pytest_agentbench.report.metrics import Metrics
from pytest_agentbench.report.runs import SuiteRun


class Verdict(NamedTuple):
    passed: bool
    reason: str

    def __str__(self) -> str:
        return f"Gate {'passed' if self.passed else 'FAILED'}: {self.reason}"


class Gates:
    def __init__(self, fail_under: float | None, baseline: Path | None, plans: Sequence[Plan]) -> None:
        self._fail_under = fail_under

    def judge(self, runs: Sequence[SuiteRun], document: Metrics) -> list[Verdict]:
        """Empty if there is no gate."""
        if self._fail_under is None:
            return []
        return [_threshold(name, metrics, self._fail_under) for name, metrics in document["suites"].items()]


def _threshold(name: str, metrics: Metrics, percent: float) -> Verdict:
    if not metrics["complete"]:
        return Verdict(False, f"{name} is INCOMPLETE")
    score = round(metrics["pass_at_1"] * 100, 9)  # 0.57 * 100 is just under 57
    return Verdict(
        score >= percent, f"{name} pass@1 {score:.4g}% {'reaches' if score >= percent else 'is under'} {percent:g}%"
    )
