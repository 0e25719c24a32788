"""`agentbench import`: make a run of grounding predictions, or of the result folders of Android Bench's harness."""

import argparse
import contextlib
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_agentbench.benchmarks.coding.android_bench import AndroidBench
from pytest_agentbench.benchmarks.coding.android_bench.scoring import FIRST_ATTEMPT, READINGS, Status
from pytest_agentbench.benchmarks.coding.android_bench.upstream import Row, UpstreamRun, find_runs
from pytest_agentbench.benchmarks.coding.changes import MAX_PATCH_BYTES
from pytest_agentbench.benchmarks.grounding import Grounding
from pytest_agentbench.benchmarks.grounding.offline import Importer
from pytest_agentbench.cli.common import add_flags, benchmarks_named, load_config, say
from pytest_agentbench.core.attempt import Attempt, agent_identity
from pytest_agentbench.core.config import Config, parse_pairs
from pytest_agentbench.core.errors import DataMissing, SetupError
from pytest_agentbench.core.events import Finished
from pytest_agentbench.core.files import read_bytes
from pytest_agentbench.core.ledger import Ledger
from pytest_agentbench.core.records import Key, Plan, PlannedTask, Result
from pytest_agentbench.core.text import count, one_line, printable, some
from pytest_agentbench.models.messages import text_of
from pytest_agentbench.report.document import as_text
from pytest_agentbench.report.summary import summary
from pytest_agentbench.report.writing import seal_and_report

SUITE = AndroidBench.name
AGENT = "mini-swe-agent"


def add_import_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="a JSON(L) file, or folders of scores")
    parser.add_argument("--bench", default=SUITE, metavar="SUITE", help=f"whose tasks they are (default: {SUITE})")
    parser.add_argument("--only-model", metavar="NAME", help="the model to import, if the folders hold several")
    parser.add_argument(
        "--field", action="append", metavar="NAME=KEY", help="where the predictions keep their id, reply or point"
    )
    add_flags(parser, "out", "data", "param", "config", "demo", "model")


def run_import(args: argparse.Namespace) -> int:
    kinds = benchmarks_named(args.bench)
    has_predictions = args.field or any(path.suffix.lower() == ".jsonl" for path in args.paths)
    if kinds == [AndroidBench] and not has_predictions:
        return _import_folders(args)
    if len(kinds) > 1 or not issubclass(kinds[0], Grounding):
        raise SetupError("A file of predictions needs the grounding suite that it is for, such as --bench osworld-g.")
    if len(args.paths) > 1 or args.only_model:
        raise SetupError("Give one file of predictions, and name its model with --model. Join shards with cat.")
    return _import_predictions(args, kinds[0])


def _import_predictions(args: argparse.Namespace, kind: type[Grounding[Any]]) -> int:
    config = load_config(args)
    config.check_names({kind.name: kind.settings_class})
    # The config file's model did not make these predictions, so only --model names it.
    model = config.options.model.model_copy(update={"name": args.model})
    config = replace(config, options=config.options.model_copy(update={"agent": "noop", "model": model}))
    with contextlib.closing(Ledger(say)) as ledger, contextlib.closing(kind(config, ledger.run)) as bench:
        importer = Importer(bench, args.paths[0], parse_pairs(args.field, "--field"))
        ledger.open([importer.plan()], config.options.out if args.out else None, config.cwd)
        importer.store()
        if gaps := importer.gaps():
            ledger.stop(gaps)
        print(as_text(summary(seal_and_report(ledger))))
    print(printable(f"\nNew run: {ledger.folder.path}"))
    return 0


def _import_folders(args: argparse.Namespace) -> int:
    if args.model or args.demo:
        raise SetupError("--model and --demo are for grounding predictions. Leave them out, or give --bench.")
    config, runs = load_config(args), _of_one_model(find_runs(args.paths), args.only_model)
    config.check_names({SUITE: AndroidBench.settings_class})
    with contextlib.closing(Ledger(say)) as ledger:
        plan = _plan(runs, _categories(config, ledger))
        ledger.open([plan], config.options.out if args.out else None, config.cwd)
        for number, upstream in enumerate(runs, 1):
            for task in upstream.scores:
                _store(ledger, Key(SUITE, task, number), upstream)
        if unverified := len(plan.tasks) * plan.runs - len(ledger.state.results):
            ledger.stop(f"Upstream's folders have no verdict for {count(unverified, 'attempt')}.")
        seal_and_report(ledger)
    what = f"{count(len(runs), 'run')} of {count(len(plan.tasks), 'task')}"
    print(printable(f"Imported {what}. To see it: agentbench report {ledger.folder.path}"))
    return 0


def _of_one_model(runs: list[UpstreamRun], wanted: str | None) -> list[UpstreamRun]:
    names = sorted({run.model or "unknown" for run in runs})
    if wanted is None and len(runs) > 1 and names == ["unknown"]:
        raise SetupError(
            "No config.properties names the model. If the folders are one model's, add --only-model=unknown."
        )
    if wanted in names or (wanted is None and len(names) == 1):
        return [run for run in runs if wanted in (None, run.model or "unknown")]
    raise SetupError(f"The folders hold runs of {some(names, 24)}. Choose one with --only-model.")


def _categories(config: Config, ledger: Ledger) -> dict[str, tuple[str, ...]]:
    """Read each task's categories from the task files, if they are here. Upstream's results do not have them."""
    plain = replace(config, options=config.options.model_copy(update={"agent": None, "demo": False}))
    try:
        return {task.id: task.categories for task in AndroidBench(plain, ledger.run, offline=True).all_tasks}
    except DataMissing:
        say("The report will have no categories. For those, run `agentbench download android-bench` first.")
        return {}


def _plan(runs: list[UpstreamRun], categories: dict[str, tuple[str, ...]]) -> Plan:
    ids = sorted({task for run in runs for task in run.scores})
    uses = Counter(task.lower() for task in ids)
    if clash := [task for task in ids if uses[task.lower()] > 1]:
        raise SetupError(f"Task IDs differ only in their case: {some(clash)}. Spell each in one way.")
    return Plan(
        suite=SUITE,
        test="suites/test_android_bench.py::test_android_bench",
        tasks=[PlannedTask(task, categories.get(task, ())) for task in ids],
        available=len(categories.keys() | ids) if categories.keys() & ids else len(ids),
        runs=len(runs),
        setup={"agent": AGENT, "model": runs[0].model, "version": "1.0", "harness": "upstream"},
        defining=["version", "harness"],
        shown=["version", "harness"],
        environment={"imported_from": [run.folder.name for run in runs]},
        readings=READINGS,
        notes=["Imported: upstream's harness gave these verdicts, and they were not verified again.", *_dates(runs)],
    )


def _dates(runs: list[UpstreamRun]) -> list[str]:
    days = sorted({run.started[:10] for run in runs if run.started})
    return [f"The date above is the import's. Upstream's harness ran on {some(days)}."] if days else []


def _store(ledger: Ledger, key: Key, upstream: UpstreamRun) -> None:
    row = upstream.row(key.task)
    attempt = Attempt(key, ledger.run, agent_identity(AGENT, upstream.model) | {"version": "unknown"})
    attempt.spend(row.usage)
    if row.patch:
        try:
            attempt.save("patch.diff", read_bytes(row.patch, MAX_PATCH_BYTES))
        except SetupError as problem:  # the verdict does not depend on it
            say(f"The patch of {key.task} is left out. {problem}")
    _write_trajectory(attempt, row)
    if row.status is not None:
        result = Result(*key, one_line(row.status), row.blame, row.blame is None, seconds=row.seconds)
        result.message = one_line(row.message) if row.blame else ""
        result.score = None if row.blame == "infra" else float(result.correct)
        result.readings = {FIRST_ATTEMPT: 1.0} if row.status == Status.PASSED else {}
        ledger.emit(Finished(result.key, result))


def _write_trajectory(attempt: Attempt, row: Row) -> None:
    trajectory = attempt.trajectory
    for message in row.messages:
        role, text = message.get("role"), text_of(message.get("content"))
        if role == "assistant":
            trajectory.agent_step(text)
        elif trajectory.steps and trajectory.steps[-1]["source"] == "agent":
            trajectory.observe(text)
        elif role == "system":
            trajectory.system(text)
        else:
            trajectory.user(text)
    trajectory.total = row.usage
    trajectory.save_whole()
