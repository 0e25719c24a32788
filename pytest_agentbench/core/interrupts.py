"""Handling Ctrl-C, SIGTERM and SIGHUP, and deferring them while stopping would lose paid work."""

import contextlib
import os
import resource
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

Handler = Callable[[int, FrameType | None], object]
_ENDINGS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
_replaced: list[dict[int, Any]] = []  # the handlers that ours stand in for, outermost first
_was_interrupted = False


def on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def interrupt(*_: object) -> None:
    """A signal handler that ends the run as Ctrl-C does."""
    global _was_interrupted
    _was_interrupted = True
    raise KeyboardInterrupt


def repeat_interrupt() -> None:
    """Raise KeyboardInterrupt again if the user's code has swallowed one, so that its later work is not scored."""
    if _was_interrupted and on_main_thread():
        raise KeyboardInterrupt


@contextlib.contextmanager
def handling_endings(handler: Handler) -> Iterator[None]:
    """Install a handler for Ctrl-C, SIGTERM and SIGHUP. A signal that is set to be ignored stays ignored."""
    global _was_interrupted
    numbers = [number for number in _ENDINGS if on_main_thread() and signal.getsignal(number) is not signal.SIG_IGN]
    before = {number: signal.signal(number, handler) for number in numbers}
    _replaced.append(before)
    try:
        yield
    finally:
        _replaced[:] = [one for one in _replaced if one is not before]
        _restore(before)
        _was_interrupted = _was_interrupted and bool(_replaced)


def _restore(*handlers: dict[int, Any]) -> None:
    for number, handler in (pair for one in handlers for pair in one.items()):
        signal.signal(number, handler)


# A process that an agent forks must end when it is terminated.
os.register_at_fork(after_in_child=lambda: _restore(*reversed(_replaced)))


class Children:
    """Tells whether child processes have run. Ctrl-C kills those too, which can spoil the work of other threads."""

    def __init__(self) -> None:
        self._ended = resource.getrusage(resource.RUSAGE_CHILDREN)

    @property
    def may_have_run(self) -> bool:
        """Whether any child process has existed since this object was made."""
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return resource.getrusage(resource.RUSAGE_CHILDREN) != self._ended
        except AttributeError:  # macOS, before Python 3.13
            pass
        return True


class DeferredSignals:
    """Defers Ctrl-C, SIGTERM and SIGHUP from `begin` until `close`, or until a second Ctrl-C."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say, self._handling = say, contextlib.ExitStack()
        self._received: list[int] = []
        self._has_begun = False

    def begin(self) -> None:
        if not self._has_begun:
            self._has_begun = True
            self._handling.enter_context(handling_endings(self._note))

    def close(self) -> None:
        self._handling.close()
        received, self._received, self._has_begun = self._received, [], False
        if received:
            signal.raise_signal(received[0])

    def _note(self, number: int, _: FrameType | None) -> None:
        if number == signal.SIGINT and number in self._received:
            raise KeyboardInterrupt
        if not self._received:  # in a thread, since the signal may have come while a line was being written
            line = "Saving the agent's work first. Press Ctrl-C again to give it up."
            threading.Thread(target=self._say, args=[line], daemon=True).start()
        self._received.append(number)
