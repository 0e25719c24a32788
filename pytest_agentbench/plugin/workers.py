"""Calls from an xdist worker to the controller, over an execnet channel, so that any machine can take part."""

import contextlib
import itertools
import pickle
import queue
import signal
import threading
import time
from collections.abc import Generator
from typing import Any, Protocol

import pytest

from pytest_agentbench.core.errors import AgentbenchError, FatalError, RunStopped
from pytest_agentbench.core.interrupts import handling_endings, interrupt, on_main_thread
from pytest_agentbench.core.link import HOLDER, Carrier, Run, unpickle
from pytest_agentbench.core.records import Key

COORDINATOR = "coordinator"
HELLO, RUNNING, INTERRUPT = "hello", "running", "interrupt"  # the messages that are no calls
CLEAN_UP_SECONDS = 600.0
REMINDER_SECONDS = 5.0

Place = tuple[str, Key]  # an attempt's variant, and its key in that variant's run


class Coordinator(Protocol):
    """What collecting and running ask of the process that owns the run. `Controller` says what each does."""

    def source(self) -> tuple[Any, ...]: ...
    def models(self) -> list[str]: ...
    def folder_url(self, variant: str) -> str: ...
    def check_folder(self) -> None: ...
    def stored_tasks(self) -> dict[str, list[str]]: ...
    def resumed_tasks(self, suite: str) -> dict[str, bool]: ...
    def earlier_seconds(self, suite: str, tasks: list[str]) -> dict[str, float]: ...
    def replayed(self) -> list[str]: ...
    def mark_checked(self, name: str) -> None: ...
    def is_checked(self, name: str) -> bool: ...
    def unscored(self) -> list[str]: ...
    def refuse(self, reason: str) -> None: ...
    def open(self, plans_json: str, places: dict[str, Place]) -> dict[str, str | None]: ...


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

    def carry_out(self, part: str, method: str, /, *args: Any) -> Any:
        number = next(self._numbers)
        replies = self._waiting[number] = queue.SimpleQueue()
        try:
            self._channel.send((number, pickle.dumps((part, method, args))))
            reply = None if self._gone else replies.get()
        except OSError:
            reply = None
        finally:
            del self._waiting[number]
        if reply is None and method in ("say", "stop"):
            return None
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

    def __init__(self, carrier: Carrier) -> None:
        self._carrier, self._run = carrier, Run(carrier)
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
            with contextlib.suppress(OSError):
                channel.send((message[0], self._answer(message[1])))

    def _answer(self, call: bytes) -> bytes:
        try:
            part, method, args = unpickle(call)
            return pickle.dumps((self._carrier(part, method, *args), None))
        except AgentbenchError as problem:
            return pickle.dumps((None, problem))
        except Exception as problem:  # unanswered, the worker would wait for ever
            return pickle.dumps((None, FatalError(f"The controller failed: {problem!r}")))

    def interrupt(self) -> None:
        """Interrupt the workers, and wait while they clean up their devices: xdist would kill them after 10 s.

        Another Ctrl-C ends the wait.
        """
        for channel in list(self._holders):
            with contextlib.suppress(OSError):
                channel.send(INTERRUPT)
        started, reminded = time.monotonic(), False
        with contextlib.suppress(KeyboardInterrupt):
            while self._running and (waited := time.monotonic() - started) < CLEAN_UP_SECONDS:
                if waited > REMINDER_SECONDS and not reminded:
                    self._run.log.say("Waiting for the workers to clean up. Press Ctrl-C again to skip that.")
                    reminded = True
                time.sleep(0.02)
