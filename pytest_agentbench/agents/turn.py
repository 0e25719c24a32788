"""An agent's turn at a task, and the one rule for how it ends."""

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
from pytest_agentbench.run.records import CRASHED, Flag
from pytest_agentbench.secret import remember_keys

AGENT_CRASHED, OUT_OF_TIME = "AGENT_CRASHED", "OUT_OF_TIME"
TURN_FLAGS = {CRASHED: Flag("the agent raised an exception", "Read agent-traceback.txt in those attempts.", many=0.1)}
_OUR_MODULES = "pytest_agentbench."
_NETWORK_ERRORS = {
    "ConnectionError",  # Python's own, and that of requests
    "gaierror",  # socket
    "SSLError",
    "IncompleteRead",  # http.client
    "TransportError",  # httpx, beneath the SDKs of OpenAI, Anthropic and Google
    "ClientConnectionError",  # aiohttp
    "APIConnectionError",  # OpenAI, Anthropic and LiteLLM
}


def out_of_time(attempt: Attempt) -> TurnOver:
    return TurnOver(f"The agent used up its {attempt.clock.limit or 0:g} s.", status=OUT_OF_TIME)


def entry_point(agent: object, method: str = "solve") -> Callable[[Any], object] | None:
    """What to call for a turn: the agent's `method`, or else its `solve`, or else the agent itself."""
    act = getattr(agent, method, None) or getattr(agent, "solve", agent)
    return act if callable(act) else None


def take_turn(attempt: Attempt, agent: Solver, work: object, method: str = "solve") -> Any:
    """Give `work` to the agent, and return what it returns. Raises `TurnOver` if it ends early by its own doing.

    A crash is its own doing, since running it again would be a second chance. A service's failure is not.
    """
    if not (act := entry_point(agent, method)):
        raise SetupError(f"The agent {agent!r} is not callable and has no {method}() method. Add one.")
    with attempt.clock.paused():  # finding that out is not this agent's time
        loop.leave_if_stuck()
    attempt.set_acted(True)
    is_ours = isinstance(agent, Agent) and not agent.is_users and type(agent).__module__.startswith(_OUR_MODULES)
    rest = attempt.stopwatch.charge_rest_to("harness" if is_ours else "model")
    try:
        with attempt.clock.turn(enforce=not (isinstance(agent, Agent) and agent.keeps_own_time)):
            result = finished(act(work))
    except OutOfTime:
        raise attempt.fault or out_of_time(attempt) from None
    except AgentbenchError as problem:
        if isinstance(problem, AgentError) and not isinstance(problem, TurnOver):
            raise attempt.fault or TurnOver(str(problem), status=problem.status) from None
        raise attempt.fault or problem from None
    except (Exception, SystemExit) as problem:
        repeat_interrupt()
        remember_keys()  # the agent may have loaded a .env file during its turn
        trace = traceback.format_exc()
        where = attempt.save("agent-traceback.txt", trace)
        message = f"The agent raised {type(problem).__name__}: {problem}. See the attempt's {where}."
        if attempt.fault or is_ours or is_service_failure(problem):
            raise attempt.fault or InfraError(message, rerun=False) from None
        attempt.note_crash(trace)
        raise TurnOver(message, status=AGENT_CRASHED) from None
    finally:
        attempt.stopwatch.charge_rest_to(rest)
        repeat_interrupt()
    if attempt.fault:  # the agent caught it, and gave up or went on without an answer
        raise attempt.fault
    return result


def is_service_failure(error: BaseException) -> bool:
    """Whether a network error, or an HTTP 429 or 5xx, led to the exception. It works with any HTTP client or SDK."""
    pending, seen = [error], set()
    while pending:
        if id(error := pending.pop()) in seen:
            continue
        seen.add(id(error))
        if _is_network_error(error) or any(status == 429 or 500 <= status < 600 for status in _statuses(error)):
            return True
        pending += filter(None, (error.__cause__, error.__context__))
        pending += error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    return False


def _is_network_error(error: BaseException) -> bool:
    """Judge by the names of its classes, so that no client is imported, or else by where it was raised."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    is_sockets = (
        isinstance(error, OSError) and bool(frames) and frames[-1].f_globals.get("__name__") in ("socket", "ssl")
    )
    return is_sockets or any(kind.__name__ in _NETWORK_ERRORS for kind in type(error).__mro__)


def _statuses(error: BaseException) -> list[int]:
    holders = (error, getattr(error, "response", None))
    found = (getattr(holder, name, None) for holder in holders for name in ("status_code", "status", "code"))
    return [status for status in found if isinstance(status, int) and not isinstance(error, SystemExit)]


def finished(returned: Any) -> Any:
    """Wait for the result of a call that may be `async`."""
    if inspect.isgenerator(returned) or inspect.isasyncgen(returned):  # none of its code has run
        raise SetupError("The agent is a generator. Make it a plain function that acts in place of yield.")
    return loop.awaited(returned) if inspect.iscoroutine(returned) else returned
