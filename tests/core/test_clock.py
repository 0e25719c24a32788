import threading
from types import SimpleNamespace

import pytest

from pytest_agentbench.core import clock as module
from pytest_agentbench.core.clock import Clock, SystemTime, Wait, sleep, timed
from pytest_agentbench.core.folder import RunState
from pytest_agentbench.core.records import Result


@pytest.fixture
def shown():
    return []


@pytest.fixture
def clock(fake_time, shown):
    made = Clock(lambda *activity: shown.append(activity))
    made.follow()
    made.start(100)
    return made


def test_each_moment_goes_to_one_part(clock):
    clock.charge_rest_to("harness")
    sleep(1)
    with clock.timing("boot"), clock.timing("device"):
        sleep(2)
        with clock.timing("waiting"):
            sleep(4)
    assert clock.lap() == {"boot": 2, "waiting": 4, "harness": 1}
    sleep(8)
    assert clock.lap() == {"harness": 8}


def test_a_thread_that_works_for_no_attempt_charges_none(clock):
    def wait():
        with timed("waiting"):
            sleep(1)

    (thread := threading.Thread(target=wait)).start()
    thread.join()
    assert clock.lap() == {}
    wait()
    assert clock.lap() == {"waiting": 1}


def test_a_wait_pauses_the_limit_charges_the_report_and_tells_the_user(clock, shown):
    said = []
    with Wait("the engine", said.append, limit=90) as wait:
        while not wait.is_over:
            wait.sleep(15, "refused")
    assert (clock.used, clock.lap()) == (0, {"waiting": 90})
    assert shown == [("waiting for the engine (refused)", True), ("working", False)]
    assert said == [f"Waiting for the engine (refused): {seconds} s of at most 90 s" for seconds in (15, 75)]


def test_pauses_that_overlap_count_once(clock):
    sleep(10)
    with clock.paused(), Wait("a phone") as wait:
        wait.sleep(500)
        assert clock.left == 90
    assert clock.left == 90


@pytest.mark.parametrize(("cpu_seconds", "counted"), [(0.1, 0.25), (59, 60)], ids=["frozen", "computing"])
def test_time_stands_still_while_the_process_is_frozen(monkeypatch, cpu_seconds, counted):
    machine = SimpleNamespace(monotonic=lambda: 0, process_time=lambda: 0, sleep=lambda _: threading.Event().wait())
    monkeypatch.setattr(module, "time", machine)
    source = SystemTime()
    assert source.now() == 0
    machine.monotonic, machine.process_time = lambda: 60, lambda: cpu_seconds
    assert source.now() == counted


def test_a_result_has_the_time_of_the_tries_that_it_replaced():
    state = RunState()
    for spent in ({"boot": 2}, {"boot": 1, "model": 4}, {"device": 8}):
        state.drop(("suite", "task", 1))
        state.keep(result := state.with_totals(Result("suite", "task", 1, blame="infra", time_spent=spent)))
    assert result.time_spent == {"boot": 3, "model": 4, "device": 8}
