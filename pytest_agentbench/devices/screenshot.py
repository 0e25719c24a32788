"""One picture of the screen, encoded at most once in each form."""

import io
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.devices.actions import Size
from pytest_agentbench.devices.elements import Element, with_marks
from pytest_agentbench.devices.state import State
from pytest_agentbench.models.previews import preview_of

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_PIXELS = 4096 * 4096
HOW_TO_EXTEND = (
    "Start the server with `python -m pytest_agentbench.devices.extension`, and leave screenshot_route unset."
)


class Screenshot:
    def __init__(self, image: "Image", elements: Sequence[Element] | None = None) -> None:
        self.image = image  # RGB
        self.size: Size = image.size
        self.state: State | None = None  # if the server has the extension
        self._elements = elements

    @classmethod
    def from_state(cls, state: State) -> "Screenshot":
        """The picture is turned upright, so that its pixels are those of taps and of the elements."""
        screen = cls.from_png(state.png)
        if state.orientation and screen.size[0] < screen.size[1]:
            screen = cls(screen.image.rotate(90 * state.orientation, expand=True))
        else:
            screen.png = state.png
        screen.state, screen._elements = state, state.elements
        return screen

    @classmethod
    def from_png(cls, data: bytes) -> "Screenshot":
        """Decode `data`. Raises ValueError unless it is a whole PNG of a screen's size."""
        from PIL import Image

        try:
            image = Image.open(io.BytesIO(data), formats=["PNG"])
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"it has more than {MAX_PIXELS:,} pixels")
            return cls(image.convert("RGB"))
        except (OSError, SyntaxError, Image.DecompressionBombError) as problem:
            raise ValueError(f"it is not a PNG: {problem}") from None

    @property
    def elements(self) -> Sequence[Element]:
        if self._elements is None:
            raise SetupError(f"The agent needs the screen's elements, which this phone does not give. {HOW_TO_EXTEND}")
        return self._elements

    def marked(self) -> "Screenshot":
        """A copy on which each element is outlined and numbered with its index."""
        return Screenshot(with_marks(self.image, self.elements), self.elements)

    @cached_property
    def png(self) -> bytes:
        return _encoded(self.image, "PNG", compress_level=1)

    def resized_png(self, size: Size) -> bytes:
        from PIL import Image

        if size == self.size:
            return self.png
        # A conversation resends these at every step, so they are worth a slower, tighter encoding.
        return _encoded(self.image.resize(size, Image.Resampling.LANCZOS), "PNG", compress_level=6)

    def preview(self) -> tuple[bytes, Size]:
        return preview_of(self.image)


def _encoded(image: "Image", kind: str, **options: Any) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()
