"""One task on one phone, as an agent sees it."""

import contextlib
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol, SupportsFloat, TypeVar

from pytest_agentbench.benchmarks.agent import Solver, take_turn
from pytest_agentbench.benchmarks.androidworld.device import Device
from pytest_agentbench.benchmarks.androidworld.recording import Recording, Step
from pytest_agentbench.benchmarks.androidworld.settings import AndroidWorldSettings
from pytest_agentbench.benchmarks.androidworld.tasks import PhoneTask
from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.core.clock import sleep
from pytest_agentbench.core.errors import InfraError, SetupError, TurnOver, WrongFixture
from pytest_agentbench.core.settings import DEFAULT_TIME_LIMIT
from pytest_agentbench.devices.actions import MAX_ACTIONS_PER_STEP, Action, InvalidAction
from pytest_agentbench.devices.adapting import aimed, nearest_plain, off_screen, untypable
from pytest_agentbench.devices.apps import Apps
from pytest_agentbench.devices.phone import Outcome, Phone
from pytest_agentbench.devices.screenshot import Screenshot
from pytest_agentbench.models.client import Model
from pytest_agentbench.models.messages import Reply
from pytest_agentbench.runtime.containers import Sandbox

T = TypeVar("T")

FAILED = "The phone reported an error, so the action may not have had its effect."
UNKNOWN = "The connection to the phone broke, so the action may not have had its effect. This step is not counted."
ANSWER_FAILED = "The answer is stored, although the phone could not display it."
UNCOUNTABLE = "An agent that drives the phone itself keeps to no step budget. Add --bench-param step_budget_map=none."


class TaskPhone(Phone, Protocol):
    """The value of the `device` fixture: a phone, with the service that sets tasks up on it and scores them."""

    def start(self, task: PhoneTask) -> str:
        """Set the task up, and return its goal."""

    def score(self, task: PhoneTask) -> float: ...


class EpisodeOver(TurnOver):
    """Raised by `Episode.act` once `Episode.over` is true. An agent need not catch it."""


@dataclass(frozen=True)
class Handle:
    """The phone, for an agent that drives it by itself."""

    url: str  # of AndroidWorld's server, for any client of its protocol
    container: Sandbox | None  # in which the emulator runs, if it is ours
    adb: Callable[..., bytes]  # takes a command's words, and returns what it prints or raises `CommandFailed`


class Episode:
    """What a phone agent is given. Creating one sets the task up on the device.

    The task's type stays private: its name can give the answer away.
    """

    def __init__(
        self,
        device: TaskPhone,
        task: PhoneTask,
        attempt: Attempt,
        settings: AndroidWorldSettings,
        model: Callable[[], Model],
    ) -> None:
        self.attempt = attempt  # pass it to the model, so that calls are counted
        self.known_apps = Apps(settings.apps)
        self.apps = self.known_apps.names
        self.max_steps = task.max_steps
        self.ended: str | None = None  # complete, infeasible, out_of_steps, stopped, or why it was cut short
        self._device, self._task, self._settings, self._model = device, task, settings, model
        self._counts_steps = settings.step_budget_map != "none"
        self._is_lost = self._is_taken_over = False
        self._screen: Screenshot | None = None  # what the phone shows now, if that is known
        self.open_step = Step()  # what has been done in the coming step
        attempt.details |= {"task_type": task.type, "task_index": task.index, "device": device.name}
        attempt.details["max_steps"] = task.max_steps if self._counts_steps else None
        self._recording = Recording(attempt, settings)
        with self._on_phone("setup"):
            self.goal = attempt.details["goal"] = device.start(task)
        self._recording.begin(self.goal)
        attempt.clock.start(settings.time_limit or DEFAULT_TIME_LIMIT)

    @property
    def model(self) -> Model:
        """The model that --bench-model names."""
        return self._model()

    @property
    def step(self) -> int:
        """The number of the coming step, from 1."""
        return len(self._recording.steps) + 1

    @property
    def over(self) -> bool:
        """Whether the episode has ended or the phone has failed, so that an agent that catches errors still stops."""
        return self.ended is not None or self._is_lost

    @property
    def is_extended(self) -> bool:
        """Whether the phone gives elements and makes any gesture."""
        return getattr(self._device, "is_extended", False)

    def screenshot(self) -> Screenshot:
        """The screen as the last step left it. Asking again within a step costs nothing."""
        return self._shown(self._known_screen())

    def look(self, *, when_still: bool = False) -> Screenshot:
        """The screen as it is now. Looking again spends no step, but takes the agent's time, so that a loop ends."""
        return self._shown(self._take_screenshot(when_still))

    def act(self, *actions: Action, reply: Reply | str = "", problem: str = "") -> str:
        """Spend one step on `actions`, in order, and say how it went. A `status` action ends the episode.

        `reply` is what the agent said, for the report. With no action, `problem` says why there is none.
        """
        self._require_room(len(actions))
        try:
            fitted = [self._fitted(action) for action in actions]
        except InvalidAction as unfit:
            fitted, problem = [], str(unfit)
        with self._serving_agent(), self.stepping() as step:
            step.reply = Reply(text=reply) if isinstance(reply, str) else reply
            step.remarks += [f"No action ran: {problem}."] * bool(problem and not fitted)
            for action, remarks in fitted:
                if not self.send(action, pause=self._settings.action_pause):
                    break
                step.remarks += remarks
        return step.result

    def take_over(self) -> Handle:
        """Leave the phone to the agent, until that returns or its time is up."""
        if self._counts_steps:
            raise SetupError(UNCOUNTABLE)
        device, self._is_taken_over = self._served(), True
        return Handle(device.client.url, device.container, lambda *words: self.adb(*words, is_action=False))

    @contextlib.contextmanager
    def stepping(self) -> Iterator[Step]:
        """One step, in which to `send` actions. It is for running agents that have a loop of another shape."""
        self._require_room(0)
        try:
            yield self.open_step
        finally:
            with self._serving_agent():
                step, self.open_step = self.open_step, Step()
                self._screen = self._screen if step.actions else None  # the next step looks afresh
                self._recording.add(step)
        if not self.over and self.step > self.max_steps:
            self.ended = "out_of_steps"

    def send(self, action: Action, pause: float = 0) -> bool:
        """Send the action as it is, within `stepping`. Returns whether the step can go on."""
        self._require_room(not action.goal_status)
        self.open_step.actions.append(action)
        self._screen = self._screen if action.goal_status else None
        with self._on_phone("actions"):
            outcome = self._device.perform(action)
        self.ended = action.goal_status
        if pause and not self.ended:
            with self._on_phone("pauses"):
                sleep(pause)
        is_stored = action.action_type == "answer"  # the server stores an answer before the part that can fail
        if outcome is Outcome.UNKNOWN:
            self.max_steps += 1
            self.open_step.remarks.append(UNKNOWN)
        elif outcome is Outcome.REFUSED:
            self.open_step.remarks.append(ANSWER_FAILED if is_stored else FAILED)
        return not self.over and (outcome is Outcome.DONE or (outcome is Outcome.REFUSED and is_stored))

    def adb(self, *words: str, is_action: bool) -> bytes:
        """Run adb. An action must come within `stepping`, and counts as one of the step's."""
        self._require_room(is_action)
        if is_action:
            self.open_step.actions.append(" ".join(words))
            self._screen = None
        with self._on_phone("actions", is_agents_time=True):
            return self._served().adb(shlex.split(words[0]) if len(words) == 1 else [*map(str, words)] or ["help"])

    def play(self, agent: Solver) -> float:
        """Let the agent work, and return the score. The suite calls this, not the agent."""
        try:
            take_turn(self.attempt, agent, self)
            self.ended = self.ended or ("complete" if self._is_taken_over else "stopped")
        except TurnOver as reason:
            if self.ended is None:
                self.ended = (reason.status or "stopped").lower()
                self.attempt.cut_short(reason)
        self.attempt.details |= {"ended": self.ended, **getattr(self._device, "details", {})}
        self._save_last_screen()
        with self._on_phone("scoring"):
            score = _checked(self._device.score(self._task), SupportsFloat, "score()", "a number from 0 to 1")
        self._note_score(score)
        return score

    def _save_last_screen(self) -> None:
        try:
            if self._recording.keeps_pictures:
                self._recording.show_last(self._known_screen())
        except InfraError as problem:
            if problem.confirmed:  # the phone is lost; any other failure costs only the picture
                raise
            self.attempt.fault = None

    def _note_score(self, score: float) -> None:
        attempt, steps = self.attempt, self._recording.steps
        attempt.details["androidworld_score"] = score
        declared_done = self.ended in ("complete", "infeasible")
        attempt.readings["upstream"] = min(max(score, 0.0), 1.0) * declared_done
        flags = {
            "out_of_steps": self.ended == "out_of_steps",
            "partial": 0 < score < 1,
            "undeclared": score > 0 and not declared_done,
            "unparseable": 2 * sum(not step["actions"] for step in steps) > len(steps) and not self._is_taken_over,
            "refused": 2 * sum(FAILED in step["result"] for step in steps) > len(steps),
        }
        attempt.flags |= {name for name, holds in flags.items() if holds}
        if score <= 0 and self.ended == "out_of_steps":
            attempt.status = self.ended.upper()

    def _fitted(self, asked: Action) -> tuple[Action, list[str]]:
        """What to send for an action, and what to tell the agent of any difference."""
        action, instead = aimed(asked, self.known_apps, self.screenshot), ""
        if not self.is_extended:
            action, instead = nearest_plain(action, lambda: self.screenshot().size)
            self.attempt.flags |= {"approximated"} if instead else set()
        outside = self._screen and off_screen(action, self._screen.size)
        return action, [remark for remark in (instead, untypable(action), outside) if remark]

    def _require_room(self, actions: int) -> None:
        if self.over:
            raise EpisodeOver(f"The episode is over: {self.ended}.")
        if self._counts_steps and actions and self.open_step.size + actions > MAX_ACTIONS_PER_STEP:
            raise InvalidAction(f"a step can have {MAX_ACTIONS_PER_STEP} actions at most. {UNCOUNTABLE}")

    def _known_screen(self) -> Screenshot:
        return self._screen if self._screen and not self._is_taken_over else self._take_screenshot()

    def _take_screenshot(self, when_still: bool = False) -> Screenshot:
        with self._on_phone("screenshots", is_agents_time=self._screen is not None):
            screen = self._served().screenshot(when_still=True) if when_still else self._device.screenshot()
        self._screen = _checked(screen, Screenshot, "screenshot()", "a Screenshot")
        return self._screen

    def _shown(self, screen: Screenshot) -> Screenshot:
        if not (self.open_step.actions or self.ended):  # otherwise it belongs to the next step, or is the last
            with self._serving_agent():
                self._recording.show(screen)
        return screen

    def _served(self) -> Device:
        if not isinstance(self._device, Device):
            raise WrongFixture("The agent needs AndroidWorld's own server. Leave out the device fixture.")
        return self._device

    @contextlib.contextmanager
    def _on_phone(self, part: str, *, is_agents_time: bool = False) -> Iterator[None]:
        """Time the block as `part`. If the phone fails in it, keep the fault, which the agent might catch."""
        with self._serving_agent(is_agents_time=is_agents_time), self._recording.timing(part):
            try:
                with self.attempt.clock.timing("device"):
                    yield
            except InfraError as problem:
                self.attempt.fault, self._is_lost = problem, True
                raise

    @contextlib.contextmanager
    def _serving_agent(self, *, is_agents_time: bool = False) -> Iterator[None]:
        clock = self.attempt.clock
        with clock.serving_agent(), contextlib.nullcontext() if is_agents_time else clock.paused():
            yield


def _checked(value: T, kind: Any, method: str, wanted: str) -> T:
    """Check what a `device` fixture of the user's has given, so that its mistake is not laid to the agent."""
    if not isinstance(value, kind):
        raise WrongFixture(f"The device's {method} gave a {type(value).__name__}. Have it return {wanted}.")
    return value
