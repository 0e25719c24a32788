"""A model's own bad turn is repaired before it is sent back, and its thinking is never taken for its answer."""

import json
import weakref

import pytest

from pytest_agentbench import Image, Tool, ToolResult, User
from pytest_agentbench.models.failures import ModelRefused
from pytest_agentbench.models.messages import split_thinking
from tests.support.servers import chat, error, in_turn
from tests.support.wire import check_body

TOOL = Tool("bash", "Run.", {"type": "object", "properties": {}})


def answer(protocol, text, arguments=None, name="bash"):
    calls = [] if arguments is None else [{"name": name, "arguments": arguments}]
    if protocol == "openai-chat":
        return chat(text, tool_calls=[{"id": "c1", "type": "function", "function": call} for call in calls])
    if protocol == "anthropic":
        uses = [{"type": "tool_use", "id": "c1", "name": name, "input": arguments} for _ in calls]
        return {"content": [{"type": "text", "text": text}, *uses], "stop_reason": "end_turn"}
    parts = [{"type": "output_text", "text": text, "annotations": []}]
    message = {"type": "message", "id": "m1", "role": "assistant", "status": "completed", "content": parts}
    return {"id": "r1", "output": [message, *({"type": "function_call", "call_id": "c1", **call} for call in calls)]}


def fields(value):
    for name, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield name, item
        yield from fields(item)


@pytest.mark.parametrize("protocol", ["openai-chat", "openai-responses", "anthropic"])
@pytest.mark.parametrize(
    ("text", "arguments", "name"),
    [
        ("", None, "bash"),
        (" \n", None, "bash"),
        ("\n\n", '{"command": "ls"}', "bash"),
        ("Go.", '{"command": "ls', "bash"),
        ("Go.", "", "bash"),
        ("Go.", "[1]", "bash"),
        ("Go.", '{"n": NaN}', "bash"),
        ("Half \ud83d", '{"command": "\\ud83d"}', "bash"),
        ("Go.", "{}", "functions.bash<|channel|>"),
    ],
)
def test_a_bad_turn_is_repaired(connect, protocol, text, arguments, name):
    model = connect(in_turn(answer(protocol, text, arguments, name)), protocol)
    reply = model.complete(None, [User("Go.")], tools=[TOOL])
    following = User("Again.") if arguments is None else ToolResult("c1", "Done.")
    model.complete(None, [User("Go."), reply, following], tools=[TOOL])
    body = model.requests[1].json
    check_body(protocol, body)
    json.dumps(body, ensure_ascii=False).encode()
    for field, value in fields(body):
        if field == "arguments":
            assert isinstance(json.loads(value, parse_constant=pytest.fail), dict)
            json.dumps(json.loads(value), ensure_ascii=False).encode()
        elif field in ("text", "content"):
            assert value.strip() if isinstance(value, str) else value
        elif field == "name":
            assert value.replace("_", "").isalnum()


def test_the_trajectory_keeps_the_turn_as_it_was(connect, attempt):
    reply = connect(in_turn(answer("openai-chat", "", '{"command": "ls'))).complete(attempt, [User("Go.")])
    attempt.trajectory.agent_step(reply.text, calls=reply.tool_calls)
    assert attempt.trajectory.steps[0]["extra"]["unreadable_arguments"] == {"c1": '{"command": "ls'}


@pytest.mark.parametrize(
    ("text", "answered"),
    [
        ("<think>click(1, 1)</think>click(2, 2)", "click(2, 2)"),
        ("<THINKING>click(1, 1)</THINKING>click(2, 2)", "click(2, 2)"),
        ("◁think▷click(1, 1)◁/think▷click(2, 2)", "click(2, 2)"),
        ("[THINK]click(1, 1)[/THINK]click(2, 2)", "click(2, 2)"),
        ("<seed:think>click(1, 1)</seed:think>click(2, 2)", "click(2, 2)"),
        ("<|channel|>analysis<|message|>click(1, 1)<|end|><|channel|>final<|message|>click(2, 2)", "click(2, 2)"),
        ("<|think|>click(1, 1)<|/think|>click(2, 2)", "click(2, 2)"),
        ("<think_never_used_51bc>click(1, 1)</think_never_used_51bc>click(2, 2)", "click(2, 2)"),
        ("<|inner_prefix|>click(1, 1)<|inner_suffix|>click(2, 2)", "click(2, 2)"),
        ('<details type="reasoning" done="true">click(1, 1)</details>click(2, 2)', "click(2, 2)"),
        ("```thinking\nclick(1, 1)\n```\nclick(2, 2)", "\nclick(2, 2)"),
        ("<scratchpad>click(1, 1)</scratchpad>click(2, 2)", "click(2, 2)"),
        ("click(1, 1)[BEGIN FINAL RESPONSE]click(2, 2)", "click(2, 2)"),
        ("click(1, 1)</think>click(2, 2)", "click(2, 2)"),
        ("click(2, 2)<think>click(1, 1)", "click(2, 2)"),
        ("<think>a</think>b<think>c</think>d", "b\nd"),
        ("```bash\ngrep '</think>' notes\n```", "```bash\ngrep '</think>' notes\n```"),
        ("I think so.", "I think so."),
    ],
)
def test_thinking_is_not_the_answer(text, answered):
    assert split_thinking(text)[0] == answered


def converse(model, attempt, turns=12):
    messages = []
    for _ in range(turns):
        messages.append(User("output " * 500))
        messages.append(model.complete(attempt, messages))


def counting(keep):
    """A server that counts a token for each word of the messages that `keep` leaves."""

    def script(request):
        sizes = keep([len(message["content"].split()) for message in request.json["messages"]])
        return chat("ok") | {"usage": {"prompt_tokens": sum(sizes), "completion_tokens": 1}}

    return script


def test_a_server_that_drops_old_messages_in_silence_stops_the_run(connect, attempt):
    def newest_that_fit(sizes):
        return newest_that_fit(sizes[1:]) if sum(sizes) > 4096 and sizes[1:] else [min(sum(sizes), 4096)]

    with pytest.raises(ModelRefused, match=r"silently drops.*OLLAMA_CONTEXT_LENGTH"):
        converse(connect(counting(newest_that_fit)), attempt)


@pytest.mark.parametrize("keep", [lambda sizes: sizes, lambda sizes: sizes[-5:], lambda sizes: [1000]])
def test_a_count_that_stalls_for_another_reason_stops_nothing(connect, attempt, keep):
    model = connect(counting(keep))
    converse(model, attempt)
    assert attempt.usage.calls == 12
    assert len(model.requests) <= 14


NO_TOOLS = '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set'


def test_tools_go_in_the_prompt_of_a_server_that_takes_none(connect, attempt):
    call = chat('<tool_call>\n{"name": "bash", "arguments": {"command": "ls"}}\n</tool_call>')
    model = connect(lambda request: error(400, NO_TOOLS) if "tools" in request.json else call)
    reply = model.complete(attempt, [User("Go.")], tools=[TOOL])
    assert [(one.name, one.arguments) for one in reply.tool_calls] == [("bash", {"command": "ls"})]
    model.complete(attempt, [User("Go."), reply, ToolResult(reply.tool_calls[0].id, "a.txt")], tools=[TOOL])
    assert [message["role"] for message in model.requests[-1].json["messages"]] == [
        "system",
        "user",
        "assistant",
        "user",
    ]
    assert (len(model.requests), list(model.notes)) == (3, ["model request's tools"])


@pytest.mark.parametrize("chosen", [None, "openai-chat"])
def test_a_model_that_wants_responses_gets_it_unless_the_user_chose(connect, attempt, chosen):
    refusal = error(
        400,
        "Function tools with reasoning_effort are not supported here. Please use /v1/responses instead.",
    )
    works = answer("openai-responses", "Go.", "{}")
    model = connect(lambda request: works if request.path.endswith("/responses") else refusal, protocol=chosen)
    if chosen:
        with pytest.raises(ModelRefused, match="/v1/responses"):
            model.complete(attempt, [User("Go.")], tools=[TOOL])
    else:
        assert model.complete(attempt, [User("Go.")], tools=[TOOL]).tool_calls
        check_body("openai-responses", model.requests[-1].json)


@pytest.mark.parametrize("params", [{}, {"effort": "low"}])
def test_a_refused_default_is_left_out_but_never_the_users_own(connect, attempt, params):
    refusal = error(400, "This model does not support the effort parameter.")
    model = connect(
        lambda r: refusal if b"effort" in r.body else answer("anthropic", "Hi."), "anthropic", params=params
    )
    if params:
        with pytest.raises(ModelRefused, match="effort parameter"):
            model.complete(attempt, [User("Go.")], defaults={"effort": "medium"})
    else:
        assert model.complete(attempt, [User("Go.")], defaults={"effort": "medium"}).text == "Hi."
        assert "left out" in model.notes["model request's effort"]


def test_an_attempt_does_not_keep_the_screenshot_that_it_sent(connect, attempt):
    model, picture = connect(in_turn(chat("ok"))), Image(b"pixels")
    reference = weakref.ref(picture)
    assert model.complete(attempt, [User("Look.", picture)]).usage.input_tokens
    del picture
    assert reference() is None
