"""`--bench-stop-early`: following the results as they come, and starting no attempt that would change nothing."""

import secrets
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

from pytest_agentbench.core.events import Event, Finished
from pytest_agentbench.core.ledger import Ledger
from pytest_agentbench.core.records import EarlyStop, Key, Plan, RandomOrder
from pytest_agentbench.report.estimates import Forecasts
from pytest_agentbench.report.gates import CannotSettle, Gates
from pytest_agentbench.report.settling import RISK, GateTest, Outcomes, Race, random_order


def stop_when_settled(
    ledgers: Mapping[str, Ledger], gates: Mapping[str, Gates], forecasts: Forecasts
) -> tuple[list[Key], list[str]]:
    """Set each suite to stop early. Returns the order in which the attempts must run, and lines for the header."""
    order, remarks = [], []
    for suite in dict.fromkeys(suite for ledger in ledgers.values() for suite in ledger.plans):
        try:
            order += Stopper(suite, {name: one for name, one in ledgers.items() if suite in one.plans}).start(
                gates, forecasts
            )
            remarks.append(f"{suite} runs in random order, and stops once its verdict is settled")
        except CannotSettle as reason:
            remarks.append(f"note: --bench-stop-early has nothing to settle, so {suite} runs to its end: {reason}")
    return order, remarks


class Stopper:
    """Stops each variant of one suite once its gate is settled and, in an experiment, its place too."""

    def __init__(self, suite: str, ledgers: Mapping[str, Ledger]) -> None:
        self._suite, self._ledgers = suite, ledgers
        self._gates: dict[str, GateTest] = {}
        self._race: Race | None = None

    def start(self, gates: Mapping[str, Gates], forecasts: Forecasts) -> list[Key]:
        """Begin to follow the results, and return the order in which the attempts must run. Raises `CannotSettle`."""
        plans = {variant: ledger.plans[self._suite] for variant, ledger in self._ledgers.items()}
        if any(plan.shard for plan in plans.values()):
            raise CannotSettle("a shard sees only its own tasks")
        thresholds = {variant: gates[variant].threshold(plan) for variant, plan in plans.items()}
        if len(plans) == 1 and None in thresholds.values():
            raise CannotSettle("it needs --bench-fail-under, --bench-baseline with --bench-margin, or several variants")
        if len({frozenset(plan.left_out) for plan in plans.values()}) > 1:
            raise CannotSettle("the variants leave out different tasks")
        seed = next((plan.order.seed for plan in plans.values() if plan.order), secrets.token_hex(8))
        for variant, ledger in self._ledgers.items():
            plan = plans[variant]
            order = RandomOrder(seed, plan.order.expected if plan.order else _pass_rates(plan, forecasts))
            # A gate fails if any suite does, so they share the risk.
            stop = EarlyStop(thresholds[variant], RISK / len(ledger.plans), is_race=len(plans) > 1)
            ledger.plan_early_stop(self._suite, order, stop)
            ledger.listeners.append(partial(self._note, variant))
        self._count_anew()
        return random_order(next(iter(plans.values())))

    def _note(self, variant: str, event: Event) -> None:
        if not (isinstance(event, Finished) and event.key.suite == self._suite):
            return
        if self._ledgers[variant].state.result(event.key).reruns:  # it may have been counted as an infra error
            self._count_anew()
            return
        if self._race:
            self._race.advance(variant)
        self._stop_what_is_settled()

    def _count_anew(self) -> None:
        outcomes = {}
        for variant, ledger in self._ledgers.items():
            plan = ledger.plans[self._suite]
            outcomes[variant] = Outcomes.of(plan, ledger.state.results)
            if plan.early_stop and plan.early_stop.threshold is not None:
                self._gates[variant] = GateTest(outcomes[variant], plan.early_stop.threshold, plan.early_stop.risk)
        if len(outcomes) > 1:
            dropped = self._race.behind if self._race else {}
            self._race = Race(outcomes)
            self._race.behind |= dropped  # their attempts have been skipped since
            for variant in outcomes:
                self._race.advance(variant)
        self._stop_what_is_settled()

    def _stop_what_is_settled(self) -> None:
        for ledger, stop in list(self._settled()):
            ledger.settle(self._suite, stop)

    def _settled(self) -> Iterator[tuple[Ledger, EarlyStop]]:
        for variant, ledger in self._ledgers.items():
            stop, gate, race = ledger.plans[self._suite].early_stop, self._gates.get(variant), self._race
            if not stop or self._suite in ledger.settled or (gate and gate.verdict() is None):
                continue
            if not race:
                yield ledger, stop
            elif variant in race.behind:
                yield ledger, replace(stop, place="dropped", behind=race.behind[variant])
            elif race.is_over:
                yield ledger, replace(stop, place="first")


def _pass_rates(plan: Plan, forecasts: Forecasts) -> dict[str, float]:
    earlier = forecasts.closest(plan.suite, plan.setup.get("agent"), plan.setup.get("model"))
    rates = earlier.by_task(lambda result: float(result.correct)) if earlier else {}
    return {task: round(rate, 2) for task, rate in rates.items()}
