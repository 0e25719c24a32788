"""Benchmarks built in this process, for tests that need no pytest run."""

from pathlib import Path

from pytest_agentbench.benchmarks import built_in
from pytest_agentbench.benchmarks.config import Config, Source
from pytest_agentbench.runtime.ledger import Ledger


def make_bench(name, *params, said=None, **flags):
    """`params` are as for --bench-param, and `flags` the other options. Lines it says are added to `said`."""
    config = Config.load({"param": params, **flags}, Path.cwd(), Source(None, b"", {}))
    return built_in(name)(config, Ledger((said if said is not None else []).append))
