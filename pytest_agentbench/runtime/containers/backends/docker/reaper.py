"""Finding and removing what carries our labels, and the reaper, a process that does so however its owner ends."""

import atexit
import contextlib
import os
import signal
import subprocess
import sys
from typing import Any, Literal
from uuid import uuid4

from pytest_agentbench.core.clock import now, sleep
from pytest_agentbench.core.errors import AgentbenchError
from pytest_agentbench.runtime.containers.backends.docker.client import EngineAddress, connect, docker_errors_explained
from pytest_agentbench.runtime.containers.ownership import KEEP, OWNER, Kind, Owned

Event = Literal["creating", "created", "removed"]
# The engine finishes a request whose sender has died, so a container can appear well after its owner's end.
PATIENCE_SECONDS = 120
WORK_IMAGES = "agentbench-work"  # of agents' work that awaits its verdict; they inherit their container's labels


class Reaper:
    """Starts a detached process that removes whatever this one leaves behind.

    The owner writes a line to a pipe before and after it creates something, and after it removes it. When the pipe
    closes, the owner has ended.
    """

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
        with contextlib.suppress(BrokenPipeError):  # it was killed; the next run cleans up instead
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
    """The reaper process."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    left: dict[str, str] = {}
    for line in sys.stdin:
        event, name = line.split()
        left[name] = event
        if event == "removed":
            del left[name]
    deadline = now() + PATIENCE_SECONDS
    while left and now() < deadline:
        with contextlib.suppress(AgentbenchError):
            _reap(owner, sudo, left)
        sleep(0.2 if left else 0)


def _reap(owner: str, sudo: bool, left: dict[str, str]) -> None:
    """Remove the dead owner's leftovers. A name is dropped from `left` once that object is known to be gone."""
    with connect(EngineAddress.find(sudo)) as api:
        found = [item for item in find(api, f"{OWNER}={owner}") if not item.labels[KEEP]]
        for name in [name for name, event in left.items() if event == "created"]:
            del left[name]
        left.update((item.name, "created") for item in found)
        for item in found:
            with contextlib.suppress(AgentbenchError):
                remove(api, item.kind, item.name)


def find(api: Any, label: str = OWNER) -> list[Owned]:
    """List what has `label`. Containers come first, since what they use cannot be removed before them."""
    with docker_errors_explained("list containers"):
        containers = api.containers(all=True, filters={"label": label})
        networks = api.networks(filters={"label": label})
        volumes = api.volumes(filters={"label": label}).get("Volumes") or ()
    found = [Owned("container", name[1:], item["Labels"]) for item in containers for name in item["Names"] or ()]
    found += [Owned("network", item["Name"], item["Labels"]) for item in networks]
    found += [Owned("volume", item["Name"], item["Labels"]) for item in volumes]
    return [item for item in found if item.is_ours]


def find_work(api: Any) -> list[Owned]:
    """List the images of agents' work. A resume needs them, so they count as kept."""
    with docker_errors_explained("list images"):
        found = api.images(WORK_IMAGES, filters={"label": OWNER})
    return [Owned("image", tag, item["Labels"] | {KEEP: "yes"}) for item in found for tag in item["RepoTags"]]


def remove(api: Any, kind: Kind, name: str) -> None:
    from docker.errors import APIError, NotFound

    with docker_errors_explained(f"remove {name}"), contextlib.suppress(NotFound):
        if kind != "container":
            getattr(api, f"remove_{kind}")(name)
            return
        try:
            api.remove_container(name, force=True, v=True)
        except APIError as problem:
            if "already in progress" not in str(problem):
                raise
