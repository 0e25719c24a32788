"""The one writer of a run folder. Attempts reach it through a `Run`, from any thread or worker."""

import contextlib
import platform
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from io import FileIO
from pathlib import Path
from typing import Any, Literal

from pytest_agentbench.core.clock import added
from pytest_agentbench.core.errors import FatalError, InfraError, RunStopped
from pytest_agentbench.core.files import write_all
from pytest_agentbench.core.folder import REPORTS, RunFolder, RunState, refusing_unwritable, safe_name
from pytest_agentbench.core.link import Log, Run
from pytest_agentbench.core.pool import Pool
from pytest_agentbench.core.records import CRASHED, Key, Plan, Result, RetryKind, Usage, now, to_json
from pytest_agentbench.core.resuming import SERVED_MODEL, continued_plans
from pytest_agentbench.core.review import marked
from pytest_agentbench.core.secrets import scrub
from pytest_agentbench.core.text import one_line
from pytest_agentbench.core.traffic import Traffic

CRASHES_TO_STOP = 5  # if they are the first attempts of a run


@dataclass
class Commons:
    """What the variants of an experiment have between them."""

    pool: Pool
    lock: threading.RLock = field(default_factory=threading.RLock)
    max_cost: float | None = None
    cost_usd: float = 0.0


class Ledger:
    """The `Log` of a run. It also holds the device pool and the endpoints' health, and has one lock for all three."""

    folder: RunFolder

    def __init__(self, say: Callable[[str], None], commons: Commons | None = None) -> None:
        self.run = Run(self.carry_out)
        self.say = say
        self.on_call: Callable[[str, tuple[Any, ...], Any], None] = lambda method, args, answer: None
        self.on_stop: Callable[..., None] = lambda reason: None
        self.objection_to_model: Callable[[Plan, str], str | None] = lambda plan, model: None
        self.plans: dict[str, Plan] = {}
        self.state = RunState()
        self.stopped: str | None = None
        self._commons = commons or Commons(Pool(say))
        self._pool, self._lock = self._commons.pool, self._commons.lock
        self._parts: dict[str, Log | Pool | Traffic] = {"log": self, "pool": self._pool, "traffic": Traffic(say)}
        self.acted: set[Key] = set()  # attempts whose agent would start again in a rerun
        self._first_crashes: dict[Key, bool] = {}  # whether each of the first attempts to start has crashed
        self._manifest: dict[str, Any] = {}
        self._closed = False
        self._held = contextlib.ExitStack()

    def carry_out(self, part: str, method: str, /, *args: Any) -> Any:
        with self._lock:
            if self._closed and part != "pool" and method != "say":  # devices are still being cleaned up
                raise RunStopped("the run has ended")
            answer = getattr(self._parts[part], method)(*args)
            self.on_call(method, args, answer)
            return answer

    def open(
        self, plans: list[Plan], out: Path | None, home: Path, *, resume: bool = False, selection: Sequence[str] = ()
    ) -> None:
        """Create or resume the run folder. `selection` has the arguments with which pytest chose the attempts."""
        with refusing_unwritable(out or home):
            if resume:
                self._resume(RunFolder.to_resume(out, home), plans)
            else:
                self._create(RunFolder(out) if out else RunFolder.new(home, plans[0].suite), plans, selection)

    def _create(self, folder: RunFolder, plans: list[Plan], selection: Sequence[str]) -> None:
        folder.check_unused()
        self._take(folder)
        started = now()
        manifest = {"date": started, "selection": [scrub(word) for word in selection]}
        self._begin_writing(manifest, {plan.suite: plan.model_copy(update={"started": started}) for plan in plans})

    def _resume(self, folder: RunFolder, plans: list[Plan]) -> None:
        manifest, stored = folder.read_manifest()
        continued = continued_plans(folder, stored, plans)
        self._take(folder)
        self.state = RunState.read(folder, continued.values())
        self._commons.cost_usd += self.state.cost_usd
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
            if not result.correct and (CRASHED in result.flags or any(f'"{CRASHED}"' in one for one in stored_work)):
                self._log("discard", key)
                self._log("at_risk", key, False)
                self.note_retry(key, "restart", "The agent crashed, and its code was edited before the resume.")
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

    def start(self, key: Key) -> dict[str, str]:
        """Start an attempt, and return its checkpoints."""
        if (limit := self._commons.max_cost) is not None and self._commons.cost_usd >= limit:
            self.stop(f"The limit of ${limit:g} was reached, and attempts under way finished. Raise --bench-max-cost.")
        if self.stopped:
            raise RunStopped(self.stopped)
        if self.state.is_scored(key):
            raise RunStopped("this attempt already has a score")
        self.acted.discard(key)
        if key in self.state.at_risk:
            self.note_retry(key, "restart", self.state.result(key).message or "The run was interrupted or killed.")
            self._log("at_risk", key, False)
        if len(self._first_crashes) < CRASHES_TO_STOP:
            self._first_crashes.setdefault(key, False)
        self._archive(key)
        self._log("start", key)
        return dict(self.state.checkpoints.get(key, {}))

    def _archive(self, key: Key) -> None:
        with self._writing():
            if self.folder.archive(key, keep_artifacts=bool(self.state.checkpoints.get(key))):
                self.state.drop(key)
                self._log("rerun", key)

    def step(self, key: Key, steps: int, offset: int, data: bytes) -> None:
        """Extend a trajectory, which now has this many steps. `data` is the rest of its file from `offset`."""
        with self._writing():
            self.folder.extend_trajectory(key, offset, data)
        self._log("step", key, steps)

    def spend(self, key: Key, payer: Literal["agent", "judge"], usage: Usage) -> None:
        self._commons.cost_usd += usage.cost_usd or 0
        if self._commons.max_cost is not None and usage.unpriced_calls:
            self.stop("--bench-max-cost cannot be kept: a call's cost is unknown. Set model.prices in the config file.")
        self._log("spend", key, payer, asdict(usage))

    def checkpoint(self, key: Key, name: str, state: str) -> None:
        self._log("checkpoint", key, name, state)

    def forget(self, key: Key, name: str) -> None:
        self._log("forget", key, name)

    def set_acted(self, key: Key, acted: bool) -> None:
        (self.acted.add if acted else self.acted.discard)(key)

    def set_at_risk(self, key: Key, at_risk: bool) -> None:
        self._log("at_risk", key, at_risk)

    def note_retry(self, key: Key, kind: RetryKind, reason: str) -> None:
        self._log("retry", key, kind, reason)

    def note_crash(self, key: Key, traceback: str) -> None:
        """Stop the run if its first attempts all crash: the agent is broken, and the rest would be paid for in vain.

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

    def write(self, key: Key, name: str, data: bytes) -> str:
        with self._writing():
            try:
                return self.folder.write(key, name, data)
            except (IsADirectoryError, NotADirectoryError, FileExistsError):
                raise InfraError(f"Cannot save {name}: a file and a folder have one name.", rerun=False) from None

    def read(self, key: Key, name: str) -> bytes:
        try:
            return self.folder.attempt_path(key).joinpath(*map(safe_name, name.split("/"))).read_bytes()
        except OSError as problem:
            raise InfraError(f"Cannot read the attempt's {name}: {problem.strerror}.", rerun=False) from None

    def end(self, result: Result) -> None:
        """Store an attempt's result. A score is final, so a crash during clean-up cannot replace it."""
        result = marked(self.state.with_totals(result), self.plans[result.suite].flags, now())
        if not self.state.is_scored(result.key):
            try:
                with self._writing():
                    self.folder.write(result.key, "result.json", to_json(result).encode())
                self.state.keep(result)
            except KeyboardInterrupt:  # the partial report must count whatever reached the disk
                if stored := self.folder.read_result(result.key):
                    self.state.keep(stored)
                raise
            with contextlib.suppress(FatalError):  # the verdict is stored, whatever becomes of the run
                self._log("end", result.key, result.status)

    def add_time(self, key: Key, seconds: dict[str, float]) -> None:
        """Add the time of a clean-up to the result that was stored before it."""
        with contextlib.suppress(OSError):
            if result := self.folder.read_result(key):
                result.time_spent = added(result.time_spent, seconds)
                self.folder.write(key, "result.json", to_json(result).encode())
                self.state.keep(result)

    def is_stopped(self) -> bool:
        return self.stopped is not None

    def observe(self, suite: str, name: str, value: str) -> None:
        if suite in self.plans and value not in (seen := self.plans[suite].observed.setdefault(name, [])):
            seen.append(value)
            with self._writing():
                self.folder.write_manifest(self._manifest, self.plans)

    def pin(self, suite: str, name: str, value: str) -> str:
        """Observe something that may have only one value in a run. Returns the first that it had."""
        if not self.plans[suite].observed.get(name):
            self.observe(suite, name, value)
        return self.plans[suite].observed[name][0]

    def served(self, suite: str, asked: str, model: str) -> str | None:
        """Record the `model` that a reply names. Returns the reason if the experiment cannot go on with that."""
        plan = self.plans.get(suite)
        if not plan or asked != plan.setup.get("model"):  # a judge, for example
            self.observe(suite, f"{SERVED_MODEL} for {asked}", model)
            return None
        if objection := self.objection_to_model(plan, model):
            return objection
        if (earlier := plan.observed.get(SERVED_MODEL)) and model not in earlier:
            self.say(f"Note: replies for {asked} now name the model {model}. Earlier ones named {earlier[-1]}.")
        self.observe(suite, SERVED_MODEL, model)
        return None

    def stop(self, reason: str) -> None:
        """Start no more attempts. Those under way may finish."""
        if not self.stopped:
            self.stopped = one_line(reason)
            self.on_stop(self.stopped)

    def seal(self) -> None:
        """Take no more results, so that the reports and the folder agree."""
        with self._lock:
            self._closed = True
            for plan in self.plans.values():
                plan.stopped = self.stopped
            if self.plans:
                with contextlib.suppress(OSError):  # the manifest written at the start still holds the plan
                    self.folder.write_manifest(self._manifest, self.plans)

    def close(self) -> None:
        self._held.close()
        self._pool.close()

    def _log(self, event: str, key: Key, *values: Any) -> None:
        self.state.apply(event, key, *values)
        with self._writing():
            write_all(self._journal, f"{to_json([event, key, *values])}\n".encode())

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as problem:
            reason = f"Cannot write to {self.folder.path}: {problem.strerror}. Make room there, then resume."
            self.stop(reason)
            raise FatalError(reason) from None
