"""`Benchmark`: what a benchmark tells the harness. The built-in ones and a user's own are its subclasses."""

import contextlib
import threading
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Protocol, TypeVar, cast

from pytest_agentbench.benchmarks.agent import Agent, agents_in, choose_agent
from pytest_agentbench.core.attempt import Attempt, agent_identity
from pytest_agentbench.core.config import Config
from pytest_agentbench.core.digests import digest
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.link import Resources, Run
from pytest_agentbench.core.records import Flag, Key, Reading
from pytest_agentbench.core.sections import ModelOptions, ProtocolName
from pytest_agentbench.core.settings import SuiteSettings, pick
from pytest_agentbench.core.text import canonical, some
from pytest_agentbench.models.client import Model

if TYPE_CHECKING:
    from pytest_agentbench.runtime.containers import Backend


@dataclass(frozen=True, kw_only=True)
class Task:
    """One problem of a benchmark. To add fields, subclass it or put them in `data`."""

    id: str
    categories: tuple[str, ...] = ()  # may overlap; each is a row of the report, a marker and a keyword
    cluster: str | None = None  # tasks that share one are resampled together
    stratum: str | None = None  # does not overlap or split a cluster
    data: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)


@dataclass(frozen=True)
class Override:
    """A fixture of the user's that replaces or wraps one of ours."""

    label: str  # such as conftest.py:agent
    file: Path | None  # None if it is the test itself, whose file is recorded anyway
    replaces: bool  # it does not build on ours


class ModelInTheTest(Agent):
    """The agent of a benchmark that has none of its own: its test, or its `predict`, asks the model."""

    name = "model"
    calls_model = True

    def solve(self, work: Any) -> object:
        raise SetupError("This benchmark has no agent of its own. Give --bench-agent, or define an agent fixture.")


@dataclass(frozen=True)
class AgentChoice:
    """Who solves a run's tasks, and with which model: what the options name, unless the user's fixtures replace it."""

    named_agent: type[Agent]
    named_model: str | None
    overrides: Mapping[str, Override]

    def is_replaced(self, fixture: str) -> bool:
        return fixture in self.overrides and self.overrides[fixture].replaces

    @property
    def agent_kind(self) -> type[Agent]:
        """The class that describes the run's agent. It is the plain `Agent` if a fixture replaces ours."""
        return Agent if self.is_replaced("agent") else self.named_agent

    @property
    def has_agent(self) -> bool:
        """Whether one of our `Agent` classes does the work, and not a fixture, the test or `predict`."""
        return self.agent_kind not in (Agent, ModelInTheTest)

    @property
    def agent_name(self) -> str:
        return self.overrides["agent"].label if self.is_replaced("agent") else self.named_agent.name

    @property
    def model_name(self) -> str | None:
        if self.agent_kind.is_control:
            return None
        return self.overrides["model"].label if self.is_replaced("model") else self.named_model

    @property
    def needs_model(self) -> bool:
        """Whether a run needs the options to name a model."""
        return self.agent_kind.calls_model and not self.is_replaced("model")


class Closable(Protocol):
    def close(self) -> object: ...


S = TypeVar("S", bound=SuiteSettings)
T = TypeVar("T", bound=Task)
R = TypeVar("R")
C = TypeVar("C", bound="Closable")
Checks = dict[str, Callable[[], str]]

GOLDEN_RATIO = (1 + 5**0.5) / 2


class Benchmark(Generic[S, T]):
    """A set of tasks with its settings. There is one instance per process, and per variant of an experiment.

    Creating it and loading its tasks must start nothing: IDEs do that often.
    """

    name: ClassVar[str]
    settings_class: ClassVar[type[SuiteSettings]] = SuiteSettings
    agent_homes: ClassVar[tuple[str, ...]] = (__name__,)  # the modules and packages that hold its agents
    agent_method: ClassVar[str] = "solve"  # the method that is called on a user's agent
    own_fixtures: ClassVar[tuple[str, ...]] = ()  # which of agent, device, container, trial and prediction it has
    has_practice: ClassVar[bool] = False
    readings: Mapping[str, Reading] = {}
    flags: Mapping[str, Flag] = {}
    shown: Sequence[str] = ()  # the settings and facts that every report names
    protocol: ProtocolName = "openai-chat"  # unless the user gives another

    def __init__(self, config: Config, link: Run, *, offline: bool = False) -> None:
        self.config = config
        self.link = link
        self.variant = config.variant  # empty outside an experiment
        self.offline = offline  # if set, `load` raises `DataMissing` where it would download
        self.demo = config.options.demo
        self.settings = cast(S, config.settings(self.name, self.settings_class))
        self.notes: list[str] = []  # sentences that the header and the report repeat
        self.environment: dict[str, Any] = {}  # recorded in run.json, but free to differ on a resume
        if self.demo and not self.has_practice:
            raise SetupError(f"{self.name} has no practice tasks. Leave out --bench-demo, or the config file's `demo`.")
        self.suite = f"{self.name}{'-practice' if self.demo else ''}{'-validation' if config.validating else ''}"
        self.overrides: dict[str, Override] = {}  # by fixture
        self._planned: Sequence[T] | None = None
        self._own: dict[str, Any] = {}  # the agent and the model, once they are made
        self._from_fixtures: dict[str, Any] = {}  # those that the user's fixtures give instead
        self._making, self._closing = threading.RLock(), contextlib.ExitStack()
        _ = self.choice  # refuses an agent's name that it does not know
        self._resources = self._closing.enter_context(link.resources or Resources())

    # What a benchmark defines

    def load(self) -> Iterable[T]:
        """Every task, in the same order each time."""
        raise SetupError(f"{type(self).__name__} has no load() method. Add one that returns its tasks.")

    def select(self, tasks: Sequence[T]) -> Sequence[T]:
        """Apply `category`, `sample_ids`, `sample` and `limit`."""
        if (wanted := self.settings.category) is not None and "all" not in map(canonical, wanted):
            known = self.category_names().union(*map(self._selectors, self.all_tasks))
            chosen = pick(wanted, known, "category")
            tasks = [task for task in tasks if chosen.intersection(self._selectors(task))]
        if self.settings.sample_ids is not None:
            ids = pick(self.settings.sample_ids, (task.id for task in tasks), "ID among the selected tasks")
            tasks = [task for task in tasks if task.id in ids]
        if self.settings.sample:
            tasks = sample_of(tasks, self.settings.sample)
        return tasks[: self.settings.limit or None]

    def _selectors(self, task: T) -> tuple[str, ...]:
        """The values of `category` that select a task."""
        return task.categories

    def category_names(self) -> set[str]:
        return {name for task in self.all_tasks for name in task.categories}

    def dataset(self) -> dict[str, Any]:
        """Facts that say which tasks these are. Runs that differ in one cannot be compared."""
        return {"dataset_sha256": digest(self.all_tasks)}

    def facts(self) -> dict[str, Any]:
        """Anything but settings that affects scores, such as a prompt's hash. A resume must repeat it."""
        return {}

    def own_files(self) -> Sequence[Path]:
        """The user's files, apart from the agent's and the test's, that may not be edited before a resume."""
        return ()

    def unused_settings(self) -> Sequence[str]:
        """The settings that cannot affect this run's scores, and so may differ on a resume."""
        return ()

    def checks(self) -> Checks:
        """The checks to pass before a run starts, by name. Each says what it found, or raises `SetupError`."""
        return {}

    def diagnoses(self) -> Checks:
        """Checks that cost time or money, which only `agentbench doctor` makes."""
        return {}

    def default_agent(self) -> str:
        """The name of the agent that runs without --bench-agent."""
        has_model = self.config.options.model.name or "model" in self.overrides
        return "oracle" if self.demo and not has_model and "oracle" in agents_in(self.agent_homes) else "model"

    def lend_device(self, attempt: Attempt) -> AbstractContextManager[Any]:
        """The value of the `device` fixture, for as long as the attempt runs."""
        raise SetupError(f"{self.name} has no device. Define a device fixture, or a lend_device() method.")

    def new_trial(self, task: T, attempt: Attempt) -> Any:
        """The value of the `trial` fixture, which coding benchmarks have."""
        raise SetupError(f"{self.name} has no container. Name an image: @pytest.mark.container(IMAGE).")

    def predict(self, task: T, attempt: Attempt) -> Any:
        """The value of the `prediction` fixture. It runs ahead of the tests, in many threads at once."""
        raise SetupError(f"{type(self).__name__} has no predict() method, which the prediction fixture needs. Add one.")

    def expected_length(self, task: T) -> float:
        """How long the task may take, in any unit. Workers start the longest first, unless an earlier run has times."""
        return 1

    def groups(self) -> Sequence[Sequence[T]]:
        """The selected tasks. Those of a group share something costly, and run one after another."""
        return [[task] for task in self.tasks]

    @property
    def releases_tasks(self) -> bool:
        """Whether `release` is called. Each task's repeats then run together, so that it is finished early."""
        return False

    def release(self, finished: Sequence[T], pending: Sequence[T]) -> None:
        """Free what only the `finished` tasks need. It is called after each attempt, with all of them so far."""

    @cached_property
    def left_out(self) -> Mapping[str, str]:
        """Why some of this shard's `planned` tasks cannot be run, by ID. They are skipped, and every report says so.

        It is read only when a run is about to start, so it may use the network.
        """
        return {}

    # What a benchmark and its agents can use

    @property
    def choice(self) -> AgentChoice:
        options = self.config.options
        agent = choose_agent(options.agent or self.default_agent(), self.agent_homes, self.name)
        return AgentChoice(agent, options.model.name, self.overrides)

    @property
    def agent(self) -> Agent:
        return self._fixture_or_own("agent", lambda: self.choice.agent_kind(self))

    @property
    def model(self) -> Model:
        return self._fixture_or_own("model", lambda: self.new_model(self.config.options.model, self.protocol))

    @property
    def model_in_use(self) -> object:
        """The model, if there is one yet. Unlike `model`, this makes none."""
        return self._from_fixtures.get("model") or self._own.get("model")

    def _fixture_or_own(self, name: str, make: Callable[[], R]) -> R:
        if (given := self._from_fixtures.get(name)) is not None:
            return cast(R, given)
        with self._making:
            if name not in self._own:
                self._own[name] = make()
        return cast(R, self._own[name])

    @cached_property
    def engine(self) -> "Backend":
        from pytest_agentbench.runtime.containers.backends import open_backend  # slow to import

        sudo, patience = getattr(self.settings, "use_sudo_docker", False), self.config.options.model.patience
        registry = getattr(self.settings, "registry", None)
        make = partial(open_backend, self.config, registry, sudo=sudo, say=self.say, patience=patience)
        return self.shared(("engine", sudo, patience, registry), make)

    def new_model(self, options: ModelOptions, protocol: ProtocolName = "openai-chat", *, judge: bool = False) -> Model:
        """A model that waits for its endpoint together with the run's others, and is closed with the benchmark."""
        tries = self.settings.max_retries
        model = Model(options, protocol, max_retries=tries, judge=judge, run=self.link, observe=self._observe_aloud)
        return self.close_later(model)

    @cached_property
    def all_tasks(self) -> Sequence[T]:
        tasks = list(self.load())
        if bad := [task for task in tasks if not (isinstance(task, Task) and isinstance(task.id, str) and task.id)]:
            raise SetupError(f"{self.name}: load() must return Task objects whose id is text, not {bad[0]!r}.")
        if bad := [task for task in tasks if isinstance(task.categories, str)]:
            raise SetupError(f"{self.name}: the categories of {bad[0].id!r} must be a tuple of names, not one string.")
        # Each ID is a folder, and some file systems ignore case.
        uses = Counter(task.id.lower() for task in tasks)
        if repeated := dict.fromkeys(task.id for task in tasks if uses[task.id.lower()] > 1):
            raise SetupError(f"{self.name}: task IDs are repeated: {some(repeated)}. Give each task its own.")
        return tasks

    @cached_property
    def tasks(self) -> Sequence[T]:
        if not (tasks := self.select(self.all_tasks)):
            raise SetupError(f"{self.name}: no task is selected, of {len(self.all_tasks)}. Check the parameters.")
        return tasks

    @property
    def planned(self) -> Sequence[T]:
        """The tasks that are left after `-k`, `-m` and node IDs."""
        return self.tasks if self._planned is None else self._planned

    def say(self, text: str) -> None:
        """Show a line in the terminal now, from any worker and whatever pytest is capturing."""
        self.link.announce(text)

    def observe(self, name: str, value: str) -> None:
        """Record something learnt while running, such as an image's digest."""
        self.link.observe(self.suite, name, value)

    def _observe_aloud(self, name: str, value: str) -> None:
        self.say(f"Note: {name}: {value}")
        self.observe(name, value)

    def shared(self, key: Hashable, make: Callable[[], R]) -> R:
        """Make something costly once for all the variants that ask with this key, which must hold all that it needs.

        If it has a `close` method, it is closed after them all.
        """
        return self._resources.get(key, make)

    def close_later(self, resource: C) -> C:
        """Have the resource closed with the benchmark."""
        self._closing.callback(resource.close)
        return resource

    def close(self) -> None:
        self._closing.close()
        # pytest holds the benchmark past Python's own end, when the agent's open files should be flushed.
        self._own.pop("agent", None)
        self._from_fixtures.clear()

    # What the plugin calls

    def note_overrides(self, overrides: Mapping[str, Override]) -> None:
        """Learn which of the user's fixtures stand in for ours, once pytest has found them."""
        self.overrides |= overrides

    def use_instead(self, fixture: str, value: object) -> None:
        """Use the value of the user's `agent` or `model` fixture in place of our own. None goes back to ours."""
        self._from_fixtures[fixture] = value

    def forbid_downloads(self) -> None:
        self.offline = True

    def plan_only(self, ids: Collection[str]) -> None:
        self._planned = [task for task in self.tasks if task.id in ids]

    def begin(self, task: T, number: int, upcoming: Sequence["AnyBenchmark"] = ()) -> Attempt:
        identity = agent_identity(self.choice.agent_name, self.choice.model_name)
        return Attempt(Key(self.suite, task.id, number), self.link, identity, task, upcoming)

    def all_checks(self) -> Checks:
        """The benchmark's checks and the agent's. The agent's own check may install a program, so it comes last."""
        if not self.choice.has_agent:
            return self.checks()
        return {"agent's settings": self._check_agents_settings, **self.checks(), "agent": lambda: self.agent.check()}

    def _check_agents_settings(self) -> str:
        """Refuse a setting that only other agents use: it would be recorded with the run, yet have no effect."""
        others = agents_in(self.agent_homes).values()
        unused = {name for kind in others for name in kind.own_settings} - self.choice.agent_kind.own_settings
        given = self.settings.model_dump(include=unused, exclude_defaults=True)
        if given and not self.choice.agent_kind.is_control:  # reference agents share the others' config file
            takers = " or ".join(sorted(kind.name for kind in others if kind.own_settings & given.keys()))
            agent = self.choice.agent_name
            raise SetupError(
                f"The agent {agent} does not use {some(given)}. Drop that, or give --bench-agent {takers}."
            )
        _ = self.agent  # making it checks its own settings
        return f"those of {self.choice.agent_name}"


AnyBenchmark = Benchmark[Any, Any]


def sample_of(tasks: Sequence[T], size: int) -> list[T]:
    """Choose tasks evenly from a line in which those of one category, and of one cluster, stand together.

    Multiples of the golden ratio pick the places, since any number of them is spread evenly and holds all fewer.
    """
    line = sorted(
        tasks, key=lambda one: (one.stratum or "", tuple(one.categories), digest(one.cluster), digest(one.id))
    )
    places = sorted(range(len(line)), key=lambda place: (place + 1) * GOLDEN_RATIO % 1)
    chosen = {line[place].id for place in places[:size]}
    return [task for task in tasks if task.id in chosen]


# Each has a suite file named after it: `osworld-g` is `suites/test_osworld_g.py`.
BUILT_IN = {
    "android-bench": "coding.android_bench:AndroidBench",
    "androidworld": "androidworld.benchmark:AndroidWorld",
    "harbor": "coding.harbor:Harbor",
    "osworld-g": "grounding.osworld_g:OSWorldG",
    "screenspot-pro": "grounding.screenspot:ScreenSpotPro",
    "screenspot-v2": "grounding.screenspot:ScreenSpotV2",
}


def built_in(name: str) -> type[AnyBenchmark] | None:
    home = next((home for known, home in BUILT_IN.items() if canonical(known) == canonical(name)), None)
    return cast(type[AnyBenchmark], resolve_name(f"{__package__}.{home}")) if home else None
