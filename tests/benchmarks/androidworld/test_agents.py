"""What a user's own agent can get wrong."""

import contextlib

import pytest

from pytest_agentbench.benchmarks.agents import load_agent
from pytest_agentbench.benchmarks.androidworld import Action
from pytest_agentbench.benchmarks.androidworld.client import DeviceError
from pytest_agentbench.errors import SetupError
from pytest_agentbench.models.failures import ContextOverflow
from tests.benchmarks.androidworld.support import DROP
from tests.support.project import ROOT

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


async def coroutine(episode):
    episode.act(WAIT)


def generator(episode):
    yield WAIT


@pytest.mark.parametrize("agent", [ignores_errors, wraps_errors])
def test_a_device_failure_ends_the_episode_whatever_the_agent_does_with_it(play, phone, agent):
    phone.faults["/execute_action"] = [DROP]
    with pytest.raises(DeviceError, match="did not answer POST /execute_action") as caught:
        play(phone, None, agent=agent)
    assert (caught.value.rerun, len(phone.actions), "/task/score" in phone.paths) == (True, 1, False)


@pytest.mark.parametrize(("agent", "remedy"), [("coroutine", "asyncio.run"), ("generator", "in place of yield")])
def test_an_agent_whose_code_never_ran_is_not_scored(play, phone, agent, remedy):
    with pytest.raises(SetupError, match=remedy):
        play(phone, None, agent=load_agent(f"{__name__}:{agent}", "solve", ROOT))
    assert "/task/score" not in phone.paths


def test_an_overflow_after_the_end_does_not_undo_it(play, phone):
    def sums_up(episode):
        episode.act(Action("status", goal_status="complete"))
        raise ContextOverflow("too long")

    attempt, _ = play(phone, None, agent=sums_up)
    assert (attempt.details["ended"], attempt.readings) == ("complete", {"upstream": 1})
