"""What a user's own agent can get wrong."""

import asyncio
import contextlib
import threading
import time

import pytest

from pytest_agentbench.benchmarks.agent import await_if_needed
from pytest_agentbench.benchmarks.androidworld import Action
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.devices.client import DeviceError
from pytest_agentbench.models.failures import ContextOverflow, ModelError
from tests.benchmarks.androidworld.support import FINISH, OK, TAP
from tests.support.servers import Answer, chat, in_turn

WAIT = Action("wait")


def ignores_errors(episode):
    for _ in range(5):
        with contextlib.suppress(Exception):
            episode.act(WAIT)
    assert episode.over


def wraps_errors(episode):
    try:
        episode.act(WAIT)
    except Exception as problem:
        raise RuntimeError("the tool failed") from problem


def generator(episode):
    yield WAIT


@pytest.mark.parametrize("agent", [ignores_errors, wraps_errors])
def test_a_device_failure_ends_the_episode_whatever_the_agent_does_with_it(play, phone, agent):
    phone.faults["/execute_action"] = [phone.die]
    with pytest.raises(DeviceError, match="POST /execute_action with 500") as caught:
        play(phone, None, agent=agent)
    assert (caught.value.confirmed, len(phone.actions), "/task/score" in phone.paths) == (True, 1, False)


def test_an_agent_whose_code_never_ran_is_not_scored(play, phone):
    with pytest.raises(SetupError, match="in place of yield"):
        play(phone, None, agent=generator)
    assert "/task/score" not in phone.paths


@pytest.mark.parametrize("blocks", [False, True])
def test_an_async_agent_that_hangs_is_scored_and_holds_up_no_later_one(play, phone, blocks):
    async def hangs(episode):
        await asyncio.sleep(0.01)
        episode.act(Action("navigate_back"))
        release.wait(120) if blocks else await asyncio.sleep(120)
        has_ended.set()

    release, has_ended = threading.Event(), threading.Event()
    attempt, _ = play(phone, None, agent=hangs, time_limit=1)
    assert (attempt.score, attempt.details["ended"], len(phone.actions)) == (1, "out_of_time", 1)
    assert (await_if_needed(asyncio.sleep(0, "free")), has_ended.is_set()) == ("free", False)
    release.set()


def test_an_overflow_after_the_end_does_not_undo_it(play, phone):
    def sums_up(episode):
        episode.act(Action("status", goal_status="complete"))
        raise ContextOverflow("too long")

    attempt, _ = play(phone, None, agent=sums_up)
    assert (attempt.details["ended"], attempt.readings) == ("complete", {"upstream": 1})


def sleeps(episode):
    episode.act(WAIT)
    time.sleep(600)


def spins_and_swallows(episode):
    episode.act(WAIT)
    while True:
        with contextlib.suppress(Exception):
            sum(range(1000))


def asks_for_ever(episode):
    episode.act(WAIT)
    while True:
        episode.model.ask(episode.attempt, "Are we there yet?")


@pytest.mark.parametrize("agent", [sleeps, spins_and_swallows, asks_for_ever])
def test_an_agent_that_hangs_is_scored_as_it_stands(play, phone, agent):
    attempt, _ = play(phone, lambda _: chat("No."), agent=agent, time_limit=0.3)
    assert (attempt.details["ended"], attempt.details["cut_short"]["status"]) == ("out_of_time", "OUT_OF_TIME")
    assert (attempt.score, phone.actions) == (1, [WAIT.body])


def test_the_phones_time_and_the_waiting_are_not_the_agents(play, phone, fake_time):
    phone.faults["/execute_action"] = [lambda: fake_time.sleep(100) or OK]
    throttle = Answer({}, 429, {"Retry-After": "30"})
    attempt, _ = play(phone, in_turn(TAP, throttle, TAP, FINISH), time_limit=20)
    assert attempt.details["ended"] == "complete"


def test_an_agent_that_hides_a_failure_of_its_model_is_not_scored(play, phone):
    def gives_up(episode):
        with contextlib.suppress(Exception):
            episode.model.ask(episode.attempt, "What now?")

    with pytest.raises(ModelError, match="refused the key"):
        play(phone, lambda _: Answer({}, 401), agent=gives_up)
    assert "/task/score" not in phone.paths
