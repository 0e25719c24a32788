"""`agentbench review`: the passes that await a person's review, and that person's decisions."""

import argparse
import getpass
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.folder import RunFolder
from pytest_agentbench.core.records import Decision, Result, attempt_name, now
from pytest_agentbench.core.review import are_copies, decided, evidence_in, is_serious
from pytest_agentbench.core.text import canonical, one_line, printable, some, suggest
from pytest_agentbench.report.document import describe_decision
from pytest_agentbench.report.loading import load_runs, read_source, sources_in
from pytest_agentbench.report.metrics import awaiting, metrics_document
from pytest_agentbench.report.reviewing import held, record
from pytest_agentbench.report.runs import SuiteRun
from pytest_agentbench.report.summary import headline, without_awaiting

MAX_REASON_CHARACTERS = 2000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "path",
        nargs="?",
        type=Path,
        metavar="RUN",
        help="a run folder, a junit file, or a folder of shards (default: the latest run)",
    )
    add("task", nargs="?", metavar="TASK", help="an attempt, as the list names it")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--accept", dest="state", action="store_const", const="accepted", help="count the pass")
    choice.add_argument("--reject", dest="state", action="store_const", const="rejected", help="make it unsolved")
    add("--reason", metavar="TEXT", help="why; every decision needs one")


@dataclass(frozen=True)
class Entry:
    """An attempt, and the names by which it can be asked for."""

    run: SuiteRun
    result: Result
    name: str

    @property
    def other_names(self) -> list[str]:
        suite, task, number = self.result.key
        return [prefix + name for prefix in ("", f"{suite}/") for name in (task, f"{task}-run{number}")]


def run(args: argparse.Namespace) -> int:
    path = args.path or RunFolder.latest(Path.cwd()).path
    is_deciding = args.state or args.reason is not None
    for line in _decide(path, args.task, _decision(args)) if is_deciding else _listing(path, args.task):
        print(printable(line))
    return 0


def _decision(args: argparse.Namespace) -> Decision:
    reason = (args.reason or "").strip()
    if not args.state:
        raise SetupError("--reason belongs to a decision. Add --accept or --reject.")
    if args.task is None:
        raise SetupError("A decision is about one pass. Give the run, then the task: agentbench review RUN TASK.")
    if not reason:
        raise SetupError("A decision needs a reason, for those who read the report. Add --reason TEXT.")
    if len(reason) > MAX_REASON_CHARACTERS:
        raise SetupError(f"A reason can have {MAX_REASON_CHARACTERS:,} characters at most. Shorten it.")
    return Decision(args.state, _flat(reason), _account(), now())


def _account() -> str | None:
    try:
        return one_line(getpass.getuser(), 80)
    except (KeyError, OSError):  # a container's user may have no name
        return None


def _decide(path: Path, task: str, decision: Decision) -> list[str]:
    sources = sources_in(path)
    with held(sources):
        entry = _only_pass(_named(task, _entries(_runs_at(path))), task, decision)
        places = list(record(decided(entry.result, decision, entry.run.started(entry.result.key)), sources))
        suite = metrics_document(_runs_at(path))["suites"][entry.result.suite]
    before = f" It was {review.state} before." if (review := entry.result.review) and review.decisions else ""
    lines = [f"{_flat(entry.name)} is {decision.state}.{before} Recorded in {some(map(str, places))}.", headline(suite)]
    return [*lines, without_awaiting(suite)] if awaiting(suite) else lines


def _runs_at(path: Path) -> list[SuiteRun]:
    """A shard that is named stands for itself. Merged, it would seem to lack the attempts of all the others."""
    own = read_source(path) if sources_in(path) == [path] else []
    return own if any(run.plan.shard for run in own) else load_runs([path])


def _entries(runs: Sequence[SuiteRun]) -> list[Entry]:
    return [
        Entry(run, result, f"{run.plan.suite}/" * (len(runs) > 1) + attempt_name(result.key, run.plan.runs))
        for run in runs
        for _, results in sorted(run.by_task(), key=lambda pair: pair[0].id)
        for result in results
    ]


def _named(name: str, entries: Sequence[Entry]) -> list[Entry]:
    found = (
        [entry for entry in entries if name == entry.name]
        or [entry for entry in entries if name in entry.other_names]
        or [entry for entry in entries if canonical(name) in (canonical(_flat(other)) for other in entry.other_names)]
    )
    if not found:
        choices = [entry.name for entry in entries if entry.result.review] or [entry.name for entry in entries]
        raise SetupError(f"The run has no task {one_line(name, 200)!r}. {suggest(name, choices)}")
    return found


def _only_pass(named: Sequence[Entry], name: str, decision: Decision) -> Entry:
    """The one pass that a name stands for. Each has its own patch, so no decision covers several."""
    passes = [entry for entry in named if entry.result.review] or [entry for entry in named if entry.result.correct]
    if not passes:
        statuses = some(dict.fromkeys(entry.result.status for entry in named))
        raise SetupError(f"{name} did not pass: it is {statuses}. Only a pass can be accepted or rejected.")
    if decision.state == "accepted" and not passes[0].result.review:
        raise SetupError(f"{name} has no serious flag, so it counts already. Leave out TASK to list those that have.")
    if len(passes) > 1:
        raise SetupError(f"{name} has several passes: {some((one.name for one in passes), 24)}. Name one of them.")
    return passes[0]


def _listing(path: Path, task: str | None) -> Iterator[str]:
    entries = _entries(_runs_at(path))
    reviewed = [entry for entry in entries if entry.result.review]
    shown = _named(task, entries) if task is not None else sorted(reviewed, key=lambda one: one.result.awaits_review)
    for entry in shown:
        title, *lines = map(_flat, _described(entry, in_full=task is not None or entry.result.awaits_review))
        yield from (title, *(f"  {line}" for line in lines), "")
    states = Counter(review.state for entry in reviewed if (review := entry.result.review))
    counts = f"{states['awaiting']} awaiting, {states['accepted']} accepted, {states['rejected']} rejected."
    yield f"Review: {counts}" if reviewed else "No pass awaits review."
    if unscored := sum(not entry.result.scored for entry in entries):
        yield f"The run is INCOMPLETE, with {unscored} unscored, so more may come."
    if waiting := next((entry for entry in shown if entry.result.awaits_review), None):
        name = f"{waiting.result.suite}/" * waiting.name.startswith("-") + _flat(waiting.name)
        yield f"To decide: {shlex.join(['agentbench', 'review', str(path), name])} --accept (or --reject) --reason TEXT"


def _described(entry: Entry, *, in_full: bool) -> Iterator[str]:
    result, review = entry.result, entry.result.review
    state = f"{review.verdict.status}, {'awaits review' if result.awaits_review else review.state}" if review else ""
    yield f"{entry.name}: {state or f'{result.status}, nothing to review'}"
    if in_full:
        yield from _evidence(entry)
    yield from (describe_decision(vars(decision)) for decision in (review.decisions if review else ()))


def _evidence(entry: Entry) -> Iterator[str]:
    result, flags = entry.result, entry.run.plan.flags
    folder, details = _stored(entry)
    serious = result.review.evidence if result.review else {}
    for name in sorted(result.flags, key=lambda name: name not in serious):
        weight = "" if name in serious or is_serious(name, flags) else " (minor)"
        yield f"{name}{weight}: {flags[name].label if name in flags else name}"
        yield from (f"- {line}" for line in serious.get(name) or evidence_in(details, name))
    if folder:
        yield f"Folder: {folder}"
        yield from (
            f"Patch: {file}" for file in sorted(folder.glob("artifacts/*")) if file.suffix in (".diff", ".patch")
        )
    elif result.scored:
        yield "Its patch and other files are in the run folder, which is not here."


def _stored(entry: Entry) -> tuple[Path | None, dict[str, object]]:
    for folder in entry.run.folders:
        if (stored := folder.read_result(entry.result.key)) and are_copies(stored, entry.result):
            return folder.attempt_path(stored.key), stored.details
    return None, {}


def _flat(text: str) -> str:
    return one_line(text, MAX_REASON_CHARACTERS * 10)
