"""Recording a decision in every file that holds the pass."""

import contextlib
import fcntl
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.files import read_json
from pytest_agentbench.core.folder import RunFolder
from pytest_agentbench.core.records import Result, to_json
from pytest_agentbench.core.review import are_copies, updated, with_review
from pytest_agentbench.report.junit import replace_result
from pytest_agentbench.report.loading import read_source
from pytest_agentbench.report.metrics import metrics_document
from pytest_agentbench.report.runs import SuiteRun
from pytest_agentbench.report.writing import write_report_files


@contextlib.contextmanager
def held(sources: Iterable[Path]) -> Iterator[None]:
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


def record(result: Result, sources: Iterable[Path]) -> Iterator[Path]:
    """Store the result's decisions in each source that has a copy of it, and yield those sources."""
    for source in sources:
        runs = read_source(source)
        holders = [run for run in runs if result.key in run.results]
        if sum(_update(run, result) for run in holders):
            _write(source, runs, result)
            yield source


def _update(run: SuiteRun, result: Result) -> bool:
    old = run.results[result.key]
    new = run.results[result.key] = updated(old, run.plan.started, result)
    for folder in run.folders if new is not old else ():
        # Before the reports, since this is what a resume reads.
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
    """Whether this is a run's or a merged report's folder. A user's own junit.xml may lie among other files."""
    with contextlib.suppress(SetupError, TypeError):
        return folder.manifest.is_file() or {*read_json(folder.path / "metrics.json")} == {"format", "suites"}
    return False


def _home(source: Path) -> Path:
    return source if source.is_dir() else source.parent
