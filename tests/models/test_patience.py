import collections
import heapq
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate

import pytest

from pytest_agentbench import Model
from pytest_agentbench.core.http import wait_asked_for
from pytest_agentbench.core.sections import ModelOptions
from pytest_agentbench.core.traffic import Pace
from pytest_agentbench.models import service
from pytest_agentbench.models.failures import ModelError, ModelRefused
from tests.models.conftest import taking
from tests.support.project import wait_for
from tests.support.servers import Answer, chat, error, in_turn, is_probe


def real(model):
    return [request for request in model.requests if not is_probe(request)]


@pytest.mark.parametrize("failure", [error(500), error(503), None, Answer(b"<html>Bad gateway", 502)])
@pytest.mark.parametrize("length", range(1, 9))
def test_an_outage_of_any_length_is_waited_out(connect, failure, length):
    model = connect(in_turn(chat("first"), *[failure] * length, chat("second")))
    assert [model.ask(None, "hello") for _ in range(2)] == ["first", "second"]


def test_the_run_says_what_it_waits_for(connect, said):
    connect(in_turn(*[error(503, "upgrading")] * 12, chat("hi"))).ask(None, "hello")
    assert said[0].startswith("Waiting for m at http://127.0.0.1")
    assert "upgrading" in said[0]
    assert "answers again" in said[-1]


@pytest.mark.parametrize("failure", [error(429, headers={"Retry-After": "100"}), error(503)])
def test_only_the_try_that_is_answered_is_the_agents_time(connect, attempt, fake_time, failure):
    attempt.clock.start(1000)
    connect(taking(7, in_turn(*[failure] * 5, chat("hi")))).ask(attempt, "hello")
    assert (attempt.clock.used, fake_time.now() >= 42) == (pytest.approx(7), True)


def test_a_server_that_hangs_is_announced_before_any_timeout(connect, said, fake_time):
    def hanging(_):
        fake_time.sleep(12)
        wait_for(lambda: said)
        return chat("hi")

    model = connect(hanging)
    assert model.ask(None, "hello") == "hi"
    cause = "a request has had no answer; it is slow or hung"
    assert said == [f"Waiting for m at {model.endpoint.base_url} ({cause}): 12 s of at most 900 s"]


def test_time_spent_on_a_hung_server_counts_against_patience(connect, fake_time):
    def hanging(_):
        fake_time.sleep(15)
        return Answer(iter([b" "]))  # the deadline is checked when this comes

    model = connect(hanging, timeout=14, patience=18)
    with pytest.raises(ModelRefused, match=r"no answer for 18 s \(no answer within model\.timeout"):
        model.ask(None, "hello")
    assert [is_probe(request) for request in model.requests] == [False, True]
    assert fake_time.now() < 32


def test_callers_wait_as_one(connect, real_time):
    answers = in_turn(chat("first"), *[error(503)] * 40, chat("hi"))
    model = connect(answers)
    model.ask(None, "hello")
    with ThreadPoolExecutor(12) as pool:
        assert set(pool.map(lambda _: model.ask(None, "hello"), range(12))) == {"hi"}


@pytest.mark.parametrize("failure", [error(503), error(429)])
def test_patience_runs_out_and_stops_the_run(connect, failure):
    with pytest.raises(ModelRefused, match=r"no answer for 60 s.*raise model\.patience"):
        connect(in_turn(failure), patience=60).ask(None, "hello")


@pytest.mark.parametrize("tries", [1, 3, 5])
def test_a_call_that_fails_alone_gets_max_retries_tries(connect, tries):
    model = connect(lambda request: chat("ok") if is_probe(request) else error(500), max_retries=tries)
    with pytest.raises(ModelError, match=f"try {tries} of {tries}") as raised:
        model.ask(None, "hello")
    assert (type(raised.value), len(real(model))) == (ModelError, tries)


def test_a_throttle_uses_up_no_try(connect):
    model = connect(in_turn(*[error(429)] * 6, chat("hi")), max_retries=1)
    assert (model.ask(None, "hello"), len(model.requests)) == ("hi", 7)


def test_many_calls_that_fail_in_a_row_stop_the_run(connect):
    model, kinds = connect(lambda request: chat("ok") if is_probe(request) else error(500), max_retries=1), []
    for _ in range(service.MAX_FAILURES_IN_A_ROW):
        with pytest.raises(ModelError) as raised:
            model.ask(None, "hello")
        kinds.append(type(raised.value))
    assert kinds == [ModelError] * (service.MAX_FAILURES_IN_A_ROW - 1) + [ModelRefused]


def test_a_server_that_was_never_there_is_not_waited_for():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        model = Model(ModelOptions(name="m", base_url=f"http://127.0.0.1:{closed.getsockname()[1]}"))
        with pytest.raises(ModelRefused, match=r"Cannot reach m at http://127\.0\.0\.1"):
            model.ask(None, "hello")


def test_a_web_page_at_the_address_is_not_waited_for(connect):
    with pytest.raises(ModelRefused, match=r"Cannot reach.*Welcome"):
        connect(in_turn(Answer(b"<html>Welcome"))).ask(None, "hello")


@pytest.mark.parametrize(
    ("headers", "body", "seconds"),
    [
        ({"retry-after": "20"}, "", 20),
        ({"retry-after-ms": "1500", "retry-after": "9"}, "", 1.5),
        ({"retry-after": "-3"}, "", 0),
        ({"retry-after": "soon"}, "", None),
        ({"retry-after": "nan"}, "", None),
        ({"ratelimit": '"resolvers";r=0;t=212'}, "", 212),
        ({"ratelimit": '"resolvers";r=7;t=212'}, "", None),
        ({}, "Please retry in 38.8s.", 38.8),
        ({}, '{"retryDelay": "17s"}', 17),
        ({}, "Please try again in 1m2.5s", 62.5),
        ({}, "Please try again in 250ms", 0.25),
        ({}, "Please retry after 7 seconds.", 7),
    ],
)
def test_reading_the_wait(headers, body, seconds):
    assert wait_asked_for(headers, body) == pytest.approx(seconds)


def test_a_wait_given_as_a_date():
    date = formatdate(time.time() + 1000, usegmt=True)
    assert wait_asked_for({"retry-after": date}) == pytest.approx(1000, abs=100)


def simulate(rate, burst, latency, callers, calls=300):
    """Seconds and refusals of `calls` paced calls against a token bucket, in simulated time."""
    pace, tokens, filled, now = Pace(), burst, 0.0, 0.0
    idle, flying, counts = callers, [], collections.Counter()
    while counts[True] < calls:
        if idle and (not flying or max(now, pace.next_start) <= flying[0][0]):
            now, idle = max(now, pace.next_start), idle - 1
            tokens, filled = min(burst, tokens + (now - filled) * rate), now
            tokens -= (accepted := tokens >= 1)
            heapq.heappush(flying, (now + (latency if accepted else 0.005), pace.start(now), accepted))
        else:
            now, number, accepted = heapq.heappop(flying)
            pace.succeeded(number) if accepted else pace.refused(number, now)
            idle, counts[accepted] = idle + 1, counts[accepted] + 1
    return now - latency, counts[False]


@pytest.mark.parametrize("rate", [0.2, 1, 10])
@pytest.mark.parametrize("burst", [1, 5, 60])
@pytest.mark.parametrize(("latency", "callers"), [(0.02, 2), (0.02, 16), (1, 16)])
def test_the_pace_finds_a_limit_from_refusals_alone(rate, burst, latency, callers):
    seconds, refusals = simulate(rate, burst, latency, callers)
    assert (300 - burst) / rate / seconds >= (0.9 if burst > 1 else 0.85)
    assert refusals < 300


def test_the_pace_goes_once_the_limit_has():
    pace = Pace()
    for second in range(20):
        pace.refused(pace.start(second), second)
    assert pace.gap > 0.1
    for second in range(20, 60):
        pace.succeeded(pace.start(second))
    assert pace.gap == 0
