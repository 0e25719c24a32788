"""`Run`: how an attempt reaches what the run keeps in one place, from this process or from an xdist worker.

A worker's side of the pool: waiting for a device, or for work that one worker does for all.
"""

import io
import pickle
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, Protocol, TypeVar, cast
from uuid import uuid4

from pytest_agentbench.core import errors
from pytest_agentbench.core.clock import timed
from pytest_agentbench.core.pool import REMINDER_SECONDS, Pool
from pytest_agentbench.core.records import Key, Result, RetryKind, Usage
from pytest_agentbench.core.traffic import Health, Traffic

Carrier = Callable[..., Any]  # takes the name of a part, the name of one of its methods, and the arguments
_SENT_TYPES = (Health, Key, Result, Usage, *(kind for kind in vars(errors).values() if isinstance(kind, type)))


class Log(Protocol):
    """The events of attempts, which are only ever added to, and their files. `Ledger` says what each does."""

    def start(self, key: Key) -> dict[str, str]: ...
    def step(self, key: Key, steps: int, offset: int, data: bytes) -> None: ...
    def spend(self, key: Key, payer: Literal["agent", "judge"], usage: Usage) -> None: ...
    def checkpoint(self, key: Key, name: str, state: str) -> None: ...
    def forget(self, key: Key, name: str) -> None: ...
    def set_acted(self, key: Key, acted: bool) -> None: ...
    def set_at_risk(self, key: Key, at_risk: bool) -> None: ...
    def note_retry(self, key: Key, kind: RetryKind, reason: str) -> None: ...
    def note_crash(self, key: Key, traceback: str) -> None: ...
    def end(self, result: Result) -> None: ...
    def add_time(self, key: Key, seconds: dict[str, float]) -> None: ...
    def write(self, key: Key, name: str, data: bytes) -> str: ...
    def read(self, key: Key, name: str) -> bytes: ...
    def observe(self, suite: str, name: str, value: str) -> None: ...
    def pin(self, suite: str, name: str, value: str) -> str: ...
    def served(self, suite: str, asked: str, model: str) -> str | None: ...
    def say(self, text: str) -> None: ...
    def stop(self, reason: str) -> None: ...
    def is_stopped(self) -> bool: ...


class Run:
    """Gives access to the run's log, device pool and traffic, from any thread.

    Only the methods of these parts can be used, and only with positional arguments. The variants of an experiment
    share the pool alone: what an endpoint does to one variant's key or parameters says nothing of another's.
    """

    def __init__(self, carrier: Carrier, variant: str = "") -> None:
        owner = f"{variant}/" if variant else ""
        self.log: Log = stand_in(carrier, f"{owner}log")
        self.pool: Pool = stand_in(carrier, "pool")
        self.traffic: Traffic = stand_in(carrier, f"{owner}traffic")


def stand_in(carrier: Carrier, part: str) -> Any:
    """An object whose methods are carried out by `part`, wherever that is."""

    class StandIn:
        def __getattr__(self, method: str) -> Carrier:
            setattr(self, method, call := partial(carrier, part, method))
            return call

    return StandIn()


def unpickle(data: bytes) -> Any:
    """Unpickle only plain values and our own records, so that a worker cannot run code on the controller."""

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> type:
            for kind in _SENT_TYPES:
                if (kind.__module__, kind.__name__) == (module, name):
                    return kind
            raise pickle.UnpicklingError(f"a {name} cannot be sent between workers")

    return Unpickler(io.BytesIO(data)).load()


T = TypeVar("T")

POLL_SECONDS = 0.1
HOLDER = uuid4().hex  # tells this process's leases from those of other workers, on any machine


class Lease:
    """Waits for one of `devices`. End it with `give_back` once the device is clean, else with `put_off`."""

    def __init__(self, run: Run, devices: list[str], avoid: Sequence[str] = ()) -> None:
        self._pool = run.pool
        try:
            with timed("waiting"):
                while (taken := run.pool.take(HOLDER, devices, list(avoid))) is None:
                    time.sleep(POLL_SECONDS)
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
    reminder = time.monotonic() + REMINDER_SECONDS
    while True:
        mine, outcome = run.pool.claim(HOLDER, name)
        if outcome is not None:
            return cast(T, outcome)
        if mine:
            break
        if time.monotonic() >= reminder:
            run.log.say(f"Waiting for another worker to {name}")
            reminder += REMINDER_SECONDS
        with timed("waiting"):
            time.sleep(POLL_SECONDS)
    try:
        outcome = work()
    finally:
        run.pool.settle(name, outcome)
    return outcome
