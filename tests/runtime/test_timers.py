import contextlib
import threading

import pytest

from pytest_agentbench.core.clock import Clock
from pytest_agentbench.core.errors import FatalError
from pytest_agentbench.runtime.containers.faults import EngineError, OutageRetrier
from pytest_agentbench.runtime.timers import file_lock, on_timeout, poll


def test_polling_ends_with_a_value_or_at_its_limit(fake_time):
    assert poll(lambda: fake_time.seconds >= 3 and "ready", 10, 1) == "ready"
    assert (poll(lambda: None, 10, 1), fake_time.seconds) == (None, 13)


def test_a_timeout_counts_only_the_clocks_time(fake_time):
    fired = threading.Event()
    with on_timeout(0.01, fired.set):
        assert not fired.wait(0.1)  # as when the process was frozen
        fake_time.sleep(1)
        assert fired.wait(60)


def test_waiting_for_a_lock_is_announced_and_is_not_the_agents_time(fake_time, tmp_path):
    def say(line):
        said.append(line)
        holder.close()

    said, holder, clock = [], contextlib.ExitStack(), Clock()
    clock.follow()
    holder.enter_context(file_lock(tmp_path / "lock", "make it", say))
    with file_lock(tmp_path / "lock", "make it", say):
        assert said == ["Waiting for another process to make it: 1 s"]
        assert (clock.used, list(clock.lap())) == (pytest.approx(0), ["waiting"])


def test_an_outage_is_waited_for_until_patience_runs_out(fake_time):
    def ping():
        if fake_time.seconds < back_at:
            raise EngineError("It is down.")
        return "answer"

    retrier, back_at = OutageRetrier("engine", ping, lambda line: None, 100), 90
    assert (retrier.patiently(ping), retrier.outages) == ("answer", 1)
    back_at = 1000
    with pytest.raises(FatalError, match="was away for 100 s"):
        retrier.patiently(ping)
