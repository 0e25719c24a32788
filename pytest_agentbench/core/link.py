"""`Run`: the handle through which attempts and benchmarks reach the ledger, from its own process or a worker."""

import contextlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, Protocol, TypeVar, cast
from uuid import uuid4

from pytest_agentbench.core.clock import Wait, current_clock
from pytest_agentbench.core.events import Event, Observed, Said, Stopped
from pytest_agentbench.core.pool import Pool
from pytest_agentbench.core.records import Key
from pytest_agentbench.core.text import one_line, printable
from pytest_agentbench.core.traffic import Traffic

T = TypeVar("T")
Carrier = Callable[..., Any]  # takes the name of a part, the name of one of its methods, and the arguments

POLL_SECONDS = 0.1
HOLDER = uuid4().hex  # tells this process's leases from those of other workers, on any machine


class Log(Protocol):
    """The methods of `Ledger` that attempts may call. They are documented there."""

    def emit(self, event: Event) -> None: ...
    def start(self, key: Key) -> dict[str, str]: ...
    def read(self, key: Key, path: str) -> bytes: ...
    def pin(self, suite: str, name: str, value: str) -> str: ...
    def note_served(self, suite: str, asked: str, model: str) -> str | None: ...
    def is_stopped(self) -> bool: ...


class Resources:
    """Costly objects, such as a container engine, that a benchmark's variants share within one process."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Any] = {}
        self._users = 0
        self._closing = contextlib.ExitStack()

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._made:
            self._made[key] = made = make()
            if hasattr(made, "close"):
                self._closing.callback(made.close)
        return cast(T, self._made[key])

    def __enter__(self) -> "Resources":
        self._users += 1
        return self

    def __exit__(self, *_: object) -> None:
        """Close the resources once the last benchmark that uses them has closed."""
        self._users -= 1
        if not self._users:
            self._closing.close()


class Run:
    """Gives access to the run's log, device pool and traffic, from any thread.

    Only the methods of these parts can be used, and only with positional arguments. The variants of an experiment
    share the pool alone: what an endpoint does to one variant's key or parameters says nothing of another's.
    """

    def __init__(
        self,
        carrier: Carrier,
        workers: int = 1,
        resources: Resources | None = None,
        resumed_tasks: Callable[[str], Mapping[str, bool]] = lambda suite: {},
    ) -> None:
        self.log: Log = stand_in(carrier, "log")
        self.pool: Pool = stand_in(carrier, "pool")
        self.traffic: Traffic = stand_in(carrier, "traffic")
        self.workers = workers  # the number of processes that run attempts
        self.resources = resources
        self.resumed_tasks = resumed_tasks  # whether each task of the run that is being resumed has a score, by ID

    def say(self, text: str) -> None:
        """Show a line in the terminal now, from any worker and whatever pytest is capturing."""
        self.log.emit(Said(printable(text)))

    def announce(self, text: str) -> None:
        """Print the line, and also show it as the current attempt's activity, unless that attempt is waiting."""
        self.say(text)
        if (clock := current_clock()).part != "waiting":
            clock.show(one_line(text, 200))

    def observe(self, suite: str, name: str, value: str) -> None:
        self.log.emit(Observed(suite, name, printable(value)))

    def stop(self, reason: str) -> None:
        self.log.emit(Stopped(reason))


def stand_in(carrier: Carrier, part: str) -> Any:
    """Make a proxy that forwards each method call through `carrier` to `part`, which may be in another process."""

    class StandIn:
        def __getattr__(self, method: str) -> Carrier:
            setattr(self, method, call := partial(carrier, part, method))
            return call

    return StandIn()


class Lease:
    """Waits for one of `devices`. End it with `give_back` once the device is clean, else with `put_off`."""

    def __init__(self, run: Run, devices: list[str], avoid: Sequence[str] = ()) -> None:
        self._pool = run.pool
        try:
            with Wait("a device") as wait:  # the pool announces it, once for all workers
                while (taken := run.pool.take(HOLDER, devices, list(avoid))) is None:
                    wait.sleep(POLL_SECONDS)
        except BaseException:
            run.pool.leave(HOLDER)
            raise
        self.device, self.left_over = taken  # left over: what an earlier holder gave to `use`, and did not clean up

    def use(self, task: object) -> None:
        self._pool.use(self.device, task)

    def give_back(self) -> None:
        self._pool.give_back(self.device)

    def put_off(self, reason: str, tries: int, seconds: float) -> None:
        self._pool.put_off(self.device, reason, tries, seconds)


def once_per_run(run: Run, name: str, work: Callable[[], T]) -> T:
    """Do `work` in the first worker that asks, and give its result, which must be built-in values, to all.

    If it raises, returns None or loses its worker, the next to ask does it again.
    """
    with Wait(f"another worker to {name}", run.say, quiet=30) as wait:
        while (claim := run.pool.claim(HOLDER, name)) == (False, None):
            wait.sleep(POLL_SECONDS)
    if (outcome := claim[1]) is None:
        try:
            outcome = work()
        finally:
            run.pool.settle(name, outcome)
    return cast(T, outcome)
