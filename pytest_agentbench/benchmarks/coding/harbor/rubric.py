"""Android Bench 2.0's scoring: tests/scoring.toml, the arithmetic, and the hook that adds kinds of check."""

import math
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import pluggy
from pydantic import BeforeValidator, Field

from pytest_agentbench.benchmarks.coding.harbor import output_checks, source_checks
from pytest_agentbench.benchmarks.coding.harbor.checks import Check, Finding, OutputCheck, SourceCheck, Texts
from pytest_agentbench.benchmarks.coding.harbor.config import read_toml
from pytest_agentbench.benchmarks.coding.harbor.tasks import SCORING_FILE
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.settings import DEFINING, Settings
from pytest_agentbench.core.text import canonical, suggest, tidy_keys
from pytest_agentbench.core.user_code import users_module

MAX_CHECKS = 1000
Kinds = Mapping[str, type[Check]]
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
    """List the files that say what the checks expect. They are read on this machine, and enter no container."""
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


# From findings to a completion score and a pass, by the rules of Android Bench 2.0.


class Rules(Settings):
    """Parameters of Android Bench 2.0 scoring. They settle what the published method leaves open."""

    component_rule: Annotated[Literal["mean", "lowest", "all-or-nothing"], DEFINING] = "mean"
    """A component is the weighted `mean` of its checks, the `lowest` of them, or `all-or-nothing`."""
    visual_threshold: Annotated[float, DEFINING] = Field(1.0, gt=0, le=1)
    """A visual component at or above this complies and counts as 1, unless a screen was blocked."""
    score_decimals: Annotated[int, DEFINING] = Field(4, ge=1, le=12)
    """Completion is rounded to this many places before it is compared with 1."""
    repeat_penalties: Annotated[bool, DEFINING] = False
    """Whether two broken constraints of one kind both multiply the score."""


@dataclass(frozen=True)
class Score:
    completion: float
    passed: bool
    base: float
    multiplier: float
    components: dict[str, float]
    weights: dict[str, float]  # normalised
    broken: list[Check]  # the harshest first


def score(rubric: Rubric, findings: Mapping[str, Finding], rules: Rules) -> Score:
    """Score an attempt from its findings, of which there is one for each check of the rubric, by name."""
    components = {
        component: _component(component, scores, rules)
        for component in rubric.weights
        if (scores := [(findings[c.name], c.weight) for c in rubric.checks if c.component == component])
    }
    total = math.fsum(rubric.weights[name] for name in components)
    base = math.fsum(rubric.weights[name] * value for name, value in components.items()) / total
    broken = [check for check in rubric.checks if check.factor is not None and findings[check.name].score < 1]
    multiplier = _multiplier(broken, rules)
    completion = round(base * multiplier, rules.score_decimals)
    flawless = all(findings[check.name].score == 1 for check in rubric.checks if check.component == "functional")
    passed = flawless and components.get("visual", 1) == 1 and not broken and completion == 1
    weights = {name: rubric.weights[name] / total for name in components}
    return Score(completion, passed, base, multiplier, components, weights, sorted(broken, key=lambda c: c.factor or 0))


def _component(name: str, findings: list[tuple[Finding, float]], rules: Rules) -> float:
    if rules.component_rule == "mean":
        value = math.fsum(f.score * weight for f, weight in findings) / math.fsum(weight for _, weight in findings)
    else:
        value = min(finding.score for finding, _ in findings)
    # A visual result that complies counts in full; otherwise no threshold below 1 could ever give a pass.
    if name == "visual" and round(value, 12) >= rules.visual_threshold and not any(f.blocked for f, _ in findings):
        return 1.0
    return float(value == 1) if rules.component_rule == "all-or-nothing" else value


def _multiplier(broken: list[Check], rules: Rules) -> float:
    """The product of the penalties. Unless they repeat, each kind applies once, with its harshest factor."""
    factors: dict[str, float] = {}
    for check in broken:
        key = check.name if rules.repeat_penalties else check.kind
        factors[key] = min(factors.get(key, 1.0), check.factor or 0.0)
    return math.prod(factors.values(), start=1.0)


# The pluggy hook through which kinds of check are added. The built-in kinds come through it too.

PROJECT = "agentbench"  # also the entry point group
hookimpl = pluggy.HookimplMarker(PROJECT)


class Hooks:
    @pluggy.HookspecMarker(PROJECT)
    def agentbench_check_kinds(self) -> Kinds:
        """Return kinds of check, by the name that scoring files give as `kind`."""
        return {}


@hookimpl
def agentbench_check_kinds() -> Kinds:
    return {**output_checks.KINDS, **source_checks.KINDS}


def check_kinds(modules: Iterable[str] = (), cwd: Path = Path()) -> Kinds:
    """Load the kinds of check: built in, from installed packages, and from `modules` (module names or files)."""
    manager = pluggy.PluginManager(PROJECT)
    manager.add_hookspecs(Hooks)
    try:
        manager.load_setuptools_entrypoints(PROJECT)
        for plugin in (sys.modules[__name__], *(users_module(name, cwd) for name in modules)):
            if not manager.is_registered(plugin):
                manager.register(plugin)
        manager.check_pending()
        offered = [pair for kinds in manager.hook.agentbench_check_kinds() for pair in kinds.items()]
    except (Exception, SystemExit) as problem:
        raise SetupError(f"A plugin with kinds of check failed: {type(problem).__name__}: {problem}") from None
    kinds: dict[str, type[Check]] = {}
    for name, kind in offered:
        if not (isinstance(kind, type) and issubclass(kind, SourceCheck | OutputCheck)):
            raise SetupError(f"The kind of check {name!r} must be a subclass of SourceCheck or OutputCheck.")
        if kinds.setdefault(canonical(name), kind) is not kind:
            raise SetupError(f"There are two kinds of check named {name!r}. Rename the plugin's.")
    return kinds
