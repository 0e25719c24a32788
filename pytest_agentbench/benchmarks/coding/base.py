"""What the coding benchmarks share: their agents, their trials, and testing the tasks themselves."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, ClassVar, TypeVar

from pytest_agentbench.benchmarks.agent import Agent, agents_in
from pytest_agentbench.benchmarks.base import Benchmark, Checks, Task
from pytest_agentbench.benchmarks.coding.audit import audit_flags
from pytest_agentbench.benchmarks.coding.linting import Remark
from pytest_agentbench.benchmarks.coding.settings import CodingSettings
from pytest_agentbench.benchmarks.coding.stages import Stages
from pytest_agentbench.benchmarks.coding.trial import Trial
from pytest_agentbench.benchmarks.coding.verdict import CODING_FLAGS
from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.core.errors import InfraError, SetupError
from pytest_agentbench.core.records import Flag, shard_of
from pytest_agentbench.core.sections import DEFAULT_KEY_VARIABLE
from pytest_agentbench.core.text import some
from pytest_agentbench.models.client import Model
from pytest_agentbench.runtime.containers.recipes import ImageCache, ImageRecipe

S = TypeVar("S", bound=CodingSettings)
T = TypeVar("T", bound=Task)

NOT_READ_NOTE = "No judge read the passing patches, so one that special-cases the tests counts. Set `judge` for that."


class CodingBenchmark(Benchmark[S, T], ABC):
    agent_homes: ClassVar[tuple[str, ...]] = (f"{__package__}.agents",)
    stored_agent: str | None = None  # whose stored work is verified again, in place of the chosen agent's
    own_fixtures = ("agent", "container", "trial")
    flags: Mapping[str, Flag] = CODING_FLAGS | audit_flags(image_may_tell=True)

    @abstractmethod
    def lint(self, task: T) -> Iterator[Remark]:
        """What is wrong with the task's files. Starts no container."""

    @abstractmethod
    def stages_of(self, task: T, attempt: Attempt, purpose: str = "attempt") -> Stages[Any]: ...

    @abstractmethod
    def excluded_ids(self) -> set[str]:
        """The tasks that the user's parameters leave out."""

    @abstractmethod
    def how_to_leave_out(self, task: T) -> str:
        """Advice on what to add to the command to exclude this task, worded to follow "resume with"."""

    @cached_property
    def unselected_ids(self) -> set[str]:
        """The IDs to drop before tasks are selected: the excluded ones, except those that a resumed run had planned.

        The planned ones become `left_out` instead. They keep their places in the plan, so that no other task moves into
        the selection or to another shard.
        """
        excluded = self.excluded_ids()
        planned = self.link.resumed_tasks(self.suite) if excluded else {}
        if scored := sorted(name for name in excluded if planned.get(name)):
            raise SetupError(
                f"A resume cannot leave out a task that has a score: {some(scored)}. Keep it, or start a new run."
            )
        return excluded - planned.keys()

    @cached_property
    def left_out(self) -> Mapping[str, str]:
        planned = [task.id for task in self.planned]
        if (excluded := self.excluded_ids()).issuperset(planned):
            raise SetupError(f"No task is left without {some(planned)}. Mend one and resume, or start a new run.")
        mine = shard_of(planned, self.config.options.shard)
        return dict.fromkeys(sorted(excluded & mine), "the user excluded it on a resume")

    def select(self, tasks: Sequence[T]) -> Sequence[T]:
        if self.has_work_to_read and not self.settings.judge:
            self.notes.append(NOT_READ_NOTE)
        return super().select(tasks)

    @property
    def has_work_to_read(self) -> bool:
        """Whether the run has patches for a judge to read. A reference agent's patch is just the task's own."""
        return not self.config.validating and (self.stored_agent or self.choice.agent_name) not in ("oracle", "noop")

    @property
    def reads_passes(self) -> bool:
        return bool(self.settings.judge) and self.has_work_to_read

    def facts(self) -> dict[str, Any]:
        return {"judge_model": self.settings.judge.name or ""} if self.settings.judge and self.reads_passes else {}

    @cached_property
    def judge(self) -> Model:
        if not (options := self.settings.judge) or not options.name:
            raise SetupError("A judge is needed, but has no model. Add --bench-param judge.name=MODEL.")
        judge = self.new_model(options, judge=True)
        agents = self.config.options.model
        elsewhere = (options.base_url, judge.protocol) != (agents.base_url, agents.protocol or self.protocol)
        # Without a base URL, any other agent's key may be for any vendor.
        elsewhere = elsewhere or not (agents.base_url or self.choice.needs_model)
        borrowed = judge.endpoint.key and judge.endpoint.key_variable == DEFAULT_KEY_VARIABLE
        if elsewhere and borrowed and not options.api_key_env:
            raise SetupError(
                f"The judge at {judge.endpoint.base_url} would be sent the agent's {DEFAULT_KEY_VARIABLE}. "
                "Name the variable with its key, or with any word if it needs none: "
                "--bench-param judge.api_key_env=NAME."
            )
        return judge

    def check_judge(self) -> str:
        return f"{self.judge.name} at {self.judge.endpoint.base_url}"

    def images_of(self, task: T) -> Sequence[ImageRecipe]:
        """The recipes of the images that we build for the task's containers."""
        return ()

    def shared_layers(self, task: T) -> Hashable:
        """A key that is equal for tasks whose images share layers beyond the base image. Needs no container engine."""
        return task.id

    @property
    def image_size_gb(self) -> float:
        """The disk that one more image may take."""
        return 2

    def groups(self) -> Sequence[Sequence[T]]:
        groups: dict[Hashable, list[T]] = {}
        for task in self.tasks:
            groups.setdefault(self._layers_of(task), []).append(task)
        return list(groups.values())

    @property
    def releases_tasks(self) -> bool:
        return self.settings.remove_images

    def release(self, finished: Sequence[T], pending: Sequence[T]) -> None:
        """Remove the finished tasks' images. While a pending task shares their layers, one image stays to hold them."""
        wanted, latest = set(map(self._layers_of, pending)), {self._layers_of(task): task for task in finished}
        for task in finished:
            with contextlib.suppress(InfraError, SetupError):  # its attempts have said why it has no images
                for recipe in self.shared(("recipes", self.variant, task.id), partial(self.images_of, task)):
                    own, layers = [one for one in recipe.lineage() if not one.is_base], self._layers_of(task)
                    if layers in wanted and (own[1:] or latest[layers] is task):
                        own.pop()
                    for one in own:
                        self.images.remove(one)

    def _layers_of(self, task: T) -> Hashable:
        known: dict[str, Hashable] = self.shared("layers", dict)
        if task.id not in known:
            known[task.id] = self.shared_layers(task)
        return known[task.id]

    def new_trial(self, task: T, attempt: Attempt) -> Trial:
        """Create the `Trial` for an attempt and build the task's images, which does not count as the attempt's time."""
        attempt.given = task
        trial = Trial(self.stages_of(task, attempt))
        self.observe("engine", self.engine.check())
        return trial

    def reference_agent(self, name: str) -> Agent:
        return agents_in(self.agent_homes)[name](self)

    def validate(self, task: T, attempt: Attempt) -> list[str]:
        """Lint the task, then verify it untouched and with its own solution. Returns the errors."""
        remarks = list(self.lint(task))
        if not any(remark.level == "error" for remark in remarks):
            remarks += self.new_trial(task, attempt).validate()
        errors = [remark.message for remark in remarks if remark.level == "error"]
        attempt.details["findings"], attempt.status = list(map(str, remarks)), "INVALID" if errors else "VALID"
        return errors

    def all_checks(self) -> Checks:
        """The checks to make before a run, with those of the judge and the image cache where they are needed.

        A validation omits the data check, because the lint judges the data task by task.
        """
        checks = super().all_checks()
        if self.reads_passes:
            checks["judge"] = self.check_judge
        if self.settings.registry or self.settings.remove_images:
            checks["images"] = self.images.check
        return {name: check for name, check in checks.items() if not (self.config.validating and name == "data")}

    @cached_property
    def images(self) -> ImageCache:
        given = self.settings
        needed = self.image_size_gb if given.min_free_disk_gb is None else given.min_free_disk_gb
        key = ("images", self.engine, getattr(given, "base_image", None), given.registry, needed)
        return self.shared(key, lambda: ImageCache(self.engine, given.registry, needed, self.say))


AnyCodingBenchmark = CodingBenchmark[Any, Any]
