"""Opening images that came from a container, and telling whether two show the same screen."""

import statistics
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pytest_agentbench.benchmarks.coding.trials.pictures import open_picture
from pytest_agentbench.core.files import MIB
from pytest_agentbench.models.messages import Image

if TYPE_CHECKING:
    import PIL.Image

MAX_IMAGE_BYTES = 16 * MIB
MAX_PIXELS = 40_000_000
_FORMATS = ("PNG", "JPEG", "WEBP")
_GRID = (32, 64)
_SAME_SCREEN = 0.97  # correlation of the two grids; rescaling and JPEG compression stay above it


def _opened(data: bytes) -> "PIL.Image.Image | None":
    return open_picture(data, _FORMATS, MAX_PIXELS) if len(data) <= MAX_IMAGE_BYTES else None


def as_image(data: bytes) -> Image | None:
    """The data as an image for a model, or None unless it is a whole PNG, JPEG or WebP within the limits."""
    picture = _opened(data)
    return Image(data, f"image/{(picture.format or 'png').lower()}") if picture else None


@dataclass(frozen=True)
class Likeness:
    aspect: float
    grid: bytes

    @classmethod
    def of(cls, data: bytes) -> "Likeness | None":
        if not (picture := _opened(data)):
            return None
        return cls(picture.width / picture.height, picture.convert("L").resize(_GRID).tobytes())

    def shows(self, other: "Likeness") -> bool:
        if abs(self.aspect / other.aspect - 1) > 0.15 or min(len(set(self.grid)), len(set(other.grid))) < 2:
            return False
        return statistics.correlation(list(self.grid), list(other.grid)) >= _SAME_SCREEN
