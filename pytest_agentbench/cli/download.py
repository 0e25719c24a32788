"""`agentbench download`: fetch datasets before a run, or for a machine that is offline."""

import argparse

from pytest_agentbench.benchmarks.base import BUILT_IN
from pytest_agentbench.cli.common import add_flags, load_config, make_benchmarks, say
from pytest_agentbench.core.ledger import Ledger
from pytest_agentbench.core.text import count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="+", metavar="BENCHMARK", help=f"{', '.join(BUILT_IN)}, or your own")
    add_flags(parser, "data", "param", "config")


def run(args: argparse.Namespace) -> int:
    config = load_config(args)
    for bench in make_benchmarks(args.names, config, Ledger(say)):
        print(f"{bench.suite}: {count(len(bench.all_tasks), 'task')} ready (data folder: {config.data})")
        for note in bench.notes:
            say(f"Note: {note}")
    return 0
