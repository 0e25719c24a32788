"""Making a folder of validated tasks from commits. Each task appears atomically, and a rerun skips settled commits."""

import hashlib
import json
import math
import re
import shutil
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from filelock import FileLock, Timeout

from pytest_agentbench.benchmarks.coding.android_bench import AndroidBench
from pytest_agentbench.benchmarks.coding.android_bench.lint import NOTES, doubts, lint
from pytest_agentbench.benchmarks.coding.android_bench.tasks import AndroidTask, read_task
from pytest_agentbench.benchmarks.coding.authoring import drafts
from pytest_agentbench.benchmarks.coding.authoring.drafts import Choices, Commit, Draft, History, LeftOut
from pytest_agentbench.benchmarks.coding.authoring.lists import Logs, Measurement, in_parallel, measure, write_lists
from pytest_agentbench.benchmarks.coding.gradle import failure_in
from pytest_agentbench.core.digests import digest
from pytest_agentbench.core.errors import FatalError, InfraError, SetupError
from pytest_agentbench.core.files import read_json, read_text, write_atomic
from pytest_agentbench.core.ledger import Ledger
from pytest_agentbench.core.settings import OPERATIONAL
from pytest_agentbench.core.text import count, one_line, some
from pytest_agentbench.runtime.containers import BuildFailed

WORK = ".work"


class Outcome(NamedTuple):
    commit: Commit
    kind: Literal["made", "kept", "left out", "not checked"]
    text: str  # the task, or the reason
    notes: Sequence[str] = ()

    @property
    def is_task(self) -> bool:
        return self.kind in ("made", "kept")


@dataclass(frozen=True)
class Order:
    history: History
    commits: Sequence[Commit]
    choices: Choices
    out: Path
    limit: int | None = None
    workers: int = 1


class Maker:
    def __init__(self, bench: AndroidBench, ledger: Ledger, order: Order, tell: Callable[[Outcome], None]) -> None:
        self._bench, self._order, self._tell, self._work = bench, order, tell, order.out / WORK
        self._logs = Logs(bench, ledger, self._work, map(drafts.task_id, order.commits))
        self._lock, self._room, self._under_way = threading.Lock(), threading.Condition(), 0
        self._existing: dict[str, AndroidTask] = {}  # by the commit that each was made from
        device = bench.settings.kvm_device
        self._has_emulator = not (device and bench.engine.lacks_device(device))
        self.outcomes: list[Outcome] = []

    def run(self) -> None:
        write_atomic(self._work / ".gitignore", b"*\n")
        try:
            with FileLock(self._work / "lock", timeout=0):
                self._existing = {task.spec.after_commit.sha: task for task in self._tasks()}
                shutil.rmtree(self._work / "drafts", ignore_errors=True)
                in_parallel(self._order.workers, self._work_on, self._order.commits, self._lock)
        except Timeout:
            raise SetupError(f"Another command is making tasks in {self._order.out}. Wait for it.") from None

    def _work_on(self, commit: Commit) -> None:
        """Try to make a task from one commit, and report the outcome, unless the limit on tasks has been reached.

        With a limit, it first waits for as long as the commits in progress could be enough to reach it.
        """
        limit = self._order.limit or math.inf
        with self._room:
            self._room.wait_for(lambda: not self._under_way or self._under_way + self._tasks_so_far < limit)
            if self._tasks_so_far >= limit:
                return
            self._under_way += 1
        outcome = self._outcome(commit)
        with self._lock, self._room:
            self._under_way -= 1
            self.outcomes.append(outcome)
            self._tell(outcome)
            self._room.notify_all()

    @property
    def _tasks_so_far(self) -> int:
        return sum(outcome.is_task for outcome in self.outcomes)

    def _outcome(self, commit: Commit) -> Outcome:
        if old := self._existing.get(commit.sha):
            return _found(commit, "kept", read_task(old.folder))
        try:
            return self._once(commit, self._draft(commit))
        except LeftOut as reason:
            return Outcome(commit, "left out", str(reason))
        except BuildFailed as problem:  # not remembered, since a download may have failed
            log = problem.log.read_text("utf-8", "replace") if problem.log else str(problem)
            cause = failure_in(re.sub(r"(?m)^#\d+ [\d.]+ ", "", log))  # BuildKit numbers and times each line
            return Outcome(
                commit, "left out", f"the project does not build before it: {cause}", [f"log: {problem.log}"]
            )
        except FatalError:
            raise
        except InfraError as problem:
            return Outcome(commit, "not checked", str(problem))

    def _draft(self, commit: Commit) -> Draft:
        order = self._order
        try:
            return drafts.draft(order.history, commit, order.choices, has_emulator=self._has_emulator)
        except SetupError as problem:
            raise InfraError(str(problem)) from None

    def _once(self, commit: Commit, drafted: Draft) -> Outcome:
        """Make a task from the draft, or return the cached rejection if its tests have ruled the commit out before.

        Such a commit is tried again only with other commands or settings.
        """
        settings, name = self._bench.settings, drafts.task_id(commit)
        given = settings.model_dump(mode="json", exclude=type(settings).fields_with(OPERATIONAL))
        patches = hashlib.sha256(drafted.fix + drafted.tests).hexdigest()
        record = (
            self._work / "left-out" / f"{digest([drafted.spec, patches, given, self._bench.config.options.runs])}.json"
        )
        if record.is_file():
            return Outcome(commit, "left out", *read_json(record))
        if (self._order.out / name).exists():
            raise LeftOut(f"{self._order.out / name} is in the way; move it")
        lacks = [f"check: {omission}" for omission in drafted.omissions]
        try:
            return _found(commit, "made", self._make(name, drafted, lacks))
        except LeftOut as reason:
            said = str(reason), [*lacks, f"logs: {self._logs.of(name)}"]
            with self._lock:
                write_atomic(record, json.dumps(said).encode())
            return Outcome(commit, "left out", *said)

    def _make(self, name: str, drafted: Draft, lacks: list[str]) -> AndroidTask:
        attempt, folder = self._logs.attempt(name), self._work / "drafts" / name
        self._bench.say(f"Trying {name}")
        drafted.write(folder)
        task = read_task(folder)
        try:
            measured = measure(self._bench.stages_of(task, attempt), task, self._bench.config.options.runs)
            self._write_lists(task, measured)
        except (LeftOut, BuildFailed):
            self._release(task)
            raise
        if self._bench.releases_tasks:
            self._release(task)
        task = read_task(folder)
        found = (*doubts(task, compiles_on_base=not measured.untouched), *(remark.message for remark in lint(task)))
        _write_notes(folder, [*measured.dropped(), *(f"check: {doubt}" for doubt in found), *lacks])
        with self._lock:
            _drop_from_pass_to_pass(task, self._learn_flaky(measured))
            return read_task(folder.rename(self._order.out / name))

    def _release(self, task: AndroidTask) -> None:
        """Remove the task's images, which may take tens of gigabytes."""
        with self._lock:
            others = self._tasks()
        self._bench.release([task], [] if self._bench.releases_tasks else others)

    def _write_lists(self, task: AndroidTask, measured: Measurement) -> None:
        """Write the measured acceptance lists into the task. Raises `LeftOut` if no test is fixed or the lint fails.

        The measurement has verified the task untouched and solved, so only the lint is left to pass.
        """
        if not (lists := measured.lists)["fail_to_pass"]:
            with self._lock:
                self._learn_flaky(measured)
            raise LeftOut(measured.why_nothing_is_fixed())
        write_lists(task.lists_file, lists)
        if errors := [remark.message for remark in lint(read_task(task.folder)) if remark.level == "error"]:
            raise LeftOut(f"it is not valid: {'; '.join(errors)}")

    def _learn_flaky(self, measured: Measurement) -> set[str]:
        """Record newly found flaky tests, drop them from earlier tasks' `pass_to_pass`, and return all known ones.

        A test that one commit shows to be flaky may have passed by luck in the others.
        """
        path = self._work / "flaky.json"
        known = set(read_json(path)) if path.is_file() else set()
        if new := measured.flaky_when_solved - known:
            for task in self._tasks():
                if (task.folder / NOTES).is_file():  # and so is one of ours
                    _drop_from_pass_to_pass(task, new)
            write_atomic(path, json.dumps(sorted(known | new)).encode())
        return known | new

    def _tasks(self) -> list[AndroidTask]:
        return [read_task(path.parent) for path in sorted(self._order.out.glob("*/task.yaml"))]


def _drop_from_pass_to_pass(task: AndroidTask, names: set[str]) -> None:
    criteria = task.spec.acceptance_criteria
    if not names.isdisjoint(criteria.pass_to_pass):
        kept = [name for name in criteria.pass_to_pass if name not in names]
        write_lists(task.lists_file, {"fail_to_pass": criteria.fail_to_pass, "pass_to_pass": kept})
        dropped = some(sorted(names.intersection(criteria.pass_to_pass)), 3)
        _write_notes(task.folder, [*_notes(task), f"dropped as flaky in another commit: {dropped}"])


def _found(commit: Commit, kind: Literal["made", "kept"], task: AndroidTask) -> Outcome:
    criteria = task.spec.acceptance_criteria
    sizes = f"{count(len(criteria.fail_to_pass), 'test')} to fix, {len(criteria.pass_to_pass)} to keep passing"
    return Outcome(commit, kind, f"{task.id}: {sizes}", _notes(task))


def _notes(task: AndroidTask) -> list[str]:
    return read_text(task.folder / NOTES).splitlines() if (task.folder / NOTES).is_file() else []


def _write_notes(folder: Path, notes: list[str]) -> None:
    write_atomic(folder / NOTES, "".join(f"{one_line(note, 1000)}\n" for note in notes).encode())
