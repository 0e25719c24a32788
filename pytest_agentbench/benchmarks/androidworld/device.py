"""A phone that is ours alone for one task: getting it ready, starting the task, and cleaning up after it."""

import time
from collections.abc import Callable, Collection
from functools import partial
from typing import TypeVar

from pytest_agentbench.benchmarks.androidworld.actions import Action
from pytest_agentbench.benchmarks.androidworld.adb import Adb
from pytest_agentbench.benchmarks.androidworld.client import Client, DeviceError, Refused, TimedOut
from pytest_agentbench.benchmarks.androidworld.screenshot import Screenshot
from pytest_agentbench.benchmarks.androidworld.settings import AndroidWorldSettings
from pytest_agentbench.benchmarks.androidworld.tasks import PhoneTask
from pytest_agentbench.errors import InfraError, SetupError
from pytest_agentbench.text import some

T = TypeVar("T")

READ_TRIES = 3
FAMILIES = ("android_world", "android", "information_retrieval", "miniwob", "miniwob_subset")


class Device:
    def __init__(self, client: Client, settings: AndroidWorldSettings) -> None:
        self.client = client
        self.name = client.name
        self.adb: Adb | None = None  # only in our own containers
        self.route = "http"  # how screenshots are taken; "adb" once that is known to give the same picture
        self.fault: DeviceError | None = None  # what went wrong during the task
        self.pointer_hidden = False
        self._settings = settings
        self._task: PhoneTask | None = None

    def load_suite(self) -> None:
        """This replaces the tasks of every client of the server, so only its holder may do it."""
        settings = self._settings
        try:
            self.client.reinitialize(settings.task_family, settings.suite_combination_count, settings.suite_seed)
        except Refused as problem:
            if problem.code != 400:
                raise
            raise SetupError(f"{problem}. Set task_family to one of: {', '.join(FAMILIES)}.") from None

    def task_types(self) -> list[str]:
        return self._read(lambda: self.client.task_list(self._settings.task_list_max_index))

    def check_tasks(self, types: Collection[str]) -> None:
        offered, wanted = self.task_types(), self._settings.suite_combination_count
        if missing := [name for name in types if name not in offered]:
            raise SetupError(
                f"The server at {self.name} lacks {len(missing)} of the selected task types: {some(missing)}. "
                f"It has {some(offered) or 'none'}. Select among those with --bench-param category=..., "
                "or use a server that has the whole family."
            )
        for name in types:
            if (length := self._read(partial(self.client.task_length, name))) < wanted:
                raise SetupError(
                    f"The server at {self.name} has {length} of {name}, not {wanted}. Lower suite_combination_count."
                )

    def start(self, task: PhoneTask) -> str:
        """Returns the goal."""
        if self._settings.reset_before_task:
            self._call(self.client.reset)
        self._task = task  # an initialization that fails halfway needs its tear-down too
        self._call(lambda: self.client.initialize(task.type, task.index))
        if not self._settings.task_family.startswith("miniwob"):  # those start inside their app
            self._call(self.client.reset)
        self.pointer_hidden = self.adb is not None and self.adb.hide_pointer()
        # Only now: initializing rewords some goals, and others differ from one server to the next.
        return self._read(lambda: self.client.goal(task.type, task.index))

    def screenshot(self) -> Screenshot:
        if self.adb and self.route == "adb":
            if picture := self.adb.screenshot():
                return picture
            self.route = "http"
        return self.prove_alive()

    def prove_alive(self) -> Screenshot:
        """A screenshot through the server. /health proves nothing: it answers for a dead emulator too."""
        return self._read(lambda: self.client.screenshot(self._settings.wait_to_stabilize))

    def perform(self, action: Action) -> bool:
        """False if the server reported a failure, which may be the action's own or that of a dying device."""
        try:
            self.client.execute(action)
        except Refused:
            return False
        except DeviceError as problem:
            self.fault = problem
            raise
        return True

    def score(self, task: PhoneTask) -> float:
        try:
            return self._read(lambda: self.client.score(task.type, task.index))
        except Refused as problem:
            self.prove_alive()
            # What the agent left may be what broke the scorer, and a rerun would then be a second chance.
            raise InfraError(
                f"The scorer of {task.type} failed: {problem}", status="SCORER_ERROR", rerun=False
            ) from None

    def clean_up(self) -> None:
        """Raises `DeviceError` unless the device is fit for another task."""
        task, self._task = self._task, None
        if task:
            self.client.tear_down(task.type, task.index)
            if self._settings.reset_after_task:
                self.client.reset()
        if self.fault:
            self.prove_alive()
            self.fault = None

    def _call(self, request: Callable[[], T], tries: int = 1) -> T:
        try:
            return request()
        except DeviceError as problem:
            if tries == 1 or isinstance(problem, TimedOut):
                self.fault = problem
                raise
        time.sleep(self._settings.health_check_interval_seconds)
        return self._call(request, tries - 1)

    def _read(self, request: Callable[[], T]) -> T:
        """For requests that change nothing, and so may be repeated."""
        return self._call(request, READ_TRIES)
