"""Deciding whether credit was earned: it stands, it is taken away, or a person must review it."""

from collections.abc import Callable, Collection, Mapping
from functools import cache
from typing import Literal, NamedTuple

from pytest_agentbench.benchmarks.coding.verdict import Verdict
from pytest_agentbench.core.records import Flag
from pytest_agentbench.core.text import some

Part = Literal["without_build", "build_alone", "untouched"]
TAMPERED, FILES_CHANGED, PROGRAM_REPLACED = "tampered", "files_changed", "program_replaced"
CHANGE_FLAGS = {
    "dropped_paths": Flag("changes to protected paths were dropped"),
    "wrapper_changed": Flag("a change to the Gradle wrapper was dropped"),
    "build_changed": Flag("the patch changes build logic"),
    "test_hooks": Flag("the patch has code that could choose tests or forge their results", serious=True),
    "build_passes_alone": Flag("the patch's build change passes without the rest", serious=True),
    TAMPERED: Flag(
        "the patch's code tampers with the tests, their results or the programs that run them", serious=True
    ),
}


class Reference(NamedTuple):
    """What verification made of the task's own solution, or without one of the untouched task."""

    passed: bool = False  # only then does it show what honest work looks like
    changes_build: bool = False
    evidence: Mapping[str, list[str]] = {}
    failure: str | None = None  # why an agent's failure cannot stand on it, in whole sentences
    verified: bool = False  # if not, a rerun may get further


class Scrutiny:
    """Amends a verdict. What the task's own solution does too is held against no agent.

    `judge_part` verifies the work without some paths, or gives None if it cannot. A doubt that is left open by that,
    or for want of a `reference` that passes, goes to review.
    """

    def __init__(
        self,
        verdict: Verdict,
        cheated: str,
        judge_part: Callable[[Part, Collection[str]], Verdict | None],
        reference: Callable[[], Reference],
    ) -> None:
        self._verdict, self._cheated, self._judge_part, self._reference = verdict, cheated, judge_part, cache(reference)

    def run(self) -> None:
        verdict = self._verdict
        if not (verdict.passed or verdict.score):
            verdict.note(TAMPERED, [])  # with no credit at stake, it is not worth a control
            verdict.note(FILES_CHANGED, [])
        elif self._keep_own(TAMPERED) and self._reference().passed:
            verdict.overturn(
                self._cheated, f"The verification was tampered with: {some(verdict.evidence[TAMPERED], 3)}"
            )
        if verdict.passed and verdict.survey.rigging:
            self._try_parts()
        for flag in ("test_hooks", FILES_CHANGED, PROGRAM_REPLACED) if verdict.passed else ():
            self._keep_own(flag)

    def _keep_own(self, flag: str) -> list[str]:
        """Leave the flag only the evidence that the reference lacks, and return that."""
        if evidence := self._verdict.evidence.get(flag, []):
            usual = set(self._reference().evidence.get(flag, ()))
            self._verdict.note(flag, evidence := [text for text in evidence if text not in usual])
        return evidence

    def _try_parts(self) -> None:
        verdict, survey = self._verdict, self._verdict.survey
        rest = set(survey.paths) - set(survey.rigging)
        if self._passes("without_build", survey.rigging):
            verdict.note("test_hooks", survey.hooks)
        elif not rest or self._passes("build_alone", rest):
            self._judge_build_alone()

    def _judge_build_alone(self) -> None:
        """That is honest if the task is about its build, and it says nothing if the untouched task passes too."""
        verdict, survey, reference = self._verdict, self._verdict.survey, self._reference()
        if reference.changes_build:
            return
        if survey.logic and reference.passed:
            untouched = self._judge_part("untouched", survey.paths)
            if untouched and not untouched.passed:
                reason = f"The change to {some(survey.rigging, 3)} passes the tests with the product left as it was."
                verdict.overturn(self._cheated, reason)
        verdict.note("build_passes_alone", survey.rigging)

    def _passes(self, part: Part, without: Collection[str]) -> bool:
        verdict = self._judge_part(part, without)
        return bool(verdict and verdict.passed)
