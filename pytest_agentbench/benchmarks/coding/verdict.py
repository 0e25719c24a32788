"""What verification makes of an agent's work, in any task format."""

from dataclasses import dataclass, field
from typing import Any

from pytest_agentbench.benchmarks.coding.changes import is_wrapper
from pytest_agentbench.benchmarks.coding.doubts import Survey
from pytest_agentbench.benchmarks.coding.gradle import Outcome
from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.core.records import FAILED
from pytest_agentbench.core.review import EVIDENCE_CHARACTERS, MOST_EVIDENCE
from pytest_agentbench.core.text import one_line

OUT_OF_MEMORY = "out_of_memory"
MEMORY_ADVICE = "Raise memory_mb, or run fewer workers"
_LISTED = 5000


@dataclass
class Verdict:
    passed: bool = False
    status: str = FAILED
    reason: str = ""
    score: float | None = None  # default: 1 if it passed, else 0
    readings: dict[str, float] = field(default_factory=dict)
    flags: set[str] = field(default_factory=set)
    details: dict[str, Any] = field(default_factory=dict)
    passed_tests: set[str] = field(default_factory=set)  # of the required ones, where the format names them
    rounds: list[dict[str, set[Outcome]]] = field(default_factory=list)  # every test, where the format names them
    built: bool = True
    is_unclear: bool = False  # it failed as it would with a broken verifier, so a control must say whose fault it is
    is_graded: bool = False  # its tests gave part of a reward, which shows that they ran
    survey: Survey = field(default_factory=Survey)  # of the change that was verified
    evidence: dict[str, list[str]] = field(default_factory=dict)  # by flag, in full

    def note(self, flag: str, evidence: list[str]) -> None:
        """Raise a flag, in place of what was noted for it before. No evidence takes it down."""
        if evidence:
            self.flags.add(flag)
            self.evidence[flag] = evidence
        else:
            self.flags.discard(flag)
            self.evidence.pop(flag, None)

    def note_change(self, survey: Survey, dropped: list[str]) -> None:
        self.survey = survey
        self.note("dropped_paths", dropped)
        self.details |= {"dropped_paths": dropped[:_LISTED]} if dropped else {}
        self.note("wrapper_changed", list(filter(is_wrapper, dropped)))
        self.note("build_changed", survey.rigging)
        self.note("test_hooks", survey.hooks + survey.logic)

    def overturn(self, status: str, reason: str) -> None:
        """Take away the pass and all credit."""
        self.passed, self.status, self.reason, self.score = False, status, reason, 0
        self.readings = dict.fromkeys(self.readings, 0)

    def record(self, attempt: Attempt) -> None:
        attempt.score, attempt.status = self.score, str(self.status)
        attempt.readings |= self.readings
        attempt.flags |= self.flags
        shown = {
            flag: [one_line(text, EVIDENCE_CHARACTERS) for text in found[:MOST_EVIDENCE]]
            for flag, found in self.evidence.items()
        }
        attempt.details |= self.details
        if shown:
            attempt.details.setdefault("evidence", {}).update(shown)
