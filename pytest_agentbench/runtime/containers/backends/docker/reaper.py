"""A detached process that removes what its owner leaves behind, however the owner ends.

The owner writes a line before it creates something, after that, and after removing it. The end of the pipe is the
end of the owner.
"""

import atexit
import contextlib
import os
import signal
import subprocess
import sys
import time
from typing import Literal
from uuid import uuid4

from pytest_agentbench.core.errors import AgentbenchError
from pytest_agentbench.runtime.containers import ownership
from pytest_agentbench.runtime.containers.backends.docker import leftovers
from pytest_agentbench.runtime.containers.backends.docker.address import EngineAddress

Event = Literal["creating", "created", "removed"]
# The engine finishes a request whose sender has died, so a container can appear well after its owner's end.
PATIENCE_SECONDS = 120


class Reaper:
    def __init__(self, sudo: bool) -> None:
        self.owner = uuid4().hex
        reading, self._pipe = os.pipe()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import main; main({self.owner!r}, {sudo!r})"],
            stdin=reading,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            start_new_session=True,
        )
        os.close(reading)
        atexit.register(self.close)

    def tell(self, event: Event, name: str) -> None:
        with contextlib.suppress(BrokenPipeError):  # it was killed; the next run's sweep stands in for it
            if self._pipe >= 0:
                os.write(self._pipe, f"{event} {name}\n".encode())

    def close(self, patience: float = 10) -> None:
        atexit.unregister(self.close)
        pipe, self._pipe = self._pipe, -1
        if pipe >= 0:
            os.close(pipe)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(patience)


def main(owner: str, sudo: bool) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    left: dict[str, str] = {}
    for line in sys.stdin:
        event, name = line.split()
        left[name] = event
        if event == "removed":
            del left[name]
    deadline = time.monotonic() + PATIENCE_SECONDS
    while left and time.monotonic() < deadline:
        with contextlib.suppress(AgentbenchError):
            _reap(owner, sudo, left)
        time.sleep(0.2 if left else 0)


def _reap(owner: str, sudo: bool, left: dict[str, str]) -> None:
    """Remove the owner's leftovers. A name leaves `left` once it is known to have existed, and exists no more."""
    from pytest_agentbench.runtime.containers.backends.docker.connection import connect

    with connect(EngineAddress.find(sudo)) as api:
        found = [item for item in leftovers.find(api, f"{ownership.OWNER}={owner}") if not item.labels[ownership.KEEP]]
        for name in [name for name, event in left.items() if event == "created"]:
            del left[name]
        left.update((item.name, "created") for item in found)
        for item in found:
            with contextlib.suppress(AgentbenchError):
                leftovers.remove(api, item.kind, item.name)
