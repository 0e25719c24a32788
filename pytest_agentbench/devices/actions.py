"""What can be done to a phone. The server answers a bad action with a bare 500, so each is checked here first."""

import re
from dataclasses import dataclass, fields
from typing import Any, Literal, get_args

from pytest_agentbench.core.trajectory import Mark

MAX_ACTIONS_PER_STEP = 20
MAX_TEXT_CHARS = 10_000
MAX_GESTURE_SECONDS = 30
DRAG_SECONDS = 0.5

_Touch = Literal["click", "double_tap", "long_press"]
_WithoutArguments = Literal["keyboard_enter", "navigate_back", "navigate_home", "wait"]
_Others = Literal["scroll", "swipe", "drag", "input_text", "press_key", "open_app", "answer", "status"]
ActionType = Literal[_Touch, _WithoutArguments, _Others]
Direction = Literal["up", "down", "left", "right"]
Size = tuple[int, int]

OPPOSITE: dict[str, Direction] = {"up": "down", "down": "up", "left": "right", "right": "left"}
# Each type's forms. A form lists its fields, with a question mark after those that may be left out.
_FORMS: dict[str, tuple[str, ...]] = {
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
_TYPES: dict[str, type] = {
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
    seconds: float | None = None  # that a drag or a long press lasts
    hold: bool | None = None  # a drag picks up what it starts on, with a long press
    keycode: str | None = None
    enter: bool | None = None  # false: no Enter follows the text

    def __post_init__(self) -> None:
        self._check_form()
        for name, value in self.arguments.items():
            object.__setattr__(self, name, _of_its_type(name, value))
        for name, value in self._tidied().items():
            object.__setattr__(self, name, value)
        if problem := next((problem for problem, holds in self._problems().items() if holds), None):
            raise InvalidAction(problem)

    def _check_form(self) -> None:
        if not (forms := _FORMS.get(self.action_type)):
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
        """The points that it names."""
        return [(x, y) for x, y in ((self.x, self.y), (self.x2, self.y2)) if x is not None and y is not None]

    def marks(self, screen: Size, picture: Size) -> list[Mark]:
        """Where the finger goes, on a `picture` of the screen that may be smaller than it."""
        fixed = () if self.index else _DRAGS.get((self.action_type, self.direction or ""), ())
        shares = [(x / screen[0], y / screen[1]) for x, y in self.path] or fixed
        points = [[round(x * picture[0], 1), round(y * picture[1], 1)] for x, y in shares]
        return [Mark(kind="drag" if points[1:] else "click", points=points)] if points else []


def _of_its_type(name: str, value: Any) -> Any:
    """The value as the field's own type. Any kind of number will do, such as NumPy's, if nothing is lost."""
    kind, value = _TYPES[name], value.item() if getattr(value, "ndim", None) == 0 else value
    if kind in (int, float) and isinstance(value, int | float) and not isinstance(value, bool):
        if abs(value) < 1e9 and kind(value) == value:
            return kind(value)
        raise InvalidAction(f"{name} must be a {'whole ' * (kind is int)}number that fits a phone")
    if not isinstance(value, kind) or (kind is int and isinstance(value, bool)):
        raise InvalidAction(f"{name} must be of type {kind.__name__}, not {type(value).__name__}")
    return value
