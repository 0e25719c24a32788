"""`agentbench task new`: validated tasks from a repository's commits."""

import argparse
import contextlib
import shlex
from collections import Counter
from pathlib import Path

from pytest_agentbench.benchmarks.coding.android_bench import AndroidBench
from pytest_agentbench.benchmarks.coding.authoring.commits import History
from pytest_agentbench.benchmarks.coding.authoring.drafts import Choices
from pytest_agentbench.benchmarks.coding.authoring.making import Maker, Order, Outcome
from pytest_agentbench.cli.common import add_flags, say
from pytest_agentbench.cli.validate import positive
from pytest_agentbench.core.config import VALIDATION_RUNS, Config
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.files import from_folder
from pytest_agentbench.core.ledger import Ledger
from pytest_agentbench.core.text import count, one_line, printable

_PASSED_ON = ("param", "config", "sandbox", "data")
_COMMANDS = {
    "before-build": "a command that prepares the checkout, once, in the image",
    "build": "the build command (default: ./gradlew assembleDebug, or assemble without Android)",
    "test": "the command for JVM tests (default: ./gradlew test --continue)",
    "device-test": "the command for device tests (default: ./gradlew connectedDebugAndroidTest --continue)",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("action", choices=["new"], help="make a task of each commit that changes both code and tests")
    add("repository", metavar="REPO", help="a path or a URL; it is only read")
    add("revision", metavar="COMMIT", help="a commit, or a range such as v1.0..main")
    add("--out", metavar="FOLDER", help="for the tasks (default: tasks, or NAME-tasks beside a repository you are in)")
    add("--limit", type=positive, metavar="N", help="stop at this many tasks; the newest commits come first")
    add("--runs", metavar="N", help=f"rounds of tests on each side, to expose flakes (default: {VALIDATION_RUNS})")
    add("-n", type=positive, default=1, metavar="WORKERS", help="work on this many commits at once")
    for name, summary in _COMMANDS.items():
        add(f"--{name}", action="append", default=[], metavar="COMMAND", help=summary)
    add("--java", type=positive, metavar="VERSION", help="the JDK (default: 17, or a later one that the build names)")
    add_flags(parser, *_PASSED_ON)


def run(args: argparse.Namespace) -> int:
    config = Config.load({name: getattr(args, name) for name in ("runs", *_PASSED_ON)} | {"validate": True}, Path.cwd())
    config.check_names({AndroidBench.name: AndroidBench.settings_class})
    history = History.open(args.repository.strip(), config.cwd, config.data / "histories")
    choices = Choices(args.before_build, args.build, args.test, args.device_test, args.java)
    commits, out = history.commits(args.revision.strip()), _folder(args.out, history, config.cwd)
    with contextlib.closing(Ledger(say)) as ledger, contextlib.closing(AndroidBench(config, ledger.run)) as bench:
        maker = Maker(bench, ledger, Order(history, commits, choices, out, args.limit, args.n), _tell)
        try:
            maker.run()
        except KeyboardInterrupt:
            say("Interrupted. The same command goes on with the commits that are not finished.")
            raise
    return _sum_up(
        maker.outcomes, len(commits), out.relative_to(config.cwd) if config.cwd in out.parents else out, args
    )


def _folder(given: str | None, history: History, cwd: Path) -> Path:
    """Never inside the repository: once committed there, each fix would be in the checkout of later tasks."""
    out, repository = from_folder(cwd, given or "tasks").resolve(), history.folder.resolve()
    if not out.is_relative_to(repository):
        return out
    if given:
        raise SetupError(f"{out} is inside the repository, where agents would find the fixes. Give another --out.")
    return repository.with_name(f"{repository.name}-tasks")


def _tell(outcome: Outcome) -> None:
    """In one write, so that no other worker's progress comes between its lines."""
    lines = (f"{outcome.kind}{' ' if outcome.is_task else ': '}{outcome.text}", *outcome.notes)
    said = "".join(f"    {one_line(line, 1000)}\n" for line in lines)
    print(f"{outcome.commit.sha[:8]} {one_line(outcome.commit.subject, 100)}\n{said}", end="", flush=True)


def _sum_up(outcomes: list[Outcome], commits: int, out: Path, args: argparse.Namespace) -> int:
    kinds = Counter(outcome.kind for outcome in outcomes)
    tasks, unseen = kinds["made"] + kinds["kept"], commits - len(outcomes)
    parts = {"made now": kinds["made"] * bool(kinds["kept"]), "left out": kinds["left out"]}
    parts |= {"not checked": kinds["not checked"], "past the limit": unseen}
    rest = "".join(f", {number} {what}" for what, number in parts.items() if number)
    print(printable(f"\n{count(commits, 'commit')}: {count(tasks, 'valid task')} in {out}{rest}"))
    if kinds["not checked"]:
        print("The same command tries those that were not checked again.")
    if tasks:
        flags = [f"--bench-{name}={value}" for name in _PASSED_ON[1:] if (value := getattr(args, name))]
        flags += [f"--bench-param={param}" for param in (f"tasks_dir={out}", *(args.param or ()))]
        print("Read the description in each task.yaml, which is all that the agent is told. Then run:")
        print(printable(f"pytest --bench android-bench {shlex.join(flags)} --bench-model MODEL"))
    return int(not tasks or bool(kinds["not checked"]))
