"""`Episode`: one task on one phone, from its set-up through the agent's steps to the score.

The suite creates an episode and calls `play`. The agent then calls `screenshot` and `act` in turn, and `Recording`
stores each step.
"""

import contextlib
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol, SupportsFloat, TypeVar
from uuid import uuid4

from pytest_agentbench.benchmarks.agent import Solver, take_turn
from pytest_agentbench.benchmarks.androidworld.device import Device
from pytest_agentbench.benchmarks.androidworld.settings import AndroidWorldSettings
from pytest_agentbench.benchmarks.androidworld.tasks import PhoneTask
from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.core.clock import now, sleep
from pytest_agentbench.core.errors import InfraError, SetupError, TurnOver, WrongFixture
from pytest_agentbench.core.pictures import Size, look_alike
from pytest_agentbench.core.settings import DEFAULT_TIME_LIMIT
from pytest_agentbench.devices.phone import (
    MAX_ACTIONS_PER_STEP,
    Action,
    Apps,
    InvalidAction,
    Outcome,
    Phone,
    fit_to_plain_server,
    non_ascii_remark,
    off_screen_remark,
    resolve_target,
)
from pytest_agentbench.devices.screenshot import Screenshot
from pytest_agentbench.models.client import Model
from pytest_agentbench.models.messages import Reply, ToolCall
from pytest_agentbench.runtime.containers import Sandbox

T = TypeVar("T")

ACTION_FAILED = "The phone reported an error, so the action may not have had its effect."
UNKNOWN = "The connection to the phone broke, so the action may not have had its effect. This step is not counted."
ANSWER_FAILED = "The answer is stored, although the phone could not display it."
NEEDS_NO_BUDGET = (
    "An agent that drives the phone itself keeps to no step budget. Add --bench-param step_budget_map=none."
)
MAX_CHARS_IN_TRAJECTORY = 50_000
MAX_CHARS_IN_RESULT = 2_000


class TaskPhone(Phone, Protocol):
    """The value of the `device` fixture: a phone, with the service that sets tasks up on it and scores them."""

    def start(self, task: PhoneTask) -> str:
        """Set the task up, and return its goal."""

    def score(self, task: PhoneTask) -> float:
        """Score the phone's state, from 0 to 1."""


class EpisodeOver(TurnOver):
    """Raised by `Episode.act` once `Episode.over` is true. An agent need not catch it."""


@dataclass(frozen=True)
class Handle:
    """The phone, for an agent that drives it by itself."""

    url: str  # of AndroidWorld's server, for any client of its protocol
    container: Sandbox | None  # in which the emulator runs, if it is ours
    adb: Callable[..., bytes]  # takes a command's words, and returns what it prints or raises `CommandFailed`


@dataclass
class PhoneStep:
    """What the agent said and did in one step."""

    reply: Reply = field(default_factory=Reply)
    actions: list[Action | str] = field(default_factory=list)  # as they were sent; a string is an adb command
    remarks: list[str] = field(default_factory=list)  # a sentence for each thing that was not done as asked

    @property
    def size(self) -> int:
        """How many actions count against a step's limit. adb types one word per command, so typing is left out."""
        return sum(not (isinstance(one, str) and one.startswith("shell input text")) for one in self.actions)

    @property
    def result(self) -> str:
        """The sentence that tells the agent how the step went."""
        return " ".join(dict.fromkeys(self.remarks)) or ("Done." if self.actions else "No action ran: none was given.")


class Episode:
    """What a phone agent is given: the goal, the screen and a way to act. Creating one sets the task up.

    It does not offer the task's type, whose name can give the answer away.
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
        self.open_step = PhoneStep()  # what has been done in the coming step
        attempt.details |= {"task_type": task.type, "task_index": task.index, "device": device.name}
        attempt.details["max_steps"] = task.max_steps if self._counts_steps else None
        self._recording = Recording(attempt, settings)
        with self._on_phone("setup"):
            self.goal = attempt.details["goal"] = device.start(task)
        self._recording.begin(self.goal)
        attempt.clock.start(settings.time_limit or DEFAULT_TIME_LIMIT)

    def play(self, agent: Solver) -> float:
        """Give the agent its turn, then score the phone's state. The suite calls this, not the agent."""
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
        """Whether the server has our extension, which adds screen elements and exact gestures."""
        return getattr(self._device, "is_extended", False)

    def screenshot(self) -> Screenshot:
        """The screen as the last step left it. Asking again within a step costs nothing."""
        return self._record_screen(self._known_screen())

    def look(self, *, when_still: bool = False) -> Screenshot:
        """Take a new screenshot. That spends no step, but counts as the agent's time, so a polling loop ends."""
        return self._record_screen(self._take_screenshot(when_still))

    def act(self, *actions: Action, reply: Reply | str = "", problem: str = "") -> str:
        """Spend one step on `actions`, in order, and say how it went. A `status` action ends the episode.

        `reply` is what the agent said, for the report. With no action, `problem` says why there is none.
        """
        self._check_can_act(len(actions))
        try:
            fitted = [self._fit_to_phone(action) for action in actions]
        except InvalidAction as unfit:
            fitted, problem = [], str(unfit)
        with self._serving_agent(), self.stepping() as step:
            step.reply = Reply(text=reply) if isinstance(reply, str) else reply
            if problem and not fitted:
                step.remarks.append(f"No action ran: {problem}.")
            for action, remarks in fitted:
                if not self.send(action, pause=self._settings.action_pause):
                    break
                step.remarks += remarks
        return step.result

    def take_over(self) -> Handle:
        """Give the agent direct access to the phone, until the agent returns or its time is up."""
        if self._counts_steps:
            raise SetupError(NEEDS_NO_BUDGET)
        device, self._is_taken_over = self._real_device(), True
        return Handle(device.client.url, device.container, lambda *words: self.adb(*words, is_action=False))

    @contextlib.contextmanager
    def stepping(self) -> Iterator[PhoneStep]:
        """Open a step in which to `send` actions, and record it at the end. For agents that cannot use `act`."""
        self._check_can_act(0)
        try:
            yield self.open_step
        finally:
            with self._serving_agent():
                step, self.open_step = self.open_step, PhoneStep()
                self._screen = self._screen if step.actions else None  # the next step looks afresh
                self._recording.add(step)
        if not self.over and self.step > self.max_steps:
            self.ended = "out_of_steps"

    def send(self, action: Action, pause: float = 0) -> bool:
        """Send the action as it is, within `stepping`. Returns whether the step can go on."""
        self._check_can_act(0 if action.goal_status else 1)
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
            self.open_step.remarks.append(ANSWER_FAILED if is_stored else ACTION_FAILED)
        return not self.over and (outcome is Outcome.DONE or (outcome is Outcome.REFUSED and is_stored))

    def adb(self, *words: str, is_action: bool) -> bytes:
        """Run adb. An action must come within `stepping`, and counts as one of the step's."""
        self._check_can_act(1 if is_action else 0)
        if is_action:
            self.open_step.actions.append(" ".join(words))
            self._screen = None
        with self._on_phone("actions", is_agents_time=True):
            return self._real_device().adb(shlex.split(words[0]) if len(words) == 1 else [*map(str, words)] or ["help"])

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
        attempt.readings["upstream"] = min(max(score, 0.0), 1.0) if declared_done else 0.0
        flags = {
            "out_of_steps": self.ended == "out_of_steps",
            "partial": 0 < score < 1,
            "undeclared": score > 0 and not declared_done,
            "unparseable": 2 * sum(not step["actions"] for step in steps) > len(steps) and not self._is_taken_over,
            "refused": 2 * sum(ACTION_FAILED in step["result"] for step in steps) > len(steps),
        }
        attempt.flags |= {name for name, holds in flags.items() if holds}
        if score <= 0 and self.ended == "out_of_steps":
            attempt.status = self.ended.upper()

    def _fit_to_phone(self, asked: Action) -> tuple[Action, list[str]]:
        """Return the action to send, and sentences that tell the agent how it differs from what was asked."""
        action, instead = resolve_target(asked, self.known_apps, self.screenshot), ""
        if not self.is_extended:
            action, instead = fit_to_plain_server(action, lambda: self.screenshot().size)
        if instead:
            self.attempt.flags.add("approximated")
        outside = self._screen and off_screen_remark(action, self._screen.size)
        return action, [remark for remark in (instead, non_ascii_remark(action), outside) if remark]

    def _check_can_act(self, actions: int) -> None:
        """Raise if the episode is over, or if the open step has no room for this many more actions."""
        if self.over:
            raise EpisodeOver(f"The episode is over: {self.ended}.")
        if self._counts_steps and actions and self.open_step.size + actions > MAX_ACTIONS_PER_STEP:
            raise InvalidAction(f"a step can have {MAX_ACTIONS_PER_STEP} actions at most. {NEEDS_NO_BUDGET}")

    def _known_screen(self) -> Screenshot:
        return self._screen if self._screen and not self._is_taken_over else self._take_screenshot()

    def _take_screenshot(self, when_still: bool = False) -> Screenshot:
        with self._on_phone("screenshots", is_agents_time=self._screen is not None):
            screen = self._real_device().screenshot(when_still=True) if when_still else self._device.screenshot()
        self._screen = _checked(screen, Screenshot, "screenshot()", "a Screenshot")
        return self._screen

    def _record_screen(self, screen: Screenshot) -> Screenshot:
        if not (self.open_step.actions or self.ended):  # after an action, the screen belongs to the next step
            with self._serving_agent():
                self._recording.show(screen)
        return screen

    def _real_device(self) -> Device:
        if not isinstance(self._device, Device):
            raise WrongFixture("The agent needs AndroidWorld's own server. Leave out the device fixture.")
        return self._device

    @contextlib.contextmanager
    def _on_phone(self, part: str, *, is_agents_time: bool = False) -> Iterator[None]:
        """Time a call to the phone as `part`. A failure is kept on the attempt, because the agent might catch it."""
        with self._serving_agent(is_agents_time=is_agents_time), self.attempt.clock.timing("device"):
            started = now()
            try:
                yield
            except InfraError as problem:
                self.attempt.fault, self._is_lost = problem, True
                raise
            finally:
                self._recording.add_time(part, now() - started)

    @contextlib.contextmanager
    def _serving_agent(self, *, is_agents_time: bool = False) -> Iterator[None]:
        clock = self.attempt.clock
        with clock.serving_agent(), contextlib.nullcontext() if is_agents_time else clock.paused():
            yield


def _checked(value: T, kind: Any, method: str, wanted: str) -> T:
    """Check a value from the user's `device` fixture, so that the agent is not blamed for the fixture's mistake."""
    if not isinstance(value, kind):
        raise WrongFixture(f"The device's {method} gave a {type(value).__name__}. Have it return {wanted}.")
    return value


@dataclass(frozen=True)
class _Picture:
    """A stored copy of a screenshot, which may be smaller than the screen."""

    path: str  # empty if pictures are not kept
    size: Size
    screen: Screenshot


class Recording:
    """Stores an episode's pictures, steps and times, in the attempt's trajectory and details."""

    def __init__(self, attempt: Attempt, settings: AndroidWorldSettings) -> None:
        self.steps: list[dict[str, Any]] = []
        self.keeps_pictures = settings.save_screenshots or settings.save_previews
        self._attempt, self._settings, self._id = attempt, settings, uuid4().hex[:12]
        self._seconds: dict[str, float] = {}
        self._picture: _Picture | None = None  # of the coming step
        self._last_picture: _Picture | None = None
        attempt.details |= {"seconds": self._seconds, "steps": self.steps}
        if not settings.save_screenshots:
            attempt.trajectory.keeps_pictures = "previews" if settings.save_previews else "none"

    def begin(self, goal: str) -> None:
        """Start the first step, once the task is set up."""
        self._goal = goal
        self._first_step_started = self._step_started = now()

    def show(self, screen: Screenshot) -> None:
        """Store the screen for the coming step. A later screenshot replaces it, since the agent acts on the latest."""
        shown = self._picture
        if not shown or (shown.screen is not screen and shown.screen.image != screen.image):
            self._picture = self._save(screen, f"step_{len(self.steps) + 1:03}")
            if not shown:
                self._add_prompt(self._picture.path)

    def show_last(self, screen: Screenshot) -> None:
        path = self._attempt.details["final_screenshot"] = self._save(screen, "final").path
        self._attempt.trajectory.user("The screen that was scored", path, final=True)

    def add(self, step: PhoneStep) -> None:
        """Store a finished step."""
        picture, number, reply = self._picture, len(self.steps) + 1, step.reply
        if not picture and number == 1:
            self._add_prompt("")
        done = [{"action_type": "adb", "command": one} if isinstance(one, str) else one.body for one in step.actions]
        touches = [one for one in step.actions if isinstance(one, Action)]
        calls = [f"{call.name}({call.source})" for call in reply.tool_calls]
        words = "\n".join(filter(None, [reply.text, reply.refusal, *calls]))
        self._attempt.trajectory.agent_step(
            words[:MAX_CHARS_IN_TRAJECTORY],
            reasoning=reply.reasoning[:MAX_CHARS_IN_TRAJECTORY],
            calls=[_as_call(f"{number}.{position}", **body) for position, body in enumerate(done, 1)],
            usage=reply.usage if reply.usage.calls else None,
            marks=[mark for one in touches for mark in one.marks(picture.screen.size, picture.size)] if picture else (),
            step=number,
        )
        self._attempt.trajectory.observe(step.result)
        self._attempt.trajectory.save()
        shown = {"screenshot": picture.path} if picture and picture.path else {}
        record: dict[str, Any] = {"reply": words[:MAX_CHARS_IN_RESULT], "actions": done, **shown}
        if self._repeats_on_another_screen(done):
            record["screen_changed"] = True
        self.steps.append(record | {"result": step.result, "seconds": self._end_step()})

    def add_time(self, part: str, seconds: float) -> None:
        self._seconds[part] = round(self._seconds.get(part, 0) + seconds, 3)

    def _repeats_on_another_screen(self, actions: list[dict[str, Any]]) -> bool:
        """Whether the last step had these actions too, and they changed the screen, as scrolling on does."""
        before, after = self._last_picture, self._picture
        is_repeat = bool(self.steps) and self.steps[-1]["actions"] == actions
        return bool(is_repeat and before and after and not look_alike(before.screen.image, after.screen.image))

    def _end_step(self) -> float:
        """Return how long the step took. Whatever part of the steps was not spent on the phone is the agent's."""
        started, self._step_started = self._step_started, now()
        self._last_picture, self._picture = self._picture, None
        on_phone = sum(self._seconds.get(part, 0) for part in ("screenshots", "actions", "pauses"))
        self._seconds["agent"] = round(max(self._step_started - self._first_step_started - on_phone, 0), 3)
        return round(self._step_started - started, 3)

    def _save(self, screen: Screenshot, name: str) -> _Picture:
        if self._settings.save_screenshots:
            path = self._attempt.save(f"androidworld/screenshots/{self._id}/{name}.png", screen.png)
            return _Picture(path, screen.size, screen)
        if self._settings.save_previews:
            data, size = screen.preview()
            return _Picture(self._attempt.save(f"androidworld/previews/{name}.jpg", data), size, screen)
        return _Picture("", screen.size, screen)

    def _add_prompt(self, picture: str) -> None:
        budget = self._attempt.details["max_steps"]
        later = f"Step {len(self.steps) + 1}" + (f" of {budget}" if budget else "")
        self._attempt.trajectory.user(later if self.steps else self._goal, *filter(None, [picture]))


def _as_call(identity: str, action_type: str, **arguments: Any) -> ToolCall:
    return ToolCall(identity, action_type, arguments)
