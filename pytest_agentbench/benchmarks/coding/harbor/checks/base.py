"""What a kind of check is, what it may look at, and what it answers."""

import fnmatch
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Protocol

from pydantic import BeforeValidator, Field

from pytest_agentbench.benchmarks.coding.harbor.checks.source import Source
from pytest_agentbench.core.settings import Settings
from pytest_agentbench.models.messages import Part

Component = Literal["functional", "regression", "requirements", "visual"]
Text = Annotated[str, Field(pattern=r"\S")]
Texts = Annotated[list[Text], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)]


@dataclass(frozen=True)
class Finding:
    score: float  # from 0 to 1; a constraint is broken by anything below 1
    note: str = ""
    blocked: bool = False  # the screen to be judged was never reached
    judge: str | None = None  # the model whose verdict this is


class Judge(Protocol):
    def __call__(self, *parts: Part) -> Finding: ...


@dataclass(frozen=True)
class Output:
    """What the verifier left."""

    files: Mapping[str, bytes]  # by path from /logs/verifier
    tests: Path  # the task's tests folder on this machine
    judge: Judge  # for kinds that set `judged`


class Check(Settings):
    """One `[[checks]]` or `[[constraints]]` table. A kind subclasses one of the two classes below and adds its keys."""

    penalty: ClassVar[float | None] = None  # the default factor of a kind that is meant as a constraint
    status: ClassVar[str] = "CONSTRAINT_BROKEN"  # of an attempt that breaks it

    kind: str
    name: str = ""
    component: Component | None = None
    weight: float = Field(1.0, gt=0, le=1e6)
    factor: float | None = Field(None, ge=0, lt=1)

    def references(self) -> list[str]:
        """The files that it needs in the task's tests folder."""
        return []


class SourceCheck(Check):
    """Looks at the repository as the agent left it."""

    def run(self, source: Source) -> Finding:
        raise NotImplementedError


class OutputCheck(Check):
    """Looks at the files that test.sh wrote."""

    judged: ClassVar[bool] = False

    def run(self, output: Output) -> Finding:
        raise NotImplementedError


def matches(path: str, patterns: Iterable[str]) -> bool:
    """Whether a pattern fits. `*` crosses folders, `**/` may be no folder, and a folder stands for all that it has."""
    plain = [pattern.removeprefix("./").rstrip("/") for pattern in patterns]
    forms = {form for pattern in plain for form in (pattern, pattern.removeprefix("**/"), pattern.replace("**/", ""))}
    return path in forms or any(fnmatch.fnmatchcase(path, form + tail) for form in forms for tail in ("", "/*"))


def share(failures: list[str], total: int) -> Finding:
    """The finding when `failures` of `total` expectations were not met."""
    return Finding(1 - len(failures) / total, _listed(failures) or f"{total} of {total} met")


def clean_unless(offences: list[str]) -> Finding:
    return Finding(0.0 if offences else 1.0, _listed(offences))


def brief(value: Any) -> str:
    return json.dumps(value, default=repr, ensure_ascii=False)[:160]


def _listed(notes: list[str]) -> str:
    return "; ".join(notes[:5]) + (f"; and {len(notes) - 5} more" if notes[5:] else "")
