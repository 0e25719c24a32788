"""What any `Run` does, whether it is in this process or behind an xdist channel."""

import contextlib
import json
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import execnet
import pytest

from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.core.errors import FatalError, InfraError, RunStopped
from pytest_agentbench.core.link import Run
from pytest_agentbench.core.records import Key, Usage
from pytest_agentbench.plugin.workers import WorkerLink, Workers, unpickle
from tests.support.benches import lone_attempt

# Hands each message of one channel to the other, as if each had a process at its end.
CROSSOVER = """
one, other = channel.receive()
one.setcallback(other.send)
other.setcallback(one.send)
channel.receive()
"""
KEY = Key("s", "other", 1)


@pytest.fixture
def ledger(tmp_path):
    with lone_attempt(tmp_path) as (_, made):
        yield made


@pytest.fixture(params=["in process", "over a channel"])
def run(request, ledger):
    """Its `sent` has the size of each call."""

    def counted(*call):
        sent.append(len(pickle.dumps(call)))
        return carrier(*call)

    sent, carrier, group = [], ledger.carry_out, execnet.Group()
    if request.param == "over a channel":
        gateway = group.makegateway()
        control, near, far = gateway.remote_exec(CROSSOVER), gateway.newchannel(), gateway.newchannel()
        control.send((near, far))
        far.setcallback(partial(Workers(lambda variant: ledger.carry_out).serve, far))
        with ThreadPoolExecutor() as elsewhere:  # on the main thread it would take over this process's signals
            carrier = elsewhere.submit(WorkerLink, near).result().carrier("")
    made = Run(counted)
    made.sent = sent
    yield made
    group.terminate(0)


def settle(run):
    """Events go one way, but in order: once a question is answered, all earlier ones have arrived."""
    run.log.is_stopped()


def events(ledger):
    lines = map(json.loads, filter(None, ledger.folder.journal.read_text().splitlines()))
    return [(event, *values) for event, key, *values in lines if Key(*key) == KEY]


def test_an_attempt_is_a_list_of_events(run, ledger):
    attempt = Attempt(KEY, run, {"name": "a"})
    attempt.trajectory.user("Go.")
    attempt.trajectory.save()
    attempt.spend(Usage(1, cost_usd=0.5))
    attempt.finish(None)
    settle(run)
    assert [event[0] for event in events(ledger)] == ["start", "step", "at_risk", "spend", "step", "end"]
    assert ledger.folder.read_result(KEY).usage == Usage(1, cost_usd=0.5)


def test_files_and_checkpoints_come_back(run):
    attempt = Attempt(KEY, run, {"name": "a"})
    path = attempt.once("work", lambda: attempt.save("a/b.bin", b"\0\xff"))
    again = Attempt(KEY, run, {"name": "a"})
    assert again.load(again.once("work", pytest.fail)) == attempt.load(path) == b"\0\xff"


def test_an_attempt_that_lost_a_file_gets_no_score(run, ledger):
    attempt = Attempt(KEY, run, {"name": "a"})
    attempt.save("a", "a file")
    with contextlib.suppress(InfraError):  # which a worker does not wait for
        attempt.save("a/b", "a folder")
    attempt.finish(None)
    settle(run)
    result = ledger.folder.read_result(KEY)
    assert (result.blame, result.message) == ("infra", "Cannot save artifacts/a/b: a file and a folder have one name.")


def test_errors_keep_their_kind_and_their_fields(run):
    with pytest.raises(InfraError, match="Cannot read") as raised:
        run.log.read(KEY, "absent")
    assert raised.value.rerun is False
    run.pool.put_off("phone", "dead", 1, 60)
    with pytest.raises(FatalError, match="No device is left") as raised:
        run.pool.take("me", ["phone"])
    assert raised.value.status == "DEVICE_ERROR"
    run.stop("Enough.")
    with pytest.raises(RunStopped, match="Enough"):
        run.log.start(KEY)


def test_threads_get_their_own_answers(run):
    with ThreadPoolExecutor(8) as pool:
        numbers = pool.map(lambda _: run.traffic.admit("endpoint", 1, None)[0], range(200))
        assert sorted(numbers) == list(range(1, 201))


def test_the_trajectory_is_whole_after_each_step_and_costs_the_same_for_each(run, ledger):
    attempt, sent = Attempt(KEY, run, {"name": "a"}), {}
    file = ledger.folder.attempt_path(KEY) / "trajectory.json"
    for step in range(1, 251):
        attempt.trajectory.agent_step("\N{SNOWMAN}" * 400)
        attempt.trajectory.save()
        attempt.trajectory.observe(f"Result {step}")
        attempt.trajectory.save()
        settle(run)
        assert json.loads(file.read_bytes())["steps"] == attempt.trajectory.steps
        sent[step] = sum(run.sent)
    assert sent[250] / sent[25] == pytest.approx(10, rel=0.05)


def test_a_worker_can_send_no_code():
    with pytest.raises(pickle.UnpicklingError, match="cannot be sent"):
        unpickle(pickle.dumps(threading.Thread))
