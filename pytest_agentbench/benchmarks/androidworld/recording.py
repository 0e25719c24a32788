"""The record of an episode: its pictures, its steps and where its time went."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

from pytest_agentbench.benchmarks.androidworld.settings import AndroidWorldSettings
from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.core.clock import now
from pytest_agentbench.devices.actions import Action, Size
from pytest_agentbench.devices.screenshot import Screenshot
from pytest_agentbench.models.messages import Reply, ToolCall

MAX_WORDS_IN_TRAJECTORY = 50_000
MAX_WORDS_IN_RESULT = 2_000


@dataclass
class Step:
    reply: Reply = field(default_factory=Reply)
    actions: list[Action | str] = field(default_factory=list)  # as they were sent; a text is a command of adb's
    remarks: list[str] = field(default_factory=list)  # on whatever was not done as asked

    @property
    def size(self) -> int:
        """Typing through adb takes a command for each word, so those are not counted."""
        return sum(not (isinstance(one, str) and one.startswith("shell input text")) for one in self.actions)

    @property
    def result(self) -> str:
        return " ".join(dict.fromkeys(self.remarks)) or ("Done." if self.actions else "No action ran: none was given.")


@dataclass(frozen=True)
class _Picture:
    path: str  # empty if pictures are not kept
    size: Size
    of: Screenshot


class Recording:
    def __init__(self, attempt: Attempt, settings: AndroidWorldSettings) -> None:
        self.steps: list[dict[str, Any]] = []
        self.keeps_pictures = settings.save_screenshots or settings.save_previews
        self._attempt, self._settings, self._id = attempt, settings, uuid4().hex[:12]
        self._seconds: dict[str, float] = {}
        self._picture: _Picture | None = None  # of the coming step
        attempt.details |= {"seconds": self._seconds, "steps": self.steps}
        if not settings.save_screenshots:
            attempt.trajectory.keeps_pictures = "previews" if settings.save_previews else "none"
        self.begin("")

    def begin(self, goal: str) -> None:
        self._goal, self._step_started, self._timed = goal, now(), 0.0

    def show(self, screen: Screenshot) -> None:
        """Keep the screen for the coming step. A later look replaces the picture, since that is what is acted on."""
        shown = self._picture
        if not shown or (shown.of is not screen and shown.of.image != screen.image):
            self._picture = self._save(screen, f"step_{len(self.steps) + 1:03}")
            if not shown:
                self._add_prompt(self._picture.path)

    def show_last(self, screen: Screenshot) -> None:
        path = self._attempt.details["final_screenshot"] = self._save(screen, "final").path
        self._attempt.trajectory.user("The screen that was scored", path, final=True)

    def add(self, step: Step) -> None:
        picture, number, reply = self._picture, len(self.steps) + 1, step.reply
        if not picture and number == 1:
            self._add_prompt("")
        done = [{"action_type": "adb", "command": one} if isinstance(one, str) else one.body for one in step.actions]
        touches = [one for one in step.actions if isinstance(one, Action)]
        calls = [f"{call.name}({call.source})" for call in reply.tool_calls]
        words = "\n".join(filter(None, [reply.text, reply.refusal, *calls]))
        self._attempt.trajectory.agent_step(
            words[:MAX_WORDS_IN_TRAJECTORY],
            reasoning=reply.reasoning[:MAX_WORDS_IN_TRAJECTORY],
            calls=[_as_call(f"{number}.{position}", **body) for position, body in enumerate(done, 1)],
            usage=reply.usage if reply.usage.calls else None,
            marks=[mark for one in touches for mark in one.marks(picture.of.size, picture.size)] if picture else (),
            step=number,
        )
        self._attempt.trajectory.observe(step.result)
        self._attempt.trajectory.save()
        shown = {"screenshot": picture.path} if picture and picture.path else {}
        record = {"reply": words[:MAX_WORDS_IN_RESULT], "actions": done, **shown}
        self.steps.append(record | {"result": step.result, "seconds": self._end_step()})

    @contextlib.contextmanager
    def timing(self, part: str) -> Iterator[None]:
        started = now()
        try:
            yield
        finally:
            self._timed += (seconds := now() - started)
            self._add_time(part, seconds)

    def _end_step(self) -> float:
        seconds = now() - self._step_started
        self._add_time("agent", seconds - self._timed)
        self._picture = None
        self.begin(self._goal)
        return round(seconds, 3)

    def _add_time(self, part: str, seconds: float) -> None:
        self._seconds[part] = round(self._seconds.get(part, 0) + seconds, 3)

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
