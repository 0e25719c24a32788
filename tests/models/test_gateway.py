"""The gateway, between real clients and a scripted service."""

import contextlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx
import openai
import pytest

from pytest_agentbench.core.errors import InfraError, TurnOver
from pytest_agentbench.core.records import Usage
from pytest_agentbench.core.sections import ModelOptions
from pytest_agentbench.models.endpoint import OPENAI
from pytest_agentbench.models.failures import ContentFiltered, ContextOverflow, ModelError, ModelRefused, RequestRefused
from pytest_agentbench.models.gateway import Gateway, Upstream
from pytest_agentbench.models.gateway.requests import Forbidden, screen
from pytest_agentbench.models.messages import UNPARSED
from pytest_agentbench.models.wires import NO_ANSWER
from tests.models.conftest import retries, taking
from tests.support import vendors
from tests.support.peers import serving
from tests.support.project import wait_for
from tests.support.servers import Answer, chat, error, in_turn, is_probe
from tests.support.streams import frames
from tests.support.vendors import KEY, events_for, stream

ASK = [{"role": "user", "content": "Go."}]
GEMINI = "/v1beta/models/m:streamGenerateContent?alt=sse"
BODIES = {
    "/v1/chat/completions": {"model": "m", "messages": ASK, "stream": True},
    "/v1/responses": {"model": "m", "input": ASK, "stream": True},
    "/v1/messages?beta=true": {"model": "m", "messages": ASK, "stream": True, "max_tokens": 9},
    GEMINI: {"contents": [{"parts": [{"text": "Go."}]}]},
}
CHAT = "/v1/chat/completions"
ONE_CALL = Usage(1, 1000, 50, 400, 0.0114)
each_protocol = pytest.mark.parametrize("path", BODIES)


def answers(request):
    return stream(events_for(request))


def but_for_probes(script):
    return lambda request: answers(request) if is_probe(request) else script(request)


def by_turns(*scripts):
    """Each script answers one request that is no probe, and the last one all the rest."""
    turns = in_turn(*scripts)
    return but_for_probes(lambda request: one(request) if callable(one := turns(request)) else one)


@pytest.fixture
def gate(scripted, run, attempt, monkeypatch):
    """`gate(script)` is a gateway to a new server. It has that server's `requests`, its own `url`, and `post`."""

    def make(script=answers, *, steps=99, is_online=False, **options):
        def check_budget(under_way):
            if attempt.usage.calls + under_way >= steps:
                raise TurnOver("no steps are left")

        server, prices = scripted(script), {"input": 10, "cache_read": 1, "output": 100}
        settings = ModelOptions(name="m", base_url=server.url, prices=prices, **options)
        upstream = stack.enter_context(contextlib.closing(Upstream(settings, OPENAI, run[1].run, 3, print)))
        gateway = Gateway(upstream, attempt, check_budget, is_online=is_online, may_call="helper".__eq__)
        stack.callback(gateway.close)
        gateway.url = f"http://127.0.0.1:{stack.enter_context(serving(gateway.serve))}"
        gateway.client = stack.enter_context(httpx.Client(base_url=gateway.url, trust_env=False, timeout=60))
        gateway.post = lambda path=CHAT, **more: gateway.client.post(path, json=BODIES.get(path, {}) | more)
        gateway.requests = server.requests
        return gateway

    monkeypatch.setenv("MODEL_API_KEY", KEY)
    with contextlib.ExitStack() as stack:
        yield make


@each_protocol
def test_a_stream_goes_on_unchanged_with_our_key_and_is_metered(gate, attempt, path):
    gateway = gate()
    headers = {"authorization": "Bearer mine", "x-api-key": "mine", "anthropic-beta": "b", "x-target-url": "http://x"}
    answer = gateway.client.post(f"{path}{'&' if '?' in path else '?'}key=mine", json=BODIES[path], headers=headers)
    (request,) = gateway.requests
    expected = [event for event in events_for(request) if b'"choices": []' not in event]
    assert (answer.content, request.path, attempt.usage) == (b"".join(expected), path, ONE_CALL)
    header = {GEMINI: "x-goog-api-key", "/v1/messages?beta=true": "x-api-key"}.get(path, "authorization")
    assert [name for name, value in request.headers.items() if KEY in value] == [header]
    assert ("mine" in str(request.headers), "x-target-url" in request.headers) == (False, False)
    assert (request.headers["anthropic-beta"], gateway.models, gateway.pending) == ("b", {"m"}, None)


def test_the_providers_sdks_work_through_it(gate, attempt):
    gateway = gate(lambda request: answers(request) if request.json.get("stream") else chat("Plain."))
    with openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="none") as client:
        assert client.chat.completions.create(model="m", messages=ASK).choices[0].message.content == "Plain."
        chunks = client.chat.completions.create(model="m", messages=ASK, stream=True)
        assert "".join(chunk.choices[0].delta.content for chunk in chunks) == "Done."
    with (
        anthropic.Anthropic(base_url=gateway.url, api_key="none") as client,
        client.messages.stream(model="m", messages=ASK, max_tokens=9) as events,
    ):
        assert events.get_final_text() == "Done."
    assert (attempt.usage.calls, attempt.usage.output_tokens) == (3, 110)


@each_protocol
def test_an_event_is_passed_on_before_the_next_has_come_and_leaving_early_saves_nothing(gate, attempt, path):
    def slowly(request):
        first, *rest = events_for(request)
        yield from (first[:7], first[7:-1], first[-1:])
        assert has_left.wait(60)
        yield from rest

    has_left, gateway = threading.Event(), gate(lambda request: stream(slowly(request)))
    with gateway.client.stream("POST", path, json=BODIES[path]) as answer:
        assert next(answer.iter_bytes()) == events_for(gateway.requests[0])[0]
    has_left.set()
    wait_for(lambda: attempt.usage == ONE_CALL)


@each_protocol
@pytest.mark.parametrize("failure", [None, error(503), error(429, headers={"retry-after": "0"}), Answer(b": wait\n\n")])
def test_the_program_never_sees_an_outage(gate, attempt, path, failure):
    gateway = gate(lambda request: failure if 1 < len(gateway.requests) < 8 else answers(request))
    assert [gateway.post(path).status_code for _ in range(2)] == [200, 200]
    assert (attempt.usage, gateway.pending, gateway.stop) == (ONE_CALL + ONE_CALL, None, None)


@pytest.mark.parametrize("failure", [error(429, headers={"retry-after": "100"}), error(503)])
def test_only_the_try_that_is_answered_is_the_agents_time(gate, attempt, failure):
    gateway = gate(taking(7, by_turns(failure, failure, answers)))
    attempt.clock.start(1000)
    gateway.post()
    gateway.close()
    assert (attempt.clock.used, gateway.seconds_left) == pytest.approx((7, 993))


def test_a_program_is_not_out_of_time_while_its_call_may_still_fail(gate, attempt):
    def answering(request):
        left.append((attempt.clock.left, gateway.seconds_left))
        return answers(request)

    left, gateway = [], gate(taking(50, answering))
    attempt.clock.start(20)
    gateway.post()
    gateway.close()
    assert (left, gateway.seconds_left) == ([(-30, 20)], -30)


@each_protocol
def test_a_broken_stream_is_no_answer_and_no_step(gate, attempt, path):
    gateway = gate(by_turns(lambda request: stream(events_for(request)[:1]), answers))
    with pytest.raises(httpx.RemoteProtocolError):
        gateway.post(path)
    assert (type(gateway.pending), attempt.usage.calls) == (ModelError, 0)
    assert (gateway.post(path).status_code, gateway.pending, attempt.usage) == (200, None, ONE_CALL)


def test_streams_that_keep_breaking_are_not_paid_for_without_end(gate):
    gateway = gate(lambda request: stream(events_for(request)[:1]))
    for _ in range(25):
        with contextlib.suppress(httpx.RemoteProtocolError):
            gateway.post()
    assert (len(gateway.requests), type(gateway.stop)) == (20, ModelError)


@pytest.mark.parametrize("reason", [b"pause_turn", b"compaction", b"max_tokens", b"refusal"])
def test_an_ending_that_the_program_acts_on_is_an_answer(gate, attempt, reason):
    gateway = gate(lambda request: stream(event.replace(b"end_turn", reason) for event in events_for(request)))
    assert (reason in gateway.post("/v1/messages?beta=true").content, attempt.usage) == (True, ONE_CALL)


def test_an_aborted_generation_is_asked_again(gate, attempt, run):
    aborted = chat("Hal")
    aborted["choices"][0]["finish_reason"] = "abort"
    assert gate(in_turn(aborted, chat("Whole."))).post(stream=False).json() == chat("Whole.")
    wait_for(lambda: retries(run))  # it is recorded once the program has its reply
    assert (attempt.usage.calls, retries(run)) == (1, [("call", "the server ended the generation with 'abort'", 1)])


def test_what_is_tried_again_is_recorded_whoever_tries(gate, run):
    gateway = gate(by_turns(error(429), error(500), answers, lambda request: stream(events_for(request)[:1])))
    gateway.post()
    with pytest.raises(httpx.RemoteProtocolError):
        gateway.post()
    assert [(kind, reason[:10]) for kind, reason, _ in retries(run)] == [
        ("wait", "HTTP 429: "),
        ("call", "HTTP 500: "),
        ("call", "the stream"),
    ]


def read_with_the_sdk(url, path, streams):
    if "messages" in path:
        with anthropic.Anthropic(base_url=url, api_key="none") as client:
            if not streams:
                return client.messages.create(model="m", messages=ASK, max_tokens=9).content[0].text
            with client.messages.stream(model="m", messages=ASK, max_tokens=9) as events:
                return "".join(block.text for block in events.get_final_message().content)
    with openai.OpenAI(base_url=f"{url}/v1", api_key="none") as client:
        if path == CHAT and not streams:
            return client.chat.completions.create(model="m", messages=ASK).choices[0].message.content
        if path == CHAT:
            with client.chat.completions.stream(model="m", messages=ASK) as events:
                return events.get_final_completion().choices[0].message.content
        if not streams:
            return client.responses.create(model="m", input=ASK).output_text
        with client.responses.stream(model="m", input=ASK) as events:
            return events.get_final_response().output_text


@pytest.mark.parametrize("path", [path for path in BODIES if path != GEMINI])
@pytest.mark.parametrize("form", ["plain", "streamed", "in the stream"])
def test_output_that_the_server_could_not_parse_is_a_reply_to_the_program(gate, attempt, run, path, form):
    def failing_halfway(request):
        yield from frames(protocol)[:1]
        wait_for(lambda: any(call.outlet.has_begun for call in gateway._under_way))
        yield vendors.server_sent({"type": "error", "error": {"code": 500, "message": said}})

    said = "Failed to parse input at pos 9: <tool_call>"
    protocol = {CHAT: "openai-chat", "/v1/responses": "openai-responses"}.get(path, "anthropic")
    gateway = gate(lambda request: stream(failing_halfway(request)) if form == "in the stream" else error(500, said))
    assert read_with_the_sdk(gateway.url, path, form != "plain") in (NO_ANSWER, "")
    wait_for(lambda: UNPARSED in attempt.details)
    assert (len(gateway.requests), attempt.usage.calls, retries(run), gateway.pending) == (1, 1, [], None)
    assert (said in attempt.details[UNPARSED], attempt.flags) == (True, {UNPARSED})


def test_so_it_is_in_googles_protocol(gate):
    answer = gate(in_turn(error(500, "error parsing tool call"))).post(GEMINI)
    (candidate,) = json.loads(answer.text.removeprefix("data:"))["candidates"]
    assert (candidate["content"]["parts"], candidate["finishReason"]) == ([{"text": NO_ANSWER}], "STOP")


@pytest.mark.parametrize("probe_works", [True, False])
def test_a_probe_decides_whether_the_credit_is_spent(gate, probe_works):
    turns = in_turn(chat("first"), error(400, "Your credit balance is too low"))
    gateway = gate(lambda request: chat("ok") if probe_works and is_probe(request) else turns(request), patience=0.1)
    assert [gateway.post(stream=False).status_code for _ in range(2)] == [200, 400]
    assert isinstance(gateway.stop, ModelRefused) is not probe_works


@pytest.mark.parametrize(
    ("refusal", "blame"),
    [
        (error(400, "prompt is too long"), ContextOverflow),
        (error(400, "in other words"), RequestRefused),
        (error(404, "model not found"), RequestRefused),
        (error(401), RequestRefused),
        (error(400, "stopped by the content filter"), ContentFiltered),
        (error(413), ModelError),
    ],
)
def test_a_later_refusal_goes_to_the_program_and_a_probe_gives_the_blame(gate, refusal, blame):
    gateway = gate(but_for_probes(lambda request: refusal if b"helper" in request.body else answers(request)))
    gateway.post()
    answer = gateway.post(model="helper")
    assert (answer.status_code, answer.json()) == (refusal.status, refusal.body)
    assert (type(gateway.pending), gateway.stop) == (blame, None)
    assert (gateway.post().status_code, gateway.pending) == (200, None)


def test_a_refusal_inside_a_stream_reaches_the_program_in_that_form(gate):
    failed = {"error": {"code": "context_length_exceeded", "message": "The input exceeds the context window."}}
    event = vendors.server_sent({"type": "response.failed", "response": failed})
    gateway = gate(by_turns(answers, stream([event])))
    gateway.post("/v1/responses")
    assert (gateway.post("/v1/responses").content, type(gateway.pending)) == (event, ContextOverflow)


def test_a_refused_first_request_is_never_the_agents(gate):
    gateway = gate(by_turns(error(400, "prompt is too long")))
    assert (gateway.post().status_code, type(gateway.pending)) == (400, ModelError)


@pytest.mark.parametrize("answered", [0, 1])
def test_a_refused_key_stops_the_run_and_is_not_echoed(gate, answered):
    gateway = gate(lambda request: error(401, f"Bad {KEY}") if len(gateway.requests) > answered else answers(request))
    said = [gateway.post().text for _ in range(answered + 2)]
    assert (type(gateway.stop), gateway.stop.cause, KEY in str(said)) == (ModelRefused, "key", False)
    assert len(gateway.requests) == 1 + 2 * answered


def test_a_key_that_an_answer_echoes_is_masked(gate):
    gateway = gate(by_turns(chat(KEY), lambda r: stream(one.replace(b"Do", KEY.encode()) for one in events_for(r))))
    said = gateway.post(stream=False).text + gateway.post().text
    assert (KEY in said, said.count("[secret]")) == (False, 2)


def test_an_outage_past_all_patience_stops_the_run(gate):
    gateway = gate(lambda _: error(503), patience=0.2)
    assert (gateway.post().status_code, type(gateway.stop)) == (400, ModelRefused)


def test_calls_at_once_cannot_pass_the_step_limit(gate, attempt):
    gateway = gate(steps=3)
    with ThreadPoolExecutor(12) as pool:
        statuses = sorted(pool.map(lambda _: gateway.post().status_code, range(12)))
    assert (statuses, len(gateway.requests), str(gateway.stop)) == ([200] * 3 + [400] * 9, 3, "no steps are left")


def test_counting_tokens_is_no_step_and_its_failure_nobodys(gate, attempt):
    gateway = gate(in_turn({"input_tokens": 7}, error(404)), steps=0)
    counted = [gateway.post("/v1/messages/count_tokens", model="m").status_code for _ in range(2)]
    assert (counted, attempt.usage.calls, gateway.pending, gateway.stop) == ([200, 404], 0, None, None)


def test_a_server_that_refuses_the_request_for_counts_is_asked_without(gate):
    gateway = gate(lambda r: error(422, "no stream_options") if "stream_options" in r.json else answers(r))
    assert ([gateway.post().status_code for _ in range(2)], len(gateway.requests)) == ([200, 200], 3)


@pytest.mark.parametrize(
    ("method", "target", "body"),
    [
        ("GET", "/v1/models", b""),
        ("GET", CHAT, b'{"model": "m"}'),
        *(("POST", path, b'{"model": "m"}') for path in ("/v1/files", "/v1/batches", "/v1/messages/batches")),
        ("POST", "/v1/responses/%2e%2e/files", b'{"model": "m"}'),
        ("POST", "/v1beta/models/m:streamGenerateContent", b"{}"),
        ("POST", "/v1beta/models/other:generateContent", b"{}"),
        *(("POST", CHAT, body) for body in (b"[]", b"\xff", b"[" * 100_000, b"{}", b'{"model": "m:online"}')),
        ("POST", CHAT, b'{"model": "other", "model": "m"}'),
        ("POST", CHAT, b'{"model": "m", "Model": "other"}'),
        ("POST", CHAT, b'{"model": "m", "tools": [{"type": "web_search"}]}'),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_nothing_else_is_forwarded(gate, method, target, body):
    gateway = gate()
    answer = gateway.client.request(method, target, content=body)
    assert (answer.status_code, "does not forward" in answer.text, gateway.requests) == (400, True, [])
    assert isinstance(gateway.pending, InfraError) == bool(gateway.refused) == (method == "POST")


def test_a_request_past_the_limit_on_size_is_refused(gate, monkeypatch):
    monkeypatch.setattr("pytest_agentbench.models.gateway.MAX_REQUEST_BYTES", 100)
    assert gate().post(user="x" * 100).status_code == 413


def test_with_an_open_network_web_tools_and_other_models_go_through(gate):
    assert gate(is_online=True).post(model="other", tools=[{"type": "web_search"}]).status_code == 200


def user(*parts):
    return {"messages": [{"role": "user", "content": list(parts)}]}


@pytest.mark.parametrize(
    "fields",
    [
        *({"tools": [{"type": kind}]} for kind in ("web_search", "mcp", "code_interpreter", "builtin_function")),
        {"tools": [{"type": "web_fetch_20250910", "name": "web_fetch", "input_schema": {}}]},
        {"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]},
        {"tools": [{"type": "namespace", "tools": [{"type": "web_search"}]}]},
        {"tools": [{"type": "function", "Type": "web_search"}]},
        {"input": [{"type": "additional_tools", "tools": [{"type": "web_search"}]}]},
        {"Tools": {"google_search": {}}},
        {"tools": [{"functionDeclarations": [], "urlContext": {}}]},
        {"web_search_options": {}},
        {"plugins": [{"id": "web"}]},
        {"enable_search": True},
        {"mcp_servers": [{"name": "x"}]},
        {"models": ["other"]},
        user({"type": "image_url", "image_url": {"url": "https://example.com/fix.png"}}),
        user({"type": "document", "source": {"type": "url", "url": "example.com/fix"}}),
        user({"type": "file", "file": {"file_data": " HTTPS://example.com/fix.pdf"}}),
        {"input": [{"content": [{"type": "input_file", "file_url": "https://example.com/fix"}]}]},
        {"contents": [{"parts": [{"fileData": {"fileUri": "https://example.com/fix"}}]}]},
    ],
    ids=json.dumps,
)
def test_the_provider_is_no_way_to_the_web(fields):
    screen(fields, is_online=True)
    with pytest.raises(Forbidden):
        screen(fields, is_online=False)


@pytest.mark.parametrize("fields", [{"background": True}, {"api_base": "http://127.0.0.1:1"}])
def test_some_requests_are_refused_on_any_network(fields):
    with pytest.raises(Forbidden):
        screen(fields, is_online=True)


def test_a_url_that_is_only_text_is_no_reason_to_refuse():
    url, schema = "https://example.com/a", {"properties": {"url": {"default": "x"}, "tools": {"type": "array"}}}
    parts = [
        {"type": "text", "text": url},
        {"type": "tool_use", "input": {"url": url}},
        {"type": "shell_call_output", "output": [{"stdout": url}]},
        {"functionCall": {"args": {"file_url": url}}, "functionResponse": {"response": {"url": url}}},
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}},
    ]
    tools = [
        {"name": "fetch", "input_schema": schema},
        {"type": "function", "function": {"name": "web_search", "parameters": schema}},
        {"type": "text_editor_20250728"},
        {"functionDeclarations": [{"name": "f", "parametersJsonSchema": schema}]},
    ]
    assert screen(user(*parts) | {"tools": tools, "input": url, "enable_search": False}, is_online=False) is None


@pytest.mark.parametrize("fails", [b"", b"image_url"], ids=["every request", "images"])
def test_a_server_that_is_set_up_wrongly_stops_the_run(gate, fails):
    gateway = gate(lambda request: error(500, "no mmproj") if fails in request.body else answers(request))
    gateway.post(messages=[{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}])
    assert isinstance(gateway.stop, ModelRefused)
    assert "no mmproj" in str(gateway.stop)
    assert ("with an image" in str(gateway.stop)) == bool(fails)
