"""The event loop that all coroutines share, so that they can share a client."""

import contextlib
import functools
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

_STUCK_SECONDS = 2.0  # a loop that takes longer to answer is blocked
_starting = threading.Lock()
_pings: list[threading.Event] = []  # sent to the loop as a coroutine was interrupted, and set once it is free


def awaited(coroutine: Coroutine[Any, Any, Any]) -> Any:
    import asyncio  # slow, and rarely needed

    leave_if_stuck()
    with _starting:
        loop = _shared_loop()
    future = asyncio.run_coroutine_threadsafe(coroutine, loop)
    try:
        return future.result()
    finally:
        if future.cancel():  # waiting here would be interrupted too, so the next turn looks at the loop
            _pings[:] = [threading.Event()]
            loop.call_soon_threadsafe(_pings[0].set)


def leave_if_stuck() -> None:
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
