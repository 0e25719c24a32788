"""`AndroidWorld`: the benchmark's tasks and checks, and the start of each attempt.

An attempt begins in `suites/test_androidworld.py` and goes through these steps:

1. The `device` fixture calls `lend_device`, which gets a `Device` from a `Fleet` (`fleet.py`, `emulators.py`).
2. `start` creates an `Episode` (`episode.py`), which has the device set the task up (`device.py`).
3. `Episode.play` runs the agent (`agents/`). The default one takes a screenshot, asks the model (`profiles/styles.py`),
   reads the reply (`profiles/reply_forms.py`) and calls `Episode.act`, until the episode is over.
4. `Device.score` asks the server to score the phone's state (`devices/client.py`). A score above 0 passes.
5. The fixture ends, and the fleet tears the task down.
"""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, Self

from pytest_agentbench.benchmarks.androidworld.device import Device
from pytest_agentbench.benchmarks.androidworld.episode import Episode, TaskPhone
from pytest_agentbench.benchmarks.androidworld.fleet import Fleet, PracticePhones, Servers
from pytest_agentbench.benchmarks.androidworld.settings import DEFAULT_FAMILY, AndroidWorldSettings
from pytest_agentbench.benchmarks.androidworld.tasks import (
    PhoneTask,
    TaskType,
    embedded_types,
    expected_steps,
    narrow,
    step_budgets,
)
from pytest_agentbench.benchmarks.base import Benchmark, Checks
from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.core.config import Config
from pytest_agentbench.core.digests import digest
from pytest_agentbench.core.errors import DataMissing, InfraError, SetupError
from pytest_agentbench.core.link import Run, once_per_run
from pytest_agentbench.core.records import Flag, Reading
from pytest_agentbench.core.sections import ProtocolName
from pytest_agentbench.core.text import canonical, count, some
from pytest_agentbench.devices.screenshot import HOW_TO_EXTEND
from pytest_agentbench.profiles.registry import STYLES, located
from pytest_agentbench.profiles.schema import PhoneProfile
from pytest_agentbench.profiles.styles import StyleSettings

_FLAGS = {
    "out_of_steps": Flag(
        "ran out of steps", "Look at a few episodes in report.html: the agent may be stuck in a loop."
    ),
    "partial": Flag("counted as correct with a score below 1"),
    "undeclared": Flag("counted as correct though the agent never declared that it was done"),
    "unparseable": Flag(
        "most replies held no usable action", "Check that agent_style, or your agent, fits this model."
    ),
    "approximated": Flag("a gesture was replaced by the nearest that a plain server has", HOW_TO_EXTEND, many=0),
    "refused": Flag(
        "the phone reported an error for most steps",
        "The phone took other actions. Its server's log says why it refused these.",
    ),
}
# The practice phone has no animations to wait for, and boots in a moment.
_PRACTICE_DEFAULTS = {"action_pause": 0.0, "health_check_interval_seconds": 0.2}


class AndroidWorld(Benchmark[AndroidWorldSettings, PhoneTask]):
    """The AndroidWorld benchmark, on running servers, on emulators in containers or on the practice phone."""

    name = "androidworld"
    settings_class = AndroidWorldSettings
    agent_homes = (f"{__package__}.agents",)
    own_fixtures = ("agent", "device")
    has_practice = True
    flags = _FLAGS

    def __init__(self, config: Config, link: Run, *, offline: bool = False) -> None:
        super().__init__(config, link, offline=offline)
        if self.demo:
            unset = _PRACTICE_DEFAULTS.keys() - self.settings.model_fields_set
            self.settings = self.settings.model_copy(update={name: _PRACTICE_DEFAULTS[name] for name in unset})
        if self.settings.is_miniwob:
            self.notes.append("MiniWoB scores are unverified: its episodes end on a check that the server lacks.")
        if self.demo and self.settings.task_family != DEFAULT_FAMILY:
            raise SetupError("The practice phone has one family of tasks. Leave out task_family, or --bench-demo.")
        if self.settings.environment == "host_process" and not self.settings.server_urls and not self.demo:
            raise SetupError("environment=host_process uses servers that are already running. Set server_urls.")

    @cached_property
    def profile(self) -> PhoneProfile:
        """The profile that `agent_style` names."""
        return STYLES[located(self.settings.agent_style, self.config)]

    @property
    def protocol(self) -> ProtocolName:  # type: ignore[override]
        return self.profile.protocol if self.choice.agent_kind.calls_model else super().protocol

    @property
    def shown(self) -> Sequence[str]:  # type: ignore[override]
        style = ["agent_style"] if self.choice.agent_kind.calls_model else []
        family = ["task_family"] if self.settings.task_family != DEFAULT_FAMILY else []
        return [*style, "step_budget_map", "suite_seed", *family]

    def load(self) -> Sequence[PhoneTask]:
        types = self._task_types()
        budgets = step_budgets(self.settings, types, self.config.cwd)
        self._budget_map = self._name_budgets(budgets, types)
        label = f"upstream's rate (mean raw score, 0 unless the agent declared done; step budgets: {self._budget_map})"
        self.readings = {"upstream": Reading(label, by_cluster=True)}
        if "max_steps" in self.settings.model_fields_set and all(kind.name in budgets for kind in types):
            self.notes.append("max_steps has no effect: every type has its own budget. See task_max_steps_path.")
        return [
            kind.instance(index, budgets.get(kind.name, self.settings.max_steps))
            for kind in types
            for index in range(self.settings.suite_combination_count)
        ]

    def select(self, tasks: Sequence[PhoneTask]) -> Sequence[PhoneTask]:
        return super().select(narrow(tasks, self.settings))

    def _selectors(self, task: PhoneTask) -> tuple[str, ...]:
        return task.type, *task.categories

    def expected_length(self, task: PhoneTask) -> float:
        return expected_steps(task)

    def dataset(self) -> dict[str, Any]:
        return super().dataset() | {"step_budget_map": self._budget_map}

    def checks(self) -> Checks:
        if self.choice.is_replaced("device"):
            return {}
        return self._fleet.checks() | {"Server extension": self._check_extension}

    def diagnoses(self) -> Checks:
        return self._fleet.diagnoses()

    @contextlib.contextmanager
    def lend_device(self, attempt: Attempt) -> Iterator[Device]:
        """Lend a phone to this attempt alone. Leaving the block tears the task down."""
        with self._fleet.lend(attempt) as device:
            server = self._fleet.server_name(device)
            self.observe("server", device.details["server"])
            if not device.is_extended:
                self._refuse_plain_servers([server])
            once_per_run(self.link, f"check the tasks of {server}", partial(self._check_tasks, device))
            yield device

    def start(self, task: PhoneTask, device: TaskPhone, attempt: Attempt) -> Episode:
        """Set the task up on the device, and return the episode for an agent to play."""
        return Episode(device, task, attempt, self.settings, lambda: self.model)

    @cached_property
    def _fleet(self) -> Fleet:
        settings, options = self.settings, self.config.options
        if settings.server_urls:
            return Servers(settings, self.link, options.model.patience)
        has_other_backend = canonical(options.sandbox.name) != "docker"
        wants_containers = settings.environment == "docker" if settings.environment else has_other_backend
        if self.demo and not wants_containers:
            return PracticePhones(settings, self.link, options.model.patience)
        from pytest_agentbench.benchmarks.androidworld.emulators import Emulators, Spares  # slow to import

        return Emulators(
            settings,
            self.link,
            options.model.patience,
            suite=self.suite,
            is_practice=self.demo,
            engine=self.engine,
            spares=self.shared(("spare phones", self.engine), Spares),
            setup=self._phone_setup,
            has_same_setup=self._has_same_setup,
        )

    @property
    def _phone_setup(self) -> object:
        """Everything that a container and its device are made with."""
        phone = self.settings.model_dump(exclude={"agent_style", *StyleSettings.model_fields})
        return phone, self.config.options.model.patience

    def _has_same_setup(self, later: Self) -> bool:
        """Whether a later attempt's benchmark, which may be another variant, could use a phone that we boot now."""
        return later.suite == self.suite and later._phone_setup == self._phone_setup and not later.link.log.is_stopped()

    @property
    def _needs_extension(self) -> bool:
        return self.choice.has_agent and getattr(self.agent, "needs_extension", False)

    def _check_extension(self) -> str:
        if not self._needs_extension:
            return "not needed by this agent"
        self._refuse_plain_servers(self._fleet.known_to_be_plain())
        return "needed, and no server is known to lack it"

    def _refuse_plain_servers(self, plain: Sequence[str]) -> None:
        """Raise `SetupError` if the agent needs the server extension, which the servers in `plain` lack."""
        if plain and self._needs_extension:
            raise SetupError(
                f"The agent needs the server extension, and {some(plain)} runs without it. {HOW_TO_EXTEND}"
            )

    def _check_tasks(self, device: Device) -> bool:
        offered = device.check_tasks(dict.fromkeys(task.type for task in self.planned))
        known = {task.type for task in self.all_tasks}
        if others := [name for name in offered if name not in known]:
            self.say(
                f"Note: {device.name} also has {count(len(others), 'task type')} that this run leaves out: "
                f"{some(others)}. Name one in category to run it."
            )
        return True  # `once_per_run` repeats work that returns None

    def _task_types(self) -> list[TaskType]:
        """List the task types. A server is asked only for another family, or for a type that is not bundled."""
        known, family = self._known_types(), self.settings.task_family
        if family != DEFAULT_FAMILY:
            return [known.get(name, TaskType(name)) for name in self._types_on_server(f"the family {family}")]
        wanted = {canonical(name) for name in self.settings.category or ()}
        wanted |= {canonical(name.rpartition("_")[0]) for name in self.settings.sample_ids or ()}
        ours = {name for kind in known.values() for name in (kind.name, kind.difficulty or "", *kind.tags)}
        unknown = wanted - {"all", "", *map(canonical, ours)}
        may_have_more = self.settings.server_urls or (self.settings.image and not self.demo)
        offered = self._types_on_server(f"the task type {some(sorted(unknown))}") if unknown and may_have_more else []
        return [*known.values(), *(TaskType(name) for name in offered if canonical(name) in unknown)]

    def _known_types(self) -> dict[str, TaskType]:
        if not self.demo:
            return embedded_types()
        from pytest_agentbench.benchmarks.androidworld.practice.tasks import KINDS

        return {name: TaskType(name, kind.difficulty, kind.tags) for name, kind in KINDS.items()}

    def _types_on_server(self, wanted: str) -> list[str]:
        if self.offline:
            raise DataMissing(f"Only a server can list {wanted}. Add --bench androidworld to ask one.")
        return once_per_run(self.link, "list the tasks", self._discover)

    def _discover(self) -> list[str]:
        for check in self._fleet.checks().values():
            check()
        self.say(f"Asking a device for the tasks of {self.settings.task_family}")
        try:
            with self._fleet.lend(None) as device:
                return device.task_types()
        except InfraError as problem:
            raise SetupError(f"Cannot list the tasks of {self.settings.task_family}. {problem}") from None

    def _name_budgets(self, budgets: Mapping[str, int], types: list[TaskType]) -> str:
        """Name the step budgets for reports, as in `builtin` or `custom-1a2b3c4d, else 50`."""
        settings, mapped = self.settings, [kind.name in budgets for kind in types]
        if settings.step_budget_map == "none":
            return "none, so steps were not counted"
        if not any(mapped):
            return f"{settings.max_steps} for all"
        custom = f"custom-{digest(sorted(budgets.items()))[:8]}"
        name = custom if settings.task_max_steps_path else settings.step_budget_map
        return name if all(mapped) else f"{name}, else {settings.max_steps}"
