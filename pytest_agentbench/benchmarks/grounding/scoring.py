"""Turning a reply into candidate points in pixels, then scoring and recording them."""

from dataclasses import asdict, dataclass, field
from numbers import Real
from typing import Any

from pytest_agentbench.benchmarks.grounding.replies import read_points
from pytest_agentbench.benchmarks.grounding.tasks import GroundingTask
from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.core.records import RUN_ERROR, Flag, Reading, Usage
from pytest_agentbench.core.text import one_line
from pytest_agentbench.core.trajectory import Mark
from pytest_agentbench.models.client import MODEL_FLAGS, flags_of
from pytest_agentbench.models.failures import CONTENT_FILTER
from pytest_agentbench.models.messages import Reply, ToolCall
from pytest_agentbench.profiles.registry import profiles_in
from pytest_agentbench.profiles.schema import (
    GUESSES,
    MAX_ASPECT_RATIO,
    PIXELS,
    Point,
    Profile,
    Resize,
    Space,
    is_refusal,
)

Answer = dict[str, Any] | list[Point]  # a reply as data, or points in pixels

_WRONG_PROFILE = "The profile may not fit this model: `agentbench doctor` names those that do."

FLAGS = {
    "outside_image": Flag("a click is outside the image", _WRONG_PROFILE),
    "kept_as_pixels": Flag("values too large for the profile were read as pixels", _WRONG_PROFILE),
    "tiny_pixels": Flag("values from 0 to 1 were read as pixels", _WRONG_PROFILE),
    "several_points": Flag("the reply has several points"),
    **MODEL_FLAGS,
    "unparseable": Flag("the reply has no readable point", _WRONG_PROFILE),
}


def _reading_as(space: Space) -> Reading:
    names = profiles_in(space)
    command = f"agentbench rescore RUN --profile {names[0]}"
    command += f" --param max_pixels={space.max_pixels}" if space.max_pixels else ""
    advice = f"The profiles for that are {', '.join(names)}. `{command}` costs nothing."
    return Reading(f"With the replies read as {space.description}", advice=advice)


READINGS = {"first_candidate": Reading("first candidate only")} | {f"as_{s.name}": _reading_as(s) for s in GUESSES}


@dataclass(frozen=True)
class Prediction:
    """An agent's answer to a task. As text, it says why the answer is wrong."""

    task: GroundingTask
    points: list[Point]  # in pixels of the original screenshot
    reply: dict[str, Any] | None = None
    flags: frozenset[str] = frozenset()
    other_spaces: dict[str, list[Point]] = field(default_factory=dict)  # the points, read in each other space

    def score(self, attempt: Attempt) -> float:
        """Score 1 if any candidate hits, and fill in the attempt's details and trajectory."""
        target, size = self.task.target, self.task.screenshot.size
        hits = [target.contains(point) for point in self.points]
        attempt.readings["first_candidate"] = any(hits[:1])
        for name, points in self.other_spaces.items():
            attempt.readings[f"as_{name}"] = any(map(target.contains, points))
        attempt.flags |= self.flags
        if any(not is_refusal((x, y)) and not (0 <= x <= size[0] and 0 <= y <= size[1]) for x, y in self.points):
            attempt.flags.add("outside_image")
        if "unparseable" in self.flags:
            attempt.status = RUN_ERROR
        elif "content_filter" in self.flags and not any(hits):
            attempt.status = CONTENT_FILTER
        self._record(attempt, hits)
        return float(any(hits))

    def conclude(self, attempt: Attempt) -> None:
        """Score the attempt and store its verdict, where no test runs to do that."""
        attempt.score = self.score(attempt)
        if attempt.score:
            attempt.finish(None)
        else:
            attempt.finish("agent", str(self))

    def __str__(self) -> str:
        if not self.points:
            said = self.reply and (self.reply["text"] or self.reply["refusal"] or self.reply["tool_calls"] or "")
            return f"no point in the reply: {one_line(repr(said), 120)}" if self.reply else "the agent gave no point"
        acts = ("refused" if is_refusal((x, y)) else f"clicked ({x:g}, {y:g})" for x, y in self.points[:3])
        wanted = "should have refused" if self.task.target.kind == "refusal" else "missed"
        return f"{', '.join(acts)} and {wanted}: {self.task.instruction}"

    def _record(self, attempt: Attempt, hits: list[bool]) -> None:
        task, image = self.task, self.task.screenshot
        attempt.details |= {
            "instruction": task.instruction,
            "categories": task.categories,
            "image": str(image.path),
            "image_size": image.size,
            "target": task.target,
            "points": self.points,
            "hits": hits,
            "reply": self.reply,
        }
        outline = [Mark(kind="target", points=corners)] if (corners := task.target.outline()) else []
        attempt.trajectory.user(task.instruction, str(image.path), marks=outline, image_size=image.size)
        clicks = [Mark(kind="click", points=[point]) for point in self.points if not is_refusal(point)]
        reply = reply_from_data(self.reply) if self.reply else Reply()
        attempt.trajectory.agent_step(
            reply.text, reasoning=reply.reasoning, calls=reply.tool_calls, usage=reply.usage, marks=clicks
        )


def read_prediction(task: GroundingTask, reply: dict[str, Any], profile: Profile, resize: Resize) -> Prediction:
    whole = reply_from_data(reply)
    given, size = read_points(whole, profile), task.screenshot.size
    space = profile.space_of(given)
    clicks = [value for point in given if not is_refusal(point) for value in point]
    flags = {
        "kept_as_pixels": space is not profile.space,
        "tiny_pixels": space is PIXELS and bool(clicks) and all(0 <= value <= 1 for value in clicks),
        "several_points": len(given) > 1,
        "unparseable": not (given or whole.filtered),
    }
    others = [other for other in GUESSES if other is not profile.space and max(size) <= MAX_ASPECT_RATIO * min(size)]
    return Prediction(
        task,
        space.to_pixels(given, size, resize),
        reply,
        frozenset(name for name, raised in flags.items() if raised) | flags_of(whole),
        {other.name: other.to_pixels(given, size, resize) for other in others},
    )


def as_points(answer: Any) -> list[Point] | None:
    """A point, a list of points or None, as a list. Anything else gives None."""
    try:
        given = [] if answer is None else list(answer)
        pairs = [given] if given and isinstance(given[0], Real | str) else given
        points = [(float(x), float(y)) for x, y in pairs]
    except (TypeError, ValueError, OverflowError):
        return None
    is_finite = all(abs(value) < 1e9 for point in points for value in point)
    return points if is_finite and not any(isinstance(it, str | dict) for it in (answer, *pairs)) else None


def reply_as_data(reply: Reply) -> dict[str, Any]:
    """A reply as plain data, with all that reading it needs, so that a resume or a rescore makes no call."""
    return {
        **{name: getattr(reply, name) for name in ("text", "reasoning", "refusal", "stop_reason", "truncated")},
        "tool_calls": [{"id": call.id, "name": call.name, "arguments": call.source} for call in reply.tool_calls],
        "usage": asdict(reply.usage),
    }


def reply_from_data(reply: dict[str, Any]) -> Reply:
    calls = tuple(ToolCall.read(call["id"], call["name"], call["arguments"]) for call in reply["tool_calls"])
    return Reply(**{**reply, "tool_calls": calls, "usage": Usage(**reply["usage"])})
