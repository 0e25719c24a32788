import itertools
import threading

import pytest

from pytest_agentbench.core import clock as module
from pytest_agentbench.core.clock import Stopwatch, timed
from pytest_agentbench.core.folder import RunState
from pytest_agentbench.core.records import Result


@pytest.fixture
def stopwatch(monkeypatch):
    """A second passes between any two looks at it."""
    monkeypatch.setattr(module, "time", type("Time", (), {"perf_counter": itertools.count().__next__}))
    return Stopwatch()


def test_each_moment_goes_to_one_part(stopwatch):
    stopwatch.charge_rest_to("harness")
    with stopwatch.timing("boot"), stopwatch.timing("device"), stopwatch.timing("waiting"):
        pass
    assert stopwatch.lap() == {"boot": 4, "waiting": 1, "harness": 2}
    assert stopwatch.lap() == {"harness": 1}


def test_a_thread_that_works_for_no_attempt_charges_none(stopwatch):
    def wait():
        with timed("waiting"):
            pass

    stopwatch.follow()
    (thread := threading.Thread(target=wait)).start()
    thread.join()
    assert stopwatch.lap() == {}
    wait()
    assert stopwatch.lap() == {"waiting": 1}


def test_a_result_has_the_time_of_the_tries_that_it_replaced():
    state = RunState()
    for spent in ({"boot": 2}, {"boot": 1, "model": 4}, {"device": 8}):
        state.drop(("suite", "task", 1))
        state.keep(result := state.with_totals(Result("suite", "task", 1, blame="infra", time_spent=spent)))
    assert result.time_spent == {"boot": 3, "model": 4, "device": 8}
