"""Benchmarks and attempts made in this process, for tests that need no pytest run."""

import contextlib
import json
from pathlib import Path

from pytest_agentbench.benchmarks.base import built_in
from pytest_agentbench.benchmarks.planning import make_plan
from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.core.config import Config, Source
from pytest_agentbench.core.ledger import Ledger
from pytest_agentbench.core.records import Key, Plan, PlannedTask


def params(**values):
    """As --bench-param takes them."""
    return [f"{name}={value if isinstance(value, str) else json.dumps(value)}" for name, value in values.items()]


def param_flags(**values):
    return [f"--bench-param={param}" for param in params(**values)]


def make_bench(name, *given, said=None, folder=None, **flags):
    """`given` are as for --bench-param, and `flags` the other options. Lines it says are added to `said`."""
    config = Config.load({"param": given, **flags}, folder or Path.cwd(), None if folder else Source(None, b"", {}))
    ledger = Ledger((said if said is not None else []).append)
    bench = built_in(name)(config, ledger.run)
    bench.ledger = ledger
    return bench


@contextlib.contextmanager
def first_attempt(bench, folder):
    """At the first of its tasks, in a run in `folder`. Leaving closes the benchmark."""
    with contextlib.closing(bench.ledger), contextlib.closing(bench):
        bench.ledger.open([make_plan(bench, "test")], folder / "run", folder)
        yield bench.begin(bench.tasks[0], 1)


def run_checks(bench, *names):
    return [bench.all_checks()[name]() for name in names]


@contextlib.contextmanager
def lone_attempt(folder, said=None):
    """An attempt in a run of its own, and that run's ledger."""
    with contextlib.closing(Ledger((said if said is not None else []).append)) as ledger:
        plan = Plan(suite="s", test="test", tasks=[PlannedTask("t")], available=1, runs=1, setup={})
        ledger.open([plan], folder / "run", folder)
        yield Attempt(Key("s", "t", 1), ledger.run, {"name": "model"}), ledger
