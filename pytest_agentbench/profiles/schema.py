"""What a profile's YAML file can say: coordinate spaces, message templates, and its grounding and phone sections."""

import functools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from pytest_agentbench.core.errors import InfraError
from pytest_agentbench.core.files import map_leaves
from pytest_agentbench.core.pictures import Size
from pytest_agentbench.core.sections import Params, ProtocolName
from pytest_agentbench.core.settings import Names, Settings, as_switch
from pytest_agentbench.core.text import canonical, suggest
from pytest_agentbench.devices.phone import Apps
from pytest_agentbench.models.client import WIRES
from pytest_agentbench.models.messages import Image, Part, Tool
from pytest_agentbench.profiles.reply_forms import FORMS

Point = tuple[float, float]

REFUSAL: Point = (-1.0, -1.0)
STRETCHED_SIZE = (1280, 720)
MAX_ASPECT_RATIO = 200
MAX_SIDE = 8192
REFUSAL_HINT = (
    "If the screenshot has no such element, or the instruction cannot be carried out, use the point (-1, -1)."
)
MAX_IMAGES = 100  # what Anthropic takes in one request
PLAIN_DRAGS = "Nothing can be dragged to an exact place, and no duration can be set."
REAL_DRAGS = "A swipe between two points moves the finger exactly so, and can drag a slider."
IMAGE = "{image}"
_PLACEHOLDER = re.compile(r"\{(\w++)\}")


# Coordinate spaces: how a model's numbers become pixels of the original screenshot


def is_refusal(point: Point) -> bool:
    return point[0] < 0 and point[1] < 0


class Resize(NamedTuple):
    """The limits within which a model's server resizes an image before the model sees it."""

    factor: int = 28
    min_pixels: int = 3136
    max_pixels: int = 2_109_744


@functools.lru_cache
def smart_resize(size: Size, resize: Resize) -> Size:
    """The size that a Qwen-style server gives an image: sides that are multiples of `factor`, within the limits."""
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
    """A coordinate system in which a model gives points, such as pixels or thousandths of the image."""

    name: str
    description: str
    extent: Callable[[Size, Resize], Size]  # the coordinates of the image's far corner
    max_pixels: int | None = None  # set for a variant of `RESIZED` that has its own pixel limit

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
_NAMED_SPACES = {space.name: space for space in (PIXELS, THOUSANDTHS, FRACTIONS, RESIZED)}  # values of `coordinates`


def _resized_to(limit: int) -> Space:
    def extent(size: Size, resize: Resize) -> Size:
        return smart_resize(size, resize._replace(max_pixels=limit))

    return Space(f"resized_{limit}", f"resized pixels with max_pixels={limit}", extent, limit)


# The spaces to try when a profile does not fit the replies. The pixel limits are those that servers commonly have.
GUESSES = (*SPACES, *(_resized_to(patches * 28 * 28) for patches in (1280, 2691, 5120, 16384)))


# Message templates, in which a name in braces stands for a value or for the image


def split(given: object, *, needs_image: bool = True) -> tuple[str, ...]:
    """Split a template, given as a text or a list of texts, into its parts. `{image}` becomes a part of its own."""
    texts: Sequence[Any] = given if isinstance(given, list | tuple) else [given]
    if not all(isinstance(text, str) for text in texts):
        raise ValueError("it must be a text or a list of texts. Put quotes around a text that starts with {.")
    parts = tuple(part for text in texts for part in re.split(r"(\{image\})", text) if part.strip())
    if parts.count(IMAGE) > 1 or (needs_image and IMAGE not in parts):
        raise ValueError("it must have {image} once. Put that where the screenshot goes.")
    return parts


Template = Annotated[tuple[str, ...], BeforeValidator(split)]


def text_of(template: Sequence[str]) -> str:
    return "\n\n".join(part for part in template if part != IMAGE)


def with_paragraph(template: Sequence[str], paragraph: str) -> tuple[str, ...]:
    """Add a paragraph to the template's first text."""
    first = next((index for index, part in enumerate(template) if part != IMAGE), None)
    if first is None:
        return paragraph, *template
    return *template[:first], f"{template[first]}\n\n{paragraph}", *template[first + 1 :]


def placeholders(text: str) -> set[str]:
    return set(_PLACEHOLDER.findall(text))


def fill(text: str, values: Mapping[str, object]) -> str:
    """Fill in the placeholders in one pass, so that other braces, and those in the values, stay as they are."""
    return _PLACEHOLDER.sub(lambda found: str(values.get(found[1], found[0])), text)


def render(template: Sequence[str], values: Mapping[str, object], images: Sequence[Image]) -> list[Part]:
    """Turn a template into a message's parts, with the placeholders filled in and `images` in place of `{image}`."""
    parts: list[Part] = []
    for part in template:
        parts += images if part == IMAGE else [fill(part, values)]
    return [part for part in parts if part]  # some servers refuse ""


# The keys that both sections have


def _is_side(value: object) -> bool:
    return type(value) is int and 1 <= value <= MAX_SIDE


def _word_or_number(given: object) -> object:
    return (int(given) if given.isdecimal() else canonical(given)) if isinstance(given, str) else given


def _coordinates(given: object) -> object:
    if _is_side(value := _word_or_number(given)) or value in tuple(_NAMED_SPACES):
        return value
    raise ValueError(f"it must be a space, or the number at the far edge. {suggest(str(given), _NAMED_SPACES)}")


def _resize(given: object) -> object:
    if isinstance(given, list | tuple) and len(given) == 2 and all(map(_is_side, given)):
        return tuple(given)
    if _is_side(value := _word_or_number(given)) or value in ("none", "smart", "claude"):
        return value
    raise ValueError(f"it must be none, smart, claude, the longest side or [width, height], up to {MAX_SIDE}.")


class ToolEntry(Settings):
    """A tool as a profile declares it."""

    name: str = Field(min_length=1)
    description: str = ""
    parameters: dict[str, Any] = Field({"type": "object", "properties": {}})


def _unwrapped(given: object) -> object:
    """Accept a tool as vendors publish it, inside `{"type": "function", "function": ...}`."""
    return given.get("function", given) if isinstance(given, Mapping) else given


def _without_image(text: str) -> str:
    if IMAGE in text:
        raise ValueError("it cannot hold the image. Move {image} to user.")
    return text


class Section(Settings):
    """The keys that both sections of a profile have: the prompt, the tools, the image's size and the coordinates."""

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
    def _require_instruction(self) -> Self:
        if "instruction" not in placeholders(self.system + text_of(self.user)):
            raise ValueError("neither system nor user has {instruction}, so the task would never be sent. Add it.")
        return self

    @property
    def limits(self) -> Resize:
        return Resize(self.resize_factor, self.min_pixels, self.max_pixels)

    def offered(self, apps: Apps | None = None) -> tuple[Tool, ...]:
        """The tools for a request, with the list of app names wherever a schema says `{apps}`."""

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
        """The coordinate space of the model's replies, measured against the original screenshot."""
        if isinstance(edge := self.coordinates, int):
            return Space(str(edge), f"numbers from 0 to {edge}", lambda *_: (edge, edge))
        return self.pixels if self.coordinates == "pixels" else self._after_resizing(_NAMED_SPACES[self.coordinates])

    @cached_property
    def pixels(self) -> Space:
        """The coordinate space whose units are the pixels of the image that is sent."""
        return self._after_resizing(PIXELS)

    def _after_resizing(self, named: Space) -> Space:
        if self.resize == "none" or named in (THOUSANDTHS, FRACTIONS):
            return named
        if named is PIXELS and self.resize in ("smart", STRETCHED_SIZE):
            return RESIZED if self.resize == "smart" else STRETCHED
        return Space("sent", "pixels of the image sent", lambda *both: named.extent(self.sent_size(*both), both[1]))


def sizes(extent: Size, sent: Size) -> dict[str, object]:
    """The values of the size placeholders. `extent` is the image's size in the model's own coordinates."""
    return {"width": extent[0], "height": extent[1], "image_width": sent[0], "image_height": sent[1]}


# The grounding section


def _pattern(text: str) -> str:
    try:
        re.compile(text)
    except (re.error, RecursionError, OverflowError) as problem:
        raise ValueError(f"it is not a regular expression: {problem}. Correct it.") from None
    return text


def _not_a_switch(given: object) -> object:
    if isinstance(as_switch(given), bool):
        raise ValueError("it lists the keys of a reply whose value has y first. Give them, as in [point, box_2d].")
    return given


class Profile(Section):
    """The `grounding` section of a profile: how a model is asked where to click."""

    pixels_above: float | None = Field(None, gt=0)  # one larger value shows that the whole answer is in pixels
    y_first: Annotated[Names, BeforeValidator(_not_a_switch)] = Field([])  # point keys whose value is y, x
    answer_after: Annotated[str, AfterValidator(_pattern)] = ""  # patterns between which the answer lies
    answer_before: Annotated[str, AfterValidator(_pattern)] = ""

    @model_validator(mode="after")
    def _refuse_claude_resize(self) -> Self:
        if self.resize == "claude":  # it depends on the model's name, and stored replies are read without one
            raise ValueError("resize: claude is for the phone. Give the longest side, or [width, height].")
        return self

    def space_of(self, points: Sequence[Point]) -> Space:
        values = [abs(value) for point in points if not is_refusal(point) for value in point]
        return self.pixels if self.pixels_above and max(values, default=0) > self.pixels_above else self.space


# The phone section


def _form(name: str) -> str:
    if canonical(name) not in FORMS:
        raise ValueError(f"there is no reply form {name!r}. {suggest(name, FORMS)}")
    return canonical(name)


class History(Settings):
    """How a request presents the earlier steps, and how many steps and screenshots it includes."""

    form: Literal["lines", "turns", "conversation"] = "lines"
    steps: int | None = Field(None, ge=0, le=1000)
    images: int | None = Field(None, ge=1, le=MAX_IMAGES)  # in one request, with the current one


class PhoneProfile(Section):
    """The `phone` section of a profile: how a model is asked for its next action."""

    user: Annotated[tuple[str, ...], BeforeValidator(partial(split, needs_image=False))] = (IMAGE, "{instruction}")
    protocol: ProtocolName = "openai-chat"
    params: Params = Field({})  # the request's fields, unless the user gives others
    reply: Annotated[str, AfterValidator(_form)] = "action_tags"
    fractions: bool = False  # a point with both values from 0 to 1 is a share of the screen
    marks: bool = False  # the screenshot has each element outlined and numbered
    enter_after_typing: bool = True
    history: History = Field(default_factory=History)
    next: Template = ("{result}", IMAGE)  # each user message after the first

    @model_validator(mode="after")
    def _check_keys_agree(self) -> Self:
        if self.reply == "tool_calls" and not self.tools:
            raise ValueError("reply: tool_calls needs tools. Add them, or name another reply form.")
        if self.tools and self.reply not in ("tool_calls", "mobile_use"):
            raise ValueError(f"reply: {self.reply} reads no tool calls. Leave out tools, or name tool_calls.")
        has_history = "history" in placeholders(self.system + text_of(self.user))
        if self.history.form == "lines" and self.history.steps != 0 and not has_history:
            raise ValueError("earlier steps would never be sent. Put {history} in user, or set history.steps to 0.")
        if (
            self.history.form != "lines"
            and self.lists_elements
            and "elements" not in placeholders(self.system + text_of(self.next))
        ):
            raise ValueError("only the first screen's elements would be sent. Put {elements} in next too.")
        return self

    @model_validator(mode="after")
    def _refuse_reserved_params(self) -> Self:
        """Refuse the same fields as `model.params` does, except `tool_choice`, since a profile declares the tools."""
        if ours := sorted(self.params.keys() & WIRES[self.protocol].RESERVED - {"tool_choice"}):
            raise ValueError(f"params cannot set {ours[0]}, which the harness writes itself. Leave it out.")
        return self

    @property
    def sends_goal_alone(self) -> bool:
        """Whether `user` is a message of its own, so that even the first screenshot goes in `next`."""
        return IMAGE not in self.user

    @property
    def lists_elements(self) -> bool:
        return "elements" in placeholders(self.system + text_of(self.user) + text_of(self.next))

    @property
    def needs_extension(self) -> bool:
        return self.marks or self.lists_elements or not self.enter_after_typing

    @property
    def prompt(self) -> str:
        """The text whose hash a run records: the system prompt, or else the fixed paragraphs of the user message."""
        system, user = (fill(text, {"drags": PLAIN_DRAGS}) for text in (self.system, text_of(self.user)))
        return system or "\n\n".join(text for text in user.split("\n\n") if not placeholders(text))
