"""tests/scoring.toml: the weights, checks and constraints of one task."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from pytest_agentbench.benchmarks.coding.harbor.checks.base import Check, OutputCheck, Texts
from pytest_agentbench.benchmarks.coding.harbor.checks.hooks import Kinds
from pytest_agentbench.benchmarks.coding.harbor.tasks.folders import SCORING_FILE
from pytest_agentbench.benchmarks.coding.harbor.tasks.toml import read_toml
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.settings import Settings
from pytest_agentbench.core.text import canonical, suggest, tidy_keys

MAX_CHECKS = 1000
Weight = Annotated[float, Field(gt=0, le=1e6), BeforeValidator(str)]  # as text, so that true is not 1


class Weights(Settings):
    functional: Weight | None = None
    regression: Weight | None = None
    requirements: Weight | None = None
    visual: Weight | None = None


class ScoringFile(Settings):
    format: Literal[1] = 1
    repository: str | None = None
    build: str | None = None
    restore: Texts = Field([])
    weights: Weights
    checks: list[dict[str, Any]] = Field(min_length=1, max_length=MAX_CHECKS)
    constraints: list[dict[str, Any]] = Field([], max_length=MAX_CHECKS)


@dataclass(frozen=True)
class Rubric:
    """How a task is scored. Each check has its own name, and a component or, if it is a constraint, a factor."""

    weights: dict[str, float]
    checks: list[Check]
    repository: str | None
    build: str | None
    restore: list[str]

    @property
    def judged(self) -> bool:
        return any(isinstance(check, OutputCheck) and check.judged for check in self.checks)


def answer_key(tests: Path, rubric: Rubric | None) -> list[Path]:
    """The files that say what the checks expect. They are read on this machine, and enter no container."""
    names = [SCORING_FILE, *(name for check in (rubric.checks if rubric else ()) for name in check.references())]
    return [tests / name for name in names if (tests / name).is_file()]


def read_rubric(path: Path, kinds: Kinds) -> Rubric:
    file = ScoringFile.parse(read_toml(path), str(path))
    checks: dict[str, Check] = {}
    for table, entries in (("checks", file.checks), ("constraints", file.constraints)):
        for number, entry in enumerate(entries, 1):
            origin = f"{path}, [[{table}]] number {number}"
            check = _read_check(entry, kinds, origin)
            check = _as_scored(check, origin) if table == "checks" else _as_constraint(check, origin)
            _check_references(check, path.parent, origin)
            if check.name in checks:
                raise SetupError(f"{origin}: the name {check.name!r} is taken. Give each check its own.")
            name = check.name or _free_name(check.kind, checks)
            checks[name] = check.model_copy(update={"name": name})
    weights = file.weights.model_dump(exclude_none=True)
    if unweighted := sorted({check.component for check in checks.values() if check.component} - weights.keys()):
        raise SetupError(f"{path}: {unweighted[0]} has checks but no weight. Add it to [weights].")
    return Rubric(weights, list(checks.values()), file.repository, file.build, file.restore)


def _read_check(entry: dict[str, Any], kinds: Kinds, origin: str) -> Check:
    given = str(tidy_keys(entry).get("kind", ""))
    if canonical(given) not in kinds:
        problem = f"unknown kind {given!r}" if given else "it has no kind"
        raise SetupError(f"{origin}: {problem}. {suggest(given, kinds)}")
    return kinds[canonical(given)].parse(entry, origin).model_copy(update={"kind": canonical(given)})


def _as_scored(check: Check, origin: str) -> Check:
    if check.factor is not None:
        raise SetupError(f"{origin}: only a constraint has a factor. Move it to [[constraints]].")
    if check.component is None:
        raise SetupError(f"{origin}: it has no component. Choose from: {', '.join(Weights.model_fields)}.")
    return check


def _as_constraint(check: Check, origin: str) -> Check:
    if check.model_fields_set & {"component", "weight"}:
        raise SetupError(f"{origin}: a constraint has no component or weight. Move it to [[checks]].")
    if check.factor is None and check.penalty is None:
        raise SetupError(f"{origin}: it has no factor. Add one, such as factor = 0.5.")
    return check.model_copy(update={"factor": check.penalty}) if check.factor is None else check


def _check_references(check: Check, tests: Path, origin: str) -> None:
    for name in check.references():
        if "\0" in name or not (tests / name).resolve().is_relative_to(tests.parent.resolve()):
            raise SetupError(f"{origin}: {name} is outside the task's folder. Move it into tests/.")
        if not (tests / name).is_file():
            raise SetupError(f"{origin}: there is no {tests / name}. Add it.")


def _free_name(kind: str, taken: dict[str, Check]) -> str:
    names = (kind if number == 1 else f"{kind} {number}" for number in range(1, len(taken) + 2))
    return next(name for name in names if name not in taken)
