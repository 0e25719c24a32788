"""Working out a task's acceptance lists by running its tests without and with its solution, and writing them down."""

import codecs
import contextlib
import re
import threading
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import tomlkit

from pytest_agentbench.benchmarks.coding.android_bench.stages import ListedTrial
from pytest_agentbench.benchmarks.coding.android_bench.tasks import Criteria
from pytest_agentbench.benchmarks.coding.authoring.drafts import LeftOut, as_yaml
from pytest_agentbench.benchmarks.coding.base import AnyCodingBenchmark
from pytest_agentbench.benchmarks.coding.gradle import Outcome
from pytest_agentbench.benchmarks.coding.verdict import Verdict
from pytest_agentbench.core.attempt import Attempt, agent_identity
from pytest_agentbench.core.errors import AgentError, FatalError, InfraError, SetupError
from pytest_agentbench.core.files import map_leaves, parse_yaml, read_text, write_atomic
from pytest_agentbench.core.ledger import Ledger
from pytest_agentbench.core.records import Key, Plan, PlannedTask
from pytest_agentbench.core.text import canonical, count, one_line, some

Rounds = list[dict[str, set[Outcome]]]


@dataclass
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

    def add(self, unsolved: Verdict, solved: Verdict) -> None:
        """Count the rounds of a validation too."""
        self.base += unsolved.rounds
        self.solved += solved.rounds

    def why_nothing_is_fixed(self) -> str:
        if self.untouched:
            return "no test is new, and the changed ones only follow a changed API, as in a refactoring"
        if not _ever(self.solved):
            return "no test passes with the fix"
        flaky = f"; flaky ones do not count: {some(sorted(self.flaky), 3)}" * bool(self.flaky)
        return f"no test fails without the fix and passes with it, as in a refactoring{flaky}"

    def dropped(self) -> Iterator[str]:
        failing = {name for one in self.solved for name, seen in one.items() if "failed" in seen} - _ever(self.solved)
        broken = failing & (_always(self.base) | _always(self.untouched))
        kinds = {"as flaky": self.flaky, "as broken by the fix": broken, "as always failing": failing - broken}
        for why, names in kinds.items():
            if names:
                yield f"dropped {count(len(names), 'test')} {why}: {some(sorted(names), 3)}"


def measure(bench: AnyCodingBenchmark, task: Any, attempt: Attempt, rounds: int) -> Measurement:
    """Raises `LeftOut` if the solution gives no results to go by."""

    def run(part: str, agent: str, *, has_hidden_tests: bool = True) -> Verdict:
        with contextlib.closing(cast(ListedTrial, bench.new_trial(task, attempt.part(part)))) as trial:
            unlisted = trial.rules.with_lists(Criteria())
            trial.rules = replace(unlisted, measured_rounds=rounds, has_hidden_tests=has_hidden_tests)
            trial.purpose, device = "control", bench.settings.kvm_device
            if unlisted.needs_emulator and device and bench.engine.lacks_device(device):
                raise InfraError(f"Its device tests need {device}, which this machine lacks. Use one that has KVM.")
            try:
                return trial.judge(trial.solve(bench.control_agent(agent), trial.container))
            except AgentError as problem:
                raise LeftOut(str(problem)) from None

    if (solved := run("measured-solved", "oracle")).reason:
        raise LeftOut(f"with the fix, {solved.reason[0].lower()}{solved.reason[1:]}")
    base = run("measured-base", "noop")
    untouched = [] if base.built else run("measured-untouched", "noop", has_hidden_tests=False).rounds
    return Measurement(base.rounds, solved.rounds, untouched)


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
    """Returns whether every task that has lists has got new ones. Any other keeps its file as it was."""
    logs, waiting, failed = Logs(bench, ledger, bench.config.cwd, (task.id for task in tasks)), iter(tasks), []
    writing = threading.Lock()

    def step() -> bool:
        if (task := next(waiting, None)) is None:
            return False
        try:
            lines = list(_refill(bench, logs, task, writing))
        except FatalError:
            raise
        except (LeftOut, InfraError, SetupError) as problem:
            failed.append(task)
            lines = [f"error: its lists are not written: {problem}"]
        with writing:
            tell("".join(f"{one_line(f'{task.id}: {line}', 1000)}\n" for line in lines))
        return True

    bench.engine.check()
    in_parallel(workers, step, writing)
    return not failed


def _refill(bench: AnyCodingBenchmark, logs: "Logs", task: Any, writing: threading.Lock) -> Iterator[str]:
    attempt = logs.attempt(task.id)
    with contextlib.closing(bench.trial_of(task, attempt)) as trial:
        if not isinstance(trial, ListedTrial):
            yield "nothing to write: its own test.sh scores it, not acceptance lists"
            return
    bench.control_agent("oracle").check_task(task)
    try:
        measured = measure(bench, task, attempt, bench.config.options.runs)
        if not (lists := measured.lists)["fail_to_pass"] and trial.rules.validation_script is None:
            raise LeftOut(measured.why_nothing_is_fixed())
    except LeftOut as reason:
        raise LeftOut(f"{reason}. See {logs.of(task.id)}") from None
    with writing:
        write_lists(trial.rules.lists_file, lists)
    to_fix, to_keep = len(lists["fail_to_pass"]), len(lists["pass_to_pass"])
    yield f"wrote {count(to_fix, 'test')} to fix and {to_keep} to keep passing into {trial.rules.lists_file.name}"
    yield from measured.dropped()


# Putting acceptance lists into a task's file, and leaving the rest of it as its author wrote it.

Lists = Mapping[str, Sequence[str]]
_SECTION = "acceptance_criteria"


def write_lists(path: Path, lists: Lists) -> None:
    old, text = path.read_bytes(), read_text(path).removesuffix("\n") + "\n"
    new = (_in_toml if path.suffix == ".toml" else _in_yaml)(text, lists, path)
    mark = codecs.BOM_UTF8 * old.startswith(codecs.BOM_UTF8)
    write_atomic(path, mark + new.replace("\n", "\r\n" if b"\r\n" in old else "\n").encode())


def _amended(document: dict[str, Any], lists: Lists) -> tuple[str, dict[str, Any]]:
    """The section's key as the file spells it, and what the file should hold."""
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
    """A new run folder under `home`, made when the first trial needs it."""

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


def in_parallel(workers: int, step: Callable[[], bool], writing: threading.Lock) -> None:
    """Each worker calls `step` until it gives False. An error or Ctrl-C waits for none of them.

    `writing` is then taken for good: the workers' containers are about to be removed, and what they make of that
    must not be recorded.
    """
    failures: list[BaseException] = []
    ended = threading.Semaphore(0)

    def work() -> None:
        try:
            while not failures and step():
                pass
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
