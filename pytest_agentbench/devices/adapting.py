"""Fitting an agent's action to the phone: it is done as asked, or the agent is told what was done instead."""

import unicodedata
from collections.abc import Callable
from dataclasses import replace

from pytest_agentbench.core.text import one_line
from pytest_agentbench.devices.actions import OPPOSITE, Action, Direction, InvalidAction, Size
from pytest_agentbench.devices.apps import Apps
from pytest_agentbench.devices.screenshot import Screenshot

SHADE_EDGE = 0.03  # a pull that starts this near the top opens the notification shade
SCROLL_SECONDS = 0.3  # Android's default for a swipe, which the server's own scroll takes
_PLAIN_KEYS = {
    "KEYCODE_ENTER": Action("keyboard_enter"),
    "KEYCODE_BACK": Action("navigate_back"),
    "KEYCODE_HOME": Action("navigate_home"),
}


def aimed(action: Action, apps: Apps, screen: Callable[[], Screenshot]) -> Action:
    """The action with pixels for its element's index, and the server's name for its app. Raises `InvalidAction`."""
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


def nearest_plain(action: Action, screen: Callable[[], Size]) -> tuple[Action, str]:
    """What a server without the extension does in the action's place, and a sentence on that if it differs."""
    if not action.needs_extension:
        return action, ""
    if action.action_type == "drag":
        return _from_a_fixed_point(action, screen())
    if action.action_type == "long_press":
        return replace(
            action, seconds=None
        ), "" if action.seconds == 1 else "This phone held the touch for 1 s instead."
    if action.action_type == "input_text":
        return replace(action, enter=None), "This phone pressed Enter after the text, as it always does."
    if action.keycode not in _PLAIN_KEYS:
        raise InvalidAction("this phone has only the keys Back, Home and Enter")
    return _PLAIN_KEYS[action.keycode], ""


def _from_a_fixed_point(drag: Action, screen: Size) -> tuple[Action, str]:
    (x, y), (x2, y2) = drag.path
    sideways: Direction = "right" if x2 > x else "left"
    finger: Direction = sideways if abs(x2 - x) > abs(y2 - y) else "down" if y2 > y else "up"
    told = f"This phone cannot drag between two points. It moved the finger {finger} from"
    if finger == "down" and y <= SHADE_EDGE * screen[1]:
        return Action("swipe", direction="down"), f"{told} the middle of the top edge instead."
    return Action("scroll", direction=OPPOSITE[finger]), f"{told} the centre of the screen to its edge instead."


def off_screen(action: Action, screen: Size) -> str:
    """A sentence on a point that touches nothing."""
    outside = [(x, y) for x, y in action.path if not (0 <= x <= screen[0] and 0 <= y <= screen[1])]
    return f"The point {outside[0]} is off the screen, which is {screen[0]}x{screen[1]} pixels." if outside else ""


def untypable(action: Action) -> str:
    """A sentence on what adb types in place of the action's text, if that differs."""
    if action.action_type != "input_text" or (text := action.text or "").isascii():
        return ""
    typed = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return f"This phone has only ASCII, and typed {one_line(typed, 200)!r} instead."
