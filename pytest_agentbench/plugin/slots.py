"""`Slot`: the place of one attempt in the test session, and the values that its fixtures give.

A fixture of the user's may have the name of one of ours. The second half finds those, and checks that they fit.
"""

import contextlib
import inspect
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from pytest_agentbench.benchmarks.agent import Agent, entry_point
from pytest_agentbench.benchmarks.base import AnyBenchmark, Override, Task
from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.core.errors import RunStopped, WrongFixture
from pytest_agentbench.core.files import is_installed
from pytest_agentbench.core.records import Key, parameter_id, to_json
from pytest_agentbench.core.text import printable, some
from pytest_agentbench.models.client import Model
from pytest_agentbench.plugin import internals


@dataclass(eq=False, repr=False, slots=True)
class Slot:
    """One attempt's state in the session. Each of the plugin's fixtures gives the attribute of its name."""

    bench: AnyBenchmark
    task: Task
    number: int
    attempt: Attempt | None = None  # while it runs
    item: pytest.Function = field(init=False)
    upcoming: Sequence[AnyBenchmark] = ()  # of this process's next attempts that need a device
    made_ahead: Future[Any] | None = None  # its prediction
    reruns: int = 0  # in this process
    wants_rerun: bool = False
    may_pass: bool = False  # its body has ended without an error, and the verdict is not stored yet
    verdict: pytest.TestReport | None = None  # the report of its last try, once it has had that
    subtest_errors: list[BaseException] | None = None  # a list while the test's body runs

    @property
    def key(self) -> Key:
        return Key(self.bench.suite, self.task.id, self.number)

    @property
    def id(self) -> str:
        """The attempt's parameter ID, which pytest shows in brackets after the test's name."""
        name = parameter_id(self.task.id, self.number)
        return f"{self.bench.variant}/{name}" if self.bench.variant else name

    @property
    def is_agent_at_work(self) -> bool:
        """Whether the agent is having its turn, or a test that is its own agent is in a model call. Waiting is not."""
        if not self.attempt or (part := self.attempt.clock.part) in ("waiting", "boot"):
            return False
        return self.attempt.clock.is_in_turn or (part == "model" and not self.bench.own_fixtures)

    @property
    def model(self) -> Model:
        return self.bench.model

    @property
    def agent(self) -> Agent:
        return self.bench.agent

    @property
    def device(self) -> Any:
        self.use_fixtures()
        attempt, lent = self.started_attempt(), contextlib.ExitStack()
        self.item.addfinalizer(lambda: self._give_back(lent, attempt))
        with attempt.clock.timing("boot"):
            return lent.enter_context(self.bench.lend_device(attempt))

    def _give_back(self, lent: contextlib.ExitStack, attempt: Attempt) -> None:
        with attempt.clock.timing("device"):
            lent.close()
        with contextlib.suppress(RunStopped):
            attempt.note_clean_up()

    @property
    def trial(self) -> Any:
        self.use_fixtures()
        trial = self.bench.new_trial(self.started_attempt().given, self.started_attempt())
        self.item.addfinalizer(trial.close)
        return trial

    @property
    def container(self) -> Any:
        return checked_value(self.item, "trial", self.bench, self.task).container

    def started_attempt(self) -> Attempt:
        """The attempt, which starts when this is first called."""
        if not self.attempt:
            self.attempt = self.bench.begin(self.task, self.number, self.upcoming)
            self.attempt.clock.follow()
            self.attempt.clock.charge_rest_to("harness")
        return self.attempt

    def check_fixtures(self) -> None:
        """Check the user's fixtures once all are set up, and before the test's body pays for anything."""
        self.use_fixtures("task", "attempt", "bench", *sorted(self.bench.overrides, reverse=True))

    def use_fixtures(self, *names: str) -> None:
        """Set `attempt.given` from the `task` fixture, then check and apply the user's overrides of `names`."""
        if self.bench.own_fixtures or "prediction" in self.item.fixturenames:
            self.started_attempt().given = checked_value(self.item, "task", self.bench, self.task)
        use_overrides(self.item, self.bench, self.task, names)

    def __repr__(self) -> str:
        return self.task.id


def skip_marks(item: pytest.Item) -> set[int]:
    """The `id()` of each skip or xfail mark that may keep the item from running."""
    return {id(mark) for mark in item.iter_markers() if mark.name in ("skip", "skipif", "xfail")}


class Replay(pytest.Item):
    """Stands in for an attempt that a resumed run already has, under the same node ID. Sets nothing up."""

    def __init__(self, *, failure: str | None, **node: Any) -> None:
        super().__init__(**node)
        self.failure = failure

    def runtest(self) -> None:
        if self.failure is not None:
            raise AssertionError(self.failure)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: object = None) -> str:
        return printable(self.failure or "")

    def reportinfo(self) -> tuple[Any, int, str]:
        return self.path, 0, self.name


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
    """Find the user's fixtures that have the names of ours, among those that the harness will use."""
    if bench.config.validating:
        return {}
    names = {name for name in bench.own_fixtures if name in asked_for or name == "agent"}
    if names or "prediction" in asked_for:
        has_reference_agent = bench.config.options.agent and bench.choice.named_agent.is_control
        names |= {"task"} if has_reference_agent else {"task", "model"}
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
        is_used = is_overridden or (name in _ALWAYS_OURS and name in item.fixturenames)
        if not is_used or is_ours(internals.definitions(item, name)[-1]):
            continue
        try:
            value = checked_value(item, name, bench, task)
        except WrongFixture:
            is_ours_to_ask = bench.choice.agent_kind.calls_model and (
                bench.own_fixtures or "prediction" in item.fixturenames
            )
            if name == "model" and not is_ours_to_ask:  # it may be what the user's agent or test is made of
                continue
            raise
        if name in ("agent", "model"):
            bench.use_instead(name, value)
            if internals.definitions(item, name)[-1].is_per_test:
                item.addfinalizer(partial(bench.use_instead, name, None))
        if name == "model":
            _record_model(bench, value)


def _record_model(bench: AnyBenchmark, model: Model) -> None:
    """Record the fixture's model, and refuse one that is not what the options or the run's earlier attempts name."""
    label, options, params = bench.overrides["model"].label, bench.config.options.model, model.params()
    if bench.choice.is_replaced("model") and (
        options.name not in (None, model.name) or options.params.keys() - params.keys()
    ):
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
