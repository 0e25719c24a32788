"""The words sent to a model. `{instruction}`, `{width}` and `{height}` are the only placeholders."""

import re

from pytest_agentbench.benchmarks.grounding.geometry import Size
from pytest_agentbench.models.messages import Tool


def fill(prompt: str, instruction: str, size: Size) -> str:
    """In one pass, so that braces in the instruction stay as they are."""
    values = {"instruction": instruction, "width": str(size[0]), "height": str(size[1])}
    return re.sub(r"\{(instruction|width|height)\}", lambda found: values[found[1]], prompt)


_POINTER_ACTIONS = """\
def click(x: float, y: float, clicks: int = 1, button: str = "left"): ...
def doubleClick(x: float, y: float, button: str = "left"): ...
def rightClick(x: float, y: float): ...
def moveTo(x: float, y: float): ...
def dragTo(x: float, y: float, button: str = "left"): ..."""

_TOUCH_ACTIONS = """\
def swipe(from_coord: list[float], to_coord: list[float], direction: str = "up", amount: float = 0.5): ...
def long_press(x: float, y: float, duration: float = 1): ..."""

_IN_ACTION_TAGS = """\
Answer with the call that carries out the instruction, between action tags:
<action>
click(x=..., y=...)
</action>"""

_OPERATOR = "You operate a graphical interface. You get a screenshot and an instruction, and may use these functions:"

BASE = f"""\
{_OPERATOR}

{_POINTER_ACTIONS}

Coordinates are pixels of the screenshot, which is {{width}} wide and {{height}} high, counted from its top left corner.

{_IN_ACTION_TAGS}"""

SCALECUA = f"""\
{_OPERATOR}

{_POINTER_ACTIONS}
{_TOUCH_ACTIONS}

{_IN_ACTION_TAGS}"""

INTERNVL_USER = """\
Give the next action for the task, from what the screenshot shows.

Task: {instruction}

Earlier operations: none"""

_ONE_CLICK = """\
Find the element of the screenshot that the instruction refers to, and aim at its centre.
{coordinates}
Answer with this one line and nothing else: click(x=...,y=...)"""

CLAUDE = _ONE_CLICK.format(coordinates="Give pixels of the 1280x720 image, counted from its top left corner.")
THOUSANDTHS = _ONE_CLICK.format(
    coordinates="Give whole numbers from 0 to 999 on each axis: (0, 0) is the top left, (999, 999) the bottom right."
)

QWEN = """\
You operate a computer. Carry out the instruction on the screenshot with exactly one call of the computer_use tool.
If you write the call as text, put a JSON object with "name" and "arguments" between <tool_call> and </tool_call>."""

COMPUTER_USE = Tool(
    "computer_use",
    "Use the mouse and keyboard of a computer whose screen is 1000x1000. Aim at the centre of an element.",
    {
        "type": "object",
        "required": ["action"],
        "properties": {
            "action": {
                "type": "string",
                "description": "What to do.",
                "enum": [
                    *("key", "type", "mouse_move", "left_click", "left_click_drag", "right_click", "middle_click"),
                    *("double_click", "triple_click", "scroll", "hscroll", "wait", "terminate", "answer"),
                ],
            },
            "coordinate": {"type": "array", "items": {"type": "number"}, "description": "x, then y, for the mouse."},
            "keys": {"type": "array", "items": {"type": "string"}, "description": "For key: the keys to press."},
            "text": {"type": "string", "description": "For type and answer."},
            "pixels": {"type": "number", "description": "For scroll and hscroll: how far."},
            "time": {"type": "number", "description": "For wait: seconds."},
            "status": {"type": "string", "enum": ["success", "failure"], "description": "For terminate."},
        },
    },
)

GLM_USER = """\
You are an agent that operates a graphical interface. Coordinates run from 0 to 999 across and down the screenshot.

Task:
{instruction}

Platform: Ubuntu

Actions:
left_click(start_box='[x,y]', element_info='')
right_click(start_box='[x,y]', element_info='')
left_drag(start_box='[x,y]', end_box='[x,y]', element_info='')

History:
(empty)

Memory:
[]

Reply format: say briefly what you will do, then give one action, then a line "Memory:" and a JSON list of notes."""

KIMI = """\
You operate a computer. You get a screenshot and an instruction, and act with pyautogui code.
Coordinates are fractions of the screenshot's width and height, from 0 to 1.
In place of code you may call computer.wait(), or computer.terminate(status, answer) with status "success" or "failure".

Reply with your thought, and then:
## Action:
what you do, in one sentence
## Code:
```python
the code
```"""

REFUSAL_HINT = (
    "If the screenshot has no such element, or the instruction cannot be carried out, use the point (-1, -1)."
)
