"""Timeouts, polling, progress lines and file locks, all of which run on `core.clock`."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from filelock import FileLock, Timeout

from pytest_agentbench.core.clock import Say, Wait, now, sleep

T = TypeVar("T")

PROGRESS_SECONDS = 15.0


def poll(check: Callable[[], T], seconds: float, pause: float) -> T:
    """Call `check` until it returns a true value or `seconds` have passed, and return its last value.

    This is for a brief delay within some work. A wait that the user should hear of needs a `Wait`.
    """
    deadline = now() + seconds
    while not (found := check()) and now() < deadline:
        sleep(pause)
    return found


@contextlib.contextmanager
def on_timeout(seconds: float | None, action: Callable[[], None]) -> Iterator[None]:
    """Call `action` from another thread if the block is still running after `seconds`."""

    def watch(deadline: float) -> None:
        while not done.wait(min(deadline - now(), 1)):
            if now() >= deadline:
                action()
                break

    done = threading.Event()
    if seconds is not None:
        threading.Thread(target=watch, args=[now() + seconds], daemon=True).start()
    try:
        yield
    finally:
        done.set()


@contextlib.contextmanager
def showing_progress(say: Say, status: Callable[[float], str]) -> Iterator[None]:
    """Print a line now and then while the block runs. `status` makes it from the seconds that have passed."""

    def show() -> None:
        while not done.wait(PROGRESS_SECONDS):
            say(status(now() - started))

    done, started = threading.Event(), now()
    threading.Thread(target=show, daemon=True).start()
    try:
        yield
    finally:
        done.set()


@contextlib.contextmanager
def file_lock(path: Path, purpose: str, say: Say) -> Iterator[None]:
    """Hold a lock among this machine's processes. `purpose` completes "Waiting for another process to ..."."""
    with contextlib.ExitStack() as held:
        with Wait(f"another process to {purpose}", say) as wait:
            while True:
                with contextlib.suppress(Timeout):
                    held.enter_context(FileLock(path, timeout=0))
                    break
                wait.sleep(0.05)
        yield
