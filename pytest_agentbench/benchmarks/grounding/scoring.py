"""A grounding task and its target, and scoring an answer by whether it hits that target."""

import math
from dataclasses import asdict, dataclass, field
from numbers import Real
from pathlib import Path
from typing import Any, Literal

from pytest_agentbench.benchmarks.base import Task
from pytest_agentbench.benchmarks.grounding.replies import read_points
from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.pictures import Size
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
    REFUSAL,
    Point,
    Profile,
    Resize,
    Space,
    is_refusal,
)

Answer = dict[str, Any] | list[Point]  # a model's reply as plain data, or points in pixels

MAX_OVERHANG = 0.02  # of the image's side. A few published boxes cross the border by a pixel
_BOX_FORMAT = "A bbox is (left, top, width, height) in pixels. For corners, use Target.from_corners(x1, y1, x2, y2)"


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
    """Describe, for the report, the score that a run gets when its replies are read in another coordinate space."""
    names = profiles_in(space)
    command = f"agentbench rescore RUN --profile {names[0]}"
    command += f" --param max_pixels={space.max_pixels}" if space.max_pixels else ""
    advice = f"The profiles for that are {', '.join(names)}. `{command}` costs nothing."
    return Reading(f"With the replies read as {space.description}", advice=advice)


READINGS = {"first_candidate": Reading("first candidate only")} | {f"as_{s.name}": _reading_as(s) for s in GUESSES}


@dataclass(frozen=True, slots=True)
class Target:
    """Where to click. A `bbox` is left, top, width, height; a `polygon` is x1, y1, x2, ...; a `refusal` is nowhere."""

    kind: Literal["bbox", "polygon", "refusal"]
    coordinates: tuple[float, ...] = ()

    @classmethod
    def box(cls, left: float, top: float, width: float, height: float) -> "Target":
        return cls("bbox", (left, top, width, height))

    @classmethod
    def from_corners(cls, x1: float, y1: float, x2: float, y2: float) -> "Target":
        """The box from the top left corner (x1, y1) to the bottom right corner (x2, y2)."""
        return cls.box(x1, y1, x2 - x1, y2 - y1)

    def problem(self, size: Size) -> str | None:
        """Say why this cannot be a target on an image of this size, if so. The text continues "The target ..."."""
        values = self.coordinates
        if self.kind == "refusal":
            return None
        if self.kind not in ("bbox", "polygon"):
            return f"has the unknown kind {self.kind!r}. Use bbox, polygon or refusal"
        is_whole = len(values) == 4 if self.kind == "bbox" else len(values) >= 6 and len(values) % 2 == 0
        if not is_whole or not all(isinstance(value, Real) and math.isfinite(value) for value in values):
            return f"is {one_line(repr(values), 60)}. A bbox needs 4 numbers, and a polygon 3 or more pairs"
        advice = _BOX_FORMAT if self.kind == "bbox" else "A polygon is (x1, y1, x2, y2, ...) in pixels"
        if self.kind == "bbox" and min(values[2:]) < 0:
            return f"has a negative size, {values[2]:g}x{values[3]:g}. {advice}"
        if max(values) <= 1:
            return f"has no value above 1, as if it were in fractions of the image. {advice}"
        for corner in self.outline():
            for value, side in zip(corner, size, strict=True):
                if (overhang := max(-value, value - side)) > max(MAX_OVERHANG * side, 2):
                    return f"runs {overhang:,.0f} px off its {size[0]}x{size[1]} image. {advice}"
        return None

    def contains(self, point: Point) -> bool:
        x, y = point
        if self.kind == "refusal":
            return is_refusal(point)
        if is_refusal(point):  # even where a box crosses the corner of the image
            return False
        if self.kind == "bbox":
            left, top, width, height = self.coordinates
            return left <= x <= left + width and top <= y <= top + height
        return sum(x < crossing for crossing in self._crossings(y)) % 2 == 1

    def outline(self) -> list[Point]:
        if self.kind == "bbox":
            left, top, width, height = self.coordinates
            return [(left, top), (left + width, top), (left + width, top + height), (left, top + height)]
        return list(zip(self.coordinates[::2], self.coordinates[1::2], strict=True)) if self.kind == "polygon" else []

    def inner_point(self) -> Point:
        """A point inside the target: the middle of its widest span at half height. A centroid could lie outside."""
        if self.kind == "refusal":
            return REFUSAL
        corners = self.outline()
        y = (min(y for _, y in corners) + max(y for _, y in corners)) / 2
        crossings = sorted(self._crossings(y)) or [corners[0][0]] * 2
        start, end = max(zip(crossings[::2], crossings[1::2], strict=True), key=lambda pair: pair[1] - pair[0])
        return (start + end) / 2, y

    def _crossings(self, y: float) -> list[float]:
        """Each x at which the outline crosses the height `y`."""
        corners = self.outline()
        edges = zip(corners, corners[-1:] + corners[:-1], strict=True)
        return [(x2 - x1) * (y - y1) / (y2 - y1) + x1 for (x1, y1), (x2, y2) in edges if (y1 > y) != (y2 > y)]


@dataclass(frozen=True, slots=True)
class ImageFile:
    """A screenshot's file, and its size once it is turned upright."""

    path: Path
    size: Size
    media_type: str = "image/png"


class BadTarget(SetupError, ValueError):
    """A target does not fit its screenshot. As a ValueError, it has its file and record named by `read_records`."""


@dataclass(frozen=True, kw_only=True)
class GroundingTask(Task):
    """An instruction about a screenshot, and the place that a right answer clicks."""

    instruction: str
    screenshot: ImageFile
    target: Target

    def __post_init__(self) -> None:
        if problem := self.target.problem(self.screenshot.size):
            raise BadTarget(f"The target of {self.id!r} {problem}.")

    def is_hit(self, points: list[Point], space: Space, resize: Resize) -> bool:
        """Whether any of the points hits the target, when they are read in this coordinate space."""
        return any(map(self.target.contains, space.to_pixels(points, self.screenshot.size, resize)))


@dataclass(frozen=True)
class Prediction:
    """An agent's answer to a task. Its `str()` says why the answer is wrong."""

    task: GroundingTask
    points: list[Point]  # in pixels of the original screenshot
    reply: dict[str, Any] | None = None
    flags: frozenset[str] = frozenset()
    other_spaces: dict[str, list[Point]] = field(default_factory=dict)  # the points, by other coordinate space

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
        """Score the attempt and store its verdict. `import` and `rescore` use this, since they run no test."""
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
    """Find the points in a stored reply, convert them to pixels, and flag any sign of a wrong profile."""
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
    """Turn a point, a list of points or None into a list of points. Returns None for anything else."""
    try:
        given = [] if answer is None else list(answer)
        pairs = [given] if given and isinstance(given[0], Real | str) else given
        points = [(float(x), float(y)) for x, y in pairs]
    except (TypeError, ValueError, OverflowError):
        return None
    is_finite = all(abs(value) < 1e9 for point in points for value in point)
    return points if is_finite and not any(isinstance(it, str | dict) for it in (answer, *pairs)) else None


def reply_as_data(reply: Reply) -> dict[str, Any]:
    """Turn a reply into plain data for storing, so that a resume or a rescore can read it without a model call."""
    return {
        **{name: getattr(reply, name) for name in ("text", "reasoning", "refusal", "stop_reason", "truncated")},
        "tool_calls": [{"id": call.id, "name": call.name, "arguments": call.source} for call in reply.tool_calls],
        "usage": asdict(reply.usage),
    }


def reply_from_data(reply: dict[str, Any]) -> Reply:
    calls = tuple(ToolCall.read(call["id"], call["name"], call["arguments"]) for call in reply["tool_calls"])
    return Reply(**{**reply, "tool_calls": calls, "usage": Usage(**reply["usage"])})
