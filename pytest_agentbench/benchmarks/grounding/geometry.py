"""Targets, in pixels of the original screenshot, and whether a point hits one."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Literal

from pytest_agentbench.core.text import one_line
from pytest_agentbench.devices.actions import Size
from pytest_agentbench.profiles.schema import REFUSAL, Point, is_refusal

MAX_OVERHANG = 0.02  # of the image's side. A few published boxes cross the border by a pixel
_BOX_FORMAT = "A bbox is (left, top, width, height) in pixels. For corners, use Target.from_corners(x1, y1, x2, y2)"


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
        """Why this cannot be a target on an image of this size, in words that follow "the target"."""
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
        """A point that hits: the middle of the widest stretch at half height, since a centroid can lie outside."""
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
