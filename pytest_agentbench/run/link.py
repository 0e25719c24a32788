"""`Run`: how an attempt reaches what the run keeps in one place, from this process or from an xdist worker."""

import io
import pickle
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, Protocol

from pytest_agentbench import errors
from pytest_agentbench.run.pool import Pool
from pytest_agentbench.run.records import Key, Result, RetryKind, Usage
from pytest_agentbench.run.traffic import Health, Traffic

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
