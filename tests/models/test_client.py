import itertools
import socket
import time
from email.utils import formatdate

import pytest

from pytest_agentbench.errors import FatalError
from pytest_agentbench.models import client
from pytest_agentbench.models.client import Model
from pytest_agentbench.models.failures import ContextOverflow, ModelError, ModelRefused, retry_after
from pytest_agentbench.models.messages import User
from pytest_agentbench.models.options import ModelOptions
from tests.support.servers import Answer, chat


@pytest.fixture
def waits(monkeypatch):
    class Clock:
        monotonic, sleep = time.monotonic, (slept := []).append

    monkeypatch.setattr(client, "time", Clock)
    return Clock.slept


@pytest.fixture
def ask(scripted, waits):
    def with_answers(*answers, name="m", **options):
        script = itertools.chain(answers, itertools.repeat(answers[-1]))
        with_answers.server = scripted(lambda _: next(script))
        with_answers.model = Model(ModelOptions(name=name, base_url=with_answers.server.url, **options))
        return with_answers.model.complete(None, [User("hello")])

    return with_answers


def error(status, headers=None, **fields):
    return Answer({"error": {"message": "said so", **fields}}, status, headers or {})


@pytest.mark.parametrize(
    "fault",
    [
        *(error(status) for status in (408, 409, 429, 500, 529)),
        error(429, code="rate_limit_exceeded"),
        error(402, {"Retry-After": "1"}),
        error(400, {"x-should-retry": "true"}),
        error(200, code=502),
        Answer(b"<html>Bad gateway", 502),
        Answer(b'{"choices": [{"mess'),
        {"choices": []},
        {"choices": [{"message": {"content": "par"}, "error": {"code": 500}}]},
        [],
        None,
    ],
)
def test_transient_fault_is_retried(ask, fault):
    assert ask(fault, chat("hi")).text == "hi"
    assert len(ask.server.requests) == 2


@pytest.mark.parametrize(
    ("fault", "kind", "message"),
    [
        (error(401), ModelRefused, "refused the key.*Check MODEL_API_KEY"),
        (Answer([{"error": {"message": "API key not valid."}}], 400), ModelRefused, "refused the key"),
        (error(403), ModelRefused, "denied access"),
        (error(404), ModelRefused, "Check --bench-model"),
        (error(400, message="x is not a valid model ID"), ModelRefused, "Check --bench-model"),
        (error(429, type="insufficient_quota"), ModelRefused, "quota"),
        (error(429, details={"error_code": "enforced_spend_limit_reached"}), ModelRefused, "quota"),
        (error(400, message="Your credit balance is too low"), ModelRefused, "quota"),
        (error(402), ModelRefused, "quota"),
        (error(200, code=402), ModelRefused, "quota"),
        (error(429, {"Retry-After": "86400"}), ModelRefused, "86400 s wait"),
        (error(400, code="context_length_exceeded"), ContextOverflow, "too large"),
        (error(400, message="Prompt is too long"), ContextOverflow, "too large"),
        (error(403, message="Input was flagged by moderation"), ModelError, "flagged"),
        (Answer({"detail": "unknown field"}, 422), ModelError, "unknown field"),
        (error(500, {"x-should-retry": "false"}), ModelError, "said so"),
    ],
)
def test_lasting_fault_is_not_retried(ask, fault, kind, message):
    with pytest.raises(kind, match=message) as raised:
        ask(fault)
    assert (type(raised.value), len(ask.server.requests)) == (kind, 1)


def test_max_retries_is_the_total_and_waits_double(ask, waits):
    with pytest.raises(ModelError, match="try 3 of 3") as raised:
        ask(error(500))
    assert not isinstance(raised.value, FatalError)
    assert len(ask.server.requests) == 3
    assert waits == [pytest.approx(0.875, abs=0.125), pytest.approx(1.75, abs=0.25)]


def test_retry_after(ask, waits):
    ask(error(429, {"Retry-After": "20"}), error(503, {"retry-after-ms": "1500", "Retry-After": "9"}), chat(""))
    assert waits == [20, 1.5]
    assert retry_after({"retry-after": formatdate(time.time() + 1000, usegmt=True)}) == pytest.approx(1000, abs=100)
    assert [retry_after({"retry-after": text}) for text in ("soon", "nan", "-3")] == [None, None, 0]


def test_server_that_is_not_there_stops_the_run(waits):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        model = Model(ModelOptions(name="m", base_url=f"http://127.0.0.1:{closed.getsockname()[1]}"))
        with pytest.raises(ModelRefused, match=r"Cannot reach http://127\.0\.0\.1"):
            model.ask(None, "hello")


def test_long_run_of_failures_stops_the_run(ask):
    ask(chat(""), error(400))
    kinds = []
    for _ in range(client.MAX_FAILURES_IN_A_ROW):
        with pytest.raises(ModelError) as raised:
            ask.model.ask(None, "hello")
        kinds.append(type(raised.value))
    assert kinds == [ModelError] * (client.MAX_FAILURES_IN_A_ROW - 1) + [ModelRefused]


def test_deadline_covers_an_answer_that_drips(ask):
    def drip():
        for _ in range(600):
            time.sleep(0.05)
            yield b" "

    with pytest.raises(ModelError, match=r"no answer within model\.timeout"):
        ask(Answer(drip()), Answer(drip()), Answer(drip()), timeout=0.3)


def test_reply_past_the_limit(ask):
    with pytest.raises(ModelError, match="over the limit of 16 MiB"):
        ask(Answer(itertools.repeat(b" " * 2**20, 64)))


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
        (USAGE | {"total_tokens": 11000}, {}, (10000, 1000, None)),
        (None, {"name": "gpt-4o"}, (None, None, None)),
        ({"prompt_tokens": "many"}, {"prices": {"input": 1, "output": 1}}, (None, None, None)),
    ],
)
def test_usage_and_cost(ask, usage, options, expected):
    found = ask(chat("") | {"usage": usage}, **options).usage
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


def test_loopback_bypasses_proxies(ask, scripted, monkeypatch):
    proxy = scripted(lambda _: chat("proxy"))
    for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
        monkeypatch.setenv(name, proxy.url)
    assert (ask(chat("direct")).text, proxy.requests) == ("direct", [])
