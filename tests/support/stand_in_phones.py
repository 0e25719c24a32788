"""A back end whose containers are threads that serve a phone. As on a cluster, one that has no room waits for it.

Workers share it through a folder, which has its settings, a lock for each place, and a log.
"""

import contextlib
import fcntl
import functools
import json
import os
import random
import time
from pathlib import Path
from urllib.parse import urlsplit
from uuid import uuid4

from pytest_agentbench.benchmarks.androidworld.tasks import embedded_types
from pytest_agentbench.core.errors import InfraError
from pytest_agentbench.runtime.containers import Backend, ContainerGone, Sandbox
from pytest_agentbench.runtime.containers.images import ImageInfo
from tests.support.project import ROOT
from tests.support.servers import Answer, Scripted

VARIABLE = "STAND_IN_PHONES"


class Cluster:
    """A test's side of it. Give a run its `flags` and `env`."""

    def __init__(self, folder, *, places, boot_seconds=0.0, screen=(8, 16)):
        self.folder = folder
        folder.mkdir(parents=True)
        (folder / "settings").write_text(json.dumps({"places": places, "boot": boot_seconds, "screen": screen}))
        (folder / "log").touch()
        self.env = {VARIABLE: str(folder), "PYTHONPATH": os.pathsep.join([*_inherited_path(), str(ROOT)])}
        self.flags = ["--bench=androidworld", f"--bench-sandbox={__name__}:StandIn", "--bench-param=devices=[]"]
        self.flags += ["--bench-param=action_pause=0", "--bench-param=health_check_interval_seconds=0.05"]

    def events(self, kind=None):
        """Each has a `kind` (measured, pending, started, used or removed), `time`, `name` and `note`."""
        lines = (self.folder / "log").read_text().splitlines()
        return [event for event in map(json.loads, lines) if kind in (None, event["kind"])]

    def occupy(self, number):
        """Take a place as another job would, until the file that this returns is closed."""
        fcntl.flock(place := (self.folder / f"place-{number}").open("a"), fcntl.LOCK_EX)
        return place

    def evict(self, name):
        (self.folder / name).touch()


def _inherited_path():
    return filter(None, [os.environ.get("PYTHONPATH")])


def _folder():
    return Path(os.environ[VARIABLE])


@functools.cache
def _settings():
    return json.loads((_folder() / "settings").read_text())


@functools.cache
def _pixels():
    (width, height), draw = _settings()["screen"], random.Random(0)
    rows = [[list(draw.randbytes(3)) for _ in range(width)] for _ in range(height)]
    return json.dumps({"pixels": rows}, separators=(",", ":")).encode()


def _log(kind, name, note=""):
    with (_folder() / "log").open("a") as log:
        log.write(json.dumps({"kind": kind, "time": time.time(), "name": name, "note": note}) + "\n")


class Phone(Sandbox):
    workdir = "/"

    def __init__(self, name):
        self.name, self._ready = name, time.monotonic() + _settings()["boot"]
        self.server = Scripted(self._answer)

    def _answer(self, request):
        self.server.requests.clear()
        url = urlsplit(request.path)
        if time.monotonic() < self._ready:
            return Answer(b"booting", 500)
        if url.path == "/task/initialize":
            _log("used", self.name, url.query.partition("&")[0].removeprefix("task_type="))
        return {
            "/screenshot": _pixels(),
            "/suite/task_list": {"task_list": list(_types())},
            "/suite/task_length": {"length": 2},
            "/task/goal": {"goal": "Do something."},
            "/task/score": {"score": 1.0},
        }.get(url.path, {"status": "success"})

    def port(self, inner):
        return urlsplit(self.server.url).port

    def why_gone(self):
        return ContainerGone("It was evicted.") if (_folder() / self.name).exists() else None

    def put_tar(self, packed, folder):
        pass

    def exec(self, *_, **__):
        raise InfraError("It has no shell.")

    get_tar = kill_all = exec


_types = functools.cache(embedded_types)


class StandIn(Backend):
    def check(self):
        return "stand-in phones"

    def find_image(self, image):
        return ImageInfo("stand-in", {})

    def room_for(self, spec):
        with contextlib.ExitStack() as held:
            room = sum(1 for _ in self._free_places(held))
        _log("measured", "", room)
        return room

    @contextlib.contextmanager
    def start(self, spec, prepare=lambda sandbox: None):
        name = f"phone-{uuid4().hex[:8]}"
        with contextlib.ExitStack() as held:
            if not self._take_place(held):
                _log("pending", name, spec.purpose)
                while not self._take_place(held):
                    time.sleep(0.05)
            phone = Phone(name)
            _log("started", name, spec.purpose)
            held.callback(_log, "removed", name)
            held.callback(phone.server.close)
            yield phone

    def _take_place(self, held):
        with contextlib.ExitStack() as looking:
            if place := next(self._free_places(looking), None):
                fcntl.flock(held.enter_context(place.open()), fcntl.LOCK_EX)
        return bool(place)

    def _free_places(self, looking):
        """One caller looks at a time, until `looking` is closed."""
        fcntl.flock(looking.enter_context((_folder() / "settings").open()), fcntl.LOCK_EX)
        for number in range(_settings()["places"]):
            path = _folder() / f"place-{number}"
            with path.open("a") as place:
                try:
                    fcntl.flock(place, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    continue
            yield path

    def _unused(self, *_, **__):
        raise NotImplementedError

    network = move = pull_image = build_image = leftovers = remove = _unused
