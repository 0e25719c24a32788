"""What a phone shows: `Screenshot`, with the elements and the state that the server extension reports for it."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal

from pydantic import Base64Bytes, BaseModel, ConfigDict, Field, ValidationError

from pytest_agentbench.core import pictures
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.pictures import Box, Size
from pytest_agentbench.core.settings import first_problem
from pytest_agentbench.core.text import one_line

MAX_LABEL_CHARS = 200
_COLOURS = ("#d81b60", "#1565c0", "#2e7d32", "#e65100", "#6a1b9a", "#00838f")
_STATES = ("clickable", "long_clickable", "editable", "scrollable", "checkable", "checked", "selected", "focused")
MAX_ELEMENTS = 20_000
HOW_TO_EXTEND = (
    "Start the server with `python -m pytest_agentbench.devices.extension`, and leave screenshot_route unset."
)


class Bounds(BaseModel):
    """An element's rectangle, in pixels."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    x_min: int
    y_min: int
    x_max: int
    y_max: int


class Element(BaseModel):
    """A part of the screen that Android's accessibility service reports: AndroidWorld's `UIElement`, with an index.

    Fields that are not listed here are kept too.
    """

    model_config = ConfigDict(frozen=True, defer_build=True, extra="allow")

    index: int
    text: str | None = None
    content_description: str | None = None
    hint_text: str | None = None
    class_name: str | None = None
    bbox_pixels: Bounds | None = None
    is_visible: bool | None = None

    @property
    def label(self) -> str:
        return self.text or self.content_description or self.hint_text or ""

    def box_on(self, screen: Size) -> Box | None:
        """The part of the element that is visible on a screen of this size, if any."""
        if not (whole := self.bbox_pixels) or self.is_visible is False:
            return None
        left, top = max(whole.x_min, 0), max(whole.y_min, 0)
        right, bottom = min(whole.x_max, screen[0]), min(whole.y_max, screen[1])
        return (left, top, right, bottom) if left < right and top < bottom else None

    def __str__(self) -> str:
        kind, states = (self.class_name or "").rpartition(".")[2], [s for s in _STATES if getattr(self, f"is_{s}", 0)]
        label = self.label and repr(one_line(self.label, MAX_LABEL_CHARS))
        return " ".join(filter(None, [f"[{self.index}]", kind, label, ", ".join(states)]))


class State(BaseModel):
    """The server extension's report of the screen, with the fields of AndroidWorld's `AsyncEnv`. Unknowns are None."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    png: Base64Bytes = Field(repr=False)  # the display as it stands in portrait, however its content is turned
    elements: tuple[Element, ...] = Field(max_length=MAX_ELEMENTS)
    forest: Base64Bytes | None = Field(None, repr=False)
    foreground_activity_name: str | None = None
    logical_screen_size: Size | None = None
    orientation: Literal[0, 1, 2, 3] | None = None
    physical_frame_boundary: tuple[int, int, int, int] | None = None

    @classmethod
    def read(cls, data: bytes | bytearray) -> "State":
        """Parse the extension's answer, or raise ValueError."""
        try:
            return cls.model_validate_json(data)
        except ValidationError as problem:
            raise ValueError(first_problem(problem)) from None


class Screenshot:
    """One picture of a phone's screen and, if the server has the extension, the elements on it."""

    def __init__(self, image: pictures.Picture, elements: Sequence[Element] | None = None) -> None:
        self.image = image  # RGB
        self.size: Size = image.size
        self.state: State | None = None  # if the server has the extension
        self._elements = elements

    @classmethod
    def from_state(cls, state: State) -> "Screenshot":
        """Decode the state's picture and turn it upright, so that its pixels match those of taps and elements."""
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
        visible = [(one.index, box) for one in self.elements if (box := one.box_on(self.size))]
        boxes = [(index, box, _COLOURS[index % len(_COLOURS)]) for index, box in visible]
        return Screenshot(pictures.with_numbered_boxes(self.image, boxes), self.elements)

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
