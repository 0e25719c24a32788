import contextlib
from uuid import uuid4

import pytest

from pytest_agentbench.core.errors import InfraError
from pytest_agentbench.core.ledger import Ledger
from pytest_agentbench.core.link import once_per_run
from pytest_agentbench.core.pool import Pool


@pytest.fixture
def said():
    return []


@pytest.fixture
def pool(said):
    with contextlib.closing(Pool(said.append)) as made:
        yield made


@pytest.fixture
def devices():
    return [uuid4().hex, uuid4().hex]


def take(pool, *request):
    return (pool.take(*request) or [None])[0]


def test_waiters_are_served_in_order(pool, devices, said):
    assert [take(pool, holder, devices) for holder in "abcd"] == [*devices, None, None]
    pool.give_back(devices[0])
    assert [take(pool, holder, devices) for holder in "adc"] == [None, None, devices[0]]
    assert said == ["Waiting for a device (2 in use by this run)"]


def test_a_dead_workers_device_passes_on_with_the_task_that_was_left_on_it(pool, devices):
    assert [take(pool, holder, devices[:1]) for holder in "ab"] == [devices[0], None]
    pool.use(devices[0], ("Camera", 0))
    pool.leave("a")
    assert pool.take("b", devices[:1]) == (devices[0], ("Camera", 0))
    pool.give_back(devices[0])
    assert pool.take("c", devices[:1]) == (devices[0], None)


def test_a_dead_waiter_blocks_nobody(pool, devices):
    assert [take(pool, holder, devices[:1]) for holder in "abc"] == [devices[0], None, None]
    pool.leave("b")
    pool.give_back(devices[0])
    assert take(pool, "c", devices[:1]) == devices[0]


def test_another_run_gets_a_device_only_once_this_one_ends(pool, devices):
    with contextlib.closing(Pool(lambda text: None)) as other:
        other.give_back(take(other, "a", devices[:1]))
        assert take(pool, "b", devices[:1]) is None
    assert take(pool, "b", devices[:1]) == devices[0]


def test_a_device_that_is_not_up_rests_and_comes_last(pool, devices):
    pool.put_off(take(pool, "a", devices), "refused", 300, 0)
    assert [take(pool, holder, devices) for holder in "ab"] == devices[::-1]
    pool.put_off(devices[0], "refused", 300, 3600)
    assert take(pool, "b", devices) is None


def test_a_device_to_avoid_is_the_last_resort(pool, devices):
    assert [take(pool, holder, devices, devices[:1]) for holder in "ab"] == [devices[1], None]
    pool.put_off(devices[1], "dead", 1, 60)
    assert take(pool, "b", devices, devices[:1]) == devices[0]


def test_an_idle_device_is_not_kept_for_a_worker_that_waits_for_another(pool, devices):
    assert take(pool, "a", devices, devices[:1]) == devices[1]
    assert take(pool, "b", devices, devices[:1]) is None
    assert take(pool, "c", devices) == devices[0]


def test_waiting_ends_when_every_device_has_used_up_its_tries(pool, devices):
    for _ in range(10):
        pool.put_off(take(pool, "a", devices[:1]), "refused", 10, 0)
    with pytest.raises(InfraError, match="try 10 of 10: refused") as caught:
        take(pool, "a", devices[:1])
    assert not caught.value.rerun


def test_a_claim_passes_on_when_its_worker_dies(pool):
    assert [pool.claim(holder, "work") for holder in "ab"] == [(True, None), (False, None)]
    pool.leave("a")
    assert pool.claim("b", "work") == (True, None)


def test_work_is_done_again_until_it_has_an_outcome(said):
    with contextlib.closing(Ledger(said.append)) as ledger:
        with pytest.raises(ZeroDivisionError):
            once_per_run(ledger.run, "work", lambda: 1 / 0)
        assert [once_per_run(ledger.run, "work", lambda value=value: value) for value in (None, 0, 1)] == [None, 0, 0]
