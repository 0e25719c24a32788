"""Working out a task's acceptance lists, by running its tests without and with its solution."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, cast

from pytest_agentbench.benchmarks.coding.android_bench.tasks import Criteria
from pytest_agentbench.benchmarks.coding.android_bench.trial import ListedTrial
from pytest_agentbench.benchmarks.coding.authoring.drafts import LeftOut
from pytest_agentbench.benchmarks.coding.base import AnyCodingBenchmark
from pytest_agentbench.benchmarks.coding.trials.results import Outcome
from pytest_agentbench.benchmarks.coding.trials.verdict import Verdict
from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.core.errors import AgentError, InfraError
from pytest_agentbench.core.text import count, some

Rounds = list[dict[str, set[Outcome]]]


@dataclass
class Measurement:
    """Each test's outcomes in each round. A test is flaky if it neither always passes nor never does."""

    base: Rounds
    solved: Rounds
    untouched: Rounds  # without the hidden tests, if those do not compile on the base

    @property
    def lists(self) -> dict[str, list[str]]:
        steady = _always(self.solved) - self.flaky
        moved = set(map(_method, _ever(self.untouched) - _ever(self.solved)))  # as when a class is renamed
        passing = _ever(self.base) | _ever(self.untouched) | {name for name in steady if _method(name) in moved}
        return {"fail_to_pass": sorted(steady - passing), "pass_to_pass": sorted(steady & passing)}

    @property
    def flaky(self) -> set[str]:
        return _unsteady(self.base) | _unsteady(self.untouched) | self.flaky_when_solved

    @property
    def flaky_when_solved(self) -> set[str]:
        return _unsteady(self.solved)

    def add(self, unsolved: Verdict, solved: Verdict) -> None:
        """Count the rounds of a validation too."""
        self.base += unsolved.rounds
        self.solved += solved.rounds

    def why_nothing_is_fixed(self) -> str:
        if self.untouched:
            return "no test is new, and the changed ones only follow a changed API, as in a refactoring"
        if not _ever(self.solved):
            return "no test passes with the fix"
        flaky = f"; flaky ones do not count: {some(sorted(self.flaky), 3)}" * bool(self.flaky)
        return f"no test fails without the fix and passes with it, as in a refactoring{flaky}"

    def dropped(self) -> Iterator[str]:
        failing = {name for one in self.solved for name, seen in one.items() if "failed" in seen} - _ever(self.solved)
        broken = failing & (_always(self.base) | _always(self.untouched))
        kinds = {"as flaky": self.flaky, "as broken by the fix": broken, "as always failing": failing - broken}
        for why, names in kinds.items():
            if names:
                yield f"dropped {count(len(names), 'test')} {why}: {some(sorted(names), 3)}"


def measure(bench: AnyCodingBenchmark, task: Any, attempt: Attempt, rounds: int) -> Measurement:
    """Raises `LeftOut` if the solution gives no results to go by."""

    def run(part: str, agent: str, *, has_hidden_tests: bool = True) -> Verdict:
        with contextlib.closing(cast(ListedTrial, bench.new_trial(task, attempt.part(part)))) as trial:
            unlisted = trial.rules.with_lists(Criteria())
            trial.rules = replace(unlisted, measured_rounds=rounds, has_hidden_tests=has_hidden_tests)
            trial.purpose, device = "control", bench.settings.kvm_device
            if unlisted.needs_emulator and device and bench.engine.lacks_device(device):
                raise InfraError(f"Its device tests need {device}, which this machine lacks. Use one that has KVM.")
            try:
                return trial.judge(trial.solve(bench.control_agent(agent), trial.container))
            except AgentError as problem:
                raise LeftOut(str(problem)) from None

    if (solved := run("measured-solved", "oracle")).reason:
        raise LeftOut(f"with the fix, {solved.reason[0].lower()}{solved.reason[1:]}")
    base = run("measured-base", "noop")
    untouched = [] if base.built else run("measured-untouched", "noop", has_hidden_tests=False).rounds
    return Measurement(base.rounds, solved.rounds, untouched)


def _method(name: str) -> str:
    return name.rpartition("(")[0]


def _ever(rounds: Rounds) -> set[str]:
    return {name for one in rounds for name, seen in one.items() if "passed" in seen}


def _always(rounds: Rounds) -> set[str]:
    return {name for name in _ever(rounds) if all(one.get(name) == {"passed"} for one in rounds)}


def _unsteady(rounds: Rounds) -> set[str]:
    return _ever(rounds) - _always(rounds)
