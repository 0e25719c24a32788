import base64

import pytest
from pydantic import ValidationError

from pytest_agentbench import Image, Tool, ToolResult, User
from tests.support.servers import chat, in_turn
from tests.support.vendors import server_sent
from tests.support.wire import check_body

PICTURE = Image(b"not really a picture")
TOOL = Tool("tap", "Tap.", {"type": "object", "properties": {}})
CALL = {"id": "c1", "type": "function", "function": {"name": "tap", "arguments": '{"x": 1}'}}
ANSWERS = {
    "openai-chat": chat("Tapping.", tool_calls=[CALL]),
    "openai-responses": {
        "id": "r1",
        "status": "completed",
        "output": [
            {"type": "reasoning", "id": "t1", "summary": [], "encrypted_content": "sealed"},
            {
                "type": "message",
                "id": "m1",
                "role": "assistant",
                "status": "completed",
                "content": [{"type": "output_text", "text": "Tapping.", "annotations": []}],
            },
            {"type": "function_call", "call_id": "c1", "name": "tap", "arguments": '{"x": 1}'},
        ],
        "usage": {"input_tokens": 1000, "output_tokens": 10},
    },
    "anthropic": {
        "content": [
            {"type": "thinking", "thinking": "", "signature": "sealed"},
            {"type": "text", "text": "Tapping."},
            {"type": "tool_use", "id": "c1", "name": "tap", "input": {"x": 1}},
        ],
        "stop_reason": "tool_use",
        "usage": {
            "input_tokens": 100,
            "cache_read_input_tokens": 800,
            "cache_creation_input_tokens": 100,
            "output_tokens": 10,
        },
    },
}
PARAMS = {
    "openai-chat": {"max_tokens": 9, "reasoning_effort": "low"},
    "openai-responses": {"max_tokens": 9, "reasoning_effort": "low"},
    "anthropic": {"effort": "low", "thinking_budget": 1024, "prompt_caching": True, "parallel_tool_calls": False},
}


@pytest.mark.parametrize(
    ("protocol", "path"),
    [("openai-chat", "/v1/chat/completions"), ("openai-responses", "/v1/responses"), ("anthropic", "/v1/messages")],
)
def test_two_turns_with_a_tool_and_images(connect, protocol, path):
    model = connect(in_turn(ANSWERS[protocol]), protocol, params=PARAMS[protocol])
    history = [User('Goal "quoted" \ud800', PICTURE)]
    reply = model.complete(None, history, system="Be brief.", tools=[TOOL])
    assert (reply.text, [(call.id, call.name, call.arguments) for call in reply.tool_calls]) == (
        "Tapping.",
        [("c1", "tap", {"x": 1})],
    )
    assert (reply.usage.input_tokens, reply.usage.output_tokens) == (1000, 10)
    model.complete(
        None, [User("Goal", PICTURE), reply, ToolResult("c1", "Done.", PICTURE)], system="Be brief.", tools=[TOOL]
    )
    second = model.requests[1]
    check_body(protocol, second.json)
    assert second.path == path
    assert second.body.count(base64.b64encode(PICTURE.data)) == 2
    assert (b"sealed" in second.body) == (protocol != "openai-chat")


def test_the_type_check_can_fail():
    with pytest.raises(ValidationError):
        check_body("openai-chat", {"model": "m", "messages": [{"role": "user", "content": [{"type": "input_text"}]}]})


@pytest.mark.parametrize(
    ("options", "version"),
    [
        ({}, "2026-10-21"),
        ({"params": {"temperature": 0}}, "2023-06-01"),
        ({"anthropic_version": "2030-01-01"}, "2030-01-01"),
    ],
)
def test_anthropic_version(connect, options, version):
    model = connect(in_turn(ANSWERS["anthropic"]), "anthropic", **options)
    model.ask(None, "hello")
    assert model.requests[0].headers["anthropic-version"] == version


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize(("finish", "calls"), [("tool_calls", 2), ("stop", 0)], ids=["split", "samples"])
def test_later_choices_count_only_as_the_rest_of_the_first(connect, finish, calls, is_streamed):
    messages = [{"content": "Tapping."}, {"tool_calls": [CALL]}, {"tool_calls": [CALL | {"id": "c2"}]}]
    field = "delta" if is_streamed else "message"
    answer = {"choices": [{"index": n, field: one, "finish_reason": finish} for n, one in enumerate(messages)]}
    model = connect(in_turn(server_sent(answer) + server_sent("[DONE]") if is_streamed else answer))
    reply = model.complete(None, [User("Go.")])
    assert (reply.text, len(reply.tool_calls)) == ("Tapping.", calls)


@pytest.mark.parametrize("name", ["tap<|channel|>commentary", "functions.tap", "functions.tap <|constrain|>json"])
def test_a_tools_name_loses_the_syntax_around_it(connect, name):
    model = connect(in_turn(chat(None, tool_calls=[{"function": {"name": name}}])))
    assert model.complete(None, [User("Go.")]).tool_calls[0].name == "tap"


@pytest.mark.parametrize(
    ("phases", "has_call", "text", "reasoning"),
    [
        (["commentary", "final_answer", "commentary"], False, "1", "0\n2"),
        (["commentary"], False, "", "0"),
        (["commentary"], True, "0", ""),
        ([None, None], False, "0\n1", ""),
    ],
)
def test_commentary_is_not_the_answer_but_is_sent_back(connect, phases, has_call, text, reasoning):
    output = [{"type": "message", "phase": one, "content": [{"text": str(n)}]} for n, one in enumerate(phases)]
    output += ANSWERS["openai-responses"]["output"][-1:] * has_call
    model = connect(in_turn({"id": "r1", "output": output}), "openai-responses")
    reply = model.complete(None, [User("Go.")])
    model.complete(None, [User("Go."), reply])
    assert (reply.text, reply.reasoning, model.requests[1].json["input"][1:]) == (text, reasoning, output)
