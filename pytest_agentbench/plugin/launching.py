"""Running pytest from inside the `agentbench` commands."""

import contextlib
import inspect
import io

import pytest

from pytest_agentbench.benchmarks.base import AnyBenchmark, Benchmark


def run_pytest(arguments: list[str]) -> int:
    return int(pytest.main(arguments))


def own_benchmarks(*paths: str) -> tuple[list[type[AnyBenchmark]], list[str]]:
    """The user's benchmarks in the tests that pytest collects, and the files that it could not. No task is loaded."""
    kinds, unreadable = [], []

    class Finder:
        @pytest.hookimpl(tryfirst=True)
        def pytest_pycollect_makeitem(self, obj: object) -> list[pytest.Item] | None:
            if not (inspect.isfunction(obj) and (kind := vars(obj).get("agentbench"))):
                return None
            if isinstance(kind, type) and issubclass(kind, Benchmark) and hasattr(kind, "name"):
                kinds.append(kind)
            return []

        def pytest_collectreport(self, report: pytest.CollectReport) -> None:
            if report.failed:
                unreadable.append(report.nodeid)

    with contextlib.redirect_stdout(io.StringIO()):
        pytest.main(["--collect-only", *paths], plugins=[Finder()])
    return kinds, unreadable
