"""The Docker back end, which uses the engine's API."""

import contextlib
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

from pytest_agentbench.core.errors import InfraError, SetupError
from pytest_agentbench.core.files import MIB
from pytest_agentbench.core.text import count
from pytest_agentbench.runtime.containers import ownership
from pytest_agentbench.runtime.containers.backend import Backend, Spec
from pytest_agentbench.runtime.containers.backends.docker import building, reaper, store
from pytest_agentbench.runtime.containers.backends.docker.client import (
    SUDO_DOCKER,
    EngineAddress,
    EngineClient,
    inspected,
)
from pytest_agentbench.runtime.containers.backends.docker.container import Container
from pytest_agentbench.runtime.containers.backends.docker.reaper import Reaper
from pytest_agentbench.runtime.containers.images import Build, ImageInfo
from pytest_agentbench.runtime.containers.sandbox import Sandbox

T = TypeVar("T")


class Engine(Backend):
    """The Docker engine. Its first use raises `SetupError` if there is no engine, or no permission to use it."""

    title = "Docker"
    _reaper: Reaper | None = None
    _lock = threading.Lock()

    @cached_property
    def client(self) -> EngineClient:
        return EngineClient(self.address, self.say, self.patience)

    @property
    def api(self) -> Any:
        return self.client.api

    @cached_property
    def address(self) -> EngineAddress:
        return EngineAddress.find(self.sudo)

    def check(self) -> str:
        try:
            info = self.client.info
        except InfraError as problem:
            raise SetupError(str(problem)) from None
        if info["OSType"] != "linux":
            raise SetupError(f"The Docker engine runs {info['OSType']} containers. Switch it to Linux containers.")
        return f"Docker {info['ServerVersion']}, {count(info['NCPU'], 'CPU')}, {info['MemTotal'] / 2**30:.0f} GiB"

    @property
    def is_local(self) -> bool:
        return self.address.is_on_this_machine

    @property
    def total_memory_mb(self) -> int:
        return int(self.client.info["MemTotal"]) // MIB

    @cached_property
    def image_store(self) -> store.DockerImageStore:
        return store.DockerImageStore(self, self.client)

    def room_for(self, spec: Spec) -> int:
        """How many more such containers fit.

        Docker reserves nothing, so each running one is assumed to use its limits.
        """

        def inspect_all() -> list[dict[str, Any]]:
            return [inspected(self.api.inspect_container, item["Id"]) for item in self.api.containers()]

        limits = [one["HostConfig"] for one in self.client.ask("list containers", inspect_all) if one]
        memory = self.client.info["MemTotal"] - sum(one.get("Memory") or 0 for one in limits)
        if self.is_local:  # a model server, say, has no limit that the engine knows of
            with contextlib.suppress(OSError):
                if available := re.search(r"MemAvailable:\s*(\d+) kB", Path("/proc/meminfo").read_text()):
                    memory = min(memory, int(available[1]) * 1024)
        room = memory // (spec.memory_mb * MIB)
        if spec.cpus:
            nano_cpus = self.client.info["NCPU"] * 1e9 - sum(one.get("NanoCpus") or 0 for one in limits)
            room = min(room, nano_cpus // (spec.cpus * 1e9))
        return max(int(room), 0)

    def check_ports(self) -> None:
        if not self.is_local:
            raise SetupError(
                "The Docker engine is on another machine, and a port is published only on its own 127.0.0.1. "
                "Run pytest there, or put workers there with --tx."
            )

    def patiently(self, work: Callable[[], T]) -> T:
        return self.client.patiently(work)

    def find_image(self, image: str) -> ImageInfo | None:
        if found := self.client.inspect_image(image):
            return ImageInfo(min(found.get("RepoDigests") or [found["Id"]]), found.get("Config") or {})
        return None

    def pull_image(self, image: str) -> None:
        self.client.ask(f"pull {image}", lambda: store.pull(self.api, image, self.say))

    def build_image(self, build: Build) -> None:
        recipe, old = building.recipe(build), self.find_image(build.tag)
        if not old or (old.config.get("Labels") or {}).get(building.RECIPE) != recipe:
            docker = SUDO_DOCKER if self.sudo else ["docker"]
            self.patiently(lambda: building.build(docker, build, {**build.labels, building.RECIPE: recipe}, self.say))

    @contextlib.contextmanager
    def start(self, spec: Spec, prepare: Callable[[Sandbox], None] = lambda sandbox: None) -> Iterator[Container]:
        self.pull(spec.image)

        def create(name: str, labels: dict[str, str]) -> Any:
            return self.api.create_container(name=name, labels=labels, **self._request(spec))

        with self._owning("container", create, keep=spec.keep, purpose=spec.purpose) as (name, identity):
            container = Container(self.client, identity, name)
            prepare(container)
            self.client.ask(f"start a container of {spec.image}", lambda: self.api.start(identity))
            yield container

    @contextlib.contextmanager
    def network(self, *, internal: bool = False) -> Iterator[str]:
        def create(name: str, labels: dict[str, str]) -> Any:
            return self.api.create_network(name, driver="bridge", internal=internal, labels=labels)

        with self._owning("network", create) as (name, _):
            yield name

    @contextlib.contextmanager
    def volume(self) -> Iterator[str]:
        with self._owning("volume", lambda name, labels: self.api.create_volume(name, labels=labels)) as (name, _):
            yield name

    def join(self, sandbox: Sandbox, network: str, aliases: Sequence[str]) -> None:
        connect = partial(self.api.connect_container_to_network, sandbox.name, network, aliases=list(aliases))
        self.client.ask(f"connect a container to {network}", connect)

    def move(self, sandbox: Sandbox, old: str | None, new: str | None) -> None:
        api, name = self.api, sandbox.name
        if old:
            self.client.ask(f"take a container off {old}", lambda: api.disconnect_container_from_network(name, old))
        if new:
            self.client.ask(f"connect a container to {new}", lambda: api.connect_container_to_network(name, new))

    def leftovers(self) -> list[ownership.Owned]:
        return [*reaper.find(self.api), *reaper.find_work(self.api)]

    def remove(self, kind: ownership.Kind, name: str) -> None:
        self.client.for_clean_up().patiently(lambda: reaper.remove(self.api, kind, name))

    def close(self) -> None:
        running, self._reaper = self._reaper, None
        if running:
            running.close()
        vars(self).pop("image_store", None)
        if "client" in vars(self):
            vars(self).pop("client").api.close()

    def _request(self, spec: Spec) -> dict[str, Any]:
        """Arguments for the SDK's `create_container`."""
        endpoint = {spec.network: self.api.create_endpoint_config(aliases=list(spec.aliases))}
        return {
            "image": spec.image,
            "entrypoint": [""],  # the program has the image's own in it
            "command": spec.program(self.image(spec.image).config),
            "detach": True,
            "environment": dict(spec.env),
            "user": spec.user,
            "working_dir": spec.workdir,
            "hostname": spec.hostname,
            "ports": list(spec.ports),
            "host_config": self._host_config(spec),
            "networking_config": self.api.create_networking_config(endpoint) if spec.aliases else None,
        }

    def _host_config(self, spec: Spec) -> Any:
        return self.api.create_host_config(
            init=True,
            mem_limit=spec.memory_mb * MIB,
            memswap_limit=spec.memory_mb * MIB,
            pids_limit=spec.pids,
            nano_cpus=round(min(spec.cpus, self.client.info["NCPU"]) * 1e9) if spec.cpus else None,
            shm_size=spec.shm_mb * MIB if spec.shm_mb else None,
            sysctls=dict(spec.sysctls),
            network_mode=spec.network,
            port_bindings={inner: ("127.0.0.1", outer) for inner, outer in spec.ports.items()},
            mounts=[
                {"Type": "volume", "Source": one.volume, "Target": one.target, "ReadOnly": one.read_only}
                for one in spec.mounts
            ],
            devices=list(spec.devices),
            # So that a user other than root can open them.
            group_add=sorted({path.stat().st_gid for path in spec.host_devices if path.exists()} - {0}),
            log_config={"type": "json-file", "config": {"max-size": "16m", "max-file": "2"}},
        )

    @contextlib.contextmanager
    def _owning(
        self, kind: ownership.Kind, create: Callable[..., Any], *, keep: bool = False, purpose: str = ""
    ) -> Iterator[tuple[str, str]]:
        """Create a container, network or volume, yield its name and ID, and remove it on leaving."""
        cleaner, name = self._started_reaper(), ownership.new_name()
        labels = ownership.labels(cleaner.owner, name, keep=keep, purpose=purpose)
        identity = self._create(kind, name, lambda: create(name, labels), cleaner)
        try:
            yield name, identity
        finally:
            try:
                if keep:
                    self.say(f"Kept the {kind} {name}. `agentbench cleanup --kept` removes it.")
                else:
                    self.remove(kind, name)
                    cleaner.tell("removed", name)
            except (InfraError, SetupError) as problem:  # raising it would hide a result or another error
                self.say(f"{problem} It will be tried again when the run ends.")

    def _create(self, kind: ownership.Kind, name: str, create: Callable[[], Any], cleaner: Reaper) -> str:
        from docker.errors import DockerException

        was_sent = False

        def create_once() -> str:
            nonlocal was_sent
            if was_sent and (made := inspected(getattr(self.api, f"inspect_{kind}"), name)):  # its answer was lost
                return str(made.get("Id", name))
            was_sent = True
            cleaner.tell("creating", name)
            try:
                return str(create().get("Id", name))
            except DockerException:  # a refusal; after any other failure it may yet appear
                cleaner.tell("removed", name)
                raise

        identity = self.client.ask(f"create a {kind}", create_once)
        cleaner.tell("created", name)
        return identity

    def _started_reaper(self) -> Reaper:
        with self._lock:
            if self._reaper is None:
                self._remove_abandoned(self.patiently(lambda: reaper.find(self.api)))
                self._reaper = Reaper(self.sudo)
            return self._reaper
