"""Collecting a benchmark: one pytest item for each attempt, and the plan of those that are selected."""

import contextlib
import inspect
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Sequence
from pathlib import Path
from typing import cast

import pytest

from pytest_agentbench.benchmarks.base import BUILT_IN, AnyBenchmark, Benchmark, Override, Task, built_in
from pytest_agentbench.benchmarks.planning import make_plan
from pytest_agentbench.core.bundled import SUITES
from pytest_agentbench.core.config import naming
from pytest_agentbench.core.errors import AgentbenchError, DataMissing, RunStopped, SetupError
from pytest_agentbench.core.records import MAX_ATTEMPTS, Plan, shard_of, to_json
from pytest_agentbench.core.text import canonical, printable, some, suggest
from pytest_agentbench.plugin.built_in import Project
from pytest_agentbench.plugin.fixtures import SLOT, slots_of
from pytest_agentbench.plugin.internals import definitions, workers_channel
from pytest_agentbench.plugin.ordering import expected_lengths, interleaved, ordered_for_xdist
from pytest_agentbench.plugin.slots import Replay, Slot, find_overrides, is_ours
from pytest_agentbench.plugin.suites import Suites, as_usage_error, is_only_listing
from pytest_agentbench.plugin.workers import Coordinator, Place

NO_MODEL = "no model is set: give --bench-model, set MODEL_NAME, or add `model:` to agentbench.yaml"


class Collector:
    """Parametrizes each benchmark's test, and opens the run once pytest has selected the attempts."""

    def __init__(self, config: pytest.Config, coordinator: Coordinator, suites: Suites, project: Project) -> None:
        self._config = config
        self._coordinator = coordinator
        self._suites = suites
        self._project = project
        self._problem: AgentbenchError | None = None
        self._collected: dict[str, str] = {}  # the name of each benchmark collected, by its canonical form
        self._selected: dict[AnyBenchmark, set[str]] = {}  # task IDs in every shard; one set for a suite's variants
        self._tests: dict[str, str] = {}  # by benchmark
        self._own_files: dict[str, Path] = {}

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if not hasattr(metafunc.function, "agentbench"):
            return
        if "attempt" not in metafunc.fixturenames:
            metafunc.fixturenames.append("attempt")
        try:
            slots = self._slots(_benchmark_class(metafunc.function.agentbench), metafunc)
        except AgentbenchError as problem:
            # Raised here, it would be a collection error with a traceback.
            if not (isinstance(problem, DataMissing) and not self._suites.named):
                self._problem = self._problem or problem
            skipped = pytest.param(None, id="unavailable", marks=pytest.mark.skip(reason=printable(str(problem))))
            metafunc.parametrize("attempt", [skipped], indirect=True)
        else:
            metafunc.parametrize("attempt", slots, ids=[slot.id for slot in slots], indirect=True)

    def _slots(self, kind: type[AnyBenchmark], metafunc: pytest.Metafunc) -> list[Slot]:
        self._collected[canonical(kind.name)] = kind.name
        if self._suites.named and canonical(kind.name) not in self._suites.named:
            return []
        variants, test = self._suites.get(kind), metafunc.definition.nodeid
        if self._tests.setdefault(kind.name, test) != test:
            raise SetupError(f"Two tests run {kind.name}: {self._tests[kind.name]} and {test}. Name one.")
        if (file := Path(inspect.getfile(metafunc.module))).parent.resolve() != SUITES:
            self._own_files[kind.name] = file
        runs, attempts = self._suites.options.runs, 0
        for bench in variants:
            with naming(bench.variant):
                self._note_overrides(bench, metafunc)
                attempts += len(bench.tasks) * runs
        if attempts > MAX_ATTEMPTS:
            raise SetupError(f"A suite can have {MAX_ATTEMPTS:,} attempts at most. Lower --bench-runs.")
        # One worker takes as long in any order, and single calls are too short to matter.
        is_ordered = variants[0].link.workers > 1 and "prediction" not in metafunc.fixturenames
        return list(interleaved(variants, runs, self._lengths(variants[0]) if is_ordered else None))

    def _lengths(self, bench: AnyBenchmark) -> dict[str, float]:
        return expected_lengths(bench, self._coordinator.earlier_seconds(bench.suite, [t.id for t in bench.tasks]))

    def _note_overrides(self, bench: AnyBenchmark, metafunc: pytest.Metafunc) -> None:
        asked_for, named = set(metafunc.fixturenames), bench.config.options.agent
        bench.note_overrides(find_overrides(bench, metafunc.definition, asked_for))
        if named and bench.choice.is_replaced("agent"):
            label = bench.overrides["agent"].label
            raise SetupError(f"The fixture {label} and the agent {named} both say which agent to run. Keep one.")
        if bench.choice.has_agent and not bench.own_fixtures and "agent" not in asked_for:
            raise SetupError(f"The test of {bench.name} does not use the agent fixture. Leave out --bench-agent.")
        ours = {name for name in asked_for & {"model", "agent"} if is_ours(definitions(metafunc.definition, name)[-1])}
        if "agent" in ours and not bench.choice.has_agent:
            raise DataMissing(f"{bench.name} has no agent of its own. Give --bench-agent, or define an agent fixture.")
        if (
            not bench.choice.has_agent
            and self._suites.lacks_model(bench)
            and not ours
            and "prediction" not in asked_for
        ):
            # The test itself is the agent.
            bench.note_overrides({"agent": Override(metafunc.function.__name__, None, replaces=True)})
        if not self._suites.named and (is_only_listing(self._config) or self._suites.lacks_model(bench)):
            bench.forbid_downloads()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, session: pytest.Session, items: list[pytest.Item]) -> Generator[None]:
        """Add the built-in suites and the categories before `-k` and `-m` select, and cut the shards afterwards."""
        items += self._built_in_items(session)
        for item in items:
            if hasattr(item, "callspec") and isinstance(slot := item.callspec.params.get("attempt"), Slot):
                item.stash[SLOT], slot.item = slot, cast(pytest.Function, item)
        self._add_categories(slots_of(items))
        if self._suites.named:
            explicit = self._config.args_source is pytest.Config.ArgsSource.ARGS
            self._keep(items, lambda item: SLOT in item.stash or (explicit and not _is_benchmark(item)))
        yield
        by_suite: defaultdict[str, set[str]] = defaultdict(set)
        for slot in slots_of(items):
            self._selected.setdefault(slot.bench, by_suite[slot.bench.suite]).add(slot.task.id)
        self._widen_to_the_stored_plan()
        if self._selected and (shard := self._suites.options.shard):
            mine = {bench: shard_of(list(tasks), shard) for bench, tasks in self._selected.items()}
            self._keep(items, lambda i: SLOT not in i.stash or i.stash[SLOT].task.id in mine[i.stash[SLOT].bench])

    def _built_in_items(self, session: pytest.Session) -> Iterator[pytest.Item]:
        """Collect the built-in suites that were asked for. A configured one gives way to the user's own test of it."""
        configured = [
            file for file in self._suites.configured if file.stem.removeprefix("test_") not in self._collected
        ]
        for file, tests in (self._suites.requested | {file: {""} for file in configured}).items():
            unmatched = tests - {""}
            for item in self._project.collect(session, file):
                if matched := tests & {"", item.name, item.name.partition("[")[0]}:
                    unmatched -= matched
                    yield item
            if unmatched and not self._problem:
                advice = "List the tasks with --collect-only, or refresh the IDE's tests."
                self._problem = SetupError(f"Not found in suites/{file.name}: {some(sorted(unmatched))}. {advice}")

    def _widen_to_the_stored_plan(self) -> None:
        """Keep a resumed run's other tasks planned, and in their shards, when pytest's selection narrows the resume."""
        stored: dict[str, list[str]] = {}
        if self._selected and not is_only_listing(self._config):
            with contextlib.suppress(SetupError):  # opening the run says so
                stored = self._coordinator.stored_tasks()
        for bench, selected in self._selected.items():
            if selected <= (planned := set(stored.get(bench.suite, ()))) <= {task.id for task in bench.tasks}:
                selected |= planned

    def _keep(self, items: list[pytest.Item], wanted: Callable[[pytest.Item], bool]) -> None:
        if dropped := [item for item in items if not wanted(item)]:
            self._config.hook.pytest_deselected(items=dropped)
            items[:] = filter(wanted, list(items))

    def _add_categories(self, slots: list[Slot]) -> None:
        """Let `-k` and `-m` select by category. One named like a known marker, such as `skip`, is only a keyword."""
        taken = {re.split(r"[:(]", line)[0].strip() for line in self._config.getini("markers")}
        names = {name for slot in slots for name in slot.task.categories}
        words = {name: re.sub(r"[^\w.+-]+", "_", name).strip("_") for name in names}
        markers = set(words.values()) - taken - {""}
        for word in sorted(markers):
            self._config.addinivalue_line("markers", f"{word}: a benchmark category")
        for slot in slots:
            for name in slot.task.categories:
                slot.item.extra_keyword_matches.add(words[name])
                if words[name] in markers and self._config.option.markexpr:
                    slot.item.add_marker(words[name])

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if sys.exception() or session.testsfailed:  # pytest calls this even when collection has failed
            return
        with as_usage_error():
            self._check_request()
            if not is_only_listing(self._config):
                self._open(session)

    def _check_request(self) -> None:
        if self._problem:
            raise self._problem
        for name, given in self._suites.named.items():
            if name not in self._collected and not built_in(name):
                known = suggest(given, [*BUILT_IN, *self._collected.values()])
                raise SetupError(f"Unknown benchmark {given!r}. {known} For your own, also give its test file.")
        if kinds := [type(variants[0]) for variants in self._suites.instances.values()]:
            self._suites.check_names(kinds)

    def _open(self, session: pytest.Session) -> None:
        ready = [bench for bench in self._selected if self._suites.named or not self._suites.lacks_model(bench)]
        for item in session.items:
            if SLOT in item.stash and item.stash[SLOT].bench not in ready:
                del item.stash[SLOT]
                item.add_marker(pytest.mark.skip(reason=NO_MODEL))
        if not ready:
            self._refuse_idle_options()
            return
        if sys.flags.optimize:
            raise SetupError("Python is ignoring asserts, so a failure could pass. Unset PYTHONOPTIMIZE, or drop -O.")
        for bench in ready:
            bench.plan_only(self._selected[bench])
        self._suites.check([bench for bench in ready if not self._coordinator.is_checked(bench.name)])
        self._check_slots(slots_of(session.items))
        for slot in slots_of(session.items):
            if reason := slot.bench.left_out.get(slot.task.id):
                del slot.item.stash[SLOT]
                slot.item.add_marker(pytest.mark.skip(reason=f"left out, because {reason}"))
        places = {slot.item.nodeid: (slot.bench.variant, slot.key) for slot in slots_of(session.items)}
        threaded = {slot.bench.suite for slot in slots_of(session.items) if "prediction" in slot.item.fixturenames}
        finished = self._coordinator.open(to_json(list(map(self._plan, ready))), places, threaded)
        if any(bench.releases_tasks for bench in ready):
            self._config.pluginmanager.register(Releaser(self._coordinator, slots_of(session.items)))
        for index, item in enumerate(session.items):
            if item.nodeid in finished and item.parent:
                session.items[index] = Replay.from_parent(item.parent, name=item.name, failure=finished[item.nodeid])
        self._reorder(session.items, places, ready[0].link.workers)

    def _reorder(self, items: list[pytest.Item], places: dict[str, Place], workers: int) -> None:
        """Put the attempts in the order in which they should run, and leave the user's other tests where they are."""
        ours = [item for item in items if item.nodeid in places]
        if positions := self._coordinator.random_order():
            ours.sort(key=lambda item: positions.get(places[item.nodeid][1], len(positions)))
        if workers > 1:
            ours = ordered_for_xdist(ours, set(self._coordinator.replayed()), workers)
        attempts = iter(ours)
        items[:] = [next(attempts) if item.nodeid in places else item for item in items]

    def _plan(self, bench: AnyBenchmark) -> Plan:
        with naming(bench.variant):
            return make_plan(bench, self._tests[bench.name], self._own_files.get(bench.name))

    def _check_slots(self, slots: list[Slot]) -> None:
        if len({(slot.bench, slot.key) for slot in slots}) < len(slots):
            raise SetupError("An attempt was collected twice. A benchmark's test takes no parametrize of its own.")
        if not self._config.option.bench_concurrency or self._suites.options.concurrency <= 1:
            return
        if workers_channel(self._config):
            raise SetupError("--bench-concurrency works in one process, and -n in several. Give one of the two.")
        if slots and not any("prediction" in slot.item.fixturenames for slot in slots):
            raise SetupError("--bench-concurrency is for single-call suites. Use -n to run these tasks in parallel.")

    def _refuse_idle_options(self) -> None:
        """Refuse options that need a benchmark when none runs: a gate that has checked nothing must not pass."""
        for name in ("fail_under", "baseline", "margin", "resume", "demo"):
            if getattr(self._config.option, f"bench_{name}"):
                flag = f"--bench-{name.replace('_', '-')}"
                cause = NO_MODEL if self._selected else "no benchmark task is selected. Check --bench, -k and -m"
                raise SetupError(f"{flag} has nothing to act on: {cause}.")


def _benchmark_class(given: object) -> type[AnyBenchmark]:
    kind = built_in(given) if isinstance(given, str) else given
    if not (isinstance(kind, type) and issubclass(kind, Benchmark) and getattr(kind, "name", None)):
        raise SetupError(f"@benchmark({given!r}) needs a built-in name, or a Benchmark subclass that has a `name`.")
    return kind


def _is_benchmark(item: pytest.Item) -> bool:
    return hasattr(getattr(item, "function", None), "agentbench")


class Releaser:
    """Tells benchmarks which tasks the run is done with. A task with an unscored attempt stays, for a resume."""

    def __init__(self, coordinator: Coordinator, slots: Sequence[Slot]) -> None:
        self._coordinator = coordinator
        self._slots = {slot.item.nodeid: slot for slot in slots}
        self._tasks: dict[AnyBenchmark, dict[str, Task]] = {}
        for slot in slots:
            if slot.bench.releases_tasks:
                self._tasks.setdefault(slot.bench, {})[slot.task.id] = slot.task

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        if nodeid not in self._slots:
            return
        try:
            unscored = [self._slots[node] for node in self._coordinator.unscored() if node in self._slots]
        except RunStopped:
            return
        for bench, tasks in self._tasks.items():
            pending = {slot.task.id: slot.task for slot in unscored if slot.bench.suite == bench.suite}
            bench.release([task for task in tasks.values() if task.id not in pending], list(pending.values()))
