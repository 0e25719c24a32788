"""`agentbench validate`: `pytest --bench-validate` with the flags of a command, or the lint alone."""

import argparse
import contextlib
import os
from pathlib import Path

from pytest_agentbench.benchmarks.base import Task
from pytest_agentbench.benchmarks.coding.android_bench import AndroidBench
from pytest_agentbench.benchmarks.coding.authoring.refilling import refill
from pytest_agentbench.benchmarks.coding.base import AnyCodingBenchmark, CodingBenchmark
from pytest_agentbench.benchmarks.coding.trials.remarks import remark_lines
from pytest_agentbench.cli.common import add_flags, make_benchmarks, say
from pytest_agentbench.cli.main import USAGE_ERROR
from pytest_agentbench.core.config import VALIDATION_RUNS, Config
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.ledger import Ledger
from pytest_agentbench.core.records import shard_of
from pytest_agentbench.plugin.launching import run_pytest
from pytest_agentbench.plugin.suites import NOTHING_TO_VALIDATE

_PASSED_ON = ("param", "config", "sandbox", "data", "demo", "out", "resume", "shard")
_PYTESTS_USAGE_ERROR = 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("name", nargs="?", metavar="BENCHMARK", help="android-bench (the default) or harbor")
    add("--bench", metavar="BENCHMARK", help="the same, as pytest takes it")
    add("--lint", action="store_true", help="only check the tasks' files, which needs no Docker")
    add("--write", action="store_true", help="first work out fail_to_pass and pass_to_pass, and write them in")
    add("--runs", "--bench-runs", metavar="N", help=f"repeats, to expose flakes (default: {VALIDATION_RUNS})")
    add("-n", metavar="WORKERS", help="validate this many at once")
    add_flags(parser, *_PASSED_ON)


def run(args: argparse.Namespace) -> int:
    name = args.name or args.bench or "android-bench"
    if args.write and (other := next((flag for flag in ("lint", "resume", "demo") if getattr(args, flag)), None)):
        raise SetupError(f"--write runs your own tasks and changes their files, so it cannot go with --{other}.")
    if args.lint:
        return _lint(_benchmark(name, args, Ledger(say)))
    are_written = not args.write or _write(name, args)
    arguments = [f"--bench={name}", "--bench-validate", *[f"-n{args.n}"] * bool(args.n)]
    for flag in ("runs", *_PASSED_ON):
        for value in given if isinstance(given := getattr(args, flag), list) else filter(None, [given]):
            arguments.append(f"--bench-{flag}" if value is True else f"--bench-{flag}={value}")
    return USAGE_ERROR if (code := run_pytest(arguments)) == _PYTESTS_USAGE_ERROR else code or int(not are_written)


def positive(text: str) -> int:
    if not (text.strip().isdecimal() and 0 < int(text) < 1000):
        raise argparse.ArgumentTypeError(f"give a whole number from 1 to 999, not {text!r}")
    return int(text)


def _benchmark(name: str, args: argparse.Namespace, ledger: Ledger) -> AnyCodingBenchmark:
    bench, *_ = make_benchmarks([name], Config.load(vars(args) | {"validate": True}, Path.cwd()), ledger)
    if not isinstance(bench, CodingBenchmark):
        raise SetupError(NOTHING_TO_VALIDATE)
    return bench


def _own_tasks(bench: AnyCodingBenchmark) -> list[Task]:
    mine = shard_of([task.id for task in bench.tasks], bench.config.options.shard)
    return [task for task in bench.tasks if task.id in mine]


def _write(name: str, args: argparse.Namespace) -> bool:
    with contextlib.closing(Ledger(say)) as ledger, contextlib.closing(_benchmark(name, args, ledger)) as bench:
        if bench.demo or not bench.settings.tasks_dir:
            raise SetupError("--write changes the files of your own tasks. Name them with --param tasks_dir=FOLDER.")
        if isinstance(bench, AndroidBench):
            bench.needs_lists = False
        tasks, given = _own_tasks(bench), args.n or "1"
        workers = min(int(given) if given.isdecimal() else os.cpu_count() or 1, len(tasks)) or 1
        return refill(bench, ledger, tasks, workers, lambda text: print(text, end="", flush=True))


def _lint(bench: AnyCodingBenchmark) -> int:
    remarks = {task.id: list(bench.lint(task)) for task in _own_tasks(bench)}
    print(*remark_lines({task: [list(map(str, found))] for task, found in remarks.items()}, "linted"), sep="\n")
    return int(any(remark.level == "error" for found in remarks.values() for remark in found))
