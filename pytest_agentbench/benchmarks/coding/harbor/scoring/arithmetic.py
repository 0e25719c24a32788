"""From findings to a completion score and a pass, by the rules of Android Bench 2.0."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from pytest_agentbench.benchmarks.coding.harbor.checks.base import Check, Finding
from pytest_agentbench.benchmarks.coding.harbor.scoring.rubric import Rubric
from pytest_agentbench.core.settings import DEFINING, Settings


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
