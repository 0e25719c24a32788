"""The simulated phone: its widgets and their layout, its state, and what actions do to it.

Lengths are in dp, Android's own unit. The points of actions are in pixels.
"""

import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

WIDTH, HEIGHT = 360, 800
PIXELS_PER_DP = 1.5
SIZE = (round(WIDTH * PIXELS_PER_DP), round(HEIGHT * PIXELS_PER_DP))
TOP, BOTTOM, KEYBOARD_TOP = 96, 776, 552

Box = tuple[float, float, float, float]
Handler = Callable[[], object]

_HEIGHTS = {"field": 76, "button": 72, "bubble": 56, "dial": 340, "viewfinder": 520, "shutter": 140, "text": 44}
_KEY_ROWS = ("1234567890", "qwertyuiop", "asdfghjkl", "zxcvbnm")
MAX_FIELD_CHARS = 200
HOLD_SECONDS = 0.4
_ACTION_FIELDS = {
    "action_type",
    "x",
    "y",
    "index",
    "text",
    "direction",
    "goal_status",
    "app_name",
    "keycode",
    "clear_text",
}
_SCROLL_SIGNS = {"down": 1, "up": -1}
_TYPING_KEYS = {"ENTER": "\n", "DEL": "\b", "SPACE": " "}


@dataclass(frozen=True)
class Widget:
    """One thing on the screen. Its `kind` decides its height and how it is drawn."""

    kind: str
    label: str = ""
    detail: str = ""
    on: bool = False  # switched on, ticked, focused, or sent by us
    tap: Handler | None = field(default=None, compare=False)
    hold: Handler | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Page:
    """One screen of an app: a title bar above a scrolling list of rows."""

    title: str
    rows: Sequence[Widget] = ()
    add: Widget | None = None  # the round button at the bottom
    action: Widget | None = None  # the button in the top bar

    @property
    def scroll_range(self) -> int:
        return max(0, sum(map(_height, self.rows)) + 88 - (BOTTOM - TOP))


Layout = tuple[tuple[Box, Widget], ...]  # from back to front


def in_pixels(box: Box) -> Box:
    left, top, right, bottom = (side * PIXELS_PER_DP for side in box)
    return left, top, right, bottom


def middle(box: Box) -> tuple[float, float]:
    return (box[0] + box[2]) / 2, (box[1] + box[3]) / 2


def _height(widget: Widget) -> int:
    return _HEIGHTS.get(widget.kind, 68)


def place_page(page: Page, scrolled: int, back: Handler) -> Iterator[tuple[Box, Widget]]:
    top = TOP - scrolled
    for row in page.rows:
        if top + _height(row) > TOP and top < BOTTOM:
            yield (0, top, WIDTH, top + _height(row)), row
        top += _height(row)
    yield (0, 0, WIDTH, TOP), Widget("bar", page.title)
    yield (4, 40, 52, 88), Widget("back", "Back", tap=back)
    if page.action:
        yield (268, 46, 348, 82), page.action
    if page.add:
        yield (284, 700, 340, 756), page.add


def place_icons(icons: Sequence[Widget]) -> Iterator[tuple[Box, Widget]]:
    yield (0, 0, WIDTH, HEIGHT), Widget("wallpaper")
    for number, icon in enumerate(icons):
        left, top = 12 + number % 4 * 84, 520 + number // 4 * 116
        yield (left, top, left + 84, top + 96), icon


def place_keyboard(press: Callable[[str], Handler]) -> Iterator[tuple[Box, Widget]]:
    yield (0, KEYBOARD_TOP, WIDTH, HEIGHT), Widget("keyboard")
    for row, letters in enumerate(_KEY_ROWS):
        for column, letter in enumerate(letters):
            left, top = (WIDTH - 35 * len(letters)) / 2 + 35 * column, KEYBOARD_TOP + 6 + 44 * row
            yield (left, top, left + 35, top + 44), Widget("key", letter, tap=press(letter))
    top = KEYBOARD_TOP + 6 + 44 * len(_KEY_ROWS)
    for left, right, label, key in ((5, 80, "delete", "\b"), (80, 280, "space", " "), (280, 355, "enter", "\n")):
        yield (left, top, right, top + 44), Widget("key", label, on=key != " ", tap=press(key))


@dataclass
class Todo:
    """An entry of the Tasks app."""

    title: str
    due: str
    done: bool = False


@dataclass
class Data:
    """The settings and the apps' content, on which tasks are scored."""

    switches: dict[str, bool] = field(default_factory=dict)
    build: str = "TQ3A.1"
    contacts: dict[str, str] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)
    todos: list[Todo] = field(default_factory=list)
    chats: dict[str, list[tuple[bool, str]]] = field(default_factory=dict)  # by number: (sent by us, text)
    stopwatch_running: bool = False
    photos: int = 0


@dataclass
class Visit:
    """An open page, with its scroll position and the text that has been typed into it."""

    build: Callable[["PracticePhone"], Page]
    scrolled: int = 0
    fields: dict[str, str] = field(default_factory=dict)
    focus: str | None = None


@dataclass(frozen=True)
class App:
    """An app, with the `name` that opens it and the `label` under its icon."""

    name: str
    label: str
    first_page: Callable[["PracticePhone"], Page]


class PracticePhone:
    """The phone: its data, the stack of open pages, and the actions that change them."""

    def __init__(self, apps: tuple[App, ...], data: Data) -> None:
        self.apps, self.data = apps, data
        self.app: App | None = None
        self.visits: list[Visit] = []
        self.answer = ""

    def layout(self) -> Layout:
        if not self.visits:
            icons = [Widget("icon", app.label, tap=partial(self.open_app, app.name)) for app in self.apps]
            return tuple(place_icons(icons))
        visit, page = self.visits[-1], self._page()
        placed = tuple(place_page(page, min(visit.scrolled, page.scroll_range), self.close_page))
        return placed + (tuple(place_keyboard(lambda key: partial(self.press, key))) if visit.focus else ())

    def widget_at(self, x: float, y: float) -> Widget | None:
        x, y = x / PIXELS_PER_DP, y / PIXELS_PER_DP
        for (left, top, right, bottom), widget in reversed(self.layout()):
            if left <= x < right and top <= y < bottom:
                return widget
        return None

    def elements(self) -> list[tuple[Box, Widget]]:
        """The widgets that have a label and are not covered at their centre, each with its box in pixels."""
        boxes = [(in_pixels(box), one) for box, one in self.layout() if one.label]
        return [(box, one) for box, one in boxes if self.widget_at(*middle(box)) == one]

    def perform(self, body: dict[str, Any]) -> None:
        """Carry out a body of /execute_action, and fail where AndroidWorld's server does."""
        if body.keys() - _ACTION_FIELDS or body.get("direction") not in (None, "up", "down", "left", "right"):
            raise ValueError("not an action")
        kind, direction = body.get("action_type"), _SCROLL_SIGNS.get(body.get("direction", ""), 0)
        if body.get("index") is not None:
            x, y = middle(dict(enumerate(self.elements()))[int(body["index"])][0])
            body = body | {"x": x, "y": y}
        match kind:
            case "click" | "double_tap" | "long_press":
                for _ in range(2 if kind == "double_tap" else 1):
                    self.touch(int(body["x"]), int(body["y"]), hold=kind == "long_press")
            case "scroll":
                self.scroll(direction * HEIGHT // 2)
            case "swipe":
                self.scroll(-direction * HEIGHT)
            case "input_text" if body.get("text"):
                self._type_at(body, enter=True)
            case "keyboard_enter":
                self.press("\n")
            case "navigate_back":
                self.back()
            case "navigate_home":
                self.home()
            case "open_app" if body.get("app_name"):
                self.open_app(body["app_name"])
            case "answer":
                self.answer = str(body.get("text") or "")
                if self.answer.count('"') % 2:
                    raise ValueError("the real server stores the answer, and then fails to quote it for a shell")
            case "status" | "wait" | "unknown" | "input_text":
                pass
            case _:
                raise ValueError("not an action")

    def gesture(self, body: dict[str, Any]) -> None:
        """Carry out a request to the server extension's gesture route."""
        match body["action_type"]:
            case "drag":
                self.drag(body["x"], body["y"], body["x2"], body["y2"])
            case "long_press":
                self.touch(body["x"], body["y"], hold=body["seconds"] >= HOLD_SECONDS)
            case "press_key":
                self.press_key(body["keycode"])
            case "input_text":
                self._type_at(body, enter=False)
            case _:
                raise ValueError("not a gesture")

    def drag(self, x: float, y: float, x2: float, y2: float) -> None:
        """Scroll the page by the distance that the finger moves. A drag that goes nowhere is a long press."""
        if (x, y) == (x2, y2):
            self.touch(x, y, hold=True)
        self.scroll(round((y - y2) / PIXELS_PER_DP))

    def press_key(self, keycode: str) -> None:
        key = keycode.removeprefix("KEYCODE_")
        if key in _TYPING_KEYS:
            self.press(_TYPING_KEYS[key])
        elif key in ("BACK", "HOME"):
            self.back() if key == "BACK" else self.home()

    def touch(self, x: float, y: float, *, hold: bool = False) -> None:
        widget = self.widget_at(x, y)
        if widget and (handler := (hold and widget.hold) or widget.tap):
            handler()

    def scroll(self, distance: int) -> None:
        if self.visits:
            visit, most = self.visits[-1], self._page().scroll_range
            visit.scrolled = min(max(min(visit.scrolled, most) + distance, 0), most)

    def type(self, text: str, *, clear: bool = False, enter: bool = True) -> None:
        """Type as adb does: accents and other non-ASCII are dropped."""
        if clear and self.visits and (focus := self.visits[-1].focus):
            self.visits[-1].fields[focus] = ""
        for key in unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode():
            self.press(key)
        if enter:
            self.press("\n")

    def press(self, key: str) -> None:
        if not self.visits or (visit := self.visits[-1]).focus is None:
            return
        if key == "\n":
            self._enter(visit)
        else:
            text = visit.fields.get(visit.focus, "")
            visit.fields[visit.focus] = text[:-1] if key == "\b" else (text + key)[:MAX_FIELD_CHARS]

    def back(self) -> None:
        if self.visits and self.visits[-1].focus:
            self.visits[-1].focus = None
        else:
            self.close_page()

    def home(self) -> None:
        self.app, self.visits = None, []

    def open_app(self, name: str) -> None:
        if app := next((app for app in self.apps if app.name.lower() == name.lower()), None):
            self.app, self.visits = app, [Visit(app.first_page)]

    def open_page(self, build: Callable[["PracticePhone"], Page]) -> None:
        self.visits.append(Visit(build))

    def close_page(self) -> None:
        del self.visits[-1:]
        if not self.visits:
            self.home()

    def field(self, label: str) -> Widget:
        visit = self.visits[-1]
        focus = partial(setattr, visit, "focus", label)
        return Widget("field", label, visit.fields.get(label, ""), on=visit.focus == label, tap=focus)

    def typed(self, label: str) -> str:
        return self.visits[-1].fields.get(label, "").strip()

    def _type_at(self, body: dict[str, Any], *, enter: bool) -> None:
        if body.get("x") is not None:
            self.touch(int(body["x"]), int(body["y"]))
        self.type(body["text"], clear=bool(body.get("clear_text")), enter=enter)

    def _page(self) -> Page:
        return self.visits[-1].build(self)

    def _enter(self, visit: Visit) -> None:
        labels = [row.label for row in self._page().rows if row.kind == "field"]
        following = labels[labels.index(visit.focus) + 1 :] if visit.focus in labels else []
        visit.focus = following[0] if following else None
