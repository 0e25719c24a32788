import contextlib
from dataclasses import astuple

import pytest

from pytest_agentbench import Model
from pytest_agentbench.core import clock, traffic
from pytest_agentbench.core.sections import ModelOptions
from pytest_agentbench.models import service
from tests.support.benches import lone_attempt


@pytest.fixture(autouse=True)
def time_source(request):
    """Waits take no time, unless the test asks for `real_time`."""
    return request.getfixturevalue("real_time" if "real_time" in request.fixturenames else "fake_time")


@pytest.fixture
def real_time(monkeypatch):
    """For tests in which one thread waits for another's request, while fake time would race ahead."""
    monkeypatch.setattr(service, "FIRST_BACKOFF_SECONDS", 0.001)
    monkeypatch.setattr(traffic, "FIRST_PROBE_SECONDS", 0.001)


@pytest.fixture
def said():
    return []


@pytest.fixture
def run(tmp_path, said):
    with lone_attempt(tmp_path, said) as pair:
        yield pair


@pytest.fixture
def attempt(run):
    return run[0]


def retries(run):
    attempt, ledger = run
    return [astuple(retry) for retry in ledger.state.result(attempt.key).retries]


def taking(seconds, script):
    """The script, on a server that takes this long for each answer."""

    def slow(request):
        clock.sleep(seconds)
        return script(request)

    return slow


@pytest.fixture
def connect(scripted, run):
    """`connect(script)` is a model on a new server. It has the server's `requests`, and the `notes` that it made."""

    def make(script, speaking="openai-chat", *, name="m", max_retries=3, **options):
        server, notes = scripted(script), {}
        given = ModelOptions(name=name, base_url=server.url, **options)
        model = Model(given, speaking, max_retries=max_retries, run=run[1].run, observe=notes.__setitem__)
        model.requests, model.notes = server.requests, notes
        return stack.enter_context(contextlib.closing(model))

    with contextlib.ExitStack() as stack:
        yield make
