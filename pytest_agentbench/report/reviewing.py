"""What `agentbench review` does: list the passes that await review, and store a decision wherever the pass is."""

import contextlib
import fcntl
import os
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.files import read_json
from pytest_agentbench.core.folder import RunFolder
from pytest_agentbench.core.records import Decision, Result, attempt_name, to_json
from pytest_agentbench.core.review import are_copies, decided, evidence_in, is_serious, updated, with_review
from pytest_agentbench.core.text import canonical, one_line, some, suggest
from pytest_agentbench.report.document import describe_decision
from pytest_agentbench.report.junit import replace_result
from pytest_agentbench.report.loading import load_runs, load_sides, read_source, sources_in
from pytest_agentbench.report.metrics import awaiting, metrics_document
from pytest_agentbench.report.runs import SuiteRun
from pytest_agentbench.report.summary import headline, without_awaiting
from pytest_agentbench.report.writing import refresh_leaderboard, write_report_files

MAX_REASON_CHARACTERS = 2000
MAX_LINE_CHARACTERS = 10 * MAX_REASON_CHARACTERS  # escaping makes a reason longer


@dataclass(frozen=True)
class _Entry:
    """An attempt, with the names that the TASK argument accepts for it."""

    run: SuiteRun
    result: Result
    name: str
    home: Path  # the run that it belongs to, which in an experiment is its variant's folder
    variant: str  # as a prefix of its names, or nothing

    @property
    def other_names(self) -> list[str]:
        suite, task, number = self.result.key
        prefixes = ("", f"{suite}/", self.variant, f"{self.variant}{suite}/")
        return [prefix + name for prefix in prefixes for name in (task, f"{task}-run{number}")]


def decide(path: Path, task: str, decision: Decision) -> list[str]:
    """Store a decision on one pass of the run or the experiment at `path`, and return the lines to print."""
    with _locked(sources_in(path)):
        entry = _only_pass(_named(task, _entries(path)), task, decision)
        result = decided(entry.result, decision, entry.run.started(entry.result.key))
        places = list(_record(result, sources_in(entry.home)))
        suite = metrics_document(_runs_at(entry.home))["suites"][entry.result.suite]
        if entry.variant:
            refresh_leaderboard(entry.home)
    before = f" It was {review.state} before." if (review := entry.result.review) and review.decisions else ""
    lines = [f"{_flat(entry.name)} is {decision.state}.{before} Recorded in {some(map(str, places))}.", headline(suite)]
    return [*lines, without_awaiting(suite)] if awaiting(suite) else lines


def _runs_at(path: Path) -> list[SuiteRun]:
    """Load the runs. A single shard is not merged, since the other shards' attempts would then count as missing."""
    own = read_source(path) if sources_in(path) == [path] else []
    return own if any(run.plan.shard for run in own) else load_runs([path])


def _entries(path: Path) -> list[_Entry]:
    """Every attempt of a run, or of all the variants of an experiment as one queue."""
    sides = [] if sources_in(path) == [path] else load_sides([str(path)])
    is_experiment = len({run.plan.variant for side in sides for run in side.runs.values()}) > 1
    homes = {f"{side.label}/": side.path for side in sides} if is_experiment and sides[1:] else {"": path}
    return [entry for variant, home in homes.items() for entry in _entries_of(home, variant)]


def _entries_of(home: Path, variant: str) -> Iterator[_Entry]:
    for run in (runs := _runs_at(home)):
        prefix = f"{variant}{run.plan.suite}/" if len(runs) > 1 else variant
        for _, results in sorted(run.by_task(), key=lambda pair: pair[0].id):
            for result in results:
                yield _Entry(run, result, prefix + attempt_name(result.key, run.plan.runs), home, variant)


def _named(name: str, entries: Sequence[_Entry]) -> list[_Entry]:
    found = (
        [entry for entry in entries if name == entry.name]
        or [entry for entry in entries if name in entry.other_names]
        or [entry for entry in entries if canonical(name) in (canonical(_flat(other)) for other in entry.other_names)]
    )
    if not found:
        choices = [entry.name for entry in entries if entry.result.review] or [entry.name for entry in entries]
        raise SetupError(f"The run has no task {one_line(name, 200)!r}. {suggest(name, choices)}")
    return found


def _only_pass(named: Sequence[_Entry], name: str, decision: Decision) -> _Entry:
    """The single pass that the user means. One decision cannot cover several, because each has its own patch."""
    passes = [entry for entry in named if entry.result.review] or [entry for entry in named if entry.result.correct]
    if not passes:
        statuses = some(dict.fromkeys(entry.result.status for entry in named))
        raise SetupError(f"{name} did not pass: it is {statuses}. Only a pass can be accepted or rejected.")
    if decision.state == "accepted" and not passes[0].result.review:
        raise SetupError(f"{name} has no serious flag, so it counts already. Leave out TASK to list those that have.")
    if len(passes) > 1:
        raise SetupError(f"{name} has several passes: {some((one.name for one in passes), 24)}. Name one of them.")
    return passes[0]


# Storing a decision


@contextlib.contextmanager
def _locked(sources: Iterable[Path]) -> Iterator[None]:
    """Wait for any other decision on these run folders and junit files, and refuse a run that is still going."""
    with contextlib.ExitStack() as locks:
        for home in sorted({_home(source).resolve() for source in sources if source.exists()}):
            locks.callback(os.close, handle := os.open(home, os.O_RDONLY))
            with contextlib.suppress(OSError):  # NFS cannot lock a folder
                fcntl.flock(handle, fcntl.LOCK_EX)
            if (folder := RunFolder(home)).manifest.is_file():
                locks.enter_context(
                    folder.locked("Decide once that run has ended; its passes can be listed meanwhile.")
                )
        yield


def _record(result: Result, sources: Iterable[Path]) -> Iterator[Path]:
    """Store the result's decisions in each source that has a copy of it, and yield those sources."""
    for source in sources:
        runs = read_source(source)
        holders = [run for run in runs if result.key in run.results]
        if sum(_update(run, result) for run in holders):
            _write(source, runs, result)
            yield source


def _update(run: SuiteRun, result: Result) -> bool:
    """Give the run's copy of the result the new decisions. Returns whether that changed it."""
    old = run.results[result.key]
    new = run.results[result.key] = updated(old, run.plan.started, result)
    for folder in run.folders if new is not old else ():
        # Written before the reports, because a resume reads result.json.
        if new.review and (stored := folder.read_result(new.key)) and are_copies(stored, new):
            folder.write(new.key, "result.json", to_json(with_review(stored, new.review)).encode())
    return new is not old


def _write(source: Path, runs: Sequence[SuiteRun], result: Result) -> None:
    junit = RunFolder(source).junit if source.is_dir() else source
    if junit.name == "junit.xml" and _has_reports(RunFolder(junit.parent)):
        write_report_files(junit.parent, runs, metrics_document(runs), keep_details=True)
    else:
        copies = (run.results[result.key] for run in runs if result.key in run.results)
        replace_result(junit, [copy for copy in copies if copy.review])


def _has_reports(folder: RunFolder) -> bool:
    """Whether this folder holds a run or a merged report of ours."""
    with contextlib.suppress(SetupError, TypeError):
        return folder.manifest.is_file() or {*read_json(folder.path / "metrics.json")} == {"format", "suites"}
    return False


def _home(source: Path) -> Path:
    return source if source.is_dir() else source.parent


# Listing


def review_listing(path: Path, task: str | None) -> Iterator[str]:
    """The lines that describe one task's attempts, or else every pass that has or needs a review."""
    entries = _entries(path)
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
        looks_like_option = waiting.name.startswith("-")
        name = _flat(f"{waiting.result.suite}/{waiting.name}" if looks_like_option else waiting.name)
        yield f"To decide: {shlex.join(['agentbench', 'review', str(path), name])} --accept (or --reject) --reason TEXT"


def _described(entry: _Entry, *, in_full: bool) -> Iterator[str]:
    result, review = entry.result, entry.result.review
    state = f"{review.verdict.status}, {'awaits review' if result.awaits_review else review.state}" if review else ""
    yield f"{entry.name}: {state or f'{result.status}, nothing to review'}"
    if in_full:
        yield from _evidence(entry)
    yield from (describe_decision(vars(decision)) for decision in (review.decisions if review else ()))


def _evidence(entry: _Entry) -> Iterator[str]:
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


def _stored(entry: _Entry) -> tuple[Path | None, dict[str, object]]:
    for folder in entry.run.folders:
        if (stored := folder.read_result(entry.result.key)) and are_copies(stored, entry.result):
            return folder.attempt_path(stored.key), stored.details
    return None, {}


def _flat(text: str) -> str:
    return one_line(text, MAX_LINE_CHARACTERS)
