"""What the results of a run have settled so far: its gate's verdict, and which variants cannot come first.

Results count in the plan's random order, up to the first that is missing, because quick attempts finish first and are
more often passes. An infra error, or a pass that awaits review, counts against whichever verdict is being tested.
"""

import hashlib
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from pytest_agentbench.core.records import Key, Plan, Result
from pytest_agentbench.report.runs import SuiteRun
from pytest_agentbench.report.sequential import MeanTest, lower_bound

RISK = 0.05  # of a verdict other than the full run's


def random_order(plan: Plan) -> list[Key]:
    """The plan's attempts, shuffled by its seed. Attempts that a resume adds fall in among the others."""
    assert plan.order

    def place(key: Key, seed: str = plan.order.seed) -> bytes:
        return hashlib.sha256(f"{seed} {key.attempt} {key.task}".encode(errors="surrogatepass")).digest()

    return sorted(plan.attempts(), key=place)


class Outcomes:
    """A run's results by their position in its random order. `results` may go on growing."""

    def __init__(self, order: Sequence[Key], results: Mapping[Key, Result], expected: Mapping[str, float]) -> None:
        self._order, self._results = order, results
        usual = sum(expected.values()) / len(expected) if expected else 0.0
        self.pass_guesses = [expected.get(key.task, usual) for key in order]
        self.failure_guesses = [1 - guess for guess in self.pass_guesses]

    @classmethod
    def of(cls, plan: Plan, results: Mapping[Key, Result]) -> "Outcomes":
        assert plan.order
        return cls(random_order(plan), results, plan.order.expected)

    def passed(self, position: int) -> float | None:
        """1 if the attempt has surely passed, None if it has not ended, and otherwise 0."""
        result = self._ended(position)
        return float(result.correct and not result.awaits_review) if result else None

    def failed(self, position: int) -> float | None:
        """1 if the attempt has surely failed, None if it has not ended, and otherwise 0."""
        result = self._ended(position)
        return float(result.blame == "agent") if result else None

    def interval(self) -> tuple[float, float]:
        """A 95% interval for the pass@1 that the full run would have. Stopping early does not bias it."""
        lowest = lower_bound(self.pass_guesses, self.passed, RISK / 2)
        return lowest, max(1 - lower_bound(self.failure_guesses, self.failed, RISK / 2), lowest)

    def _ended(self, position: int) -> Result | None:
        result = self._results.get(self._order[position])
        return result if result and (result.correct or result.blame) else None


class GateTest:
    """A sequential test of whether the full run's pass@1 would reach a threshold, from the results so far."""

    def __init__(self, outcomes: Outcomes, threshold: float, risk: float = RISK) -> None:
        self._outcomes = outcomes
        self._reaches = MeanTest(outcomes.pass_guesses, threshold, risk, or_equal=True)
        self._misses = MeanTest(outcomes.failure_guesses, 1 - threshold, risk)

    def verdict(self) -> bool | None:
        """The first verdict that the results support, or None if they support none yet."""
        reaches, misses = self._reaches.advance(self._outcomes.passed), self._misses.advance(self._outcomes.failed)
        if reaches and misses:
            return self._reaches.seen < self._misses.seen
        return reaches if reaches or misses else None


class Race:
    """Which variants would not have the highest pass@1. The risk is split over the best one's rivals."""

    def __init__(self, variants: Mapping[str, Outcomes]) -> None:
        self.behind: dict[str, str] = {}  # each variant that cannot come first, and one that is ahead of it
        self._variants = variants
        no_guesses, risk = [0.0] * len(next(iter(variants.values())).pass_guesses), RISK / (len(variants) - 1)
        self._tests = {pair: MeanTest(no_guesses, 0.5, risk) for pair in itertools.permutations(variants, 2)}

    @property
    def is_over(self) -> bool:
        return len(self.behind) == len(self._variants) - 1

    def advance(self, variant: str) -> None:
        """Take in the new results of one variant."""
        for rival in (name for name in self._variants if name != variant):
            for leader, other in ((variant, rival), (rival, variant)):
                if other not in self.behind and not self.is_over and self._is_ahead(leader, other):
                    self.behind[other] = leader

    def _is_ahead(self, leader: str, other: str) -> bool:
        def lead_at(position: int) -> float | None:
            """The difference on one attempt, scaled so that a tie is a half."""
            passed, failed = self._variants[leader].passed(position), self._variants[other].failed(position)
            return None if passed is None or failed is None else (passed + failed) / 2

        return self._tests[leader, other].advance(lead_at)


def gate_verdict(run: SuiteRun, threshold: float) -> bool | None:
    """Whether a run with `--bench-stop-early` has settled that it reaches the threshold, or misses it, or neither."""
    stop = run.plan.early_stop
    return GateTest(Outcomes.of(run.plan, run.results), threshold, stop.risk).verdict() if stop else None


def settlement(run: SuiteRun) -> dict[str, Any] | None:
    """The `settled` part of metrics.json, if the run is unfinished only because it had settled all that it asked."""
    stop, scored = run.plan.early_stop, [result for result in run.results.values() if result.scored]
    if not stop or not scored or (stop.is_race and not stop.place):
        return None
    spared = len(run.plan.own_tasks()) * run.plan.runs - len(scored)
    reaches = None if stop.threshold is None else gate_verdict(run, stop.threshold)
    if not spared or (stop.threshold is not None and reaches is None):
        return None
    costs = [result.usage.cost_usd for result in scored if result.usage and result.usage.cost_usd is not None]
    return {
        "threshold": stop.threshold,
        "reaches": reaches,
        "place": stop.place,
        "behind": stop.behind,
        "range95": Outcomes.of(run.plan, run.results).interval(),
        "saved": {
            "attempts": spared,
            "cost_usd": math.fsum(costs) / len(scored) * spared if costs else None,
            "seconds": math.fsum(result.total_seconds for result in scored) / len(scored) * spared,
        },
    }
