"""The decorator that makes a test function a benchmark."""

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar, cast

from pytest_agentbench.errors import SetupError

if TYPE_CHECKING:
    from pytest_agentbench.benchmarks.base import AnyBenchmark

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
