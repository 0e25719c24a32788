"""Fixtures of the user's that have the names of ours: finding them, and refusing one that cannot stand in."""

import inspect
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import pytest

from pytest_agentbench.agents.turn import entry_point
from pytest_agentbench.benchmarks.base import AnyBenchmark, Override, Task
from pytest_agentbench.errors import WrongFixture
from pytest_agentbench.files import is_installed
from pytest_agentbench.models.client import Model
from pytest_agentbench.plugin import internals
from pytest_agentbench.run.attempt import Attempt
from pytest_agentbench.run.records import to_json
from pytest_agentbench.text import printable, some

_OUR_FIXTURES = Path(__file__).with_name("fixtures.py")
_ALWAYS_OURS = ("task", "attempt", "bench")
_NEEDED = {
    "model": ("complete", "params", "protocol", "name"),
    "device": ("name", "screenshot", "perform", "start", "score"),
    "container": ("run", "query", "read_archive", "kill_all"),
    "trial": ("solve", "verify"),
    "prediction": ("score",),
}


def is_ours(definition: internals.Definition) -> bool:
    return definition.file == _OUR_FIXTURES


def find_overrides(bench: AnyBenchmark, item: pytest.Item, asked_for: Collection[str]) -> dict[str, Override]:
    """Find the user's fixtures that the harness will use. Any others that a test asks for are its own business."""
    if bench.config.validating:
        return {}
    names = {name for name in bench.own_fixtures if name in asked_for or name == "agent"}
    if names or "prediction" in asked_for:
        has_control = bench.config.options.agent and bench.chosen_agent.is_control
        names |= {"task"} if has_control else {"task", "model"}
    names |= {"model"}.intersection(asked_for)
    found = {}
    for name in sorted(names):
        if not is_ours(last := internals.definitions(item, name)[-1]):
            found[name] = Override(f"{last.file.name}:{name}", last.file, name not in last.requests)
    return found


def checked_value(item: pytest.Function, name: str, bench: AnyBenchmark, task: Task) -> Any:
    """The fixture's value. Raises `WrongFixture` if it is the user's, and is not what the harness needs."""
    last = internals.definitions(item, name)[-1]
    value = task if name == "task" and is_ours(last) else internals.fixture_value(item, name)
    if not is_ours(last) and (wanted := _wanted(name, value, bench, task)):
        raise WrongFixture(
            f"The fixture {name!r} in {last.file} gives a {type(value).__name__}, and {bench.name} needs {wanted} "
            "under that name. If it is meant for other tests, rename it or move it to their folder's conftest.py."
        )
    return value


def _wanted(name: str, value: object, bench: AnyBenchmark, task: Task) -> str | None:
    kinds: dict[str, type] = {"task": type(task), "attempt": Attempt, "bench": type(bench)}
    if kind := kinds.get(name):
        return None if isinstance(value, kind) else f"a {kind.__name__}"
    if name == "agent":
        method = bench.agent_method
        return None if entry_point(value, method) else f"a function, or an object with {method}()"
    lacking = [part for part in _NEEDED[name] if not hasattr(value, part)]
    return f"an object with {some(lacking)}" if lacking else None


def use_overrides(item: pytest.Function, bench: AnyBenchmark, task: Task, names: Iterable[str]) -> None:
    """Check these fixtures, and have the benchmark use the user's `agent` and `model` wherever it would use its own."""
    for name in names:
        is_overridden = name in bench.overrides and bench.overrides[name].file
        if not is_overridden and not (name in _ALWAYS_OURS and name in item.fixturenames):
            continue
        try:
            value = checked_value(item, name, bench, task)
        except WrongFixture:
            is_ours_to_ask = bench.agent_kind.calls_model and (bench.own_fixtures or "prediction" in item.fixturenames)
            if name == "model" and not is_ours_to_ask:  # it may be what the user's agent or test is made of
                continue
            raise
        if name in ("agent", "model"):
            (patch := pytest.MonkeyPatch()).setitem(vars(bench), name, value)
            if internals.definitions(item, name)[-1].is_per_test:
                item.addfinalizer(patch.undo)
        if name == "model":
            _record_model(bench, value)


def _record_model(bench: AnyBenchmark, model: Model) -> None:
    """Record the fixture's model, and refuse one that is not what the options or the run's earlier attempts name."""
    label, options, params = bench.overrides["model"].label, bench.config.options.model, model.params()
    if bench.is_replaced("model") and (options.name not in (None, model.name) or options.params.keys() - params.keys()):
        raise WrongFixture(
            f"The fixture {label} gives the model {model.name}, so the options' model and parameters would go unused. "
            "Keep one: they come from --bench-model, MODEL_NAME or the config file."
        )
    described = printable(f"{model.name} {to_json(params)}" if params else str(model.name))
    if (first := bench.link.log.pin(bench.suite, "model fixture", described)) != described:
        raise WrongFixture(
            f"The fixture {label} gives {described}, but this run began with {first}. Restore that, or start a new run."
        )


def per_test_fixtures(item: pytest.Function, bench: AnyBenchmark) -> list[str]:
    """The fixtures that may set something up for one task alone, apart from those that plugins give to every test."""
    in_signature = inspect.signature(item.function).parameters
    return [
        name
        for name in sorted({*item.fixturenames, *bench.overrides, "task"})
        for last in internals.definitions(item, name)[-1:]
        if last.is_per_test and not is_ours(last) and (name in in_signature or not is_installed(last.file))
    ]
