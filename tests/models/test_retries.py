"""What a model wrote is never asked for again, and every call that is sent again leaves a record."""

import contextlib
import socket

import pytest

from pytest_agentbench import Model, User
from pytest_agentbench.benchmarks.agent import take_turn
from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.models.failures import ModelError, ModelRefused
from pytest_agentbench.models.messages import UNPARSED, Reply
from tests.models.conftest import retries
from tests.support.servers import Answer, chat, error, in_turn, is_probe
from tests.support.streams import frames, streamed
from tests.support.vendors import server_sent

OLLAMA = 'error parsing tool call: raw=\'{"text": "rate limit\', err=unexpected end of JSON input'
LLAMA = "Failed to parse input at pos 395: <tool_call>click(400, 300), the context length is exceeded"


def ending(reason, **more):
    return {"choices": [{"message": {"reasoning": "click(400, 300)"}, "finish_reason": reason, **more}]}


@pytest.mark.parametrize(
    "answer",
    [
        error(500, OLLAMA),
        error(500, LLAMA),
        error(500, "XML syntax error on line 8: element <function> closed by </parameter>"),
        error(500, "The model produced output that does not match the expected peg-native format"),
        error(500, "unexpected tokens remaining in message header: Some('to=functions.bash')"),
        error(500, f"litellm.APIConnectionError: Ollama_chatException - {OLLAMA}"),
        error(200, "HarmonyError('Unknown role: assistantassistant')", code=400),
        error(400, "Failed to call a function.", code="tool_use_failed", type="invalid_request_error"),
        error(424, "Model produced invalid sequence as part of ToolUse."),
        Answer({"error": OLLAMA}, 500),
        {"error": OLLAMA},
        ending("error", native_finish_reason="MALFORMED_FUNCTION_CALL", error={"code": 502, "message": "Failed"}),
        ending("error", native_finish_reason="UNEXPECTED_TOOL_CALL"),
        ending("stop", provider_specific_fields={"native_finish_reason": "MALFORMED_FUNCTION_CALL"}),
        ending("function_call_filter: MALFORMED_FUNCTION_CALL"),
        ending("malformed_model_output"),
        Answer(server_sent(ending("error", native_finish_reason="MALFORMED_FUNCTION_CALL"))),
        Answer(b'error: {"code": 500, "message": "Failed to parse input at pos 3"}\n\ndata: [DONE]\n\n'),
    ],
)
def test_output_that_the_server_could_not_parse_is_an_unusable_reply(connect, run, answer):
    model, attempt = connect(in_turn(answer, chat("click(400, 300)")), prices={"input": 1, "output": 1}), run[0]
    reply = model.complete(attempt, [User("hello")])
    assert (reply.text, reply.reasoning, reply.tool_calls, "could not parse" in reply.refusal) == ("", "", (), True)
    assert (len(model.requests), retries(run), attempt.flags) == (1, [], {UNPARSED})
    assert (attempt.usage.calls, attempt.usage.unpriced_calls) == (1, 0)


@pytest.mark.parametrize("protocol", ["openai-chat", "openai-responses", "anthropic"])
def test_so_it_is_within_a_stream_and_the_conversation_goes_on(connect, attempt, protocol):
    broken = [*frames(protocol)[:9], server_sent({"error": {"code": 500, "message": LLAMA}})]
    model = connect(in_turn(streamed(broken), streamed(frames(protocol))), protocol, stream=True)
    reply = model.complete(attempt, [User("hello")])
    assert (reply.stop_reason, reply.text, len(model.requests)) == (UNPARSED, "", 1)
    assert model.complete(attempt, [User("hello"), reply, User("Again.")]).tool_calls
    assert b"(no answer)" in model.requests[1].body


def test_a_model_that_only_ever_writes_broken_calls_is_no_fault_of_the_set_up(connect, attempt):
    model = connect(in_turn(error(500, OLLAMA)))
    assert ([model.ask(attempt, "hello") for _ in range(25)], len(model.requests)) == ([""] * 25, 25)


@pytest.mark.parametrize(
    "answer",
    [
        error(500, "Failed to parse tools: no such type"),
        error(500, "failed to parse grammar"),
        error(500, "invalid tool call parser: hermez"),
        error(400, "invalid tool call arguments"),
    ],
)
def test_a_server_that_cannot_parse_the_request_has_given_no_reply(connect, attempt, answer):
    with pytest.raises(ModelRefused, match=answer.body["error"]["message"]):
        connect(in_turn(answer)).complete(attempt, [User("hello"), Reply("Hm."), User("Again.")])


@pytest.mark.parametrize(
    ("failures", "kind"),
    [
        ([error(429, "Slow down")] * 2, "wait"),
        ([error(503, "Upgrading")] * 6, "wait"),
        ([error(400, "Model unloaded")] * 3, "wait"),
        ([error(400, "The effort is not supported")], "wait"),
        ([error(500, "Hiccup")], "call"),
        ([error(400, "Model unloaded")], "call"),
    ],
)
def test_a_call_that_is_sent_again_is_recorded_in_the_servers_words(connect, run, failures, kind):
    model = connect(in_turn(chat("first"), *failures, chat("second")))
    model.ask(run[0], "hello")
    assert model.complete(run[0], [User("hello")], defaults={"effort": "low"}).text == "second"
    said = f"HTTP {failures[0].status}: {failures[0].body['error']['message']}"
    assert retries(run) == [(kind, said, sum(not is_probe(request) for request in model.requests) - 2)]


@pytest.mark.parametrize(
    ("failure", "kind", "times"),
    [
        (error(500), "call", 3),
        (None, "call", 3),
        (error(500, headers={"x-should-retry": "false"}), "call", 1),
        (error(400, type="invalid_request_error"), "call", 1),
        (error(413), "wait", 1),
        (error(401), "wait", 1),
    ],
)
def test_so_is_one_that_fails_for_good_since_a_resume_repeats_it(connect, run, failure, kind, times):
    model = connect(lambda request: chat("ok") if is_probe(request) else failure)
    with pytest.raises(ModelError):
        model.ask(run[0], "hello")
    assert [(found[0], found[2]) for found in retries(run)] == [(kind, times)]
    assert sum(not is_probe(request) for request in model.requests) == times


def test_a_connection_that_was_never_made_is_no_second_chance(run):
    with socket.socket() as closed, pytest.raises(ModelRefused):
        closed.bind(("127.0.0.1", 0))
        Model({"name": "m", "base_url": f"http://127.0.0.1:{closed.getsockname()[1]}"}).ask(run[0], "hello")
    assert {kind for kind, _, _ in retries(run)} == {"wait"}


@pytest.mark.parametrize("failure", [error(401), error(503)])
@pytest.mark.parametrize("work", ["none", "a reply", "a step without the harness's model"])
def test_an_attempt_has_started_again_only_if_its_agent_had_done_some_work(connect, run, failure, work):
    def agent(_):
        if work == "a reply":
            connect(in_turn(chat("first")), name="sound").complete(attempt, [User("hello")])
        elif work != "none":
            attempt.trajectory.agent_step("click(1, 2)")
        connect(in_turn(failure)).ask(attempt, "hello")

    attempt, ledger = run
    with pytest.raises(ModelRefused) as raised:
        take_turn(attempt, agent, None)
    attempt.finish("infra", str(raised.value))
    Attempt(attempt.key, ledger.run, {"name": "model"})
    assert {kind for kind, _, _ in retries(run)} == ({"wait"} if work == "none" else {"wait", "restart"})


def test_a_judges_call_leaves_no_record(scripted, run):
    server = scripted(in_turn(error(500), error(429), chat("hi")))
    with contextlib.closing(Model({"name": "m", "base_url": server.url}, judge=True)) as judge:
        assert (judge.ask(run[0], "hello"), retries(run)) == ("hi", [])
