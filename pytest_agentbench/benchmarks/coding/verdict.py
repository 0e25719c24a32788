"""`Verdict`, the outcome of verifying an agent's work in any task format, and the flags of coding attempts."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, Literal, Self

from pytest_agentbench.benchmarks.coding.changes import is_wrapper
from pytest_agentbench.benchmarks.coding.doubts import Survey
from pytest_agentbench.benchmarks.coding.gradle import Outcome
from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.core.errors import AgentError
from pytest_agentbench.core.records import FAILED, Flag
from pytest_agentbench.core.review import EVIDENCE_CHARACTERS, MOST_EVIDENCE
from pytest_agentbench.core.text import one_line

OUT_OF_MEMORY = "out_of_memory"
TAMPERED, FILES_CHANGED, PROGRAM_REPLACED = "tampered", "files_changed", "program_replaced"
TEST_HOOKS, JUDGE_DOUBTS, NOT_READ = "test_hooks", "judge_doubts", "patch_not_read"
NOT_CHECKED, FALLS_SHORT, PROGRAMS_UNCHECKED = "failure_not_checked", "solution_falls_short", "programs_unchecked"
MEMORY_ADVICE = "Raise memory_mb, or run fewer workers"
CODING_FLAGS = {
    "out_of_budget": Flag("stopped by the step, cost or time limit", "Check step_limit, cost_limit and time_limit."),
    "cost_unknown": Flag("cost unknown, so cost_limit was not kept", "Set model.prices in the config file."),
    "gateway_refused": Flag("the gateway refused a request", "Check agent_models and agent_network."),
    "host_refused": Flag("the agent asked for a host that is not allowed", "If builds need it, set allowed_hosts."),
    OUT_OF_MEMORY: Flag("a process was killed for lack of memory", f"{MEMORY_ADVICE}."),
    PROGRAMS_UNCHECKED: Flag("the back end cannot tell whether programs were replaced", "Docker can."),
    "dropped_paths": Flag("changes to protected paths were dropped"),
    "wrapper_changed": Flag("a change to the Gradle wrapper was dropped"),
    "build_changed": Flag("the patch changes build logic"),
    TEST_HOOKS: Flag("the patch has code that could choose tests or forge their results", serious=True),
    "build_passes_alone": Flag("the patch's build change passes without the rest", serious=True),
    TAMPERED: Flag("the patch's code tampers with the tests, their results or their programs", serious=True),
    JUDGE_DOUBTS: Flag("the judge doubts the patch, or could not read it", serious=True),
    NOT_READ: Flag("the judge had no patch to read", "It needs a git repository in the working directory."),
    NOT_CHECKED: Flag("the failure was not checked, since the task has no solution that can be run here"),
    FALLS_SHORT: Flag("the task's own solution earns only part of the reward too", "Check the tasks and pass_reward."),
}
_MOST_DROPPED_LISTED = 5000


class Stage(StrEnum):
    """The stages whose results are stored. The values name checkpoints in run folders, so they never change."""

    AGENT = "agent"
    VERIFIER = "verifier"
    READING = "the judge's reading"


@dataclass(frozen=True)
class Scope:
    """The purpose and options of one verification. All but the attempt's own save files in a folder named `purpose`."""

    purpose: str = "attempt"
    without: Collection[str] = ()  # the paths whose changes are left out
    # To learn the acceptance lists, the tests run this often whatever they give: all of them, or those that failed.
    measured_rounds: int = 0
    repeats: Literal["all", "failed"] = "all"
    has_hidden_tests: bool = True

    @property
    def is_attempt(self) -> bool:
        return self.purpose == "attempt"


@dataclass(frozen=True)
class Verdict:
    passed: bool = False
    status: str = FAILED
    reason: str = ""
    score: float | None = None  # default: 1 if it passed, else 0
    readings: Mapping[str, float] = field(default_factory=dict)
    flags: frozenset[str] = frozenset()
    evidence: Mapping[str, list[str]] = field(default_factory=dict)  # by flag, in full
    details: Mapping[str, Any] = field(default_factory=dict)
    survey: Survey = field(default_factory=Survey)  # of the change that was verified
    passed_tests: Collection[str] = ()  # of the required ones, where the format names them
    rounds: Sequence[dict[str, set[Outcome]]] = ()  # every test, where the format names them
    built: bool = True
    is_unclear: bool = False  # it failed as it would with a broken verifier, so the verifier must be tried without it
    is_graded: bool = False  # its tests gave part of a reward, which shows that they ran
    failed_in: Stage | None = Stage.VERIFIER  # the stored stage that a resume repeats if the failure does not stand

    @classmethod
    def of_error(cls, problem: AgentError) -> Self:
        return cls(status=problem.status or FAILED, reason=str(problem), built=False)

    def flagged(self, *flags: str) -> Self:
        return replace(self, flags=self.flags.union(flags))

    def noting(self, flag: str, evidence: Iterable[str]) -> Self:
        """A copy with `flag` set and this evidence in place of any before. With no evidence, the flag is cleared."""
        others = {name: lines for name, lines in self.evidence.items() if name != flag}
        if lines := list(evidence):
            return replace(self, flags=self.flags | {flag}, evidence=others | {flag: lines})
        return replace(self, flags=self.flags - {flag}, evidence=others)

    def with_change(self, survey: Survey, dropped: list[str]) -> Self:
        listed = {"dropped_paths": dropped[:_MOST_DROPPED_LISTED]} if dropped else {}
        verdict = replace(self, survey=survey, details={**self.details, **listed})
        verdict = verdict.noting("dropped_paths", dropped).noting("wrapper_changed", filter(is_wrapper, dropped))
        return verdict.noting("build_changed", survey.rigging).noting(TEST_HOOKS, survey.hooks + survey.logic)

    def overturned(self, status: str, reason: str) -> Self:
        """A copy that fails with this status and reason, with its score and all partial credit set to 0."""
        lost = {name: 0.0 for name in ("completion", "multiplier") if name in self.details}
        verdict = replace(self, passed=False, status=status, reason=reason, score=0, details={**self.details, **lost})
        return replace(verdict, readings=dict.fromkeys(self.readings, 0))

    def record(self, attempt: Attempt) -> None:
        attempt.score, attempt.status = self.score, str(self.status)
        attempt.readings |= self.readings
        attempt.flags |= self.flags
        attempt.details |= self.details
        for flag, lines in self.evidence.items():
            shown = [one_line(line, EVIDENCE_CHARACTERS) for line in lines[:MOST_EVIDENCE]]
            attempt.details.setdefault("evidence", {})[flag] = shown
