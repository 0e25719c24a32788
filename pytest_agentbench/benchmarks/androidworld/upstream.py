"""Running an agent that was written for AndroidWorld's `EnvironmentInteractingAgent`, as that project's runner does.

Importing this needs the `android_world` package, which such an agent brings.
"""

import dataclasses
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from android_env.components import adb_call_parser, errors
from android_env.proto.a11y import android_accessibility_forest_pb2
from android_world.env import interface, representation_utils

from pytest_agentbench.benchmarks.androidworld.episode import ACTION_FAILED, Episode, PhoneStep
from pytest_agentbench.benchmarks.androidworld.settings import AndroidWorldSettings
from pytest_agentbench.core import pictures
from pytest_agentbench.core.errors import TurnOver
from pytest_agentbench.core.pictures import Size
from pytest_agentbench.devices.phone import Action, CommandFailed
from pytest_agentbench.devices.screenshot import Element, Screenshot
from pytest_agentbench.models.messages import Image, Reply, User

BAD_ACTION = "BAD_ACTION"
MINIWOB_PAUSE = 0.2
_ACTING_COMMANDS = ("input", "am start", "monkey")
_TOUCH = ("index", "x", "y")
# The fields that the server reads for each type of action. It ignores others, so an agent may have filled those too.
_FIELDS = {
    **dict.fromkeys(("click", "double_tap", "long_press"), _TOUCH),
    "input_text": (*_TOUCH, "text", "clear_text"),
    "scroll": ("direction", "index"),
    "swipe": ("direction",),
    "open_app": ("app_name",),
    "answer": ("text",),
}


class PhoneFailed(errors.AdbControllerError, ValueError):  # type: ignore[misc]
    """A failed call to the phone, as both error types that such agents catch. Uncaught, it costs the step."""


class BadAction(PhoneFailed):
    """The agent's own mistake. If it is not caught the turn is over, as it would be under the agent's own runner."""


class UpstreamRunner:
    """Runs an AndroidWorld agent class on our episodes. It makes the agent once, and resets it for each episode."""

    def __init__(self, kind: Callable[..., Any], settings: AndroidWorldSettings, *, takes_llm: bool) -> None:
        self._kind, self._settings, self._takes_llm = kind, settings, takes_llm
        self._env = Env()

    def solve(self, episode: Episode) -> None:
        self._env.begin(episode)
        self._agent.reset(not self._settings.is_miniwob)
        self._agent.set_max_steps(episode.max_steps)
        while not episode.over:
            with episode.stepping() as step:
                self._take_step(episode, step)

    def _take_step(self, episode: Episode, step: PhoneStep) -> None:
        try:
            result = self._agent.step(episode.goal)
        except PhoneFailed as problem:
            step.remarks.append(str(problem))
            if isinstance(problem, BadAction):
                raise TurnOver(f"The agent did not catch this: {problem}", status=BAD_ACTION) from None
            return
        if result.done:  # an agent may end without having sent a status action
            said = self._env.goal_status or getattr(result.data.get("action_output_json"), "goal_status", None)
            episode.send(Action("status", goal_status="infeasible" if said == "infeasible" else "complete"))

    @cached_property
    def _agent(self) -> Any:
        agent = self._kind(self._env, **{"llm": Llm(self._env, self._settings)} if self._takes_llm else {})
        agent.transition_pause = MINIWOB_PAUSE if self._settings.is_miniwob else None  # None waits for a still screen
        return agent


class Llm:
    """Our model as AndroidWorld's `LlmWrapper` and `MultimodalLlmWrapper`, which send JPEGs at temperature 0."""

    def __init__(self, env: "Env", settings: AndroidWorldSettings) -> None:
        self._env, self._overrides = env, settings.request_overrides

    def predict(self, text_prompt: str) -> tuple[str, None, Reply]:
        return self.predict_mm(text_prompt, [])

    def predict_mm(self, text_prompt: str, images: Sequence[Any]) -> tuple[str, None, Reply]:
        episode, message = self._env.episode, User(text_prompt, *map(_jpeg, images))
        step = episode.open_step
        reply = episode.model.complete(
            episode.attempt, [message], defaults={"temperature": 0}, overrides=self._overrides
        )
        step.reply = Reply(
            text=f"{step.reply.text}\n\n{reply.text}".strip(),
            reasoning=f"{step.reply.reasoning}\n\n{reply.reasoning}".strip(),
            usage=step.reply.usage + reply.usage,
        )
        return reply.answer, None, reply


def _jpeg(pixels: Any) -> Image:
    return Image(pictures.encode(pictures.from_array(pixels), "JPEG"), "image/jpeg")


class Env(interface.AsyncEnv):  # type: ignore[misc]
    """The current episode as AndroidWorld's `AsyncEnv`, through which its agents see and operate the phone."""

    def begin(self, episode: Episode) -> None:
        self.episode, self._answer = episode, ""
        self.goal_status: str | None = None
        self._is_untouched = True

    @property
    def interaction_cache(self) -> str:
        return self._answer

    @interaction_cache.setter
    def interaction_cache(self, text: object) -> None:
        """Question tasks score this attribute, so some agents answer by setting it."""
        if (answer := str(text or "")) != self._answer:
            self._send(Action("answer", text=answer))

    @cached_property
    def controller(self) -> "UpstreamController":
        return UpstreamController(self)

    def reset(self, go_home: bool = False) -> Any:
        if go_home and not self._is_untouched:
            self._send(Action("navigate_home"))
        return self.get_state()

    def get_state(self, wait_to_stabilize: bool = False) -> Any:
        screen = self.episode.look(when_still=wait_to_stabilize)
        state, elements = screen.state, [_as_ui_element(one) for one in screen.elements]
        frame = screen if not (state and state.orientation) else Screenshot.from_png(state.png)
        forest = android_accessibility_forest_pb2.AndroidAccessibilityForest.FromString((state and state.forest) or b"")
        return interface.State(np.array(frame.image), forest, elements, auxiliaries={})

    def execute_action(self, action: Any) -> None:
        fields = {
            name: value for name in _FIELDS.get(action.action_type, ()) if (value := getattr(action, name)) is not None
        }
        if action.action_type == "status":
            self.goal_status = action.goal_status
        elif action.action_type != "unknown" and (fields.get("text") or action.action_type != "input_text"):
            try:
                ours = Action(action.action_type, **self._as_the_server_reads(fields))
            except (ValueError, TypeError) as problem:
                raise BadAction(f"No action ran: {problem}.") from None
            self._send(ours)

    def _as_the_server_reads(self, fields: dict[str, Any]) -> dict[str, Any]:
        fields |= {name: int(fields[name]) for name in fields.keys() & _TOUCH}
        fields |= {"clear_text": bool(fields["clear_text"])} if "clear_text" in fields else {}
        own = self.episode.known_apps.own.get(str(fields.get("app_name")).lower())
        return fields | ({"app_name": own} if own else {})

    def _send(self, action: Action) -> None:
        self._is_untouched = False
        self._answer = action.text or "" if action.action_type == "answer" else self._answer
        if not self.episode.send(action):
            remark = self.episode.open_step.remarks[-1]
            raise BadAction(f"The server refused {action.body}.") if remark == ACTION_FAILED else PhoneFailed(remark)

    def _from_state(self, name: str) -> Any:
        if (value := getattr(self.episode.screenshot().state, name, None)) is None:
            raise PhoneFailed(f"The phone did not tell its {name}.")
        return value

    @property
    def foreground_activity_name(self) -> str:
        return getattr(self.episode.look().state, "foreground_activity_name", None) or ""

    @property
    def device_screen_size(self) -> Size:
        width, height = self.episode.screenshot().size
        return (height, width) if self.orientation % 2 else (width, height)

    @property
    def logical_screen_size(self) -> Any:
        return self._from_state("logical_screen_size")

    @property
    def orientation(self) -> Any:
        return self._from_state("orientation")

    @property
    def physical_frame_boundary(self) -> Any:
        return self._from_state("physical_frame_boundary")

    def ask_question(self, question: str, timeout_seconds: float = -1.0) -> None:
        """Do nothing: no user is there to answer."""

    def hide_automation_ui(self) -> None:
        """Do nothing: the pointer overlay was hidden when the task was set up."""

    def close(self) -> None:
        """Do nothing: the harness closes the phone."""


class UpstreamController:
    """The parts of `AndroidWorldController` that agents use. android_env's parser turns adb requests into commands."""

    def __init__(self, env: Env) -> None:
        self._env, self.execute_adb_call = env, adb_call_parser.AdbCallParser(self).parse

    def execute_command(self, args: list[str], timeout: float | None = None) -> bytes:
        try:
            return self._env.episode.adb(*args, is_action=" ".join(args[1:]).startswith(_ACTING_COMMANDS))
        except CommandFailed as problem:
            raise (PhoneFailed if problem.may_have_run else BadAction)(str(problem)) from None

    def get_ui_elements(self) -> Any:
        return self._env.get_state().ui_elements

    def get_a11y_forest(self) -> Any:
        return self._env.get_state().forest

    def __getattr__(self, name: str) -> Any:
        if name not in ("device_screen_size", "logical_screen_size"):
            raise AttributeError(f"the controller of a phone behind a server has no {name}")
        return getattr(self._env, name)


def _as_ui_element(element: Element) -> Any:
    given, known = element.model_dump(), {field.name for field in dataclasses.fields(representation_utils.UIElement)}
    boxes = {
        name: representation_utils.BoundingBox(**given[name]) for name in ("bbox", "bbox_pixels") if given.get(name)
    }
    return representation_utils.UIElement(**{name: given[name] for name in given.keys() & known} | boxes)
