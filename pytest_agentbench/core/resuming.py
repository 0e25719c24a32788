"""Whether a run may continue a stored one, and with which plans; and whether variants can be ranked."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.folder import RunFolder, RunState
from pytest_agentbench.core.records import OWN_CODE, OWN_IMPORTS, Plan, to_json
from pytest_agentbench.core.review import keeping_serious
from pytest_agentbench.core.secrets import scrub_json
from pytest_agentbench.core.text import some

SERVED_MODEL = "served model"  # in a plan's `observed`
CODE_CHANGED = "The agent's or the test's code was edited before a resume, so the attempts ran under different code."


def continued_plans(folder: RunFolder, stored: dict[str, Plan], plans: list[Plan]) -> dict[str, Plan]:
    """Merge what the stored run has recorded into the new plans. Refuses any change that affects scores.

    A stored suite that is not selected this time stays as it is. A run that a wrong fixture stopped before it had any
    work is planned anew, since mending the fixture changes the plan.
    """
    if stored.keys() == {plan.suite for plan in plans} and _is_blank_with_fixtures(folder, stored):
        return {plan.suite: plan.model_copy(update={"started": stored[plan.suite].started}) for plan in plans}
    if any(plan.suite not in stored for plan in plans):
        changes = [f"the suites were {some(stored)}, now {some(plan.suite for plan in plans)}"]
    else:
        changes = [change for new in plans for change in _changes(stored[new.suite], new)]
    if changes:
        raise SetupError(
            f"Cannot resume {folder.path}: {'; '.join(changes)}. Use the run's settings, or start a new run."
        )
    return stored | {new.suite: _continued(folder, stored[new.suite], new) for new in plans}


def _is_blank_with_fixtures(folder: RunFolder, stored: dict[str, Plan]) -> bool:
    if not any(name.endswith("_fixture") for plan in stored.values() for name in plan.setup):
        return False
    state = RunState.read(folder, stored.values())
    return not (state.checkpoints or any(result.scored for result in state.results.values()))


def _changes(old: Plan, new: Plan) -> list[str]:
    # An earlier release may have stored a key that is masked now.
    old = old.model_copy(update={"setup": json.loads(scrub_json(to_json(old.setup)))})
    pairs = old.differences(new) | {"shard": (old.shard, new.shard)}
    changes = [
        f"{name} was {was!r}, now {now!r}"
        for name, (was, now) in pairs.items()
        if was != now and name not in (OWN_CODE, OWN_IMPORTS)
    ]
    if new.runs < old.runs:
        changes.append(f"runs was {old.runs}, now {new.runs}, and it can only be raised")
    if dropped := _ids(old) - _ids(new):
        changes.append(f"tasks can only be added, and these are no longer selected: {some(sorted(dropped))}")
    elif new.shard and _ids(old) != _ids(new):
        changes.append("a shard cannot take more tasks, since they would be dealt to the shards anew")
    return changes


def _continued(folder: RunFolder, old: Plan, new: Plan) -> Plan:
    edited = new.has_other_code(old)
    if edited and not new.environment.get("allow_code_change"):
        raise SetupError(
            f"Cannot resume {folder.path}: the agent's or the test's file has been edited, or a module that it "
            "imports. Start a new run; or, if the edit only mends a crash or cannot change a verdict, add "
            "--bench-param allow_code_change=true."
        )
    notes = [*new.notes, CODE_CHANGED] if edited or CODE_CHANGED in old.notes else new.notes
    flags = keeping_serious(new.flags, old.flags)
    kept = {"started": old.started, "observed": old.observed, "order": old.order, "variant": new.variant or old.variant}
    return new.model_copy(update={**kept, "notes": notes, "flags": flags, "left_out": _left_out(folder, old, new)})


def _left_out(folder: RunFolder, old: Plan, new: Plan) -> dict[str, str]:
    """The tasks that a resume leaves out, with their reasons. A task that already has a score is never left out."""
    results = RunState.read(folder, [old]).results.values() if new.left_out else ()
    scored = {result.task for result in results if result.scored}
    return {task: reason for task, reason in new.left_out.items() if task not in scored}


def check_fair(variants: Mapping[str, Sequence[Plan]]) -> None:
    """Refuse variants that would measure different things, before they have cost anything."""
    firsts: dict[str, tuple[str, Plan]] = {}
    for name, plan in ((name, plan) for name, plans in variants.items() for plan in plans):
        first_name, first = firsts.setdefault(plan.suite, (name, plan))
        if first is not plan and (reasons := list(_unfairness(first, plan))):
            raise SetupError(
                f"The variants {first_name} and {name} could not be ranked on {plan.suite}: {'; '.join(reasons)}. "
                "Give them the same, or run them apart."
            )


def _unfairness(one: Plan, other: Plan) -> Iterator[str]:
    pairs = {name: pair for name, pair in one.differences(other).items() if name in {*one.defining, *other.defining}}
    for name, (first, second) in (pairs | {"shard": (one.shard, other.shard)}).items():
        if first != second:
            yield f"{name} is {first!r} and {second!r}"
    if _ids(one) != _ids(other):
        yield f"they have different tasks ({len(one.tasks)} and {len(other.tasks)})"


class Served(NamedTuple):
    """The model that a variant asked an endpoint for, and the one that the reply named."""

    variant: str
    base_url: str
    asked: str
    model: str

    @classmethod
    def under(cls, plan: Plan, model: str) -> "Served":
        base_url = plan.environment.get("base_url") or plan.observed.get("base_url", [""])[-1]  # a gateway observes it
        return cls(plan.variant, base_url, plan.setup["model"], model)

    def clash_with(self, others: Iterable["Served"]) -> str | None:
        """An error message if another variant asked this endpoint for a different model and got the same one."""
        for other in others:
            if (other.base_url, other.model) == (self.base_url, self.model) and other.asked != self.asked:
                return (
                    f"The variants {other.variant} and {self.variant} ask {self.base_url} for {other.asked} and "
                    f"{self.asked}, but both get {self.model}. Give each model its own base_url, and start a new run."
                )
        return None


def _ids(plan: Plan) -> set[str]:
    return {task.id for task in plan.tasks}
