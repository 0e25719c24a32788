"""Opening images that came from a container, and telling whether two show the same screen."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from pytest_agentbench.core import pictures
from pytest_agentbench.core.files import MIB
from pytest_agentbench.models.messages import Image

T = TypeVar("T")

MAX_IMAGE_BYTES = 16 * MIB
_FORMATS = ("PNG", "JPEG", "WEBP")
_GRID = (32, 64)
_SAME_SCREEN = 0.97  # correlation of the two grids; rescaling and JPEG compression stay above it


def _decoded(data: bytes, then: Callable[[pictures.Picture], T]) -> T | None:
    try:
        return pictures.decode(data, _FORMATS, then) if len(data) <= MAX_IMAGE_BYTES else None
    except pictures.BadPicture:
        return None


def as_image(data: bytes) -> Image | None:
    """The data as an image for a model, or None unless it is a whole PNG, JPEG or WebP within the limits."""
    return _decoded(data, lambda picture: Image(data, pictures.media_type(picture)))


@dataclass(frozen=True)
class Likeness:
    aspect: float
    grid: bytes

    @classmethod
    def of(cls, data: bytes) -> "Likeness | None":
        return _decoded(data, lambda one: cls(one.width / one.height, one.convert("L").resize(_GRID).tobytes()))

    def shows(self, other: "Likeness") -> bool:
        if abs(self.aspect / other.aspect - 1) > 0.15 or min(len(set(self.grid)), len(set(other.grid))) < 2:
            return False
        return statistics.correlation(list(self.grid), list(other.grid)) >= _SAME_SCREEN
