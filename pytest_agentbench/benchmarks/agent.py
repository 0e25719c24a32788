"""Agents: the base class, finding the one that --bench-agent names, and `take_turn`, which runs any agent."""

import contextlib
import functools
import inspect
import threading
import traceback
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.core.bundled import modules_of
from pytest_agentbench.core.clock import OutOfTime
from pytest_agentbench.core.errors import AgentbenchError, AgentError, InfraError, SetupError, TurnOver
from pytest_agentbench.core.interrupts import repeat_interrupt
from pytest_agentbench.core.records import CRASHED, Flag
from pytest_agentbench.core.secrets import remember_keys
from pytest_agentbench.core.text import canonical, suggest
from pytest_agentbench.core.user_code import users_module
from pytest_agentbench.models.messages import Reply

if TYPE_CHECKING:
    from pytest_agentbench.benchmarks.base import AnyBenchmark


class Agent:
    """Solves tasks. A subclass with a `name`, in one of a benchmark's `agent_homes`, is a choice of --bench-agent.

    One instance serves every attempt of a process. Creating it raises `SetupError` if its settings cannot work.
    """

    name: ClassVar[str]
    calls_model: ClassVar[bool] = False  # through `bench.model`, so a run needs one
    is_control: ClassVar[bool] = False  # a reference agent, such as the oracle: it is free, and has no model
    keeps_own_time: ClassVar[bool] = False  # it stops at the time limit by itself, and is not interrupted
    is_users: ClassVar[bool] = False  # its own time is reported as the model's, which it may call unseen
    own_settings: ClassVar[frozenset[str]] = frozenset()  # settings that are refused for agents without them
    is_metered = True  # its calls are seen, so limits on steps and cost can be kept

    def __init__(self, bench: "AnyBenchmark") -> None:
        self.bench = bench

    def solve(self, work: Any) -> object:
        """Solve one task, given as a `Screen`, an `Episode` or a `Workspace`. It may be `async`."""
        return None

    def check(self) -> str:
        """Check, before a run starts, that the agent can work. Returns what was found, or raises `SetupError`."""
        return "ready"

    def check_task(self, task: Any) -> None:
        """Check that the agent has what it needs for this task, or raise `SetupError`."""

    def facts(self) -> dict[str, Any]:
        """Anything but settings that affects the agent's scores, such as its prompt's hash."""
        return {}

    def sample_request(self) -> Reply | None:
        """Try the model for `agentbench doctor`, with the same tools and parameters as a run's first request."""
        return None


class Noop(Agent):
    """Does nothing, to show what a task scores untouched."""

    name = "noop"
    is_control = True


Solver = Agent | Callable[[Any], object]  # or any other object with a `solve` method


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
    attempt.clock.follow()
    with attempt.clock.paused():  # an earlier turn's blocked event loop is not this agent's doing
        replace_loop_if_stuck()
    attempt.set_acted(True)
    is_ours = isinstance(agent, Agent) and not agent.is_users and type(agent).__module__.startswith(_OUR_MODULES)
    rest = attempt.clock.charge_rest_to("harness" if is_ours else "model")
    try:
        with attempt.clock.turn(enforce=not (isinstance(agent, Agent) and agent.keeps_own_time)):
            result = await_if_needed(act(work))
    except OutOfTime:
        raise attempt.fault or out_of_time(attempt) from None
    except AgentbenchError as problem:
        if isinstance(problem, AgentError) and not isinstance(problem, TurnOver):
            raise attempt.fault or TurnOver(str(problem), status=problem.status) from None
        raise attempt.fault or problem from None
    except BaseException as problem:  # such as SystemExit and asyncio's CancelledError
        if isinstance(problem, KeyboardInterrupt) or hasattr(problem, "pytrace"):  # pytest's skip, fail and timeout
            raise
        repeat_interrupt()
        remember_keys()  # the agent may have loaded a .env file during its turn
        message, trace = f"The agent raised {type(problem).__name__}: {problem}.", traceback.format_exc()
        if attempt.fault or is_ours or is_service_failure(problem):
            message = _with_traceback(attempt, message, trace)
            raise attempt.fault or InfraError(message, rerun=False) from None
        raise crashed(attempt, message, trace) from None
    finally:
        attempt.clock.charge_rest_to(rest)
        repeat_interrupt()
    if attempt.fault:  # the agent caught it, and gave up or went on without an answer
        raise attempt.fault
    return result


def crashed(attempt: Attempt, message: str, trace: str) -> TurnOver:
    """Record a fault in the agent's own code, and return the error that ends its turn."""
    attempt.note_crash(trace)
    return TurnOver(_with_traceback(attempt, message, trace), status=AGENT_CRASHED)


def _with_traceback(attempt: Attempt, message: str, trace: str) -> str:
    return f"{message} See the attempt's {attempt.save('agent-traceback.txt', trace)}."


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
    """Whether this is a network error. Class names are compared, so that no HTTP client has to be imported."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    is_sockets = (
        isinstance(error, OSError) and bool(frames) and frames[-1].f_globals.get("__name__") in ("socket", "ssl")
    )
    return is_sockets or any(kind.__name__ in _NETWORK_ERRORS for kind in type(error).__mro__)


def _statuses(error: BaseException) -> list[int]:
    holders = (error, getattr(error, "response", None))
    found = (getattr(holder, name, None) for holder in holders for name in ("status_code", "status", "code"))
    return [status for status in found if isinstance(status, int) and not isinstance(error, SystemExit)]


def await_if_needed(returned: Any) -> Any:
    """Wait for the result of a call that may be `async`."""
    if inspect.isgenerator(returned) or inspect.isasyncgen(returned):  # none of its code has run
        raise SetupError("The agent is a generator. Make it a plain function that acts in place of yield.")
    return awaited(returned) if inspect.iscoroutine(returned) else returned


@functools.cache
def agents_in(homes: tuple[str, ...]) -> dict[str, type[Agent]]:
    """The agents that these modules hold, by name. One in a later home replaces an earlier one."""
    found = (kind for home in homes for module in modules_of(home) for kind in vars(module).values())
    agents = [kind for kind in found if isinstance(kind, type) and issubclass(kind, Agent) and hasattr(kind, "name")]
    # A module also holds the classes that it imports, and a subclass must win over those.
    return {kind.name: kind for kind in sorted(agents, key=lambda kind: len(kind.__mro__))}


@functools.cache
def choose_agent(name: str, homes: tuple[str, ...], benchmark: str) -> type[Agent]:
    agents = {UsersAgent.name: UsersAgent} | agents_in(homes)
    if ":" in name:
        return type("UsersAgent", (agents[UsersAgent.name],), {"name": name})
    known = {canonical(kind.name): kind for kind in agents.values()}
    if canonical(name) not in known:
        choices = suggest(name, [known for known in agents if ":" not in known])
        raise SetupError(
            f"{benchmark} has no agent {name!r}. {choices} Name your own as module:object or file.py:object."
        )
    return known[canonical(name)]


class UsersAgent(Agent):
    """A function, an object or a class of the user's, named as `module:object` or `file.py:object`.

    A benchmark that takes other kinds has a subclass among its agents.
    """

    name = "module:object"
    is_users = True

    def __init__(self, bench: "AnyBenchmark") -> None:
        super().__init__(bench)
        where, _, name = self.name.rpartition(":")
        try:
            module = users_module(where, bench.config.cwd)
            self.file, found = Path(inspect.getfile(module)), getattr(module, name)
            agent = self.made_from(found)
        except SetupError:
            raise
        except (Exception, SystemExit) as problem:
            raise SetupError(
                f"Cannot load the agent {self.name!r}: {type(problem).__name__}: {problem}. "
                "Give module:object or file.py:object; a class must take no arguments."
            ) from None
        if not (act := entry_point(agent, bench.agent_method)):
            raise SetupError(
                f"The agent {self.name!r} is not callable and has no {bench.agent_method}() method. Add one."
            )
        self._act = act

    def made_from(self, found: Any) -> object:
        return found() if isinstance(found, type) else found

    def solve(self, work: Any) -> object:
        return await_if_needed(self._act(work))

    __call__ = solve


# All coroutines run in one event loop, so that async agents can share a client.

_STUCK_SECONDS = 2.0  # a loop that takes longer to answer is blocked
_starting = threading.Lock()
_pings: list[threading.Event] = []  # sent to the loop as a coroutine was interrupted, and set once it is free


def awaited(coroutine: Coroutine[Any, Any, Any]) -> Any:
    import asyncio  # slow, and rarely needed

    replace_loop_if_stuck()
    with _starting:
        loop = _shared_loop()
    future = asyncio.run_coroutine_threadsafe(coroutine, loop)
    try:
        return future.result()
    finally:
        if future.cancel():  # waiting here would be interrupted too, so the next turn looks at the loop
            _pings[:] = [threading.Event()]
            loop.call_soon_threadsafe(_pings[0].set)


def replace_loop_if_stuck() -> None:
    """Have later coroutines run in a new loop, if an interrupted one still blocks this one."""
    with _starting:
        if _pings and not _pings.pop().wait(_STUCK_SECONDS):
            _shared_loop.cache_clear()


@functools.cache
def _shared_loop() -> Any:
    import asyncio

    def serve() -> None:
        while True:
            with contextlib.suppress(SystemExit, KeyboardInterrupt):  # the turn that raised it reports it
                loop.run_forever()

    loop = asyncio.new_event_loop()
    loop.set_default_executor(_ThreadForEach())
    threading.Thread(target=serve, daemon=True, name="async agents").start()
    return loop


class _ThreadForEach(ThreadPoolExecutor):
    """For `asyncio.to_thread`. In a pool, calls that hang would hold up other turns, and the end of the process."""

    def submit(self, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        def run() -> None:
            try:
                future.set_result(work(*args, **kwargs))
            except BaseException as problem:
                future.set_exception(problem)

        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()
        threading.Thread(target=run, daemon=True).start()
        return future
