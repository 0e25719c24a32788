"""Working out a task's acceptance lists by running its tests without and with its solution, and writing them down."""

import codecs
import contextlib
import re
import threading
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import tomlkit

from pytest_agentbench.benchmarks.coding.android_bench.tasks import AndroidTask
from pytest_agentbench.benchmarks.coding.authoring.drafts import LeftOut, as_yaml
from pytest_agentbench.benchmarks.coding.base import AnyCodingBenchmark
from pytest_agentbench.benchmarks.coding.gradle import Outcome
from pytest_agentbench.benchmarks.coding.stages import Stages
from pytest_agentbench.benchmarks.coding.verdict import Scope
from pytest_agentbench.core.attempt import Attempt, agent_identity
from pytest_agentbench.core.errors import FatalError, InfraError, SetupError
from pytest_agentbench.core.files import map_leaves, parse_yaml, read_text, write_atomic
from pytest_agentbench.core.ledger import Ledger
from pytest_agentbench.core.records import Key, Plan, PlannedTask
from pytest_agentbench.core.text import canonical, count, one_line, some

T = TypeVar("T")
Rounds = Sequence[dict[str, set[Outcome]]]


@dataclass(frozen=True)
class Measurement:
    """Each test's outcomes in each round. A test is flaky if it neither always passes nor never does."""

    base: Rounds
    solved: Rounds
    untouched: Rounds  # without the hidden tests, if those do not compile on the base

    @property
    def lists(self) -> dict[str, list[str]]:
        steady = _always(self.solved) - self.flaky
        moved = set(map(_method, _ever(self.untouched) - _ever(self.solved)))  # as when a class is renamed
        passing = _ever(self.base) | _ever(self.untouched) | {name for name in steady if _method(name) in moved}
        return {"fail_to_pass": sorted(steady - passing), "pass_to_pass": sorted(steady & passing)}

    @property
    def flaky(self) -> set[str]:
        return _unsteady(self.base) | _unsteady(self.untouched) | self.flaky_when_solved

    @property
    def flaky_when_solved(self) -> set[str]:
        return _unsteady(self.solved)

    def why_nothing_is_fixed(self) -> str:
        if self.untouched:
            return "no test is new, and the changed ones only follow a changed API, as in a refactoring"
        if not _ever(self.solved):
            return "no test passes with the fix"
        flaky = f"; flaky ones do not count: {some(sorted(self.flaky), 3)}" if self.flaky else ""
        return f"no test fails without the fix and passes with it, as in a refactoring{flaky}"

    def dropped(self) -> Iterator[str]:
        failing = {name for one in self.solved for name, seen in one.items() if "failed" in seen}
        failing -= _ever(self.solved) | self.flaky
        broken = failing & (_always(self.base) | _always(self.untouched))
        kinds = {"as flaky": self.flaky, "as broken by the fix": broken, "as always failing": failing - broken}
        for why, names in kinds.items():
            if names:
                yield f"dropped {count(len(names), 'test')} {why}: {some(sorted(names), 3)}"


def measure(stages: Stages[Any], rules: AndroidTask, rounds: int) -> Measurement:
    """Run a task's tests for several rounds with and without its solution, and return their outcomes.

    With the fix, every test runs in every round. Without it, later rounds repeat only the tests that failed.
    Raises `LeftOut` if the solution gives no results to go by.
    """
    bench, device = stages.bench, stages.bench.settings.kvm_device
    if rules.without_lists().needs_emulator and device and bench.engine.lacks_device(device):
        raise InfraError(f"Its device tests need {device}, which this machine lacks. Use one that has KVM.")
    scope = Scope("measured", measured_rounds=rounds)
    if (solved := stages.verify_reference("measured-solved", "oracle", scope)).reason:
        raise LeftOut(f"with the fix, {solved.reason[0].lower()}{solved.reason[1:]}")
    base = stages.verify_reference("measured-base", "noop", scope := replace(scope, repeats="failed"))
    if base.built:
        return Measurement(base.rounds, solved.rounds, [])
    untouched = stages.verify_reference("measured-untouched", "noop", replace(scope, has_hidden_tests=False))
    return Measurement(base.rounds, solved.rounds, untouched.rounds)


def _method(name: str) -> str:
    return name.rpartition("(")[0]


def _ever(rounds: Rounds) -> set[str]:
    return {name for one in rounds for name, seen in one.items() if "passed" in seen}


def _always(rounds: Rounds) -> set[str]:
    return {name for name in _ever(rounds) if all(one.get(name) == {"passed"} for one in rounds)}


def _unsteady(rounds: Rounds) -> set[str]:
    return _ever(rounds) - _always(rounds)


# `validate --write`: the acceptance lists of tasks that exist already.


def refill(
    bench: AnyCodingBenchmark, ledger: Ledger, tasks: Sequence[Any], workers: int, tell: Callable[[str], None]
) -> bool:
    """Measure the tasks' acceptance lists again, and write them into the tasks' files.

    Returns whether every task that is scored by lists got new ones. Any other task keeps its file as it was.
    """
    logs, failed = Logs(bench, ledger, bench.config.cwd, (task.id for task in tasks)), []
    writing = threading.Lock()

    def work_on(task: Any) -> None:
        try:
            lines = list(_refill(bench, logs, task, writing))
        except FatalError:
            raise
        except (LeftOut, InfraError, SetupError) as problem:
            failed.append(task)
            lines = [f"error: its lists are not written: {problem}"]
        with writing:
            tell("".join(f"{one_line(f'{task.id}: {line}', 1000)}\n" for line in lines))

    bench.engine.check()
    in_parallel(workers, work_on, tasks, writing)
    return not failed


def _refill(bench: AnyCodingBenchmark, logs: "Logs", task: Any, writing: threading.Lock) -> Iterator[str]:
    if not (rules := (stages := bench.stages_of(task, logs.attempt(task.id))).rules):
        yield "nothing to write: its own test.sh scores it, not acceptance lists"
        return
    bench.reference_agent("oracle").check_task(task)
    try:
        measured = measure(stages, rules, bench.config.options.runs)
        if not (lists := measured.lists)["fail_to_pass"] and rules.validation_script is None:
            raise LeftOut(measured.why_nothing_is_fixed())
    except LeftOut as reason:
        raise LeftOut(f"{reason}. See {logs.of(task.id)}") from None
    with writing:
        write_lists(rules.lists_file, lists)
    to_fix, to_keep = len(lists["fail_to_pass"]), len(lists["pass_to_pass"])
    yield f"wrote {count(to_fix, 'test')} to fix and {to_keep} to keep passing into {rules.lists_file.name}"
    yield from measured.dropped()


# Putting acceptance lists into a task's file, and leaving the rest of it as its author wrote it.

Lists = Mapping[str, Sequence[str]]
_SECTION = "acceptance_criteria"


def write_lists(path: Path, lists: Lists) -> None:
    old, text = path.read_bytes(), read_text(path).removesuffix("\n") + "\n"
    new = (_in_toml if path.suffix == ".toml" else _in_yaml)(text, lists, path)
    mark = codecs.BOM_UTF8 if old.startswith(codecs.BOM_UTF8) else b""
    write_atomic(path, mark + new.replace("\n", "\r\n" if b"\r\n" in old else "\n").encode())


def _amended(document: dict[str, Any], lists: Lists) -> tuple[str, dict[str, Any]]:
    """The acceptance section's key as the file spells it, and a copy of the document with `lists` in that section."""
    key = next((key for key in document if canonical(str(key)) == _SECTION), _SECTION)
    kept = {name: value for name, value in (document.get(key) or {}).items() if canonical(str(name)) not in lists}
    return key, document | {key: {name: list(tests) for name, tests in lists.items()} | kept}


def _in_yaml(text: str, lists: Lists, path: Path) -> str:
    key, wanted = _amended(parse_yaml(text, str(path)), lists)
    section = as_yaml({key: wanted[key]})
    found = re.search(rf"^{re.escape(key)}[ \t]*:.*\n(?:(?:#.*\n|\n)*+[ \t].*\n)*+", text, re.MULTILINE)
    new = text[: found.start()] + section + text[found.end() :] if found else text + section
    with contextlib.suppress(SetupError):
        if parse_yaml(new, str(path)) == wanted:
            return new
    heading = re.findall(r"\A(?:#.*\n|\n)*", text)[0]  # such as a licence
    return str(heading + as_yaml(map_leaves(wanted, lambda leaf: leaf)))  # a copy, which has no aliases


def _in_toml(text: str, lists: Lists, path: Path) -> str:
    key, wanted = _amended(tomllib.loads(text), lists)
    with contextlib.suppress(ValueError):
        document = tomlkit.parse(text)
        section = document.setdefault(key, {})
        for respelt in [name for name in section if name not in wanted[key]]:
            del section[respelt]
        for name, tests in lists.items():
            section[name] = tomlkit.item(list(tests)).multiline(bool(tests))
        if tomllib.loads(new := document.as_string()) == wanted:
            return new
    raise SetupError(f"{path} cannot be amended. Write its lists as `fail_to_pass = []` under a line [{_SECTION}].")


# Running trials outside pytest: a run folder for their logs, and workers.


class Logs:
    """Keeps the trials' logs in a new run folder under `home`, which is made when the first trial needs it."""

    def __init__(self, bench: AnyCodingBenchmark, ledger: Ledger, home: Path, tasks: Iterable[str]) -> None:
        self._bench, self._ledger, self._home, self._lock = bench, ledger, home, threading.Lock()
        self._tasks = list(map(PlannedTask, tasks))

    def attempt(self, task: str) -> Attempt:
        suite = self._bench.suite
        with self._lock:
            if not self._ledger.plans:
                self._bench.engine.check()
                _ = self._bench.images  # made once, before the workers ask for it together
                plan = Plan(suite=suite, test="", tasks=self._tasks, available=len(self._tasks), runs=1, setup={})
                self._ledger.open([plan], None, self._home)
        return Attempt(Key(suite, task, 1), self._ledger.run, agent_identity("oracle", None))

    def of(self, task: str) -> Path:
        return self._ledger.folder.attempt_path(Key(self._bench.suite, task, 1)) / "artifacts"


def in_parallel(workers: int, work_on: Callable[[T], None], items: Iterable[T], writing: threading.Lock) -> None:
    """Call `work_on` for each item in `workers` threads. An error or Ctrl-C is raised without waiting for them.

    In that case the `writing` lock is taken and never released: the workers' containers are about to be removed, and
    the failures that this causes must not be recorded.
    """
    failures: list[BaseException] = []
    ended, taking, waiting = threading.Semaphore(0), threading.Lock(), iter(items)

    def take() -> T | None:
        with taking:
            return next(waiting, None)

    def work() -> None:
        try:
            while not failures and (item := take()) is not None:
                work_on(item)
        except BaseException as problem:
            failures.append(problem)
        ended.release()

    try:
        for _ in range(workers):
            threading.Thread(target=work, daemon=True).start()
        for _ in range(workers):
            ended.acquire()
            if failures:
                raise failures[0]
    except BaseException as problem:
        failures.append(problem)
        writing.acquire()
        raise
