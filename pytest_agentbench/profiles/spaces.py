"""Coordinate spaces: how a model's numbers become pixels of the original screenshot."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pytest_agentbench.core.errors import InfraError
from pytest_agentbench.devices.actions import Size

Point = tuple[float, float]

REFUSAL: Point = (-1.0, -1.0)
STRETCHED_SIZE = (1280, 720)
MAX_ASPECT_RATIO = 200


def is_refusal(point: Point) -> bool:
    return point[0] < 0 and point[1] < 0


class Resize(NamedTuple):
    """What the server does to an image before the model sees it."""

    factor: int = 28
    min_pixels: int = 3136
    max_pixels: int = 2_109_744


@functools.lru_cache
def smart_resize(size: Size, resize: Resize) -> Size:
    width, height = size
    if min(size) <= 0 or max(size) / min(size) > MAX_ASPECT_RATIO:
        raise InfraError(f"A {width}x{height} image cannot be resized as the model's server would.", rerun=False)
    factor = resize.factor
    across, down = (round(side / factor) * factor for side in size)
    if across * down > resize.max_pixels:
        shrink = math.sqrt(width * height / resize.max_pixels)
        across, down = (max(factor, math.floor(side / shrink / factor) * factor) for side in size)
    elif across * down < resize.min_pixels or not across * down:
        grow = math.sqrt(resize.min_pixels / (width * height))
        across, down = (math.ceil(side * grow / factor) * factor for side in size)
    return across, down


@dataclass(frozen=True)
class Space:
    name: str
    description: str
    extent: Callable[[Size, Resize], Size]  # the coordinates of the image's far corner
    max_pixels: int | None = None  # if it is `RESIZED` under another limit than the run's

    def to_pixels(self, points: Sequence[Point], size: Size, resize: Resize) -> list[Point]:
        """Convert points to pixels, never rounded or clamped: some targets are under two pixels wide."""
        if (extent := self.extent(size, resize)) == size:
            return list(points)
        return [p if is_refusal(p) else (p[0] / extent[0] * size[0], p[1] / extent[1] * size[1]) for p in points]


PIXELS = Space("pixels", "pixels", lambda size, _: size)
THOUSANDTHS = Space("thousandths", "thousandths of the image", lambda *_: (1000, 1000))
FRACTIONS = Space("fractions", "fractions of the image", lambda *_: (1, 1))
RESIZED = Space("resized", "resized pixels", smart_resize)
STRETCHED = Space("stretched", "pixels of a 1280x720 image", lambda *_: STRETCHED_SIZE)
SPACES = (PIXELS, THOUSANDTHS, FRACTIONS, RESIZED, STRETCHED)


def _resized_to(limit: int) -> Space:
    def extent(size: Size, resize: Resize) -> Size:
        return smart_resize(size, resize._replace(max_pixels=limit))

    return Space(f"resized_{limit}", f"resized pixels with max_pixels={limit}", extent, limit)


# What a reply may be in when the profile does not fit. The limits are those that servers commonly have.
GUESSES = (*SPACES, *(_resized_to(patches * 28 * 28) for patches in (1280, 2691, 5120, 16384)))
