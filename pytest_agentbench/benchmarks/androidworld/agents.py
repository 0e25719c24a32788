"""The agents that need no model: the practice phone's oracle, one that does nothing, and the user's own."""

import traceback
from collections.abc import Callable

from pytest_agentbench.benchmarks.androidworld.actions import Action
from pytest_agentbench.benchmarks.androidworld.episode import Episode, EpisodeOver
from pytest_agentbench.benchmarks.androidworld.tasks import PhoneTask
from pytest_agentbench.errors import AgentbenchError, InfraError
from pytest_agentbench.models.failures import ContextOverflow

Solve = Callable[[Episode], None]


def oracle(task: PhoneTask, seed: int, episode: Episode) -> None:
    """Rehearses on a phone of its own, then sends the same actions to the one that is scored."""
    from pytest_agentbench.benchmarks.androidworld.practice.tasks import instance

    for words, body in instance(task.type, task.index, seed).rehearse():
        if not episode.over:
            episode.screenshot()
            episode.act(Action(**body), reply=words)


def noop(episode: Episode) -> None:
    episode.screenshot()


def guarded(solve: Callable[[Episode], object], episode: Episode) -> None:
    """A crash in the user's agent leaves the attempt unscored. Running it again unasked would be a second chance."""
    try:
        solve(episode)
    except EpisodeOver:
        pass
    except ContextOverflow:
        episode.ended = episode.ended or "context_overflow"
    except AgentbenchError:
        raise
    except (Exception, SystemExit) as problem:
        episode.require_device()  # the agent may only have passed on the phone's failure
        where = episode.attempt.save("agent-traceback.txt", traceback.format_exc())
        message = f"The agent raised {type(problem).__name__}: {problem}. See the attempt's {where}."
        raise InfraError(message, status="AGENT_CRASHED", rerun=False) from None
