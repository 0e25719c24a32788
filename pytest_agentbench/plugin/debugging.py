"""Makes `breakpoint()` usable in an agent, though predictions run in many threads and agents have time limits."""

import contextlib
import signal
import sys
import threading
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import pytest

from pytest_agentbench.core.errors import RunStopped
from pytest_agentbench.core.interrupts import interrupt, on_main_thread
from pytest_agentbench.plugin.fixtures import slots_of
from pytest_agentbench.plugin.internals import new_debugger

_SETTLING_SECONDS = 1.0  # the main thread needs far less to finish a test, unless it is waiting for this very thread


class Debugging:
    """Opens one debugger at a time. While it is open, no other test goes on and no agent's clock runs."""

    def __init__(self) -> None:
        self._terminal = threading.RLock()
        self._main_thread_is_idle = threading.Event()
        self._until_continue: defaultdict[int, contextlib.ExitStack] = defaultdict(contextlib.ExitStack)  # by thread

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._session = session
        if session.config.pluginmanager.has_plugin("debugging"):
            (patch := pytest.MonkeyPatch()).setattr("pdb.set_trace", self._set_trace)  # which breakpoint() calls
            session.config.add_cleanup(patch.undo)

    def pytest_leave_pdb(self) -> None:
        self._until_continue[threading.get_ident()].close()

    @contextlib.contextmanager
    def idle(self) -> Iterator[None]:
        """The main thread waits in this block, and leaves it only when no debugger is open.

        Going on to the next test would turn pytest's capturing back on, and take the terminal from the debugger.
        """
        self._main_thread_is_idle.set()
        yield
        with self._terminal:
            self._main_thread_is_idle.clear()

    def _set_trace(self, **options: Any) -> None:
        held = self._until_continue[threading.get_ident()]
        held.enter_context(self._terminal)
        for attempt in filter(None, (slot.attempt for slot in slots_of(self._session.items))):
            held.enter_context(attempt.clock.paused())
        if not on_main_thread():
            self._main_thread_is_idle.wait(_SETTLING_SECONDS)
        debugger = new_debugger(**options)
        stop_tracing = debugger.set_quit

        def quit_run() -> None:
            stop_tracing()
            _interrupt_run()

        debugger.set_quit = quit_run
        debugger.set_trace(sys._getframe(1))


def _interrupt_run() -> None:
    """End the run as Ctrl-C does. The exception with which a debugger quits must not count as the agent's crash."""
    if on_main_thread():
        with contextlib.suppress(KeyboardInterrupt):  # pdb would swallow it; the end of the turn raises it again
            interrupt()
    else:
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
        raise RunStopped("the debugger was quit")
