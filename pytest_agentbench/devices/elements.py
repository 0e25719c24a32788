"""The parts of a screen that Android's accessibility service reports, under AndroidWorld's own names."""

from collections.abc import Iterable

from pydantic import BaseModel, ConfigDict

from pytest_agentbench.core.pictures import Box, Picture, with_numbered_boxes
from pytest_agentbench.core.text import one_line
from pytest_agentbench.devices.actions import Size

MAX_LABEL_CHARS = 200
_COLOURS = ("#d81b60", "#1565c0", "#2e7d32", "#e65100", "#6a1b9a", "#00838f")
_STATES = ("clickable", "long_clickable", "editable", "scrollable", "checkable", "checked", "selected", "focused")


class Bounds(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    x_min: int
    y_min: int
    x_max: int
    y_max: int


class Element(BaseModel):
    """One of AndroidWorld's `UIElement`s, with its index. Fields that are not listed here are kept too."""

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
        """The part of it that is on the screen, if any."""
        if not (whole := self.bbox_pixels) or self.is_visible is False:
            return None
        left, top = max(whole.x_min, 0), max(whole.y_min, 0)
        right, bottom = min(whole.x_max, screen[0]), min(whole.y_max, screen[1])
        return (left, top, right, bottom) if left < right and top < bottom else None

    def __str__(self) -> str:
        kind, states = (self.class_name or "").rpartition(".")[2], [s for s in _STATES if getattr(self, f"is_{s}", 0)]
        label = self.label and repr(one_line(self.label, MAX_LABEL_CHARS))
        return " ".join(filter(None, [f"[{self.index}]", kind, label, ", ".join(states)]))


def with_marks(image: Picture, elements: Iterable[Element]) -> Picture:
    """A set-of-marks picture: each element on the screen is outlined, with its index in the corner."""
    boxes = [
        (one.index, box, _COLOURS[one.index % len(_COLOURS)]) for one in elements if (box := one.box_on(image.size))
    ]
    return with_numbered_boxes(image, boxes)
