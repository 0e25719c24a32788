"""What a benchmark's test is written with: the `@benchmark` decorator and the plugin's fixtures.

Every pytest run loads this module, so each fixture imports what it needs only when it is used.
"""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar, cast

import pytest

from pytest_agentbench.core.errors import SetupError

if TYPE_CHECKING:
    from pytest_agentbench.benchmarks.base import AnyBenchmark
    from pytest_agentbench.plugin.predictions import Predictions
    from pytest_agentbench.plugin.slots import Slot


F = TypeVar("F", bound=Callable[..., object])


def benchmark(kind: "type[AnyBenchmark] | str") -> Callable[[F], F]:
    """Run the test once for each attempt of `kind`: a `Benchmark` subclass, or the name of a built-in one.

    Not a pytest mark, because a mark takes a lone class for the thing that it decorates.
    """

    def decorate(test: F) -> F:
        @functools.wraps(test)
        def checked(*args: object, **kwargs: object) -> None:
            if (returned := test(*args, **kwargs)) is not None:  # pytest would pass `return False`
                if inspect.iscoroutine(returned):
                    returned.close()
                raise SetupError(
                    f"{test.__name__} returned a {type(returned).__name__}. "
                    "A benchmark's test must be a plain function that gives its verdict with assert."
                )

        vars(checked)["agentbench"] = kind
        return cast(F, checked)

    return decorate


SLOT: "pytest.StashKey[Slot]" = pytest.StashKey()
PREDICTIONS: "pytest.StashKey[Predictions]" = pytest.StashKey()


def slots_of(items: Iterable[pytest.Item]) -> "list[Slot]":
    return [item.stash[SLOT] for item in items if SLOT in item.stash]


def _value_of(request: pytest.FixtureRequest) -> Any:
    """Get a fixture's value from the `Slot` property of the same name, such as `Slot.device`.

    Outside a benchmark it is the value of another plugin's fixture that ours hides, if there is one.
    """
    if slot := request.node.stash.get(SLOT, None):
        return getattr(slot, str(request.fixturename))
    with contextlib.suppress(pytest.FixtureLookupError):
        return request.getfixturevalue(str(request.fixturename))
    other = " or @pytest.mark.container(IMAGE)" if request.fixturename == "container" else ""
    pytest.fail(f"The {request.fixturename} fixture needs @benchmark(...){other} on the test.", pytrace=False)


@pytest.fixture
def attempt(request: pytest.FixtureRequest) -> Any:
    """This run of the task: its score, details, files and trajectory."""
    return _value_of(request)


@pytest.fixture
def task(request: pytest.FixtureRequest) -> Any:
    """The task, as the benchmark's `load` returned it."""
    return _value_of(request)


@pytest.fixture
def bench(request: pytest.FixtureRequest) -> Any:
    """The benchmark, with its settings."""
    return _value_of(request)


@pytest.fixture
def model(request: pytest.FixtureRequest) -> Any:
    """The model that the options name."""
    return _value_of(request)


@pytest.fixture
def agent(request: pytest.FixtureRequest) -> Any:
    """The agent that --bench-agent names: by default, the model in the benchmark's own way of asking it."""
    return _value_of(request)


@pytest.fixture
def prediction(request: pytest.FixtureRequest) -> Any:
    """What the benchmark's `predict` returned. Those of later tasks may be made meanwhile."""
    if slot := request.node.stash.get(SLOT, None):
        return request.config.stash[PREDICTIONS].of(slot)
    return _value_of(request)


@pytest.fixture
def device(request: pytest.FixtureRequest) -> Any:
    """A phone for this attempt alone: one of `server_urls`, a container, or the practice phone."""
    return _value_of(request)


@pytest.fixture
def trial(request: pytest.FixtureRequest) -> Any:
    """The phases of this attempt at a coding task, with the task's images built."""
    return _value_of(request)


@pytest.fixture
def container(request: pytest.FixtureRequest) -> Iterator[Any]:
    """A container of @pytest.mark.container(IMAGE, ...), in any test; or else the one of this coding task."""
    if not (mark := request.node.get_closest_marker("container")):
        yield _value_of(request)
        return
    from pytest_agentbench.core.config import Source
    from pytest_agentbench.core.errors import AgentbenchError, SetupError
    from pytest_agentbench.runtime.containers import Spec
    from pytest_agentbench.runtime.containers.backends import backend_outside_a_run

    def spec() -> Spec:
        try:
            return Spec(*mark.args, **mark.kwargs)
        except TypeError as problem:
            options = ", ".join(list(Spec.__dataclass_fields__)[1:])
            raise SetupError(f"@pytest.mark.container takes an image, then any of: {options}. ({problem})") from None

    def backend() -> Any:
        option, cwd = request.config.option, request.config.invocation_params.dir
        source = Source.read(option.bench_config, cwd, request.config.rootpath)
        return backend_outside_a_run(option.bench_sandbox, source, cwd)

    slot = request.node.stash.get(SLOT, None)
    with contextlib.ExitStack() as running:
        try:
            engine = slot.bench.engine if slot else running.enter_context(contextlib.closing(backend()))
            started = running.enter_context(engine.start(spec()))
        except AgentbenchError as problem:
            raise problem if slot else pytest.fail.Exception(str(problem), pytrace=False) from None
        yield started
