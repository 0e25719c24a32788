"""The run folder: where each file lives, and the state of a run as its results and its journal give it."""

import contextlib
import errno
import hashlib
import os
import re
import shutil
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from filelock import FileLock, Timeout

from pytest_agentbench.core import events
from pytest_agentbench.core.causes import explained
from pytest_agentbench.core.clock import sum_of_laps
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.files import read_json, write_atomic
from pytest_agentbench.core.records import FORMAT, Key, Plan, Result, Retry, RetryKind, Usage, check_format, to_json
from pytest_agentbench.core.review import marked
from pytest_agentbench.core.settings import validated

RUNS = Path(".agentbench", "runs")
REPORTS = ("junit.xml", "metrics.json", "summary.md", "report.html")
LEADERBOARD_FILES = tuple(f"leaderboard.{suffix}" for suffix in ("json", "md", "csv", "tex", "html"))
_PLAIN_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,119}")


def safe_name(name: str) -> str:
    """One path component for any text: the text itself if it is plain, else a readable part and a hash."""
    if _PLAIN_NAME.fullmatch(name):
        return name
    digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:12]
    return f"{re.sub(r'[^A-Za-z0-9_-]+', '_', name)[:60]}-{digest}"


def safe_path(path: str) -> str:
    """A relative path that cannot lead out of its folder."""
    return "/".join(map(safe_name, path.split("/")))


@contextlib.contextmanager
def refusing_unwritable(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as problem:
        where = problem.filename or path
        raise SetupError(f"Cannot write to {where}: {problem.strerror}. Choose another run folder.") from None


class RunFolder:
    """The files of one run."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest = path / "run.json"
        self.journal = path / "journal.jsonl"
        self.junit = path / "junit.xml"

    @classmethod
    def new(cls, home: Path, label: str) -> "RunFolder":
        write_atomic(home / RUNS.parent / ".gitignore", b"*\n")
        (home / RUNS).mkdir(exist_ok=True)
        path = Path(mkdtemp(prefix=f"{datetime.now():%Y%m%d-%H%M%S}-{safe_name(label)}-", dir=home / RUNS))
        shutil.copymode(home / RUNS, path)  # mkdtemp's mode would hide the run from CI's other users
        return cls(path)

    @classmethod
    def latest(cls, home: Path) -> "RunFolder":
        """The run or the experiment that was written to last."""
        manifests = [*(home / RUNS).glob("*/run.json"), *(home / RUNS).glob("*/*/run.json")]
        if not manifests:
            raise SetupError(f"There is no run under {home / RUNS}. Name the run's folder.")
        newest = max(manifests, key=lambda manifest: manifest.stat().st_mtime_ns)
        return cls(home / RUNS / newest.relative_to(home / RUNS).parts[0])

    @classmethod
    def to_resume(cls, out: Path | None, home: Path) -> "RunFolder":
        return cls(out) if out else cls.latest(home)

    @contextlib.contextmanager
    def locked(self, remedy: str) -> Iterator[None]:
        """Lock the folder for writing, or raise `SetupError` if another process has."""
        try:
            lock = FileLock(self.path / ".lock", timeout=0, thread_local=False).acquire()
        except Timeout:
            raise SetupError(f"Another process is running in {self.path}. {remedy}") from None
        with lock:
            yield

    def check_unused(self, *other_files: str) -> None:
        """Refuse a folder in which a new run would replace something."""
        if self.manifest.exists():
            raise SetupError(
                f"{self.path} already holds a run. Choose another folder, or continue it with pytest's --bench-resume."
            )
        for name in (*REPORTS, "report-files", "details", self.journal.name, *other_files):
            if (self.path / name).exists():
                raise SetupError(f"{self.path} already has {name}, which a run would replace. Choose another folder.")

    def read_manifest(self) -> tuple[dict[str, Any], dict[str, Plan]]:
        if not self.manifest.is_file():
            raise SetupError(f"{self.path} holds no run: it has no run.json. Check the path.")
        document = read_json(self.manifest)
        check_format(document, self.manifest)
        if not isinstance(document, dict) or not isinstance(document.get("suites"), dict):
            raise SetupError(f"{self.manifest} was not written by pytest-agentbench. Check the path.")
        plans = {name: validated(Plan, plan, str(self.manifest)) for name, plan in document["suites"].items()}
        return document, plans

    def inner_plans(self) -> dict[str, dict[str, Plan]]:
        """The plans of the runs in its subfolders, by folder. Those of an experiment are its variants."""
        found = {}
        for manifest in sorted(self.path.glob(f"*/{self.manifest.name}")):
            with contextlib.suppress(SetupError):  # another program's file; a run that needs its folder is refused
                found[manifest.parent.name] = RunFolder(manifest.parent).read_manifest()[1]
        return found

    def write_manifest(self, document: dict[str, Any], plans: dict[str, Plan]) -> None:
        write_atomic(self.manifest, _indented({"format": FORMAT, **document, "suites": plans}).encode())

    def attempt_path(self, key: Key) -> Path:
        return self.path.joinpath("details", safe_name(key.suite), safe_name(key.task), f"attempt-{key.attempt}")

    def write(self, key: Key, path: str, data: bytes) -> None:
        write_atomic(self.attempt_path(key) / safe_path(path), data)

    def extend_trajectory(self, key: Key, offset: int, data: bytes) -> None:
        """Overwrite the trajectory file from `offset`, so that each step leaves valid JSON without a full rewrite."""
        if not offset:
            self.write(key, "trajectory.json", data)
            return
        with (self.attempt_path(key) / "trajectory.json").open("r+b", buffering=0) as file:
            end = os.pread(file.fileno(), file.seek(0, os.SEEK_END) - offset, offset)
            fits = False
            try:
                fits = os.pwrite(file.fileno(), data, offset) == len(data)
            finally:  # on a full disk the old end goes back
                file.truncate(offset + (len(data) if fits else os.pwrite(file.fileno(), end, offset)))
        if not fits:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def read_result(self, key: Key) -> Result | None:
        """Read an attempt's result. It is None if missing or damaged, and the attempt then counts as not run."""
        try:
            result = Result.parse((self.attempt_path(key) / "result.json").read_bytes())
        except (FileNotFoundError, ValueError):
            return None
        return explained(result) if result.key == key else None

    def archive(self, key: Key, *, keep_artifacts: bool) -> bool:
        """Move what an earlier try left under `retries/`. Returns whether there was anything."""
        if not (folder := self.attempt_path(key)).exists():
            return False
        left = [path for name in ("artifacts", "trajectory.json", "result.json") if (path := folder / name).exists()]
        if not left:
            return False
        numbers = [int(path.name) for path in folder.glob("retries/*") if path.name.isdecimal()]
        target = folder / "retries" / str(max(numbers, default=0) + 1)
        target.mkdir(parents=True)
        for path in left:
            if keep_artifacts and path.is_dir():
                shutil.copytree(path, target / path.name)
            else:
                path.rename(target / path.name)
        return True


MOST_RETRY_REASONS = 20  # of one attempt, since a server's messages may all differ


def _indented(value: object, depth: int = 0) -> str:
    """JSON with a line for each setting and each task. Python's own `indent` is slow for thousands of tasks."""
    value, margin = dict(value) if isinstance(value, Plan) else value, "\n" + " " * depth
    if depth < 4 and value and isinstance(value, dict):
        lines = (f"{margin} {to_json(name)}: {_indented(item, depth + 1)}" for name, item in value.items())
        return f"{{{','.join(lines)}{margin}}}"
    if depth < 4 and value and isinstance(value, list):
        return f"[{','.join(f'{margin} {to_json(item)}' for item in value)}{margin}]"
    return to_json(value)


class RunState:
    """The results, checkpoints and spending of a run, which its events add up to."""

    def __init__(self) -> None:
        self.results: dict[Key, Result] = {}  # without details, which stay on disk
        self.checkpoints: dict[Key, dict[str, str]] = {}
        self.cost_usd = 0.0
        self._usage: defaultdict[str, dict[Key, Usage]] = defaultdict(dict)
        self._abandoned: dict[Key, Usage | None] = {}
        self._reruns: Counter[Key] = Counter()
        self._earlier_time: dict[Key, dict[str, float]] = {}
        self._retries: defaultdict[Key, Counter[tuple[RetryKind, str]]] = defaultdict(Counter)
        self.at_risk: dict[Key, events.AtRisk] = {}  # of the attempts whose agent has begun work that is not stored

    @classmethod
    def read(cls, folder: RunFolder, plans: Iterable[Plan]) -> "RunState":
        state = cls()
        for plan in plans:
            for key in plan.attempts():
                if result := folder.read_result(key):
                    state.keep(marked(result, plan.flags, plan.started))
        if folder.journal.exists():
            with folder.journal.open("rb") as lines:
                for event in filter(None, map(events.read_journal_line, lines)):
                    with contextlib.suppress(TypeError):  # a damaged value
                        state.apply(event)
        return state

    def apply(self, event: events.Event) -> None:
        match event:
            case events.Spent(key, payer, usage):
                self._usage[payer][key] = self._usage[payer].get(key, Usage()) + usage
                self.cost_usd += usage.cost_usd or 0
            case events.Checkpointed(key, name, state) if not self.is_scored(key):
                self.checkpoints.setdefault(key, {})[name] = state
            case events.Forgot(key, name):
                self.checkpoints.get(key, {}).pop(name, None)
            case events.Started(key):
                self.at_risk.pop(key, None)
                if key in self._usage["agent"] and not self.checkpoints.get(key):
                    self._abandoned[key] = self._usage["agent"][key]
            case events.Archived(key):
                self._reruns[key] += 1
            case events.Discarded(key):
                self.checkpoints.pop(key, None)
                self.at_risk.pop(key, None)
            case events.AtRisk(key, has_unstored_work, has_acted) if has_unstored_work or has_acted:
                self.at_risk[key] = event
            case events.AtRisk(key):
                self.at_risk.pop(key, None)
            case events.Retried(key, kind, reason):
                retries = self._retries[key]
                is_listed = (kind, reason) in retries or len(retries) < MOST_RETRY_REASONS
                retries[kind, reason if is_listed else "Other reasons."] += 1

    def keep(self, result: Result) -> None:
        self.results[result.key] = replace(result, details={})
        if result.scored:
            self.checkpoints.pop(result.key, None)

    def drop(self, key: Key) -> None:
        """Forget the result of a try that is about to be replaced, but not the time that it took."""
        if result := self.results.pop(key, None):
            self._earlier_time[key] = result.time_spent

    def inherit(self, result: Result) -> None:
        """For `agentbench rescore`: copy an attempt's usage, reruns and retries from its result in the source run."""
        if result.usage:
            self._usage["agent"][result.key] = result.usage
        self._reruns[result.key], self._abandoned[result.key] = result.reruns, result.abandoned_usage
        self._retries[result.key] = Counter({(retry.kind, retry.reason): retry.times for retry in result.retries})

    def is_scored(self, key: Key) -> bool:
        return key in self.results and self.results[key].scored

    def with_totals(self, result: Result) -> Result:
        key = result.key
        spent = (
            sum_of_laps(result.time_spent, self._earlier_time[key]) if key in self._earlier_time else result.time_spent
        )
        return replace(
            result,
            usage=self._usage["agent"].get(key),
            judge_usage=self._usage["judge"].get(key),
            abandoned_usage=self._abandoned.get(key),
            reruns=self._reruns[key],
            retries=tuple(Retry(*cause, times) for cause, times in self._retries.get(key, Counter()).items()),
            time_spent=spent,
        )

    def result(self, key: Key) -> Result:
        """The stored result; for an attempt without one, "not run" with whatever it has cost so far."""
        return self.results.get(key) or self.with_totals(Result(*key))
