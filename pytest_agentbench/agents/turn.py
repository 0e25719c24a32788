"""An agent's turn at a task, and the one rule for how it ends."""

import contextlib
import inspect
import traceback
from collections.abc import Callable
from typing import Any

from pytest_agentbench.agents import loop
from pytest_agentbench.agents.base import Agent, Solver
from pytest_agentbench.errors import AgentbenchError, AgentError, InfraError, SetupError, TurnOver
from pytest_agentbench.run.attempt import Attempt
from pytest_agentbench.run.clock import OutOfTime
from pytest_agentbench.run.interrupts import repeat_interrupt

AGENT_CRASHED, OUT_OF_TIME = "AGENT_CRASHED", "OUT_OF_TIME"


def out_of_time(attempt: Attempt) -> TurnOver:
    return TurnOver(f"The agent used up its {attempt.clock.limit or 0:g} s.", status=OUT_OF_TIME)


def entry_point(agent: object, method: str = "solve") -> Callable[[Any], object] | None:
    """What to call for a turn: the agent's `method`, or else its `solve`, or else the agent itself."""
    act = getattr(agent, method, None) or getattr(agent, "solve", agent)
    return act if callable(act) else None


def take_turn(attempt: Attempt, agent: Solver, work: object, method: str = "solve") -> Any:
    """Give `work` to the agent, and return what it returns. Raises `TurnOver` if it ends early by its own doing.

    A crash says nothing of the agent's skill, so it is not scored; and running it again would be a second chance.
    """
    if not (act := entry_point(agent, method)):
        raise SetupError(f"The agent {agent!r} is not callable and has no {method}() method. Add one.")
    with attempt.clock.paused():  # finding that out is not this agent's time
        loop.leave_if_stuck()
    attempt.set_acted(True)
    keeps_own_time = isinstance(agent, Agent) and agent.keeps_own_time
    rest = attempt.stopwatch.charge_rest_to("harness" if isinstance(agent, Agent) and not agent.is_users else "model")
    try:
        with contextlib.nullcontext() if keeps_own_time else attempt.clock.enforced():
            result = finished(act(work))
    except OutOfTime:
        raise attempt.fault or out_of_time(attempt) from None
    except AgentbenchError as problem:
        if isinstance(problem, AgentError) and not isinstance(problem, TurnOver):
            raise attempt.fault or TurnOver(str(problem), status=problem.status) from None
        raise attempt.fault or problem from None
    except (Exception, SystemExit) as problem:
        where = attempt.save("agent-traceback.txt", traceback.format_exc())
        message = f"The agent raised {type(problem).__name__}: {problem}. See the attempt's {where}."
        raise attempt.fault or InfraError(message, status=AGENT_CRASHED, rerun=False) from None
    finally:
        attempt.stopwatch.charge_rest_to(rest)
        repeat_interrupt()
    if attempt.fault:  # the agent caught it, and gave up or went on without an answer
        raise attempt.fault
    return result


def finished(returned: Any) -> Any:
    """Wait for the result of a call that may be `async`."""
    if inspect.isgenerator(returned) or inspect.isasyncgen(returned):  # none of its code has run
        raise SetupError("The agent is a generator. Make it a plain function that acts in place of yield.")
    return loop.awaited(returned) if inspect.iscoroutine(returned) else returned
