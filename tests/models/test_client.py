import itertools

import pytest

from pytest_agentbench import Model, User
from pytest_agentbench.core.clock import sleep
from pytest_agentbench.core.sections import ModelOptions
from pytest_agentbench.models import service
from pytest_agentbench.models.failures import (
    ContentFiltered,
    ContextOverflow,
    ModelError,
    ModelRefused,
    RequestRefused,
)
from tests.support.servers import Answer, chat, error, in_turn, is_probe


def finishing(reason):
    return chat("click(1, ") | {"choices": [{"message": {"content": "click(1, "}, "finish_reason": reason}]}


@pytest.mark.parametrize(
    "fault",
    [
        *(error(status) for status in (408, 409, 429, 500, 529)),
        *map(finishing, ("abort", "network_error", "error", "insufficient_system_resource", "OTHER", "time_limit")),
        {"choices": [{"message": {"content": None, "reasoning_content": "click(1, 2)"}, "finish_reason": None}]},
        error(400, "Rate exceeded"),
        error(413, "Please try again in 0.01s", code="rate_limit_exceeded"),
        error(429, code="rate_limit_exceeded"),
        error(429, "Allocated quota exceeded, see #token-limit", code="insufficient_quota"),
        error(429, "You exceeded your quota, check your billing details. Please retry in 0.01s."),
        error(402, headers={"Retry-After": "0"}),
        error(400, headers={"x-should-retry": "true"}),
        error(200, code=502),
        Answer(b"<html>Bad gateway", 502),
        Answer(b'{"choices": [{"mess'),
        {"choices": []},
        {"choices": [{"message": {"content": "par"}, "error": {"code": 500}}]},
        [],
        None,
    ],
)
def test_passing_fault_is_retried(connect, fault):
    model = connect(in_turn(fault, chat("hi")))
    assert (model.ask(None, "hello"), len(model.requests)) == ("hi", 2)


@pytest.mark.parametrize("answered", [0, 1])
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (error(401), "refused the key.*Check MODEL_API_KEY"),
        (Answer([{"error": {"message": "API key not valid."}}], 400), "API key not valid.*Check the key"),
        (error(403), "may use this model"),
        (error(404, "No such model"), "Check --bench-model"),
        (error(400, "x is not a valid model ID"), "not a valid model ID.*the model's name"),
        (error(429, type="insufficient_quota"), "quota"),
        (error(429, details={"error_code": "enforced_spend_limit_reached"}), "quota"),
        (error(429, type="exceeded_current_quota_error"), "quota"),
        (error(429, "Insufficient balance. Please recharge.", code="1113"), "quota"),
        (error(400, "Your credit balance is too low"), "balance is too low.*its credit"),
        (error(400, code="Arrearage"), "quota"),
        (error(422, type="budget_exceeded"), "quota"),
        (error(402), "quota"),
        (error(200, code=402), "quota"),
        (error(429, headers={"Retry-After": "86400"}), "86400 s wait"),
        (error(400, code="context_length_exceeded"), "tiny request.*context length"),
        (Answer({"detail": "unknown field"}, 422), "tiny request.*unknown field"),
    ],
)
def test_a_refusal_of_every_request_stops_the_run(connect, attempt, monkeypatch, fault, message, answered):
    monkeypatch.setattr(service, "REFUSED_PROBE_SECONDS", 60 * (not answered))
    model = connect(in_turn(*[chat("first")] * answered, fault))
    assert [model.ask(attempt, "hello") for _ in range(answered)] == ["first"] * answered
    with pytest.raises(ModelRefused, match=message):
        model.ask(attempt, "hello")
    assert len(model.requests) - answered <= 2


@pytest.mark.parametrize("answered", [0, 1])
@pytest.mark.parametrize("status", [400, 403, 422])
@pytest.mark.parametrize(
    "echo", ["Add the credit card fee", "Fix 'invalid api key'", "Unknown model", "Raise the rate limit", "Pay billing"]
)
def test_one_refusal_never_stops_the_run_on_its_words(connect, attempt, status, echo, answered):
    model = connect(lambda request: error(status, f"Invalid value: {echo}") if b"bad" in request.body else chat("hi"))
    assert [model.ask(attempt, "hello") for _ in range(answered)] == ["hi"] * answered
    with pytest.raises((ModelError, RequestRefused), match=echo) as raised:
        model.ask(attempt, "bad")
    assert (isinstance(raised.value, ModelRefused), model.ask(attempt, "hello")) == (False, "hi")


@pytest.mark.parametrize("fault", [error(400, "Prompt is too long"), Answer(b"<html>Entity Too Large", 413)])
def test_many_refusals_in_a_row_stop_the_run_though_probes_work(connect, attempt, monkeypatch, fault):
    monkeypatch.setattr(service, "MAX_FAILURES_IN_A_ROW", 2)
    model = connect(lambda request: chat("ok") if is_probe(request) else fault)
    for kind in (ModelError, ModelRefused):
        with pytest.raises(kind, match=r"context length|client_max_body_size") as raised:
            model.ask(attempt, "hello")
        assert type(raised.value) is kind


@pytest.mark.parametrize(
    ("fault", "probe_works", "kind"),
    [
        (error(400, "Prompt is too long"), True, ContextOverflow),
        (error(400, "Range of input length should be [1, 30720]"), True, ContextOverflow),
        (error(500, "the request exceeds the available context size"), True, ContextOverflow),
        (error(404, "The model m has been retired"), False, ModelRefused),
        (error(404, "Previous response not found"), True, ModelError),
        (error(402, "This request needs more credits"), True, ModelError),
        (error(400, "Trop de jetons"), True, RequestRefused),
        (error(400, "Trop de jetons"), False, ModelRefused),
        (error(400, "Prompt is too long"), False, ModelRefused),
        (error(403, "Input was flagged by moderation"), True, ContentFiltered),
        (error(413), True, ModelError),
        (error(500, headers={"x-should-retry": "false"}), True, ModelError),
    ],
)
def test_a_probe_decides_whose_a_later_refusal_is(connect, attempt, fault, probe_works, kind):
    calls = in_turn(chat("first"), fault)
    model = connect(lambda request: chat("ok") if is_probe(request) and probe_works else calls(request))
    model.ask(attempt, "hello")
    with pytest.raises(kind, match=fault.body["error"]["message"][:12]) as raised:
        model.ask(attempt, "again")
    assert type(raised.value) is kind
    assert not getattr(raised.value, "rerun", False)
    assert attempt.usage.calls == 1  # a probe is none of the agent's steps


@pytest.mark.parametrize(
    "fault", [error(400, "Model unloaded."), Answer(b"<html>Forbidden", 403), Answer(b"404 page not found", 404)]
)
@pytest.mark.parametrize("length", [1, 4])
def test_a_refusal_that_passes_is_nobodys(connect, attempt, fault, length):
    model = connect(in_turn(chat("first"), *[fault] * length, chat("second")))
    assert [model.ask(attempt, "hello") for _ in range(2)] == ["first", "second"]


def test_extra_headers_are_headers(connect):
    model = connect(in_turn(chat("hi")), params={"extra_headers": {"X-Team": "blue"}})
    model.ask(None, "hello")
    assert (model.requests[0].headers["x-team"], b"blue" in model.requests[0].body) == ("blue", False)


def test_a_part_that_is_marked_as_a_thought(connect):
    parts = [{"type": "text", "text": "Hm.", "thought": True}, {"type": "text", "text": "Yes."}]
    reply = connect(in_turn(chat(parts))).complete(None, [User("hello")])
    assert (reply.text, reply.reasoning) == ("Yes.", "Hm.")


def test_an_aborted_generation_is_paid_for_but_is_no_step(connect, run):
    attempt, ledger = run
    connect(in_turn(finishing("abort"), chat("hi"))).ask(attempt, "hello")
    assert (attempt.usage.calls, ledger.state.result(attempt.key).usage.calls) == (1, 2)


@pytest.mark.parametrize(
    ("reason", "flag"),
    [
        ("length", "truncated"),
        ("model_length", "truncated"),
        ("MAX_TOKENS", "truncated"),
        ("content_filter", "content_filter"),
    ],
)
def test_a_finish_of_the_models_own_is_an_answer_with_a_flag(connect, attempt, reason, flag):
    assert connect(in_turn(finishing(reason))).ask(attempt, "hello") == "click(1, "
    assert attempt.flags == {flag}


def test_deadline_covers_an_answer_that_drips(connect, real_time):
    def drip():
        for _ in range(600):
            sleep(0.05)
            yield b" "

    model = connect(lambda request: chat("ok") if is_probe(request) else Answer(drip()), timeout=0.3)
    with pytest.raises(ModelError, match=r"no answer within model\.timeout"):
        model.ask(None, "hello")


def test_reply_past_the_limit(connect):
    with pytest.raises(ModelError, match="over the limit of 16 MiB"):
        connect(in_turn(Answer(itertools.repeat(b" " * 2**20, 64)))).ask(None, "hello")


USAGE = {
    "prompt_tokens": 10000,
    "completion_tokens": 500,
    "prompt_tokens_details": {"cached_tokens": 6000, "cache_write_tokens": 1000},
}


@pytest.mark.parametrize(
    ("usage", "options", "expected"),
    [
        (USAGE, {"name": "claude-sonnet-4-6"}, (10000, 500, 0.02205)),
        (
            USAGE,
            {"name": "claude-sonnet-4-6", "prices": {"input": 1, "output": 2, "cache_read": 0}},
            (10000, 500, 0.005),
        ),
        (USAGE | {"cost": 0.5}, {}, (10000, 500, 0.5)),
        (USAGE | {"cost": 0.1, "cost_details": {"upstream_inference_cost": 2}}, {}, (10000, 500, 0.1)),
        (USAGE | {"cost": 0.1, "is_byok": True, "cost_details": {"upstream_inference_cost": 2}}, {}, (10000, 500, 2.1)),
        (USAGE | {"total_tokens": 11000}, {}, (10000, 1000, None)),
        (None, {"name": "gpt-4o"}, (None, None, None)),
        ({"prompt_tokens": "many"}, {"prices": {"input": 1, "output": 1}}, (None, None, None)),
    ],
)
def test_usage_and_cost(connect, usage, options, expected):
    found = connect(in_turn(chat("") | {"usage": usage}), **options).complete(None, [User("hello")]).usage
    assert (found.input_tokens, found.output_tokens, found.cost_usd) == pytest.approx(expected)
    assert found.unpriced_calls == (expected[2] is None)


def test_parameter_precedence():
    params = {"temperature": 0.5, "top_p": 0.5, "seed": None, "max_completion_tokens": 7, "model": "other"}
    model = Model(ModelOptions(name="m", base_url="http://127.0.0.1:1", params=params))
    defaults = {"temperature": 0, "seed": 1, "max_tokens": 1, "effort": "low"}
    assert model.params(defaults, {"top_p": 1, "temperature": None}) == {
        "temperature": 0.5,
        "top_p": 1,
        "max_completion_tokens": 7,
        "effort": "low",
    }


def test_loopback_bypasses_proxies(connect, scripted, monkeypatch):
    proxy = scripted(lambda _: chat("proxy"))
    for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
        monkeypatch.setenv(name, proxy.url)
    assert (connect(in_turn(chat("direct"))).ask(None, "hello"), proxy.requests) == ("direct", [])
