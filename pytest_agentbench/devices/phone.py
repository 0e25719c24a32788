"""`Phone`, the `Action`s that it takes, and fitting an agent's action to what the phone can do.

The server answers a bad action with a bare 500, so every action is checked when it is created.
"""

import csv
import functools
import re
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from enum import Enum, auto
from typing import Any, Literal, Protocol, get_args

from pytest_agentbench.core.bundled import FIXTURES
from pytest_agentbench.core.pictures import Size
from pytest_agentbench.core.text import one_line
from pytest_agentbench.core.trajectory import Mark
from pytest_agentbench.devices.screenshot import Screenshot

MAX_ACTIONS_PER_STEP = 20
MAX_TEXT_CHARS = 10_000
MAX_GESTURE_SECONDS = 30
DRAG_SECONDS = 0.5
SCROLL_SECONDS = 0.3  # Android's default for a swipe, which the server's own scroll takes
SHADE_EDGE = 0.03  # a pull that starts within this share of the top opens the notification shade

_Touch = Literal["click", "double_tap", "long_press"]
_WithoutArguments = Literal["keyboard_enter", "navigate_back", "navigate_home", "wait"]
_Others = Literal["scroll", "swipe", "drag", "input_text", "press_key", "open_app", "answer", "status"]
ActionType = Literal[_Touch, _WithoutArguments, _Others]
Direction = Literal["up", "down", "left", "right"]

OPPOSITE: dict[str, Direction] = {"up": "down", "down": "up", "left": "right", "right": "left"}
# The combinations of fields that each type of action takes. A question mark follows an optional field.
_FIELDS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(get_args(_WithoutArguments), ("",)),
    **dict.fromkeys(("click", "double_tap"), ("x y", "index")),
    "long_press": ("x y seconds?", "index seconds?"),
    "scroll": ("direction index?",),
    "swipe": ("direction",),
    "drag": ("x y x2 y2 seconds? hold?",),
    "input_text": ("text index? clear_text? enter?", "text x y clear_text? enter?"),
    "press_key": ("keycode",),
    "open_app": ("app_name",),
    "answer": ("text",),
    "status": ("goal_status",),
}
_FIELD_TYPES: dict[str, type] = {
    **dict.fromkeys(("x", "y", "x2", "y2", "index"), int),
    **dict.fromkeys(("text", "direction", "app_name", "goal_status", "keycode"), str),
    **dict.fromkeys(("clear_text", "enter", "hold"), bool),
    "seconds": float,
}
# Where the server's finger starts and ends, as shares of the screen.
_DRAGS = {
    ("scroll", "down"): ((0.5, 0.5), (0.5, 0.0)),
    ("scroll", "up"): ((0.5, 0.5), (0.5, 1.0)),
    ("scroll", "right"): ((0.5, 0.5), (0.0, 0.5)),
    ("scroll", "left"): ((0.5, 0.5), (1.0, 0.5)),
    ("swipe", "down"): ((0.5, 0.0), (0.5, 1.0)),
    ("swipe", "up"): ((0.5, 1.0), (0.5, 0.0)),
    ("swipe", "left"): ((0.0, 0.5), (1.0, 0.5)),
    ("swipe", "right"): ((1.0, 0.5), (0.0, 0.5)),
}
_PACKAGE = re.compile(r"[A-Za-z]\w*+(?:\.[A-Za-z]\w*+)++", re.ASCII)


class InvalidAction(ValueError):
    """An action that cannot be sent. The message is written for the model that asked for it."""


@dataclass(frozen=True)
class Action:
    """One thing to do, in the server's terms. Points are pixels of the screenshot, and `index` names an element."""

    action_type: ActionType
    x: int | None = None
    y: int | None = None
    text: str | None = None
    direction: Direction | None = None
    app_name: str | None = None
    goal_status: Literal["complete", "infeasible"] | None = None
    clear_text: bool | None = None
    index: int | None = None
    x2: int | None = None  # where a drag ends
    y2: int | None = None
    seconds: float | None = None  # how long a drag or a long press lasts
    hold: bool | None = None  # a drag picks up what it starts on, with a long press
    keycode: str | None = None
    enter: bool | None = None  # false: no Enter follows the text

    def __post_init__(self) -> None:
        self._check_fields()
        for name, value in self.arguments.items():
            object.__setattr__(self, name, _as_field_type(name, value))
        for name, value in self._tidied().items():
            object.__setattr__(self, name, value)
        if problem := next((problem for problem, holds in self._problems().items() if holds), None):
            raise InvalidAction(problem)

    def _check_fields(self) -> None:
        if not (forms := _FIELDS.get(self.action_type)):
            raise InvalidAction(f"there is no action {self.action_type!r}")
        required = [[name for name in form.split() if not name.endswith("?")] for form in forms]
        allowed = [set(form.replace("?", "").split()) for form in forms]
        if not any(set(least) <= self.arguments.keys() <= most for least, most in zip(required, allowed, strict=True)):
            wanted = ", or ".join(" and ".join(names) for names in required)
            raise InvalidAction(f"{self.action_type} takes {wanted or 'no arguments'}")

    def _tidied(self) -> dict[str, Any]:
        return {
            "app_name": self.app_name and " ".join(re.findall(r"\w[\w.-]*", self.app_name)),  # it goes in a shell line
            "keycode": self.keycode and "KEYCODE_" + self.keycode.upper().removeprefix("KEYCODE_"),
            "seconds": DRAG_SECONDS if self.action_type == "drag" and self.seconds is None else self.seconds,
            "enter": False if self.enter is False else None,
        }

    def _problems(self) -> dict[str, bool]:
        is_key = self.keycode is None or re.fullmatch(r"KEYCODE_[A-Z0-9_]{1,40}", self.keycode)
        lasts = self.seconds is None or 0 < self.seconds <= MAX_GESTURE_SECONDS
        return {
            "the direction must be up, down, left or right": self.direction not in (None, *OPPOSITE),
            "goal_status must be complete or infeasible": self.goal_status not in (None, "complete", "infeasible"),
            f"the text is over the limit of {MAX_TEXT_CHARS:,} characters": len(self.text or "") > MAX_TEXT_CHARS,
            "there is no text to type": self.action_type == "input_text" and not self.text,
            "the app has no name": self.app_name == "",
            "the keycode must be one of Android's, such as KEYCODE_DEL": not is_key,
            f"seconds must be above 0, and {MAX_GESTURE_SECONDS} at most": not lasts,
            "the swipe ends where it starts": self.action_type == "drag" and self.path[0] == self.path[1],
        }

    @property
    def arguments(self) -> dict[str, Any]:
        return {field.name: value for field in fields(self)[1:] if (value := getattr(self, field.name)) is not None}

    @property
    def body(self) -> dict[str, Any]:
        return {"action_type": self.action_type, **self.arguments}

    @property
    def needs_extension(self) -> bool:
        return bool(self.arguments.keys() & {"seconds", "keycode", "enter"})

    @property
    def path(self) -> list[tuple[int, int]]:
        """The points at which the finger starts and, for a drag, ends."""
        return [(x, y) for x, y in ((self.x, self.y), (self.x2, self.y2)) if x is not None and y is not None]

    def marks(self, screen: Size, picture: Size) -> list[Mark]:
        """Mark where the finger goes, for the report's `picture` of the screen, which may be smaller than it."""
        fixed = () if self.index else _DRAGS.get((self.action_type, self.direction or ""), ())
        shares = [(x / screen[0], y / screen[1]) for x, y in self.path] or fixed
        points = [[round(x * picture[0], 1), round(y * picture[1], 1)] for x, y in shares]
        return [Mark(kind="drag" if points[1:] else "click", points=points)] if points else []


def _as_field_type(name: str, value: Any) -> Any:
    """Convert a value to its field's type. Any kind of number will do, such as NumPy's, if nothing is lost."""
    kind, value = _FIELD_TYPES[name], value.item() if getattr(value, "ndim", None) == 0 else value
    if kind in (int, float) and isinstance(value, int | float) and not isinstance(value, bool):
        if abs(value) < 1e9 and kind(value) == value:
            return kind(value)
        raise InvalidAction(f"{name} must be a {'whole number' if kind is int else 'number'} that fits a phone")
    if not isinstance(value, kind) or (kind is int and isinstance(value, bool)):
        raise InvalidAction(f"{name} must be of type {kind.__name__}, not {type(value).__name__}")
    return value


class Outcome(Enum):
    """What came of sending an action to a phone."""

    DONE = auto()
    REFUSED = auto()  # the phone works, but reported an error for this action
    UNKNOWN = auto()  # the server's answer was lost, so the action may or may not have happened


class Phone(Protocol):
    """A screen to look at and act on. Both methods wait out an outage, and raise `InfraError` if the phone is lost."""

    name: str

    def screenshot(self) -> Screenshot: ...

    def perform(self, action: Action) -> Outcome:
        """Carry out the action, which has its effect once at most."""


class CommandFailed(Exception):
    """An adb command failed on a phone that works, or its answer was lost."""

    def __init__(self, message: str, *, may_have_run: bool = False) -> None:
        super().__init__(message)
        self.may_have_run = may_have_run


# Apps


@functools.cache
def bundled_table(name: str) -> list[dict[str, str]]:
    with (FIXTURES / "androidworld" / name).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


class Apps:
    """The apps that an agent can open: AndroidWorld's, and the user's `own`, which map names to packages."""

    def __init__(self, own: Mapping[str, str] | None = None) -> None:
        listed, own = bundled_table("apps.csv"), own or {}
        self.names = list(dict.fromkeys([*(app["name"] for app in listed), *own]))
        self.own = {name.lower(): package for name, package in own.items()}
        self._by_package = {app["package"]: app["name"] for app in listed}
        spellings = [
            (one, app["name"]) for app in listed for one in (app["name"], *app["accepted_prefixes"].split(";"))
        ]
        self._by_words = {_words(spelling): sent for spelling, sent in [*spellings, *own.items()]}

    def resolve(self, wanted: str) -> str | None:
        """Find the listed name or well-formed package that `wanted` means, or return None.

        The server would run any other name as a package, or open the first app whose name it starts with.
        """
        if _PACKAGE.fullmatch(wanted := wanted.strip()):
            return self._by_package.get(wanted, wanted)
        if not (words := _words(wanted)):
            return None
        near = {sent for known, sent in self._by_words.items() if known and (words < known or known < words)}
        return self._by_words.get(words) or (near.pop() if len(near) == 1 else None)


def own_apps(given: dict[str, str] | None) -> dict[str, str] | None:
    """Validate the `apps` parameter."""
    apps = {name.strip(): package.strip() for name, package in (given or {}).items()}
    if bad := [name for name, package in apps.items() if not (_words(name) and _PACKAGE.fullmatch(package))]:
        raise ValueError(f"{bad[0]!r} must be an app's name with its package, as in {{Notes: com.example.notes}}.")
    return apps or None


def _words(name: str) -> frozenset[str]:
    # Every app could be "the Google ... app", so these words tell none from another.
    return frozenset(re.findall(r"[^\W_]+", name.lower())) - {"the", "google", "app"}


_PLAIN_KEYS = {
    "KEYCODE_ENTER": Action("keyboard_enter"),
    "KEYCODE_BACK": Action("navigate_back"),
    "KEYCODE_HOME": Action("navigate_home"),
}


# Fitting an action to the phone: it is done as asked, or the agent is told what was done instead


def resolve_target(action: Action, apps: Apps, screen: Callable[[], Screenshot]) -> Action:
    """Replace an element's index with pixels, and an app's name with the server's. Raises `InvalidAction`."""
    if action.app_name is not None:
        if not (name := apps.resolve(action.app_name)):
            raise InvalidAction(f"no app is called {one_line(action.app_name, 60)!r}. Apps: {', '.join(apps.names)}")
        return replace(action, app_name=name)
    if action.index is None:
        return action
    seen = screen()
    if not (box := next((one.box_on(seen.size) for one in seen.elements if one.index == action.index), None)):
        raise InvalidAction(f"there is no element {action.index} on the screen")
    left, top, right, bottom = box
    x, y = (left + right) // 2, (top + bottom) // 2
    if not action.direction:
        return replace(action, x=x, y=y, index=None)
    x2, y2 = {"down": (x, top), "up": (x, bottom - 1), "right": (left, y), "left": (right - 1, y)}[action.direction]
    return Action("drag", x, y, x2=x2, y2=y2, seconds=SCROLL_SECONDS)


def fit_to_plain_server(action: Action, screen: Callable[[], Size]) -> tuple[Action, str]:
    """Return the nearest action that a server without the extension can do, and a sentence on any difference."""
    if not action.needs_extension:
        return action, ""
    if action.action_type == "drag":
        return _scroll_for_drag(action, screen())
    if action.action_type == "long_press":
        remark = "" if action.seconds == 1 else "This phone held the touch for 1 s instead."
        return replace(action, seconds=None), remark
    if action.action_type == "input_text":
        return replace(action, enter=None), "This phone pressed Enter after the text, as it always does."
    if action.keycode not in _PLAIN_KEYS:
        raise InvalidAction("this phone has only the keys Back, Home and Enter")
    return _PLAIN_KEYS[action.keycode], ""


def _scroll_for_drag(drag: Action, screen: Size) -> tuple[Action, str]:
    (x, y), (x2, y2) = drag.path
    sideways: Direction = "right" if x2 > x else "left"
    finger: Direction = sideways if abs(x2 - x) > abs(y2 - y) else "down" if y2 > y else "up"
    told = f"This phone cannot drag between two points. It moved the finger {finger} from"
    if finger == "down" and y <= SHADE_EDGE * screen[1]:
        return Action("swipe", direction="down"), f"{told} the middle of the top edge instead."
    return Action("scroll", direction=OPPOSITE[finger]), f"{told} the centre of the screen to its edge instead."


def off_screen_remark(action: Action, screen: Size) -> str:
    """A sentence for the agent if one of the action's points is off the screen."""
    outside = [(x, y) for x, y in action.path if not (0 <= x <= screen[0] and 0 <= y <= screen[1])]
    return f"The point {outside[0]} is off the screen, which is {screen[0]}x{screen[1]} pixels." if outside else ""


def non_ascii_remark(action: Action) -> str:
    """A sentence for the agent if adb cannot type the action's text as it is."""
    if action.action_type != "input_text" or (text := action.text or "").isascii():
        return ""
    typed = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return f"This phone has only ASCII, and typed {one_line(typed, 200)!r} instead."
