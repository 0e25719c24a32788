"""What each style sends to the model, checked against the providers' own types."""

import base64
import io
import json

import pytest
from PIL import Image

from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.profiles import styles
from pytest_agentbench.profiles.registry import STYLES
from tests.benchmarks.androidworld.support import FINISH, TAP, FakePhone, qwen
from tests.support.servers import Answer, chat, error, in_turn
from tests.support.wire import check_body

TAGGED = ["<action>click(4, 8)</action>", "<action>terminate('success')</action>"]
CHAT_REPLIES = {
    **dict.fromkeys(("base", "internvl3.5", "kimik25"), TAGGED),
    "gemini3": ["<action>click(500, 500)</action>", TAGGED[1]],
    "qwen3vl": [reply["choices"][0]["message"]["content"] for reply in (TAP, FINISH)],
    "glm": [
        'Memory: Use click.\nReason: x\nAction: {"action_type": "click", "box_2d": [[400,400,600,600]]}',
        'Action: {"action_type": "status", "goal_status": "complete"}',
    ],
    "scalecua": ["<operation>Use click.</operation><action>click(0.5, 0.5)</action>", TAGGED[1]],
}
TURN_REPLIES = {  # after the number of screenshots
    "uitars": [5, "Thought: Hm.\nAction: wait()", "Action: finished(content='42')"],
    "autoglm": [1, '<answer>do(action="Wait", duration="1 seconds")</answer>', 'finish(message="42")'],
}
DONE = ("terminate", {"status": "success"})
THINKING = {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}


def response(name, *calls):
    output = [
        {"type": "function_call", "call_id": f"{name}-{n}", "name": tool, "arguments": json.dumps(arguments)}
        for n, (tool, arguments) in enumerate(calls)
    ]
    return {"id": name, "status": "completed", "output": output, "usage": {"input_tokens": 9, "output_tokens": 1}}


def message(name, *calls):
    blocks = [
        {"type": "tool_use", "id": f"{name}-{n}", "name": tool, "input": arguments}
        for n, (tool, arguments) in enumerate(calls)
    ]
    return {"id": name, "content": [THINKING, *(blocks or [{"type": "text", "text": "Well."}])]}


def images(body):
    return json.dumps(body).count("image/png")


def test_every_way_of_asking_is_covered():
    covered = {STYLES[name].reply for name in (*CHAT_REPLIES, *TURN_REPLIES, "gpt", "claude")}
    assert covered == {STYLES[name].reply for name in STYLES.names()}


@pytest.mark.parametrize("style", TURN_REPLIES)
def test_a_style_in_turns_resends_its_replies_and_its_last_screenshots(play, phone, style):
    most, wait, *ending = TURN_REPLIES[style]
    _, bodies = play(phone, in_turn(*map(chat, [wait] * 5 + ending)), agent_style=style)
    assert [action.get("text", action["action_type"]) for action in phone.actions[4:]] == ["wait", "42", "status"]
    check_body("openai-chat", bodies[5])
    assert [images(body) for body in bodies[:6]] == [min(number, most) for number in range(1, 7)]
    turns = [turn for turn in bodies[5]["messages"] if turn["role"] != "system"]
    assert [turn["content"] for turn in turns[1::2]] == [wait] * 5
    assert [images(turn) for turn in turns[::2]] == [0] * (6 - most) + [1] * most
    assert "The reworded goal." in turns[0]["content"]


def outline(body):
    """Each message after the system prompt, as its role's initial and what it holds."""
    turns = [turn for turn in body["messages"] if turn["role"] != "system"]
    return " ".join(
        turn["role"][0]
        + ":"
        + ("text" if isinstance(turn["content"], str) else "+".join(p["type"] for p in turn["content"]))
        for turn in turns
    ).replace("_url", "")


def test_maiui_sends_the_goal_alone_and_nothing_for_a_turn_whose_screenshot_is_gone(play, phone):
    _, bodies = play(phone, in_turn(*[TAP] * 4, FINISH), agent_style="maiui")
    check_body("openai-chat", bodies[4])
    assert bodies[4]["messages"][1]["content"] == "The reworded goal."
    assert outline(bodies[0]) == "u:text u:image"
    assert outline(bodies[4]) == "u:text a:text a:text u:image a:text u:image a:text u:image"


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("user: '{instruction} {history}', history: {form: lines}", "u:text u:image"),
        ("user: '{instruction}', history: {form: conversation}", "u:text u:image a:text u:text+image"),
        ("user: '{instruction}', history: {form: turns}", "u:text a:text u:text+image"),
        ("user: '{instruction}{image}', next: '{image}', history: {form: turns}", "u:text a:text u:image"),
    ],
)
def test_a_user_message_without_the_image_is_sent_alone_in_every_form(play, phone, tmp_path, keys, expected):
    (tmp_path / "mine.yaml").write_text(f"phone: {{extends: qwen3vl, {keys}}}")
    _, bodies = play(phone, in_turn(TAP, FINISH), agent_style="mine.yaml")
    assert outline(bodies[1]) == expected


def test_gemini_is_asked_for_thousandths(play, phone):
    _, (body,) = play(phone, in_turn(chat(TAGGED[1])), agent_style="gemini3")
    assert ("0 to 999" in json.dumps(body), "pixels" in json.dumps(body)) == (True, False)


def test_turns_are_the_only_history_and_keep_their_own_step_numbers(play, phone, tmp_path):
    (tmp_path / "mine.yaml").write_text('phone: {extends: base, history: {form: turns}, next: "Now {step}{image}"}')
    _, bodies = play(
        phone, in_turn(*map(chat, ["No idea.", "No idea.", CHAT_REPLIES["base"][1]])), agent_style="mine.yaml"
    )
    first, second, third = (turn["content"] for turn in bodies[2]["messages"] if turn["role"] == "user")
    assert ("Step 1:" in first, second, third[0]["text"]) == (False, "Now 2", "Now 3")


def test_a_file_sets_the_request_its_history_and_how_the_reply_is_read(play, phone, tmp_path):
    (tmp_path / "mine.yaml").write_text(
        """
        phone:
          extends: uitars
          system: Read in {width}x{height}.
          user: "{instruction} {history}{image}"
          resize: [4, 4]
          coordinates: pixels
          history: {steps: 1, images: 2}
          params: {seed: 7, top_p: 1e-6, extra_headers: {X-Team: blue}}
        """
    )
    tap = chat("Action: click(point='<point>1 2</point>')")
    answer, teams = in_turn(tap, tap, chat("Action: finished()")), set()
    _, bodies = play(phone, lambda sent: teams.add(sent.headers["x-team"]) or answer(sent), agent_style="mine.yaml")
    assert (teams, bodies[0]["top_p"], "extra_headers" in bodies[0]) == ({"blue"}, 1e-6, False)
    assert phone.actions[0] == {"action_type": "click", "x": 2, "y": 8}
    system, user = bodies[2]["messages"]
    text, _, image = user["content"]
    assert (system["content"], bodies[2]["seed"]) == ("Read in 4x4.", 7)
    assert ("Step 1" in text["text"], "Step 2" in text["text"]) == (False, True)
    assert Image.open(io.BytesIO(base64.b64decode(image["image_url"]["url"].partition(",")[2]))).size == (4, 4)


@pytest.mark.parametrize("style", CHAT_REPLIES)
def test_a_chat_style_sends_one_screenshot_and_its_steps_as_text(play, phone, style):
    tap, finish = map(chat, CHAT_REPLIES[style])
    attempt, bodies = play(phone, in_turn(tap, chat("No idea."), finish), agent_style=style)
    assert phone.actions == [
        {"action_type": "click", "x": 4, "y": 8},
        {"action_type": "status", "goal_status": "complete"},
    ]
    assert attempt.usage.calls == len(bodies) == phone.paths.count("/screenshot") - 1 == 3
    for body in bodies:
        check_body("openai-chat", body)
        assert body.keys() == {"model", "messages"}
        assert [turn["role"] for turn in body["messages"]] == (["user"] if style == "glm" else ["system", "user"])
        assert "CameraTakePhoto" not in json.dumps(body)
        assert "ends by pressing Enter" in json.dumps(body)
    text, image = bodies[2]["messages"][-1]["content"][:: -1 if style == "scalecua" else 1]
    assert image["image_url"]["url"].startswith("data:image/png;base64,")
    assert all(part in text["text"] for part in ("The reworded goal.", "Markor", "click", "Step 2: No action ran"))
    assert ("Use click." in text["text"]) == (style in ("qwen3vl", "glm", "scalecua"))


def test_chat_history_is_the_last_eight_steps(play, phone):
    _, bodies = play(phone, in_turn(*[TAP] * 10, FINISH))
    lines = bodies[-1]["messages"][1]["content"][0]["text"].splitlines()
    assert [line.partition(":")[0] for line in lines if line.startswith("Step")] == [f"Step {n}" for n in range(3, 11)]
    assert "[500, 500]" in lines[-1]


def test_suite_parameters_outrank_model_parameters(play, phone):
    given = ["temperature=0.9", "top_p=0.5", "max_tokens=7"]
    _, (body,) = play(phone, in_turn(FINISH), model_param=given, temperature=0, max_tokens=99)
    assert (body["temperature"], body["top_p"], body["max_tokens"]) == (0, 0.5, 99)


def test_an_unknown_app_is_not_sent_and_the_model_gets_the_names(play, phone):
    _, bodies = play(phone, in_turn(qwen("open", text="Weather"), FINISH))
    assert [action["action_type"] for action in phone.actions] == ["status"]
    assert "no app is called 'Weather'. Apps: Camera, Chrome" in bodies[1]["messages"][1]["content"][0]["text"]


def test_an_overflowing_context_ends_the_episode_and_the_phone_is_scored(play, phone):
    overflow = Answer({"error": {"code": "context_length_exceeded", "message": "too long"}}, 400)
    attempt, _ = play(phone, in_turn(TAP, overflow, TAP))
    assert (attempt.details["ended"], attempt.score, attempt.readings) == ("context_overflow", 1, {"upstream": 0})


def test_gpt_starts_again_after_a_reply_that_the_provider_could_not_parse(play, phone):
    replies = response("a", ("tap", {"x": 3, "y": 5})), error(500, "error parsing tool call"), response("c", DONE)
    _, bodies = play(phone, in_turn(*replies), agent_style="gpt")
    assert [body.get("previous_response_id") for body in bodies] == [None, "a", None]
    assert (images(bodies[2]), "Step 2:" in str(bodies[2]["input"])) == (1, True)


def test_gpt_leaves_the_history_with_the_provider(play, phone):
    replies = response("a", ("drag", {}), ("tap", {"x": 3, "y": 5}), DONE), response("b"), response("c", DONE)
    _, bodies = play(phone, in_turn(*replies), agent_style="gpt")
    for body in bodies:
        check_body("openai-responses", body)
        assert images(body) == 1
        assert (body["max_output_tokens"], body["reasoning"], body["truncation"]) == (
            4096,
            {"effort": "medium"},
            "auto",
        )
        assert (body["parallel_tool_calls"], body["prompt_cache_key"]) == (False, bodies[0]["prompt_cache_key"])
        assert all(tool["parameters"]["additionalProperties"] is False for tool in body["tools"])
    first, second, third = (body["input"] for body in bodies)
    assert [body.get("previous_response_id") for body in bodies] == [None, "a", "b"]
    assert (first[0]["role"], first[1]["content"][1]["detail"]) == ("developer", "original")
    assert "8x16" in first[0]["content"]
    assert [(item["call_id"], item["output"][0]["text"][:4]) for item in second] == [
        ("a-0", "Not "),
        ("a-1", "Done"),
        ("a-2", "Not "),
    ]
    assert [item["role"] for item in third] == ["user"]
    assert [action["action_type"] for action in phone.actions] == ["click", "status"]


def test_gpt_resends_the_history_if_the_provider_may_not_store_it(play, phone):
    replies = in_turn(response("a", ("wait", {})), response("b", DONE))
    _, (_, body) = play(phone, replies, model_param=["store=false"], agent_style="gpt", max_tokens=50)
    check_body("openai-responses", body)
    assert (images(body), body["max_output_tokens"], body.get("previous_response_id")) == (2, 50, None)


def test_claude_resends_everything_unchanged_and_answers_every_call(play, phone):
    wait = ("wait", {})
    replies = message("a", wait, DONE), message("b"), message("c", ("tap", {})), message("d", wait), message("e", DONE)
    _, bodies = play(phone, in_turn(*replies), model="claude-sonnet-4-5", agent_style="claude")
    for body in bodies:
        check_body("anthropic", body)
    body, turns = bodies[-1], bodies[-1]["messages"]
    assert (body["max_tokens"], body["output_config"]) == (4096, {"effort": "medium"})
    assert body["thinking"] == {"type": "enabled", "budget_tokens": 2048}
    assert [images(body) for body in bodies] == [1, 2, 3, 4, 5]
    assert [turn["content"] for turn in turns[1::2]] == [reply["content"] for reply in replies[:-1]]
    assert [
        [(block.get("tool_use_id"), block.get("is_error")) for block in turn["content"]] for turn in turns[2::2]
    ] == [
        [("a-0", None), ("a-1", True)],
        [(None, None)] * 3,
        [("c-0", True)],
        [("d-0", None)],
    ]
    assert ["cache_control" in turn["content"][-1] for turn in turns[::2]] == [False, False, True, True, True]
    assert "cache_control" in body["system"][0]


@pytest.mark.parametrize(
    ("model", "size", "thinking"),
    [("claude-sonnet-4-20250514", (706, 1568), "enabled"), ("anthropic/claude-opus-4-8", (900, 2000), "adaptive")],
)
def test_claude_gets_a_resized_screenshot(play, scripted, model, size, thinking):
    phone = FakePhone(scripted, (1080, 2400))
    tap = message("a", ("tap", {"coordinate": [size[0] // 2, size[1] // 4]}))
    _, (body, _) = play(phone, in_turn(tap, message("b", DONE)), model=model, agent_style="claude")
    check_body("anthropic", body)
    sent = base64.b64decode(body["messages"][0]["content"][-1]["source"]["data"])
    assert (Image.open(io.BytesIO(sent)).size, body["thinking"]["type"]) == (size, thinking)
    assert "{}x{}".format(*size) in body["system"][0]["text"]
    assert phone.actions[0] == {"action_type": "click", "x": 540, "y": 600}


@pytest.mark.parametrize("limit", ["window", "bytes"])
def test_a_full_conversation_starts_again_with_its_steps_as_text(play, phone, monkeypatch, limit):
    if limit == "bytes":
        monkeypatch.setattr(styles, "MAX_IMAGE_BYTES", 280)  # two of these screenshots
    replies = in_turn(*(message(name, ("wait", {})) for name in "abcd"), message("e", DONE))
    _, bodies = play(phone, replies, agent_style="claude", screenshot_window=2 if limit == "window" else None)
    assert [images(body) for body in bodies] == [1, 2, 1, 2, 1]
    assert all(f"Step {n}: wait(" in bodies[-1]["messages"][0]["content"][0]["text"] for n in range(1, 5))


@pytest.mark.parametrize(
    ("model", "given", "phrase"),
    [
        ("claude-sonnet-4-5", ["max_tokens=2048"], "below max_tokens"),
        ("claude-sonnet-4-5", ["thinking_budget=100"], "at least 1024"),
        ("claude-sonnet-4-5", ["thinking_budget=lots"], "whole numbers"),
        ("claude-sonnet-4-5", ["temperature=0"], "only at temperature 1"),
        ("claude-opus-4-7", ["temperature=1"], "takes no temperature"),
    ],
)
def test_parameters_that_claude_would_refuse_are_refused_first(make_bench, model, given, phrase):
    bench = make_bench({"model": model, "base_url": "http://127.0.0.1:1", "model_param": given}, agent_style="claude")
    with pytest.raises(SetupError, match=phrase):
        bench.agent.check()


def test_claude_without_thinking_takes_a_temperature(play, phone):
    script = in_turn(message("a", DONE))
    _, (body,) = play(phone, script, model_param=["thinking_budget=0"], agent_style="claude", temperature=0)
    assert (body["temperature"], body.get("thinking")) == (0, None)
