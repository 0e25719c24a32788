"""Reading actions out of replies. The cases of replies.json are model-written, not captured from the models named."""

import contextlib
import json
import shlex
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_agentbench.benchmarks.androidworld import Action, InvalidAction
from pytest_agentbench.benchmarks.androidworld.settings import AndroidWorldSettings
from pytest_agentbench.core.sections import ModelOptions
from pytest_agentbench.devices.phone import Apps, fit_to_plain_server, resolve_target
from pytest_agentbench.models.client import WIRES, Model
from pytest_agentbench.models.messages import Reply, ToolCall
from pytest_agentbench.profiles.registry import STYLES
from pytest_agentbench.profiles.schema import Resize, smart_resize
from pytest_agentbench.profiles.styles import claude_size, new_style

CASES = json.loads(Path(__file__).with_name("replies.json").read_bytes())["cases"]
SCREEN = (1080, 2400)
BACK = {"action_type": "navigate_back"}
TAP = {"action_type": "click", "x": 540, "y": 600}
PULL = {"action_type": "swipe", "direction": "down"}


def style(name, model="any"):
    options = ModelOptions(name=model, base_url="http://127.0.0.1:1")
    return new_style(STYLES[name], Model(options, STYLES[name].protocol), AndroidWorldSettings())


def sent(actions, screen=SCREEN):
    """What a plain server gets for these actions."""
    try:
        return [fit_to_plain_server(resolve_target(action, Apps(), None), lambda: screen)[0].body for action in actions]
    except InvalidAction:
        return []


def bodies(name, reply):
    return sent(style(name).read(Reply(reply) if isinstance(reply, str) else reply, SCREEN).actions)


def mobile_use(**arguments):
    return f"<tool_call>{json.dumps({'name': 'mobile_use', 'arguments': arguments})}</tool_call>"


def xml(**arguments):
    parameters = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in arguments.items())
    return f"<tool_call>\n<function=mobile_use>\n{parameters}</function>\n</tool_call>"


def typed(text):
    return {"action_type": "input_text", "text": text}


def scroll(direction):
    return {"action_type": "scroll", "direction": direction}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_example_replies(case):
    reader = style(case["style"], case.get("model", "any"))
    payload = {"choices": [{"message": case["reply"]}]} if reader.model.protocol == "openai-chat" else case["reply"]
    decision = reader.read(WIRES[reader.model.protocol].reply({"id": "1", **payload}), tuple(case["screen"]))
    assert sent(decision.actions, case["screen"]) == case["expected"]
    assert any(action.goal_status for action in decision.actions) == case["terminal"]
    assert bool(decision.problem) == (not decision.actions)
    if "sent_size" in case:
        assert list(reader.extent(tuple(case["screen"]))) == case["sent_size"]


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("base", '<action>type("a\nb")</action>', {"action_type": "input_text", "text": "a\nb"}),
        ("base", "<action>type('it\\'s C:\\d')</action>", {"action_type": "input_text", "text": "it's C:\\d"}),
        ("base", "<action>answer(3)</action>", {"action_type": "answer", "text": "3"}),
        ("base", "<ACTION>\r\n```python\r\n  Back()\r\n```\r\n</ACTION>", BACK),
        ("base", "<action>drag(1, 2)</action> <action>back()</action> <action>home()</action>", BACK),
        ("base", "<action>home()</action>? No.</think><action>back()", BACK),
        ("base", '<action>scroll(" Down")</action>', scroll("down")),
        ("base", "<action>click(-5, 1.5)</action>", {"action_type": "click", "x": 0, "y": 2}),
        (
            "base",
            '<action>open_app("calendar")</action>',
            {"action_type": "open_app", "app_name": "Simple Calendar Pro"},
        ),
        ("qwen3vl", mobile_use(action="swipe", coordinate=[900, 500], coordinate2=[100, 600]), scroll("right")),
        ("qwen3vl", mobile_use(action="swipe", coordinate=[300, 300], coordinate2=[600, 500]), scroll("up")),
        ("qwen3vl", mobile_use(action="system_button", button="BACK"), BACK),
        (
            "qwen3vl",
            mobile_use(action="open", text="SMS"),
            {"action_type": "open_app", "app_name": "Simple SMS Messenger"},
        ),
        ("glm", 'Action: {"action_type": "swipe", "direction": "left", "box_2d": [[1,2,3,4]]}', scroll("right")),
        ("glm", 'Memory: my Action: {"action_type": "wait"}\n**Action:** {"action_type": "navigate_back"}', BACK),
        (
            "glm",
            'Reason: x Action: {"action_type": "input_text", "text": "a", "override": false}',
            {"action_type": "input_text", "text": "a", "clear_text": False},
        ),
        ("base", "<action>back()<|im_end|>\n", BACK),
        ("qwen3vl", xml(action="type", text=" [1] <b>"), {"action_type": "input_text", "text": " [1] <b>"}),
        ("qwen3vl", xml(action="swipe", direction="left", coordinate=[5, 5]), scroll("right")),
        (
            "qwen3vl",
            "<tool_call>mobile_use\n<arg_key>action</arg_key><arg_value>back</arg_value></tool_call>",
            BACK,
        ),
        ("uitars", "Action: click(start_box='<|box_start|>(546,602)<|box_end|>')", TAP),
        ("uitars", "Thought: x\nAction: type(content='a\\n')", {"action_type": "input_text", "text": "a"}),
        ("uitars", "Action: scroll(point='<point>1 2</point>', direction='down')", scroll("down")),
        ("uitars", "Action: drag(start_point='<point>9 900</point>', end_point='<point>9 9</point>')", scroll("down")),
        ("uitars", "Action: press_back()", BACK),
        ("uitars", "Action: scroll(start_box='(900,500)', end_box='(100,500)')", scroll("right")),
        ("uitars", "Action: scroll(start_box='(9,900)', end_box='(0,0)', direction='up')", scroll("up")),
        ("qwen3vl", mobile_use(action="scroll", coordinate=[500, 800], coordinate2=[500, 200]), scroll("down")),
        ("qwen3vl", mobile_use(action="left_click_drag", start_coordinate=[9, 500], coordinate=[9, 9]), scroll("down")),
        ("qwen3vl", mobile_use(action="swipe", start=[9, 500], coordinate=[9, 500], direction="up"), scroll("down")),
        ("qwen3vl", mobile_use(action="swipe", coordinate=[9, 500], coordinate2=[], direction="up"), scroll("down")),
        ("qwen3vl", mobile_use(action="click", coordinate=[500, 250], button="", x=" ", clicks="null", text=""), TAP),
        ("qwen3vl", xml(action="type", text="None", coordinate="None", index=""), typed("None")),
        ("qwen3vl", mobile_use(action="type", text=" ", coordinate={}), typed(" ")),
        ("qwen3vl", "Go.\n" + mobile_use(action="back").removeprefix("<tool_call>") + mobile_use(action="wait"), BACK),
        ("qwen3vl", 'Go.\n```json\n{"name": "mobile_use", "arguments": {"action": "back"}}\n```', BACK),
        ("qwen3vl", "Go. <function=mobile_use><parameter=action>back</parameter></function>", BACK),
        ("qwen3vl", "Go.\nmobile_use\n<arg_key>action</arg_key><arg_value>back</arg_value></tool_call>", BACK),
        ("autoglm", 'do(action="Type", text="Say "hi", then "bye"")', typed('Say "hi", then "bye"')),
        ("autoglm", 'do(action="Type", text="Film (see "Dune")\n\\"it\'s\\"")', typed('Film (see "Dune")\n"it\'s"')),
        ("uitars", "Action: type(content='It's Ann's\\n')", typed("It's Ann's")),
        ("base", '<action>type(text="a "b" c", clear_text=True)</action>', typed('a "b" c') | {"clear_text": True}),
        ("gemini3", "<action>click(500, 250)</action>", TAP),
        ("uitars", "Action: finished()", {"action_type": "status", "goal_status": "complete"}),
        ("autoglm", 'Not do(action="Home"). So:\ndo(action="Tap", element=[500,250])</answer>', TAP),
        ("autoglm", '<answer>do(action="Double Tap", element=[500,250])', TAP | {"action_type": "double_tap"}),
        ("autoglm", 'do(action="Swipe", start=[500,800], end=[500,200])', scroll("down")),
        ("autoglm", 'do(action="Launch", app="Clock")', {"action_type": "open_app", "app_name": "Clock"}),
        ("maiui", mobile_use(action="swipe", direction="down", coordinate=[500, 5]), PULL),
        ("scalecua", "<action>swipe([0.5, 0.8], [0.5, 0.2])</action>", scroll("down")),
        ("scalecua", "<action>click(0.5, 0.5, 2)</action>", {"action_type": "double_tap", "x": 540, "y": 1200}),
        ("scalecua", "<action>terminate()\nback()</action>", {"action_type": "status", "goal_status": "complete"}),
    ],
)
def test_other_ways_to_write_an_action(name, text, expected):
    assert bodies(name, text) == [expected]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("base", "<think>I will <action>back()</action>"),
        ("base", "<action>terminate()</action>"),
        ("base", "<action>terminate('maybe')</action>"),
        ("base", "<action>click(x=1+1, y=len('a'))</action>"),
        ("base", "<action>click(1e999, 2)</action>"),
        ("base", "<action>click(True, 2)</action>"),
        ("base", "<action>click(5, 6, x=7)</action>"),
        ("base", "<action>click(5, 6, button='right')</action>"),
        ("base", "<action>key('backspace')</action>"),
        ("base", "<action>type('')</action>"),
        ("base", "<action>open_app('Weather')</action>"),
        ("base", f"<action>type('{'a' * 10_001}')</action>"),
        ("qwen3vl", mobile_use(action="click")),
        ("qwen3vl", mobile_use(action="click", coordinate=[float("nan"), 1])),
        ("qwen3vl", mobile_use(action="swipe", coordinate=[5, 5], coordinate2=[5, 5])),
        ("qwen3vl", mobile_use(action="wait").replace("mobile_use", "computer_use")),
        ("qwen3vl", "<tool_call><function=mobile_use><parameter=action>type</parameter><parameter=text>cut o"),
        ("qwen3vl", 'I might send {"name": "mobile_use", "arguments": {"action": "back"}}, but I will not.'),
        ("qwen3vl", mobile_use(action="click", coordinate="")),
        ("base", '<action>type("a" + "b")</action>'),
        ("base", '<action>type("a") and then type("b")</action>'),
        ("autoglm", '<answer>do(action="Type", text="Read "Dune" ton'),
        ("autoglm", 'I might do(action="Back"), but I will not.'),
        ("autoglm", 'do(action="Take_over", message="Log in.")'),
        ("uitars", "Thought: I might press_back()"),
        ("glm", 'I might send {"action_type": "navigate_back"}'),
        ("scalecua", "<action>back()\ndrag(1, 2)</action>"),
        ("scalecua", "<action>" + "back()\n" * 21 + "</action>"),
    ],
    ids=lambda value: value[:40],
)
def test_unusable_replies(name, text):
    decision = style(name).read(Reply(text), SCREEN)
    assert not sent(decision.actions)
    assert decision.problem or decision.actions


def test_native_calls_come_first():
    call = ToolCall.read("1", "mobile_use", {"action": "system_button", "button": "Back"})
    assert bodies("qwen3vl", Reply(mobile_use(action="wait"), tool_calls=(call,))) == [BACK]


@pytest.mark.parametrize(
    ("name", "form"),
    [("base", "<action>@()</action>"), ("qwen3vl", mobile_use(action="@")), ("glm", 'Action: {"action_type": "@"}')],
)
def test_the_last_action_of_the_reasoning_counts_only_when_nothing_else_was_said(name, form):
    reasoning = f"{form.replace('@', 'home')}\nNo.\n{form.replace('@', 'back')}"
    assert bodies(name, Reply(reasoning=reasoning)) == [BACK]
    assert bodies(name, Reply("I cannot.", reasoning)) == []
    assert bodies(name, Reply(reasoning=reasoning, truncated=True)) == []
    assert bodies(name, Reply(reasoning=f"{reasoning}\n{form.replace('@', 'fly')}")) == []


def test_resized_screens():
    assert smart_resize(SCREEN, Resize()) == (952, 2156)
    assert smart_resize((540, 1200), Resize()) == (532, 1204)
    assert smart_resize((20, 40), Resize()) == (56, 84)
    assert claude_size((1920, 1080), 1568, 1568) == (1456, 819)
    assert claude_size((540, 1200), 1568, 1568) == (540, 1200)


@pytest.mark.parametrize(
    ("wanted", "sent"),
    [
        *((name.upper(), name) for name in Apps().names),
        ("Google Contacts", "Contacts"),
        ("Expense", "Pro Expense"),
        ("phone", "Dialer"),
        ("the recipe app", "Broccoli"),
        ("net.gsantner.markor", "Markor"),
        ("org.example.app", "org.example.app"),
        ("Simple", None),
        ("Google", None),
        ("org.example; reboot", None),
        ("", None),
    ],
)
def test_app_names(wanted, sent):
    assert Apps().resolve(wanted) == sent


@given(st.text() | st.text('ab.;$ \n"é'))
def test_no_app_name_can_break_a_shell_line(wanted):
    with contextlib.suppress(InvalidAction):
        name = Action("open_app", app_name=wanted).app_name
        assert shlex.split(name) == name.split(" ") and not set(name) & set(";$`|&<>()*\n")


@pytest.mark.parametrize(
    "fields",
    [
        {"action_type": "click", "x": 1},
        {"action_type": "click", "x": 1.5, "y": 2},
        {"action_type": "input_text", "text": "a", "x": 1},
        {"action_type": "scroll", "direction": "up", "x": 1, "y": 1},
        {"action_type": "status", "goal_status": "success"},
    ],
)
def test_a_bad_action_cannot_be_made(fields):
    with pytest.raises(InvalidAction):
        Action(**fields)


NAMES = st.sampled_from(
    ["click", "long_press", "type", "scroll", "swipe", "system_button", "open", "answer", "terminate", "wait", "drag"]
)
KEYS = st.sampled_from(["x", "y", "coordinate", "coordinate2", "from_coord", "to_coord", "box_2d"]) | st.sampled_from(
    ["text", "direction", "button", "status", "clicks", "override", "app_name"]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | st.sampled_from(["up", "success"]),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=6,
)
PIECES = st.sampled_from(
    [
        *("<action>", "</action>", "<think>", "</think>", "<tool_call>", "</tool_call>", "Action:", "Memory:", "```"),
        *("click(", "type(", "x=", "1", ",", ")", "[", "{", "}", '"', "'", "\\", "\n", "\0", "\ud800", "**", "-", "0x"),
    ]
)


def check_every_style(reply):
    for name in ("base", "qwen3vl", "glm", "scalecua", "gpt", "claude", "uitars", "autoglm"):
        decision = style(name).read(reply, SCREEN)
        assert bool(decision.actions) != bool(decision.problem)
        for action in decision.actions:
            assert action.x is None or (0 <= action.x < SCREEN[0] and 0 <= action.y < SCREEN[1])


@given(st.lists(PIECES | st.text(max_size=3), max_size=25).map("".join))
def test_any_text_gives_a_valid_action_or_a_reason(text):
    check_every_style(Reply(text))


@given(NAMES, st.dictionaries(KEYS, VALUES, max_size=4), st.lists(VALUES, max_size=2))
def test_any_arguments_give_a_valid_action_or_a_reason(name, arguments, positional):
    code = ", ".join([*map(repr, positional), *(f"{key}={value!r}" for key, value in arguments.items())])
    glm = f"Action: {json.dumps({'action_type': name, **arguments})}"
    text = f"<action>{name}({code})</action>\n{glm}\n{mobile_use(action=name, **arguments)}"
    check_every_style(Reply(text, tool_calls=(ToolCall.read("1", name, arguments),)))


@given(st.text(min_size=1).filter(lambda text: "<" not in text))
def test_typed_text_arrives_unchanged(text):
    expected = [{"action_type": "input_text", "text": text}]
    assert bodies("base", f"<action>type({text!r})</action>") == expected
    assert bodies("qwen3vl", mobile_use(action="type", text=text)) == expected


@pytest.mark.parametrize(
    "unit", ["<think>", "<action>", "Action:", " ", "*", "(", "[", '\\"', "-", "`", "9", "a.", '" ', '"(']
)
@pytest.mark.parametrize("count", [900, 9000, 200_000])
def test_a_model_that_repeats_itself_gives_no_action(unit, count):
    for start in ("", "<action>click(x=", 'Action: <tool_call>{"a":'):
        for name in ("base", "qwen3vl", "glm", "scalecua", "uitars", "autoglm"):
            assert bodies(name, start + unit * count) == []


def test_only_so_many_places_are_tried_for_an_action():
    assert bodies("base", "<action>?</action>" * 19 + "<action>back()</action>") == [BACK]
    assert bodies("base", "<action>?</action>" * 20 + "<action>back()</action>") == []


def test_an_action_past_the_limit_is_not_read():
    reply = Reply(f"<action>{'back()':32001}</action>")
    assert "limit of 32,000 characters" in style("base").read(reply, SCREEN).problem
