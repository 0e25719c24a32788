"""Calls from an xdist worker to the controller, over an execnet channel, so that any machine can take part.

A worker waits only for calls that return something. Events, and other calls that return nothing, go one way.
"""

import contextlib
import io
import itertools
import pickle
import queue
import signal
import threading
from collections.abc import Callable, Generator
from functools import partial
from typing import Any, Protocol, get_args

import pytest

from pytest_agentbench.core import errors
from pytest_agentbench.core.clock import Wait, current_clock
from pytest_agentbench.core.errors import AgentbenchError, FatalError, RunStopped
from pytest_agentbench.core.events import Event
from pytest_agentbench.core.interrupts import handling_endings, interrupt, on_main_thread
from pytest_agentbench.core.link import HOLDER, Carrier, Log, Run
from pytest_agentbench.core.pool import Pool
from pytest_agentbench.core.records import Key, Result, Usage
from pytest_agentbench.core.traffic import Health, Traffic

COORDINATOR = "/coordinator"  # in place of a variant, which cannot have this name
HELLO, RUNNING, INTERRUPT = "hello", "running", "interrupt"  # the messages that are no calls
CLEAN_UP_SECONDS = 600.0
_ERRORS = [kind for kind in vars(errors).values() if isinstance(kind, type)]
_SENT_TYPES = {
    (kind.__module__, kind.__name__): kind for kind in (Health, Key, Result, Usage, *get_args(Event), *_ERRORS)
}
_ONE_WAY = {
    (part, name)
    for part, kind in {"log": Log, "pool": Pool, "traffic": Traffic}.items()
    for name, method in vars(kind).items()
    if callable(method) and getattr(method, "__annotations__", {}).get("return", "unknown") is None
}

Place = tuple[str, Key]  # an attempt's variant, and its key in that variant's run


class Coordinator(Protocol):
    """The methods of `Controller` that collection and the runner may call, from any worker.

    They are documented there.
    """

    def source(self) -> tuple[Any, ...]: ...
    def models(self) -> list[str]: ...
    def folder_url(self, variant: str) -> str: ...
    def check_folder(self) -> None: ...
    def stored_tasks(self) -> dict[str, list[str]]: ...
    def resumed_tasks(self, suite: str) -> dict[str, bool]: ...
    def earlier_seconds(self, suite: str, tasks: list[str]) -> dict[str, float]: ...
    def replayed(self) -> list[str]: ...
    def random_order(self) -> dict[Key, int]: ...
    def mark_checked(self, name: str) -> None: ...
    def is_checked(self, name: str) -> bool: ...
    def unscored(self) -> list[str]: ...
    def refuse(self, reason: str) -> None: ...
    def open(self, plans_json: str, places: dict[str, Place], threaded: set[str]) -> dict[str, str | None]: ...


class WorkerLink:
    """The worker's end of the channel.

    It interrupts the tests, once, on Ctrl-C, at the controller's request, or when the controller dies.
    """

    def __init__(self, channel: Any) -> None:
        self._channel = channel
        self._numbers = itertools.count()
        self._waiting: dict[int, queue.SimpleQueue[Any]] = {}
        self._gone = False
        self._interruptible = on_main_thread()
        self._signals = contextlib.ExitStack()
        self._signals.enter_context(handling_endings(self._interrupt))
        channel.setcallback(self._receive, endmarker=None)
        channel.send((HELLO, HOLDER))

    def carrier(self, variant: str) -> Carrier:
        """Return a function `(part, method, *args)` that sends a call to this variant's ledger or the coordinator."""
        return partial(self._call, variant)

    def _call(self, variant: str, part: str, method: str, /, *args: Any) -> Any:
        call = pickle.dumps((variant, part, method, args))
        with current_clock().paused():  # a stalled controller must not cost the agent its time
            if (part, method) not in _ONE_WAY:
                return self._ask(call)
            with contextlib.suppress(OSError):  # the controller has gone, and this worker is being interrupted
                self._channel.send((None, call))
        return None

    def _ask(self, call: bytes) -> Any:
        number = next(self._numbers)
        replies = self._waiting[number] = queue.SimpleQueue()
        try:
            self._channel.send((number, call))
            reply = None if self._gone else replies.get()
        except OSError:
            reply = None
        finally:
            del self._waiting[number]
        if reply is None:
            raise RunStopped("the controller has gone")
        value, problem = unpickle(reply[1])
        if problem:
            raise problem
        return value

    def _receive(self, message: Any) -> None:
        self._gone = self._gone or message is None
        if message is None or message == INTERRUPT:
            if self._interruptible:
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
            for replies in list(self._waiting.values()) if message is None else ():
                replies.put(None)
        elif waiting := self._waiting.get(message[0]):
            waiting.put(message)

    def _interrupt(self, *_: object) -> None:
        if self._interruptible:
            self._interruptible = False
            interrupt()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        """Tell the controller to wait for this worker's clean-up. An earlier interrupt would skip `sessionfinish`."""
        try:
            with contextlib.suppress(OSError):
                self._channel.send((RUNNING, None))
            return (yield)
        finally:
            self._interruptible = False

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self) -> Generator[None]:
        self._interruptible = False  # clean-up has begun
        try:
            return (yield)
        finally:
            self._channel.close()

    def pytest_unconfigure(self) -> None:
        self._signals.close()


class Workers:
    """The controller's end of the channels. `serve` runs on execnet's receiver threads."""

    def __init__(self, carrier_of: Callable[[str], Carrier]) -> None:
        self._carrier_of, self._run = carrier_of, Run(carrier_of(""))
        self._holders: dict[Any, str] = {}
        self._running: set[Any] = set()

    def serve(self, channel: Any, message: Any) -> None:
        if message is None:
            self._running.discard(channel)
            if holder := self._holders.pop(channel, None):
                self._run.pool.leave(holder)
        elif message[0] == HELLO:
            self._holders[channel] = message[1]
        elif message[0] == RUNNING:
            self._running.add(channel)
        else:
            number, answer = message[0], self._answer(message[1])
            if number is not None:
                with contextlib.suppress(OSError):
                    channel.send((number, answer))

    def _answer(self, call: bytes) -> bytes:
        try:
            variant, part, method, args = unpickle(call)
            return pickle.dumps((self._carrier_of(variant)(part, method, *args), None))
        except AgentbenchError as problem:
            return pickle.dumps((None, problem))
        except Exception as problem:  # unanswered, the worker would wait for ever
            self._run.say(message := f"The controller failed: {problem!r}")
            return pickle.dumps((None, FatalError(message)))

    def interrupt(self) -> None:
        """Interrupt the workers, and wait while they clean up their devices: xdist would kill them after 10 s.

        Another Ctrl-C ends the wait.
        """
        for channel in list(self._holders):
            with contextlib.suppress(OSError):
                channel.send(INTERRUPT)
        wait = Wait("the workers to clean up", self._run.say, limit=CLEAN_UP_SECONDS, quiet=5)
        with contextlib.suppress(KeyboardInterrupt), wait:
            while self._running and not wait.is_over:
                wait.sleep(0.02, "press Ctrl-C again to skip that")


def unpickle(data: bytes) -> Any:
    """Unpickle only plain values and our own records, so that a worker cannot run code on the controller."""
    return _Unpickler(io.BytesIO(data)).load()


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        if kind := _SENT_TYPES.get((module, name)):
            return kind
        raise pickle.UnpicklingError(f"a {name} cannot be sent between workers")
