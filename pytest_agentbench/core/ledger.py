"""The one writer of a run folder. Attempts reach it through a `Run`, from any thread or worker."""

import contextlib
import json
import platform
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from io import FileIO
from pathlib import Path
from typing import Any

from pytest_agentbench.core import events
from pytest_agentbench.core.clock import sum_of_laps
from pytest_agentbench.core.errors import FatalError, InfraError, RunStopped
from pytest_agentbench.core.files import write_all
from pytest_agentbench.core.folder import REPORTS, RunFolder, RunState, refusing_unwritable, safe_path
from pytest_agentbench.core.link import Log, Run
from pytest_agentbench.core.pool import Pool
from pytest_agentbench.core.records import (
    CRASHED,
    RUN_ERROR,
    EarlyStop,
    Key,
    Plan,
    RandomOrder,
    Result,
    Usage,
    now,
    to_json,
)
from pytest_agentbench.core.resuming import SERVED_MODEL, Served, continued_plans
from pytest_agentbench.core.review import marked
from pytest_agentbench.core.secrets import scrub
from pytest_agentbench.core.text import one_line
from pytest_agentbench.core.traffic import Traffic

CRASHES_TO_STOP = 5  # if they are the first attempts of a run


@dataclass
class Shared:
    """The device pool, lock and budget that the ledgers of an experiment's variants share."""

    pool: Pool
    lock: threading.RLock = field(default_factory=threading.RLock)
    max_cost: float | None = None
    cost_usd: float = 0.0
    plans: list[Plan] = field(default_factory=list)  # of every variant, stored ones included
    ledgers: list["Ledger"] = field(default_factory=list)
    refusal: str | None = None  # why the experiment as a whole is unsound
    is_stopped: bool = False

    def stop(self, reason: str) -> None:
        """Start no more attempts of any variant."""
        with self.lock:
            self.is_stopped = True
            for ledger in self.ledgers:
                ledger.stop(reason)


class Ledger:
    """Receives a run's events, and writes them to its folder. `listeners` are then told of each.

    It also holds the device pool and the endpoints' health, and has one lock for all three.
    """

    folder: RunFolder

    def __init__(self, say: Callable[[str], None], shared: Shared | None = None) -> None:
        self.run = Run(self.carry_out)
        self.say = say
        self.listeners: list[Callable[[events.Event], None]] = []
        self.plans: dict[str, Plan] = {}
        self.state = RunState()
        self.stopped: str | None = None
        self.settled: set[str] = set()  # the suites whose other attempts would change no verdict
        self._shared = shared or Shared(Pool(say))
        self._shared.ledgers.append(self)
        self._pool, self._lock = self._shared.pool, self._shared.lock
        self._parts: dict[str, Log | Pool | Traffic] = {"log": self, "pool": self._pool, "traffic": Traffic(say)}
        self._first_crashes: dict[Key, bool] = {}  # whether each of the first attempts to start has crashed
        self._unstored: dict[Key, str] = {}  # why one of an attempt's events could not be stored
        self._manifest: dict[str, Any] = {}
        self._is_sealed = False
        self._held = contextlib.ExitStack()

    def carry_out(self, part: str, method: str, /, *args: Any) -> Any:
        """Call a method of the log, the pool or the traffic on behalf of a `Run`, under the ledger's lock."""
        with self._lock:
            if self._is_sealed and part != "pool" and method != "emit":  # devices are still being cleaned up
                raise RunStopped("the run has ended")
            return getattr(self._parts[part], method)(*args)

    # Opening and closing

    def open(
        self, plans: list[Plan], out: Path | None, home: Path, *, resume: bool = False, selection: Sequence[str] = ()
    ) -> None:
        """Create or resume the run folder. `selection` has the arguments with which pytest chose the attempts."""
        with refusing_unwritable(out or home):
            if resume:
                self._resume(RunFolder.to_resume(out, home), plans, selection)
            else:
                self._create(RunFolder(out) if out else RunFolder.new(home, plans[0].suite), plans, selection)

    def _create(self, folder: RunFolder, plans: list[Plan], selection: Sequence[str]) -> None:
        folder.check_unused()
        self._take(folder)
        started = now()
        manifest = {"date": started, "selection": [scrub(word) for word in selection]}
        self._begin_writing(manifest, {plan.suite: plan.model_copy(update={"started": started}) for plan in plans})

    def _resume(self, folder: RunFolder, plans: list[Plan], selection: Sequence[str]) -> None:
        manifest, stored = folder.read_manifest()
        continued = continued_plans(folder, stored, plans)
        if any(len(plan.tasks) > len(stored[plan.suite].tasks) for plan in plans):
            manifest["selection"] = [scrub(word) for word in selection]
        self._take(folder)
        self.state = RunState.read(folder, continued.values())
        self._shared.cost_usd += self.state.cost_usd
        for name in REPORTS:  # they are about to be out of date, and a kill must not leave them looking current
            (folder.path / name).unlink(missing_ok=True)
        self._begin_writing(manifest, continued)
        for plan in plans:
            if plan.has_other_code(stored[plan.suite]):
                self._discard_crashes(plan)

    def _discard_crashes(self, plan: Plan) -> None:
        """Have the attempts that an agent's crash cut short run again, now that its code has been edited."""
        for key in plan.attempts():
            result, stored_work = self.state.result(key), self.state.checkpoints.get(key, {}).values()
            # Checkpoints that hold an artifact's masks are lists.
            flags = [work["flags"] for work in map(json.loads, stored_work) if isinstance(work, dict)]
            if not result.correct and any(CRASHED in some for some in (result.flags, *flags)):
                self.emit(events.Discarded(key))
                self.emit(
                    events.Retried(key, "restart", "The agent crashed, and its code was edited before the resume.")
                )
                self._archive(key)

    def _take(self, folder: RunFolder) -> None:
        folder.path.mkdir(parents=True, exist_ok=True)
        self._held.enter_context(folder.locked("Wait for it, or stop it."))
        self.folder = folder

    def _begin_writing(self, manifest: dict[str, Any], plans: dict[str, Plan]) -> None:
        versions = {name: version(name) for name in ("pytest-agentbench", "pytest")}
        versions |= {"python": platform.python_version(), "platform": f"{platform.system()} {platform.machine()}"}
        if manifest.setdefault("versions", versions) != versions:
            manifest.setdefault("resumed_with", []).append(versions)
        if len({one.get("pytest-agentbench") for one in (manifest["versions"], *manifest.get("resumed_with", ()))}) > 1:
            note = "Another release of pytest-agentbench resumed this run, so its attempts may not all be scored alike."
            for plan in plans.values():
                plan.notes = list(dict.fromkeys([*plan.notes, note]))
        self.folder.write_manifest(manifest, plans)
        self._journal = self._held.enter_context(FileIO(self.folder.journal, "a"))
        self._journal.write(b"\n")  # ends a line that a kill cut short
        self._manifest, self.plans = manifest, plans
        self._shared.plans += plans.values()

    @property
    def selection(self) -> list[str] | None:
        return self._manifest.get("selection")

    @property
    def resume_command(self) -> str | None:
        return self._manifest.get("resume")

    def keep_resume_command(self, command: str | None) -> None:
        """Store the command that finishes the run, for its page to show."""
        with self._lock, contextlib.suppress(OSError):
            self._manifest["resume"] = command
            self.folder.write_manifest(self._manifest, self.plans)

    def plan_early_stop(self, suite: str, order: RandomOrder, stop: EarlyStop) -> None:
        """Record how the suite's attempts are counted, before any more of them run."""
        self.plans[suite].order, self.plans[suite].early_stop = order, stop
        with refusing_unwritable(self.folder.path):
            self.folder.write_manifest(self._manifest, self.plans)

    def settle(self, suite: str, stop: EarlyStop) -> None:
        """Start no more attempts of the suite. Those under way may finish."""
        self.settled.add(suite)
        self.plans[suite].early_stop = stop
        if stop.behind:
            self.say(f"Dropped from {suite}: it is behind {stop.behind}, and cannot come first.")

    def seal(self) -> None:
        """Take no more results, so that the reports and the folder agree."""
        with self._lock:
            self._is_sealed = True
            for plan in self.plans.values():
                plan.stopped = self.stopped
            if self.plans:
                with contextlib.suppress(OSError):  # the manifest written at the start still holds the plan
                    self.folder.write_manifest(self._manifest, self.plans)

    def close(self) -> None:
        self._held.close()
        self._pool.close()

    # Questions from attempts

    def start(self, key: Key) -> dict[str, str]:
        """Start an attempt, and return its checkpoints. Raises `RunStopped` if it may not start."""
        if key.suite in self.settled:
            raise RunStopped("its verdict is settled")
        if (limit := self._shared.max_cost) is not None and self._shared.cost_usd >= limit:
            self.stop(f"The limit of ${limit:g} was reached, and attempts under way finished. Raise --bench-max-cost.")
        if self.stopped:
            raise RunStopped(self.stopped)
        if self.state.is_scored(key):
            raise RunStopped("this attempt already has a score")
        self._unstored.pop(key, None)
        if (risk := self.state.at_risk.get(key)) and risk.has_unstored_work:
            reason = self.state.result(key).message or "The run was interrupted or killed."
            self.emit(events.Retried(key, "restart", reason))
        if len(self._first_crashes) < CRASHES_TO_STOP:
            self._first_crashes.setdefault(key, False)
        self._archive(key)
        self.emit(events.Started(key))
        return dict(self.state.checkpoints.get(key, {}))

    def read(self, key: Key, path: str) -> bytes:
        try:
            return (self.folder.attempt_path(key) / safe_path(path)).read_bytes()
        except OSError as problem:
            raise InfraError(f"Cannot read the attempt's {path}: {problem.strerror}.", rerun=False) from None

    def is_stopped(self) -> bool:
        """Whether no attempt of any suite will start."""
        return self.stopped is not None or (bool(self.settled) and self.settled == self.plans.keys())

    def pin(self, suite: str, name: str, value: str) -> str:
        """Record a fact that must not change during a run, unless it has a value already. Returns the first value."""
        if not self.plans[suite].observed.get(name):
            self.emit(events.Observed(suite, name, value))
        return self.plans[suite].observed[name][0]

    def note_served(self, suite: str, asked: str, model: str) -> str | None:
        """Record the `model` that a reply names. Returns the reason if the experiment cannot go on with that."""
        plan = self.plans.get(suite)
        if not plan or asked != plan.setup.get("model"):  # a judge, for example
            self.emit(events.Observed(suite, f"{SERVED_MODEL} for {asked}", model))
            return None
        known = (Served.under(one, name) for one in self._shared.plans for name in one.observed.get(SERVED_MODEL, ()))
        if clash := Served.under(plan, model).clash_with(known):
            self._shared.refusal = clash
            self._shared.stop(clash)
            return clash
        if (earlier := plan.observed.get(SERVED_MODEL)) and model not in earlier:
            self.say(f"Note: replies for {asked} now name the model {model}. Earlier ones named {earlier[-1]}.")
        self.emit(events.Observed(suite, SERVED_MODEL, model))
        return None

    # Events

    def emit(self, event: events.Event) -> None:
        """Store the event, and pass it on to the listeners.

        A worker does not wait to hear that this worked. So an attempt that has lost an event here gets no score.
        """
        if self._is_sealed and not isinstance(event, events.Said | events.Busy | events.Stopped):
            raise RunStopped("the run has ended")
        try:
            with self._writing():
                is_new = self._store(event)
        except InfraError as problem:
            if isinstance(event, events.AttemptEvent):
                self._unstored[event.key] = str(problem)
            raise
        for listener in self.listeners if is_new else ():
            listener(event)

    def stop(self, reason: str) -> None:
        """Start no more attempts. Those under way may finish."""
        self.emit(events.Stopped(reason))

    def _store(self, event: events.Event) -> bool:
        """Act on the event. Returns False if it changes nothing."""
        match event:
            case events.Said(text):
                self.say(text)
            case events.Stopped(reason):
                return self._stop(reason)
            case events.Observed(suite, name, value):
                self._observe(suite, name, value)
            case events.Stepped(key, _, offset, data):
                self.folder.extend_trajectory(key, offset, data)
            case events.Saved(key, path, data):
                self._save(key, path, data)
            case events.Checkpointed(key) if key in self._unstored:  # it may refer to a file that is missing
                return False
            case events.Spent(_, _, usage):
                self._count(usage)
            case events.Crashed(key, traceback):
                self._stop_if_agent_is_broken(key, traceback)
            case events.Finished(_, result):
                return self._finish(result)
            case events.CleanedUp(key, seconds):
                self._add_time(key, seconds)
        self._write_to_journal(event)
        return True

    def _stop(self, reason: str) -> bool:
        if self.stopped or self._is_sealed:
            return False
        self.stopped = one_line(reason)
        if sum(bool(ledger.plans) for ledger in self._shared.ledgers) > 1 and not self._shared.is_stopped:
            self.say(f"This variant has stopped. {self.stopped}")
        return True

    def _write_to_journal(self, event: events.Event) -> None:
        if line := events.journal_line(event):
            self.state.apply(event)
            write_all(self._journal, f"{line}\n".encode())

    def _observe(self, suite: str, name: str, value: str) -> None:
        if suite in self.plans and value not in (seen := self.plans[suite].observed.setdefault(name, [])):
            seen.append(value)
            self.folder.write_manifest(self._manifest, self.plans)

    def _save(self, key: Key, path: str, data: bytes) -> None:
        try:
            self.folder.write(key, path, data)
        except (IsADirectoryError, NotADirectoryError, FileExistsError):
            raise InfraError(f"Cannot save {path}: a file and a folder have one name.", rerun=False) from None

    def _count(self, usage: Usage) -> None:
        self._shared.cost_usd += usage.cost_usd or 0
        if self._shared.max_cost is not None and usage.unpriced_calls:
            self.stop(
                "--bench-max-cost cannot be kept: a call's cost is unknown. Set model.prices in the config file. "
                "If the file names a model, they apply only to that one."
            )

    def _stop_if_agent_is_broken(self, key: Key, traceback: str) -> None:
        """Stop the run if its first attempts all crash, since the rest would be paid for in vain.

        They are the first to start, not to end, because a crash ends sooner than an answer.
        """
        if key not in self._first_crashes:
            return
        self._first_crashes[key] = True
        has_worked = any(result.scored and CRASHED not in result.flags for result in self.state.results.values())
        if sum(self._first_crashes.values()) == CRASHES_TO_STOP and not (has_worked or self.stopped):
            self.say(traceback.rstrip())
            self.stop(
                f"The agent crashed in each of its first {CRASHES_TO_STOP} attempts. Mend it, and resume with "
                f"--bench-param allow_code_change=true to run them again. {traceback.rstrip().splitlines()[-1]}"
            )

    def _finish(self, result: Result) -> bool:
        """Store an attempt's result. A score is final, so a crash during clean-up cannot replace it."""
        if self.state.is_scored(key := result.key):
            return False
        if result.scored and key in self._unstored:
            result = Result(*key, status=RUN_ERROR, blame="infra", message=self._unstored[key])
        result = self.state.with_totals(result)
        if result.flags:
            result = marked(result, self.plans[key.suite].flags, now())
        try:
            self.folder.write(key, "result.json", to_json(result).encode())
            self.state.keep(result)
        except KeyboardInterrupt:  # the partial report must count whatever reached the disk
            if stored := self.folder.read_result(key):
                self.state.keep(stored)
            raise
        with contextlib.suppress(FatalError), self._writing():  # the verdict is stored, whatever becomes of the run
            self._write_to_journal(events.Finished(key, result))
        return True

    def _add_time(self, key: Key, seconds: dict[str, float]) -> None:
        with contextlib.suppress(OSError):
            if result := self.folder.read_result(key):
                result.time_spent = sum_of_laps(result.time_spent, seconds)
                self.folder.write(key, "result.json", to_json(result).encode())
                self.state.keep(result)

    def _archive(self, key: Key) -> None:
        with self._writing():
            if self.folder.archive(key, keep_artifacts=bool(self.state.checkpoints.get(key))):
                self.state.drop(key)
                self.emit(events.Archived(key))

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as problem:
            reason = f"Cannot write to {self.folder.path}: {problem.strerror}. Make room there, then resume."
            self.stop(reason)
            raise FatalError(reason) from None
