import json
import math
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_agentbench.benchmarks.grounding import GroundingTask, Target
from pytest_agentbench.benchmarks.grounding.replies import MAX_ANSWER_CHARS, read_points
from pytest_agentbench.benchmarks.grounding.scoring import READINGS, ImageFile, read_prediction, reply_as_data
from pytest_agentbench.models import openai_chat
from pytest_agentbench.models.messages import Reply
from pytest_agentbench.profiles.registry import PROFILES
from pytest_agentbench.profiles.schema import Resize

CASES = json.loads(Path(__file__).with_name("replies.json").read_bytes())
REFUSED = [(-1, -1)]


def points(message, profile="base", size=(1000, 1000), finish="stop"):
    message = {"content": message} if isinstance(message, str) else message
    reply = openai_chat.reply({"choices": [{"message": message, "finish_reason": finish}]})
    found = read_points(reply, PROFILES[profile])
    return PROFILES[profile].space_of(found).to_pixels(found, size, Resize())


def calls(*pairs, content=None):
    return {"content": content, "tool_calls": [{"function": {"name": n, "arguments": a}} for n, a in pairs]}


@pytest.mark.parametrize("case", CASES["cases"], ids=lambda case: case["id"])
def test_labelled_reply(case):
    found = points(case["message"], case["profile"], tuple(case["image_size"]), case["finish_reason"])
    expected = [] if case["expected"] == "unparseable" else case["expected"]
    assert found == [pytest.approx(tuple(point), abs=CASES["tolerance_px"]) for point in expected]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("(745, 315)", [(745, 315)]),
        *((text, [(6, 7)]) for text in ("**(6, 7)**", "**Answer:** (6, 7).", "It is at the top.\n[6, 7]")),
        ("Thought: I will not click(1, 2).\nAction: click(6, 7)", [(6, 7)]),
        ("Thought: It starts at x=0, y=0.\nAnswer: (6, 7)", [(6, 7)]),
        ("Steps:\n6, 7", []),
        (" (1920, 1080).", [(1920, 1080)]),
        ("[10, 20, 30, 40]", [(20, 30)]),
        ("<|box_start|>(10,20),(30,40)<|box_end|>", [(20, 30)]),
        ("It is at (745, 315)", [(745, 315)]),
        ("The icon (top right) is at **[6, 7]** in relative points (0-1000).", [(6, 7)]),
        ("Click (6, 7.5). To repeat, (6,7.5) is where Save(S) is.", [(6, 7.5)]),
        ("按钮位于\uff086\uff0c7\uff09。", [(6, 7)]),
        ("It is not there, so I answer (-1, -1) here.", REFUSED),
        ("It is at (6, 7), left of (8, 9).", []),
        ("It is at (6, 7), or in [10, 20, 30, 40] perhaps.", []),
        ("Its colour is (255, 0, 0) now.", []),
        ("<think>It is at (6, 7).</think>I cannot find it.", []),
        ("It is at (6, 7).\n<answer>none</answer>", []),
        ("The button at (6, 7) is another one.\nwait()", REFUSED),
        ("The button at (6, 7) is another one.\npyautogui.hotkey('ctrl', 's')", []),
        ('The button at (6, 7) is another one. {"action": "key"}', []),
        ("drag(coordinate=[3, 4], start_coordinate=[1, 2])", [(1, 2), (3, 4)]),
        ('{"action": "swipe", "start_point": [1, 2], "point": [3, 4]}', [(1, 2), (3, 4)]),
        ('{"action": "drag", "start": [1, 2], "coordinate": [9, 9], "end": [3, 4]}', [(1, 2), (3, 4)]),
        ('{"action": "left_click_drag", "start_coordinate": "", "coordinate": [3, 4]}', [(3, 4)]),
        ('{"action": "left_click", "start_coordinate": [9, 9], "coordinate": [3, 4]}', [(3, 4)]),
        ("<function=drag><parameter=start>[1, 2]</parameter><parameter=point>[3, 4]", [(1, 2), (3, 4)]),
        ("1. 2", []),
        ("[-1, -1]", REFUSED),
        ("[-1, 5]", [(-1, 5)]),
        ('{"coordinate": [1, 2]}', [(1, 2)]),
        ('{\n  "x": 1,\n  "y": 2\n}', [(1, 2)]),
        ("{'point': {'x': '1.5', 'y': 2}}", [(1.5, 2)]),
        ('{"x": true, "y": 2}', []),
        ('{"name": "computer_use", "arguments": "{\\"coordinate\\": [3, 4]}"}', [(3, 4)]),
        ('{"thought": "not click(9, 9)", "action": "click(3, 4)"}', [(3, 4)]),
        ("The target: x=1, y=2", [(1, 2)]),
        ("x: 1\ny: 2", [(1, 2)]),
        ("max=1, y=2", []),
        ("click(\n  x=1,\n  y=2\n)", [(1, 2)]),
        ("click (1, 2)", [(1, 2)]),
        ("I could click (9, 9), but no.\nclick(1, 2)", [(1, 2)]),
        ("点击click(1, 2)", [(1, 2)]),
        ("```click(1, 2)```", [(1, 2)]),
        ("click((1, 2))", [(1, 2)]),
        ("click(point='<point>1 2</point>')", [(1, 2)]),
        ("click(start_box='(10,20),(30,40)')", [(20, 30)]),
        ("left_drag(end_box='[3,4]', start_box='[1,2]')", [(1, 2), (3, 4)]),
        ("left_click(element_info='smile :)', start_box='[1,2]')", [(1, 2)]),
        ("left_click(start_box='[1,2]', element_info='unclosed)", [(1, 2)]),
        ("type(text='click(9, 9)')", []),
        ("sad :( [ { click(1, 2)", [(1, 2)]),
        ("scroll(-5, -5)", []),
        ("scroll(x=-5, y=-5)", []),
        ('{"action": "scroll", "x": -5, "y": -5}', []),
        ("click(x=1920/2, y=3)", []),
        ("click(x=__import__('os').getpid(), y=3)", []),
        (f"click(x={'9' * 400}, y=3)", []),
        ("click(x=1e999, y=3)", []),
        ("Near x=9, y=9 I think. click(x=1, y=", []),
        ('{"coordinate": [748, 31', []),
        ('{"x": 748, "y": 31', []),
        ("<answer>(1, 2)</answer> not click(9, 9)", [(1, 2)]),
        ("<think>click(9, 9)</think>click(1, 2)", [(1, 2)]),
        ("click(9, 9)</think>click(1, 2)", [(1, 2)]),
        ("◁think▷click(9, 9)◁/think▷click(1, 2)", [(1, 2)]),
        ("<grounding_think>click(9, 9)</grounding_think>No idea.", []),
        ("<think>click(9, 9) or rather click(1, 2)</think>", [(1, 2)]),
        ('[{"point_2d": [1, 2], "label": "3, 4"}]', [(1, 2)]),
        ('{"bbox_2d": [10, 20, 30, 40]}', [(20, 30)]),
        ('{"x1": 10, "y1": 20, "x2": 30, "y2": 40}', [(20, 30)]),
        ('{"bbox": {"left": 10, "top": 20, "right": 30, "bottom": 40}}', [(20, 30)]),
        ('{"x": 10, "y": 20, "width": 20, "height": 20}', [(20, 30)]),
        ('{"x1": 10, "y1": 20, "x2": 30, "y2": 4', []),
        ('{"action": "drag", "x1": 10, "y1": 20, "x2": 30, "y2": 40}', []),
        ("Here: <point><x>1</x>\n<y>2.5</y></point>", [(1, 2.5)]),
        ('{"action": "click", "x": 1, "y": 2, "width": 1920, "height": 1080}', [(1, 2)]),
        ("<x>left</x><y>2</y>", []),
        ('{"bbox_2d": [10, 20, 30, 40], "point_2d": [1, 2]}', [(1, 2)]),
        ("{'action': 'CLICK', 'value': None, 'position': [1, 2]}", [(1, 2)]),
        ('{"thought": "at (9, 9)", "POINT": [1, 2]}', [(1, 2)]),
        ('{"element": "Save"} x=1, y=2', [(1, 2)]),
        ("Action: right_single(point='<point>1 2</point>')<|im_end|>", [(1, 2)]),
        ("drag(start_point='<point>1 2</point>', end_point='<point>3 4</point>')", [(1, 2), (3, 4)]),
        ("Grounded Operation: CLICK(box=[[010,020,030,040]], element_info='Save')", [(20, 30)]),
        ('do(action="Long Press", element=[1,2])', [(1, 2)]),
        ('do(action="Type", text="<point>1 2</point>")', []),
        ('computer_use(action="left_click", coordinate=[1, 2])', [(1, 2)]),
        ("click_at(x=1, y=2)", [(1, 2)]),
        ("tap(1, 2)", [(1, 2)]),
        ("scroll(start_box='<|box_start|>(1,2)<|box_end|>', direction='down')", []),
        ("actions:\nCLICK <point>[[1, 2]]</point>", [(1, 2)]),
        ("Of (9, 9): <ref>Save</ref><box>[[10, 20, 30, 40]]</box>", [(20, 30)]),
        ("<|ref|>Save<|/ref|><|det|>[[10, 20, 30, 40], [0, 0, 2, 4]]<|/det|>", [(20, 30), (1, 2)]),
        ("<|object_ref_start|>Save<|object_ref_end|>(1,2)", [(1, 2)]),
        ("So \\boxed{(1, 2)}.", [(1, 2)]),
        ('Here: <point x="1.5" y="2" alt="Save 3 4">Save</point>', [(1.5, 2)]),
        ('<points x1="1" y1="2" x2="3" y2="4" alt="Save">Save</points>', [(1, 2), (3, 4)]),
        ('<points coords="1 1 010 020 2 030 040">Save</points>', [(10, 20), (30, 40)]),
        ("<THINK>9,9</THINK>\nexplain:row 3,4\taction:CLICK\tpoint:1,2\tsummary:5,6", [(1, 2)]),
        ("It is <|begin_of_box|>row 3, column 4<|end_of_box|>", []),
        ("It is <|box_start|>(10,20),(30,4", []),
        ("The box is [10, 20, 30, 40] or so<|im_end|>", []),
        *((f"(1, 2){end}", [(1, 2)]) for end in ("</s>", "<|endoftext|>\n", "<end_of_turn>", "</answer>")),
        ("<function=click><parameter=point><point>1 2</point></parameter></function>", [(1, 2)]),
        ('<invoke name="computer"><parameter name="coordinate">[1, 2]</parameter></invoke>', [(1, 2)]),
        ("<tool_call>click\n<arg_key>coordinate</arg_key>\n<arg_value>[1, 2]</arg_value></tool_call>", [(1, 2)]),
        ("wait()", REFUSED),
        ("computer.wait()", REFUSED),
        ("FAIL()", REFUSED),
        ("Refusal", REFUSED),
        ("terminate('failure')", REFUSED),
        ("terminate(status='success')", []),
        ('{"name": "terminate", "arguments": {"status": "failure"}}', REFUSED),
        ("<function=computer_use><parameter=action>wait</parameter></function>", REFUSED),
        ("wait(); click(1, 2)", [(1, 2)]),
        ("wait(); click(1, ", []),
        ("Please wait while I look for it.", []),
        ("", []),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_text_form(text, expected):
    assert points(text) == expected


@pytest.mark.parametrize(
    "text",
    ["745, 31", "x=745, y=31", "<think>click(1, 2)", "(745, 31", "Below (7, 3) is", "action:CLICK\tpoint:745,31"],
)
def test_reply_cut_off_by_the_limit_is_unparseable(text):
    assert points(text, finish="length") == []


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
def test_reasoning_counts_only_when_nothing_else_was_said(field):
    assert points({"content": None, field: "click(9, 9); click(1, 2)"}) == [(1, 2)]
    assert points({"content": None, field: "click(1, 2)"}, finish="length") == []
    assert points({**calls(("computer_use", '{"action": "key"}')), field: "click(1, 2)"}) == []


def test_native_calls_come_before_text():
    assert points(calls(("click", '{"x": 1, "y": 2}'), content="click(9, 9)")) == [(1, 2)]
    assert points(calls(("computer_use", {"coordinate": [1, 2]}))) == [(1, 2)]
    assert points(calls(("computer_use", '{"action": "key"}'), content="click(1, 2)")) == [(1, 2)]
    assert points(calls(("computer_use", '{"action": "key"}'), content="It is at (1, 2) now.")) == []
    assert points(calls(("wait", "{}"), ("click", '{"x": 1, "y": 2}'))) == [(1, 2)]
    assert points(calls(("click", '{"x": 1, "y": 2'))) == []


def test_glm_memory_is_not_an_answer_and_glm_always_scales():
    text = "left_click(start_box='[1500,500]')\nMemory:\n[\"left_click(start_box='[1,1]')\"]"
    assert points(text, "glm", (100, 100)) == [(150, 50)]


def test_only_gemini_reads_y_first():
    assert points('{"point": [1, 2]}', "gpt") == [(1, 2)]
    assert points('{"point": [1, 2]}', "gemini3") == [(2, 1)]


def test_a_refusal_does_not_switch_scaling_off():
    assert points("click(-5, -5); click(0.5, 0.5)", "kimik25") == [(-1, -1), (500, 500)]


def test_the_hint_tries_other_limits_on_pixels():
    image, target = ImageFile(Path("a.png"), (3840, 2160)), Target.box(2990, 1490, 20, 20)
    task = GroundingTask(id="a", instruction="", screenshot=image, target=target)
    reply = reply_as_data(Reply("(2078, 1031)"))  # in 2660x1484
    others = read_prediction(task, reply, PROFILES["scalecua"], Resize()).other_spaces
    (fits,) = [name for name, (point,) in others.items() if target.contains(point)]
    assert "rescore RUN --profile scalecua --param max_pixels=4014080`" in READINGS[f"as_{fits}"].advice


PIECES = [
    *"()[]{},:='\" \n\\-.`",
    *("click(", "x=", "y=", "1", "1e9", "nan", '"coordinate":', '"arguments":"', "wait", "<think>", "</think>"),
    *("<action>", "</action>", "<function=f>", "<parameter=coordinate>", "## Code", "Memory:", "```", "\ud800"),
]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=40), st.sampled_from(PROFILES.names()))
def test_any_text_gives_finite_points(pieces, profile):
    text = "".join(pieces)
    for message in (text, calls(("computer_use", text)), {"reasoning": text}):
        assert all(math.isfinite(value) for point in points(message, profile) for value in point)


@pytest.mark.timeout(120)  # quadratic work would take hours
@pytest.mark.parametrize(
    "piece",
    [
        "a",
        "1",
        " ",
        "(",
        "click(",
        "('=",
        '{"point":',
        '{"arguments":"',
        "<think>",
        "<action>",
        "x=1",
        "a (1, ",
        "\n",
        "<box>",
        "<point ",
        "<ref>",
        "<parameter=a>",
        "<tool_call>a",
        "action:a\t",
    ],
)
def test_repetition_is_read_to_its_end(piece):
    assert points(piece * (150_000 // len(piece)), "glm") == []


def test_answer_past_the_limit_is_unparseable():
    assert points("click(1, 2)" + " " * MAX_ANSWER_CHARS) == []


@pytest.mark.timeout(120)
def test_strings_nested_in_strings_give_their_point_once():
    assert points('{"code": "\n' * 500 + "click(1, 2)" + '"}' * 500) == [(1, 2)]
