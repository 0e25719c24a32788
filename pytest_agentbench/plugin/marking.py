"""The decorator that makes a test function a benchmark."""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from pytest_agentbench.benchmarks.base import AnyBenchmark

F = TypeVar("F", bound=Callable[..., object])


def benchmark(kind: "type[AnyBenchmark] | str") -> Callable[[F], F]:
    """Run the test once for each attempt of `kind`: a `Benchmark` subclass, or the name of a built-in one.

    Not a pytest mark, because a mark takes a lone class for the thing that it decorates.
    """

    def decorate(test: F) -> F:
        vars(test)["agentbench"] = kind
        return test

    return decorate
