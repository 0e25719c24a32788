import threading

import anthropic
import openai
import pytest

from pytest_agentbench import Tool, ToolResult, User
from tests.support.servers import chat, error, in_turn
from tests.support.streams import CALLS, TEXT, THINKING, frames, streamed
from tests.support.vendors import server_sent
from tests.support.wire import check_body

PROTOCOLS = ["openai-chat", "openai-responses", "anthropic"]
TOOLS = [Tool(name, "Does it.", {"type": "object", "properties": {}}) for _, name, _ in CALLS]


def assembled_by_the_sdk(protocol, url):
    request = {"model": "m", "messages": [{"role": "user", "content": "hello"}]}
    if protocol == "anthropic":
        with anthropic.Anthropic(base_url=url, api_key="none").messages.stream(max_tokens=9, **request) as stream:
            return stream.get_final_message().to_dict()
    sdk = openai.OpenAI(base_url=f"{url}/v1", api_key="none")
    if protocol == "openai-chat":
        with sdk.chat.completions.stream(**request) as stream:
            return stream.get_final_completion().to_dict()
    with sdk.responses.stream(model="m", input="hello") as stream:
        return stream.get_final_response().to_dict()


def gist(reply):
    calls = [(call.id, call.name, call.arguments) for call in reply.tool_calls]
    return reply.text, reply.reasoning, calls, reply.stop_reason, reply.truncated, reply.id, reply.usage


@pytest.mark.filterwarnings("ignore:Pydantic serializer")
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_stream_gives_the_plain_answer_that_the_providers_sdk_makes_of_it(connect, scripted, protocol, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    plain = assembled_by_the_sdk(protocol, scripted(lambda _: streamed(frames(protocol))).url)
    model = connect(lambda _: streamed(frames(protocol)), protocol, stream=True)
    reply = model.complete(None, [User("hello")], tools=TOOLS)
    assert gist(reply) == gist(connect(in_turn(plain), protocol, stream=False).complete(None, [User("hello")]))
    assert (reply.text, reply.reasoning, len(reply.tool_calls)) == (TEXT, THINKING, 2)
    assert (reply.usage.input_tokens, reply.usage.cached_tokens, reply.usage.output_tokens) == (1000, 800, 10)

    model.complete(None, [User("hello"), reply, *(ToolResult(call[0], "Done.") for call in CALLS)], tools=TOOLS)
    body = model.requests[1].json
    assert body.pop("stream") is True
    assert b"sealed" in model.requests[1].body
    if protocol != "openai-chat":  # whose thinking and signature are extensions of other services
        check_body(protocol, body)


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize(
    "resend",
    [
        lambda data: [data[index : index + 7] for index in range(0, len(data), 7)],
        lambda data: [b"\xef\xbb\xbf: keep-alive\r\n\r\n" + data.replace(b"\n", b"\r\n")],
        lambda data: [data.replace(b"\ndata: {", b"\ndata:{").rstrip()],
    ],
    ids=["in pieces", "crlf and comments", "terse"],
)
def test_the_framing_does_not_matter(connect, protocol, resend):
    model = connect(lambda _: streamed(resend(b"".join(frames(protocol)))), protocol, stream=True)
    assert (model.complete(None, [User("hello")]).text, len(model.requests)) == (TEXT, 1)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_stream_that_breaks_anywhere_is_a_failed_call(connect, protocol):
    whole = frames(protocol)
    ends = len(whole) - (protocol == "openai-chat")  # some servers send no [DONE]
    broken = [whole[:index] + half for index in range(ends) for half in ([], [whole[index][:-12]])]
    broken += [[*whole[:9], b'data: {"type": "error", "error": {"type": "overloaded_error"}}\n\n', *whole[9:]]]
    broken += [[*whole[:9], b'event: error\ndata: {"message": "upstream reset"}\n\n', *whole[-3:]]]
    broken += [[*whole[:9], whole[9][:-12] + b"\n\n", *whole[10:]]]
    model = connect(in_turn(*(streamed(chunks) for part in broken for chunks in (part, whole))), protocol, stream=True)
    replies = [model.complete(None, [User("hello")]) for _ in broken]
    assert {(reply.text, reply.tool_calls[-1].source, reply.usage.output_tokens) for reply in replies} == {
        (TEXT, CALLS[-1][2], 10)
    }
    assert len(model.requests) == 2 * len(broken)


def test_a_stream_that_goes_silent_is_given_up(connect):
    def stalling():
        yield from frames("openai-chat")[:8]
        released.wait(120)

    released = threading.Event()
    model = connect(in_turn(streamed(stalling()), streamed(frames("openai-chat"))), stream=True, idle_timeout=0.5)
    assert (model.ask(None, "hello"), released.is_set()) == (TEXT, False)
    released.set()


def test_auto_streams_once_a_proxy_has_cut_a_silent_call(connect, fake_time):
    def behind_a_proxy(request):
        if request.json.get("stream"):
            return streamed(frames("openai-chat"))
        fake_time.sleep(60)
        return None

    model = connect(behind_a_proxy, max_retries=1)
    assert [model.ask(None, "hello") for _ in range(2)] == [TEXT] * 2
    assert [request.json.get("stream") for request in model.requests] == [None, True, True]


def test_a_plain_answer_to_a_streaming_request(connect):
    assert connect(in_turn(chat("plain")), stream=True).ask(None, "hello") == "plain"


def test_a_server_that_refuses_stream_options_streams_without(connect):
    refusal = error(422, "Unexpected field stream_options")
    model = connect(lambda r: refusal if "stream_options" in r.json else streamed(frames("openai-chat")), stream=True)
    assert (model.ask(None, "hello"), model.requests[-1].json["stream"]) == (TEXT, True)


def piece(arguments, call_id=None, name=None):
    return {"tool_calls": [{"index": 0, "id": call_id, "function": {"name": name, "arguments": arguments}}]}


def reply_to(connect, *deltas):
    choices = [*({"delta": delta} for delta in deltas), {"finish_reason": "stop"}]
    events = [*(server_sent({"choices": [choice]}) for choice in choices), server_sent("[DONE]")]
    return connect(in_turn(streamed(events))).complete(None, [User("hello")])


@pytest.mark.parametrize(
    ("deltas", "sources"),
    [
        ([piece('{"x"', "a", "tap"), piece('{"x": 1'), piece('{"x": 1}')], ['{"x": 1}']),
        ([piece('{"x"', "a", "tap"), piece(": 1}"), piece('{"x": 1}', name="tap")], ['{"x": 1}']),
        ([piece("{}", "a", "tap"), piece('{"x"'), piece(": 1}")], ['{"x": 1}']),
        ([piece("", "a", "tap"), piece('{"x"', "b"), piece(": 1}", "c", "tap")], ['{"x": 1}']),
        ([piece('{"x":', "a", "tap"), piece('{"x":1}}')], ['{"x":{"x":1}}']),
        ([piece('{"y": ', "a", "tap"), piece('{"x": 1}')], ['{"y": {"x": 1}']),
        ([piece('{"x": 1}', "a", "tap"), piece('{"x": 1}', "b", "tap")], ['{"x": 1}', '{"x": 1}']),
        ([piece('{"x": 1}', "", "tap"), piece('{"x": 2}', "", "tap")], ['{"x": 1}', '{"x": 2}']),
        ([piece("", "a", "wait"), piece('{"x": 1}', "b", "tap")], ["", '{"x": 1}']),
    ],
    ids=["cumulative", "restated", "placeholder", "new ids", "nested", "broken", "twice", "no ids", "no arguments"],
)
def test_the_ways_in_which_servers_stream_a_call(connect, deltas, sources):
    assert [call.source for call in reply_to(connect, *deltas).tool_calls] == sources


@pytest.mark.parametrize(
    ("texts", "whole"), [(["cl", "click(4", "click(40)"], "click(40)"), (["1", "10"], "110"), (["0"] * 3, "000")]
)
def test_a_text_that_is_sent_whole_each_time(connect, texts, whole):
    assert reply_to(connect, *({"content": text} for text in texts)).text == whole
