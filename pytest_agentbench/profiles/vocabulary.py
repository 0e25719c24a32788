"""Turning a call as a model writes it, such as `tap(x=1, y=2)`, into an `Action`. All reply forms share these words."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from pytest_agentbench.core.pictures import Size
from pytest_agentbench.core.text import canonical, one_line
from pytest_agentbench.devices.phone import OPPOSITE, Action, Direction, InvalidAction

T = TypeVar("T")

OVERSHOOT = 1.01  # a model that aims at the edge may be a little past it
MIN_MILLISECONDS = 100  # a duration from here up is not in seconds

_ALIASES = {
    alias: name
    for name, aliases in {
        "click": "tap left_click",
        "double_tap": "double_click",
        "input_text": "type write type_name",
        "drag": "left_drag left_click_drag",
        "keyboard_enter": "enter",
        "navigate_back": "back press_back",
        "navigate_home": "home press_home",
        "system_button": "key press",
        "open_app": "open launch launch_app",
        "wait": "screenshot",
        "answer": "response",
        "status": "terminate finish finished",
    }.items()
    for alias in aliases.split()
}
_DIRECTIONS: dict[str, Direction] = {direction: direction for direction in OPPOSITE.values()}
_BUTTONS = {"back": Action("navigate_back"), "home": Action("navigate_home"), "enter": Action("keyboard_enter")}
_KEYS = {
    **{name: name for name in ("menu", "tab", "search", "clear", "volume_up", "volume_down", "app_switch")},
    **dict.fromkeys(("backspace", "delete", "del"), "del"),
}
_BUTTONS |= {name: Action("press_key", keycode=code) for name, code in _KEYS.items()}
_STATUSES: dict[str, Literal["complete", "infeasible"]] = {
    **dict.fromkeys(("success", "complete", "completed", "done"), "complete"),
    **dict.fromkeys(("failure", "failed", "fail", "infeasible"), "infeasible"),
}
_POINT_KEYS = ("box_2d", "coordinate", "point", "start_box", "element")
_START_KEYS = ("from_coord", "start", "start_point", "start_box", "start_coordinate")
_END_KEYS = ("coordinate2", "to_coord", "end", "end_point", "end_box", "end_coordinate")
_TEXT_KEYS = ("text", "message", "content", "answer")
_POINT_MARKS = re.compile(r"<[^<>]*+>|[()\[\],]")
_POSITIONS = {
    "click": ("x", "y", "clicks", "button"),
    "double_tap": ("x", "y"),
    "long_press": ("x", "y", "duration"),
    "input_text": ("text",),
    "scroll": ("direction",),
    "swipe": ("direction",),
    "system_button": ("button",),
    "open_app": ("app_name",),
    "wait": ("seconds",),
    "answer": ("text",),
    "status": ("status", "info"),
}


@dataclass(frozen=True)
class Grid:
    """Converts the numbers that a model writes to pixels of one screen."""

    screen: Size
    extent: Size  # the screen's size in the model's coordinates
    fractions: bool = False  # whether a point with both values in 0..1 is a share of the screen
    enter_after_typing: bool = True
    remarks: list[str] = field(default_factory=list)  # a sentence for each point that was off the screen

    def pixel(self, x: object, y: object) -> tuple[int, int]:
        point = (_number(x), _number(y))
        extent = (1, 1) if self.fractions and all(0 <= value <= 1 for value in point) else self.extent
        if not all(0 <= value <= OVERSHOOT * span for value, span in zip(point, extent, strict=True)):
            self.remarks.append(f"({point[0]:g}, {point[1]:g}) is off the screen, so the nearest point was used.")
        across, down = (
            min(max(round(value * side / span), 0), side - 1)
            for value, side, span in zip(point, self.screen, extent, strict=True)
        )
        return across, down


def _number(value: object) -> float:
    try:
        if isinstance(value, int | float | str) and not isinstance(value, bool) and abs(float(value)) < 1e9:
            return float(value)
    except (ValueError, OverflowError):
        pass
    raise InvalidAction("a coordinate or count is missing, or is not a number")


@dataclass(frozen=True)
class PhoneCall:
    """A call as the model wrote it, before its name and arguments are interpreted."""

    name: str
    arguments: Mapping[str, Any]
    positional: tuple[Any, ...] = ()
    source: str = ""  # as the model wrote it


@dataclass(frozen=True)
class Dialect:
    """How the calls of one reply form differ from those of the others."""

    positions: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    default_status: str | None = None
    swipe_scrolls: bool = False  # a swipe with only a direction moves the content, not from edge to edge
    finish_answers: bool = False  # the text of the call that ends the episode is the answer


def to_actions(call: PhoneCall, grid: Grid, dialect: Dialect) -> tuple[Action, ...]:
    """Convert a call to its action. If a final call also carries the answer, an `answer` action comes first."""
    action = to_action(call, grid, dialect)
    if action.goal_status and dialect.finish_answers:
        given = _named_arguments(call, dialect.positions["status"])
        if _first(given, "content", "message") not in (None, ""):
            return Action("answer", text=_text(given, "content", "message")), action
    return (action,)


def to_action(call: PhoneCall, grid: Grid, dialect: Dialect) -> Action:
    """Convert a call to one action, or raise `InvalidAction` with a message for the model."""
    name = _ALIASES.get(canonical(call.name), canonical(call.name))
    given = _named_arguments(call, dialect.positions.get(name) or _POSITIONS.get(name, ()))
    match name:
        case "click":
            if _word(given.get("button", "left")) != "left":
                raise InvalidAction("a phone has no mouse buttons")
            return Action("double_tap" if _number(given.get("clicks", 1)) >= 2 else "click", **_target(given, grid))
        case "double_tap":
            return Action(name, **_target(given, grid))
        case "long_press":
            return Action(name, **_target(given, grid), seconds=_seconds(given))
        case "input_text":
            return _typing(given, grid)
        case "scroll" if "direction" not in given and None not in _ends(given):
            return _swipe(given, grid, dialect)
        case "scroll":
            return _scroll(given, grid, _direction(given))
        case "swipe" | "drag":
            return _swipe(given, grid, dialect)
        case "keyboard_enter" | "navigate_back" | "navigate_home" | "wait":
            return Action(name)
        case "system_button":
            return _choice(
                _BUTTONS, _first(given, "button", "key", "text"), "there is no such button. Use Back, Home or Enter"
            )
        case "open_app":
            return Action("open_app", app_name=_text(given, "app_name", "text", "app"))
        case "answer":
            return Action("answer", text=_text(given, "text", "answer", "content"))
        case "status":
            status = _first(given, "status", "goal_status") or dialect.default_status
            return Action("status", goal_status=_choice(_STATUSES, status, "the status must be success or failure"))
    raise InvalidAction(f"there is no action {one_line(call.name, 40)!r}")


def _named_arguments(call: PhoneCall, positions: tuple[str, ...]) -> dict[str, Any]:
    by_position = dict(zip(positions, call.positional, strict=False))
    if len(call.positional) > len(positions) or by_position.keys() & call.arguments.keys():
        raise InvalidAction(f"the arguments do not fit {one_line(call.name, 40)}({', '.join(positions)})")
    return {name: value for name, value in {**by_position, **call.arguments}.items() if not _is_unset(name, value)}


def _is_unset(name: str, value: object) -> bool:
    """Whether the value is a filler, which models and servers give to the arguments that an action does not use."""
    if isinstance(value, str):
        return name not in _TEXT_KEYS and canonical(value) in ("", "null", "none", "[]")
    return value in (None, [], (), {})


def _first(given: Mapping[str, Any], *names: str) -> Any:
    return next((given[name] for name in names if name in given), None)


def _word(value: object) -> str:
    return canonical(value) if isinstance(value, str) else ""


def _choice(choices: Mapping[str, T], value: object, complaint: str) -> T:
    if _word(value) not in choices:
        raise InvalidAction(complaint)
    return choices[_word(value)]


def _direction(given: Mapping[str, Any]) -> Direction:
    return _choice(_DIRECTIONS, given.get("direction"), "the direction must be up, down, left or right")


def _text(given: Mapping[str, Any], *names: str) -> str:
    text = _first(given, *names)
    if type(text) in (int, float) and abs(text) < 1e30:
        return str(text)
    if not isinstance(text, str):
        raise InvalidAction(f"{names[0]} is missing, or is not a string")
    return text


def _place(value: object, grid: Grid, expected: int = 2) -> tuple[int, int]:
    """Convert a point, or a box's centre, to a pixel. Either may be given as text, such as `<point>1 2</point>`."""
    if isinstance(value, str):
        value = _POINT_MARKS.sub(" ", value).split()
    if isinstance(value, list | tuple) and len(value) == 1:
        value = value[0]
    if not isinstance(value, list | tuple) or len(value) not in (2, 4):
        raise InvalidAction(f"a list of {expected} numbers is needed")
    numbers = [_number(item) for item in value]
    return grid.pixel((numbers[0] + numbers[-2]) / 2, (numbers[1] + numbers[-1]) / 2)


def _target(given: Mapping[str, Any], grid: Grid, *, is_needed: bool = True) -> dict[str, Any]:
    """The fields of an action that say where it goes: a point, or else an element's index."""
    if "x" not in given and given.keys() & _POINT_KEYS:
        x, y = _place(_first(given, *_POINT_KEYS), grid, 4 if "box_2d" in given else 2)
    elif "x" not in given and "index" in given:
        return {"index": _number(given["index"])}
    elif is_needed or given.keys() & {"x", "y"}:
        x, y = grid.pixel(given.get("x"), given.get("y"))
    else:
        return {}
    return {"x": x, "y": y}


def _seconds(given: Mapping[str, Any]) -> float | None:
    """Read a duration written as `2`, `"2 seconds"` or `2000`. Anything else gives None, for the phone's default."""
    found = re.match(
        r"\d{1,9}(\.\d{1,9})?", one_line(repr(_first(given, "duration", "time", "seconds")), 40).strip("'")
    )
    number = float(found[0]) if found else 0
    return (number / 1000 if number >= MIN_MILLISECONDS else number) or None


def _typing(given: Mapping[str, Any], grid: Grid) -> Action:
    clear = _first(given, "override", "clear_text")
    clear = {"true": True, "false": False}.get(_word(clear), clear)
    text, enter = _text(given, "text", "message"), grid.enter_after_typing or given.get("submit") is True
    return Action("input_text", **_target(given, grid, is_needed=False), text=text, clear_text=clear, enter=enter)


def _ends(given: Mapping[str, Any]) -> tuple[Any, Any]:
    """Find where a swipe starts and ends. A plain `coordinate` is whichever of the two has no key of its own."""
    start, end = _first(given, *_START_KEYS), _first(given, *_END_KEYS)
    plain = _first(given, "coordinate", "point")
    if start is None or start == plain:
        return plain, end
    return start, plain if end is None else end


def _swipe(given: Mapping[str, Any], grid: Grid, dialect: Dialect) -> Action:
    """Convert a swipe to a drag if it has two points, or else to a scroll or to the server's edge-to-edge swipe.

    The server's swipe has left and right swapped.
    """
    start, end = _ends(given)
    if start is not None and end is not None:
        (x, y), (x2, y2) = _place(start, grid), _place(end, grid)
        return Action("drag", x, y, x2=x2, y2=y2, seconds=_seconds(given))
    finger, given = _direction(given), {**given, "coordinate": start} if start is not None else given
    if dialect.swipe_scrolls or _target(given, grid, is_needed=False):
        return _scroll(given, grid, OPPOSITE[finger])
    return Action("swipe", direction=finger if finger in ("up", "down") else OPPOSITE[finger])


def _scroll(given: Mapping[str, Any], grid: Grid, reveals: Direction) -> Action:
    """Convert a scroll. One that starts at a point becomes a drag over half the screen, like the server's own."""
    if "x" not in (target := _target(given, grid, is_needed=False)):
        return Action("scroll", direction=reveals, **target)
    across, down = {"down": (0, -1), "up": (0, 1), "right": (-1, 0), "left": (1, 0)}[reveals]
    x2, y2 = (
        min(max(target[axis] + sign * (side // 2), 0), side - 1)
        for axis, sign, side in zip("xy", (across, down), grid.screen, strict=True)
    )
    return Action("drag", **target, x2=x2, y2=y2)
