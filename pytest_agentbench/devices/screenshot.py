"""One picture of the screen, encoded at most once in each form."""

from collections.abc import Sequence
from functools import cached_property

from pytest_agentbench.core import pictures
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.devices.actions import Size
from pytest_agentbench.devices.elements import Element, with_marks
from pytest_agentbench.devices.state import State

HOW_TO_EXTEND = (
    "Start the server with `python -m pytest_agentbench.devices.extension`, and leave screenshot_route unset."
)


class Screenshot:
    def __init__(self, image: pictures.Picture, elements: Sequence[Element] | None = None) -> None:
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
        try:
            return cls(pictures.decode(data, ("PNG",), lambda picture: picture.convert("RGB")))
        except pictures.TooManyPixels:
            raise
        except pictures.BadPicture as problem:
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
        return pictures.encode(self.image, "PNG", compress_level=1)

    def resized_png(self, size: Size) -> bytes:
        if size == self.size:
            return self.png
        # A conversation resends these at every step, so they are worth a slower, tighter encoding.
        return pictures.encode(pictures.resized(self.image, size), "PNG", compress_level=6)

    def preview(self) -> tuple[bytes, Size]:
        return pictures.preview_of(self.image)
