"""The keys that a profile file has for grounding and for the phone alike."""

from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from pytest_agentbench.core.files import map_leaves
from pytest_agentbench.core.settings import Settings
from pytest_agentbench.core.text import canonical, suggest
from pytest_agentbench.devices.actions import Size
from pytest_agentbench.devices.apps import Apps
from pytest_agentbench.models.messages import Tool
from pytest_agentbench.profiles import spaces
from pytest_agentbench.profiles.spaces import Resize, Space, smart_resize
from pytest_agentbench.profiles.templates import IMAGE, Template, placeholders, text_of

MAX_SIDE = 8192
_SPACES = {space.name: space for space in (spaces.PIXELS, spaces.THOUSANDTHS, spaces.FRACTIONS, spaces.RESIZED)}


def _is_side(value: object) -> bool:
    return type(value) is int and 1 <= value <= MAX_SIDE


def _word_or_number(given: object) -> object:
    return (int(given) if given.isdecimal() else canonical(given)) if isinstance(given, str) else given


def _coordinates(given: object) -> object:
    if _is_side(value := _word_or_number(given)) or value in tuple(_SPACES):
        return value
    raise ValueError(f"it must be a space, or the number at the far edge. {suggest(str(given), _SPACES)}")


def _resize(given: object) -> object:
    if isinstance(given, list | tuple) and len(given) == 2 and all(map(_is_side, given)):
        return tuple(given)
    if _is_side(value := _word_or_number(given)) or value in ("none", "smart", "claude"):
        return value
    raise ValueError(f"it must be none, smart, claude, the longest side or [width, height], up to {MAX_SIDE}.")


class ToolEntry(Settings):
    name: str = Field(min_length=1)
    description: str = ""
    parameters: dict[str, Any] = Field({"type": "object", "properties": {}})


def _unwrapped(given: object) -> object:
    """Vendors publish a tool inside `{"type": "function", "function": ...}`."""
    return given.get("function", given) if isinstance(given, Mapping) else given


def _without_image(text: str) -> str:
    if IMAGE in text:
        raise ValueError("it cannot hold the image. Move {image} to user.")
    return text


class Section(Settings):
    """How a model is asked on one kind of benchmark, and what its numbers mean."""

    system: Annotated[str, AfterValidator(_without_image)] = ""
    user: Template = (IMAGE, "{instruction}")
    tools: tuple[Annotated[ToolEntry, BeforeValidator(_unwrapped)], ...] = ()
    detail: Literal["auto", "low", "high", "original"] | None = None
    resize: Annotated[Any, AfterValidator(_resize)] = "none"
    coordinates: Annotated[Any, AfterValidator(_coordinates)] = "pixels"
    resize_factor: int = Field(Resize().factor, ge=1, le=1024)
    min_pixels: int = Field(Resize().min_pixels, ge=1, le=MAX_SIDE**2)
    max_pixels: int = Field(Resize().max_pixels, ge=1, le=10**9)

    @model_validator(mode="after")
    def _sends_the_task(self) -> Self:
        if "instruction" not in placeholders(self.system + text_of(self.user)):
            raise ValueError("neither system nor user has {instruction}, so the task would never be sent. Add it.")
        return self

    @property
    def limits(self) -> Resize:
        return Resize(self.resize_factor, self.min_pixels, self.max_pixels)

    def offered(self, apps: Apps | None = None) -> tuple[Tool, ...]:
        def filled(schema: dict[str, Any]) -> Any:
            return map_leaves(schema, lambda value: (apps or Apps()).names if value == "{apps}" else value)

        return tuple(Tool(tool.name, tool.description, filled(tool.parameters)) for tool in self.tools)

    def sent_size(self, size: Size, limits: Resize) -> Size:
        """The size at which a screenshot is sent."""
        match self.resize:
            case "smart":
                return smart_resize(size, limits)
            case int(longest) if max(size) > longest:
                return max(size[0] * longest // max(size), 1), max(size[1] * longest // max(size), 1)
            case (width, height):
                return width, height
        return size

    @cached_property
    def space(self) -> Space:
        """The space of the model's numbers, given the original screenshot."""
        if isinstance(edge := self.coordinates, int):
            return Space(str(edge), f"numbers from 0 to {edge}", lambda *_: (edge, edge))
        return self.pixels if self.coordinates == "pixels" else self._after_resizing(_SPACES[self.coordinates])

    @cached_property
    def pixels(self) -> Space:
        """The pixels of the image that is sent."""
        return self._after_resizing(spaces.PIXELS)

    def _after_resizing(self, named: Space) -> Space:
        if self.resize == "none" or named in (spaces.THOUSANDTHS, spaces.FRACTIONS):
            return named
        if named is spaces.PIXELS and self.resize in ("smart", spaces.STRETCHED_SIZE):
            return spaces.RESIZED if self.resize == "smart" else spaces.STRETCHED
        return Space("sent", "pixels of the image sent", lambda *both: named.extent(self.sent_size(*both), both[1]))


def sizes(extent: Size, sent: Size) -> dict[str, object]:
    """The placeholders for sizes. `extent` is the size in which the reply is read."""
    return {"width": extent[0], "height": extent[1], "image_width": sent[0], "image_height": sent[1]}
