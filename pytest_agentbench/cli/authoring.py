"""The commands for people who write coding tasks: `task new` and `validate`."""

import argparse
import contextlib
import os
import shlex
from collections import Counter
from pathlib import Path

from pytest_agentbench.benchmarks.base import Task
from pytest_agentbench.benchmarks.coding.android_bench import AndroidBench
from pytest_agentbench.benchmarks.coding.authoring.drafts import Choices, History
from pytest_agentbench.benchmarks.coding.authoring.lists import refill
from pytest_agentbench.benchmarks.coding.authoring.making import Maker, Order, Outcome
from pytest_agentbench.benchmarks.coding.base import AnyCodingBenchmark, CodingBenchmark
from pytest_agentbench.benchmarks.coding.linting import remark_lines
from pytest_agentbench.cli.common import add_flags, make_benchmarks, say
from pytest_agentbench.cli.main import USAGE_ERROR
from pytest_agentbench.core.config import VALIDATION_RUNS, Config
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.files import from_folder
from pytest_agentbench.core.ledger import Ledger
from pytest_agentbench.core.records import shard_of
from pytest_agentbench.core.text import count, one_line, printable
from pytest_agentbench.plugin.launching import run_pytest
from pytest_agentbench.plugin.suites import NOTHING_TO_VALIDATE

_TASK_FLAGS = ("param", "config", "sandbox", "data")
_BUILD_COMMANDS = {
    "before-build": "a command that prepares the checkout, once, in the image",
    "build": "the build command (default: ./gradlew assembleDebug, or assemble without Android)",
    "test": "the command for JVM tests (default: ./gradlew test --continue)",
    "device-test": "the command for device tests (default: ./gradlew connectedDebugAndroidTest --continue)",
}
_VALIDATE_FLAGS = (*_TASK_FLAGS, "demo", "out", "resume", "shard")
_PYTESTS_USAGE_ERROR = 4


# agentbench task


def add_task_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("action", choices=["new"], help="make a task of each commit or pull request that changes code and tests")
    add("repository", metavar="REPO", help="a path or a URL; it is only read")
    add("revision", metavar="COMMIT", help="a commit, or a range such as v1.0..main")
    add("--out", metavar="FOLDER", help="for the tasks (default: tasks, or NAME-tasks beside a repository you are in)")
    add("--limit", type=positive, metavar="N", help="stop at this many tasks; the newest commits come first")
    add("--runs", metavar="N", help=f"rounds of tests on each side, to expose flakes (default: {VALIDATION_RUNS})")
    add("-n", type=positive, default=1, metavar="WORKERS", help="work on this many commits at once")
    for name, summary in _BUILD_COMMANDS.items():
        add(f"--{name}", action="append", default=[], metavar="COMMAND", help=summary)
    add("--java", type=positive, metavar="VERSION", help="the JDK (default: 17, or a later one that the build names)")
    add_flags(parser, *_TASK_FLAGS)


def run_task(args: argparse.Namespace) -> int:
    flags = {name: getattr(args, name) for name in ("runs", *_TASK_FLAGS)}
    config = Config.load(flags | {"validate": True}, Path.cwd())
    config.check_names({AndroidBench.name: AndroidBench.settings_class})
    choices = Choices(args.before_build, args.build, args.test, args.device_test, args.java)
    history = History.open(args.repository.strip(), config.cwd, config.data / "histories")
    commits, out = history.commits(args.revision.strip()), _tasks_folder(args.out, history, config.cwd)
    with contextlib.closing(Ledger(say)) as ledger, contextlib.closing(AndroidBench(config, ledger.run)) as bench:
        maker = Maker(bench, ledger, Order(history, commits, choices, out, args.limit, args.n), _print_outcome)
        try:
            maker.run()
        except KeyboardInterrupt:
            say("Interrupted. The same command goes on with the commits that are not finished.")
            raise
    shown = out.relative_to(config.cwd) if config.cwd in out.parents else out
    return _print_totals(maker.outcomes, len(commits), shown, args)


def positive(text: str) -> int:
    if not (text.strip().isdecimal() and 0 < int(text) < 1000):
        raise argparse.ArgumentTypeError(f"give a whole number from 1 to 999, not {text!r}")
    return int(text)


def _tasks_folder(given: str | None, history: History, cwd: Path) -> Path:
    """Where the tasks go. Never inside the repository, where later tasks' checkouts would contain the fixes."""
    out, repository = from_folder(cwd, given or "tasks").resolve(), history.folder.resolve()
    if not out.is_relative_to(repository):
        return out
    if given:
        raise SetupError(f"{out} is inside the repository, where agents would find the fixes. Give another --out.")
    return repository.with_name(f"{repository.name}-tasks")


def _print_outcome(outcome: Outcome) -> None:
    """Print what became of a commit, in one write so that workers' lines do not interleave."""
    lines = (f"{outcome.kind}{' ' if outcome.is_task else ': '}{outcome.text}", *outcome.notes)
    said = "".join(f"    {one_line(line, 1000)}\n" for line in lines)
    print(f"{outcome.commit.sha[:8]} {one_line(outcome.commit.subject, 100)}\n{said}", end="", flush=True)


def _print_totals(outcomes: list[Outcome], commits: int, out: Path, args: argparse.Namespace) -> int:
    kinds = Counter(outcome.kind for outcome in outcomes)
    tasks, unseen = kinds["made"] + kinds["kept"], commits - len(outcomes)
    parts = {"made now": kinds["made"] if kinds["kept"] else 0, "left out": kinds["left out"]}
    parts |= {"not checked": kinds["not checked"], "past the limit": unseen}
    rest = "".join(f", {number} {what}" for what, number in parts.items() if number)
    print(printable(f"\n{count(commits, 'commit')}: {count(tasks, 'valid task')} in {out}{rest}"))
    if kinds["not checked"]:
        print("The same command tries those that were not checked again.")
    if tasks:
        flags = [f"--bench-{name}={value}" for name in _TASK_FLAGS[1:] if (value := getattr(args, name))]
        flags += [f"--bench-param={param}" for param in (f"tasks_dir={out}", *(args.param or ()))]
        print("Read the description in each task.yaml, which is all that the agent is told. Then run:")
        print(printable(f"pytest --bench android-bench {shlex.join(flags)} --bench-model MODEL"))
    return int(not tasks or bool(kinds["not checked"]))


# agentbench validate


def add_validate_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("name", nargs="?", metavar="BENCHMARK", help="android-bench (the default) or harbor")
    add("--bench", metavar="BENCHMARK", help="the same, as pytest takes it")
    add("--lint", action="store_true", help="only check the tasks' files, which needs no Docker")
    add("--write", action="store_true", help="first work out fail_to_pass and pass_to_pass, and write them in")
    add("--runs", "--bench-runs", metavar="N", help=f"repeats, to expose flakes (default: {VALIDATION_RUNS})")
    add("-n", metavar="WORKERS", help="validate this many at once")
    add_flags(parser, *_VALIDATE_FLAGS)


def run_validate(args: argparse.Namespace) -> int:
    name = args.name or args.bench or "android-bench"
    if args.write and (other := next((flag for flag in ("lint", "resume", "demo") if getattr(args, flag)), None)):
        raise SetupError(f"--write runs your own tasks and changes their files, so it cannot go with --{other}.")
    if args.lint:
        return _lint(_benchmark(name, args, Ledger(say)))
    are_written = not args.write or _write_test_lists(name, args)
    arguments = [f"--bench={name}", "--bench-validate"]
    if args.n:
        arguments.append(f"-n{args.n}")
    for flag in ("runs", *_VALIDATE_FLAGS):
        for value in given if isinstance(given := getattr(args, flag), list) else filter(None, [given]):
            arguments.append(f"--bench-{flag}" if value is True else f"--bench-{flag}={value}")
    return USAGE_ERROR if (code := run_pytest(arguments)) == _PYTESTS_USAGE_ERROR else code or int(not are_written)


def _benchmark(name: str, args: argparse.Namespace, ledger: Ledger) -> AnyCodingBenchmark:
    bench, *_ = make_benchmarks([name], Config.load(vars(args) | {"validate": True}, Path.cwd()), ledger)
    if not isinstance(bench, CodingBenchmark):
        raise SetupError(NOTHING_TO_VALIDATE)
    return bench


def _own_tasks(bench: AnyCodingBenchmark) -> list[Task]:
    mine = shard_of([task.id for task in bench.tasks], bench.config.options.shard)
    return [task for task in bench.tasks if task.id in mine]


def _write_test_lists(name: str, args: argparse.Namespace) -> bool:
    """Work out each task's fail_to_pass and pass_to_pass, and write them in. Returns whether all were written."""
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
