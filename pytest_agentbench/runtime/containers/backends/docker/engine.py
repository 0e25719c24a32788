"""The Docker engine, as one process uses it."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

from pytest_agentbench.core.errors import InfraError, SetupError
from pytest_agentbench.core.files import MIB
from pytest_agentbench.core.text import count
from pytest_agentbench.runtime.containers import ownership
from pytest_agentbench.runtime.containers.backend import Backend, T
from pytest_agentbench.runtime.containers.backends.docker import building, images, leftovers, room
from pytest_agentbench.runtime.containers.backends.docker.address import SUDO_DOCKER, EngineAddress
from pytest_agentbench.runtime.containers.backends.docker.contact import Contact
from pytest_agentbench.runtime.containers.backends.docker.container import Container
from pytest_agentbench.runtime.containers.backends.docker.errors import inspected
from pytest_agentbench.runtime.containers.backends.docker.reaper import Reaper
from pytest_agentbench.runtime.containers.backends.docker.shelf import DockerShelf
from pytest_agentbench.runtime.containers.images import Build, ImageInfo
from pytest_agentbench.runtime.containers.sandbox import Sandbox
from pytest_agentbench.runtime.containers.spec import Spec

_FIRST_CONTACT_SECONDS = 1.0  # an engine that has never answered is more likely absent than away
_CLEAN_UP_SECONDS = 10.0


class Engine(Backend):
    """Its first use raises `SetupError` if there is no engine, or no permission."""

    title = "Docker"
    _reaper: Reaper | None = None
    _lock = threading.Lock()

    @cached_property
    def contact(self) -> Contact:
        return Contact(self.address, self._connect(), self.say, self.patience)

    @property
    def api(self) -> Any:
        return self.contact.api

    @cached_property
    def address(self) -> EngineAddress:
        return EngineAddress.find(self.sudo)

    def check(self) -> str:
        try:
            info = self._info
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
        return int(self._info["MemTotal"]) // MIB

    @cached_property
    def shelf(self) -> DockerShelf:
        return DockerShelf(self, self.contact)

    def room_for(self, spec: Spec) -> int:
        measure = partial(room.room_for, spec, self.api, self._info, is_local=self.is_local)
        return self.contact.ask("list containers", measure)

    def check_ports(self) -> None:
        if not self.is_local:
            raise SetupError(
                "The Docker engine is on another machine, and a port is published only on its own 127.0.0.1. "
                "Run pytest there, or put workers there with --tx."
            )

    def patiently(self, work: Callable[[], T]) -> T:
        return self.contact.patiently(work)

    def find_image(self, image: str) -> ImageInfo | None:
        if found := self.contact.ask(f"look for the image {image}", lambda: inspected(self.api.inspect_image, image)):
            return ImageInfo(min(found.get("RepoDigests") or [found["Id"]]), found.get("Config") or {})
        return None

    def pull_image(self, image: str) -> None:
        self.patiently(lambda: images.pull(self.api, image, self.say))

    def build_image(self, build: Build) -> None:
        # Earlier releases built here-documents wrongly, so no such image of theirs may pass for up to date.
        inputs = [build.parents, build.args, build.target, *["BuildKit"] * ("<<" in (build.dockerfile or ""))]
        with images.pack_context(build.context, build.dockerfile) as packed:
            recipe, old = images.recipe(packed, *inputs), self.find_image(build.tag)
        if not old or (old.config.get("Labels") or {}).get(images.RECIPE) != recipe:
            docker = SUDO_DOCKER if self.sudo else ["docker"]
            self.patiently(lambda: building.build(docker, build, {**build.labels, images.RECIPE: recipe}, self.say))

    @contextlib.contextmanager
    def start(self, spec: Spec, prepare: Callable[[Sandbox], None] = lambda sandbox: None) -> Iterator[Container]:
        self.pull(spec.image)

        def create(name: str, labels: dict[str, str]) -> Any:
            return self.api.create_container(name=name, labels=labels, **self._request(spec))

        with self._owning("container", create, keep=spec.keep, purpose=spec.purpose) as (name, identity):
            container = Container(self.contact, identity, name)
            prepare(container)
            self.contact.ask(f"start a container of {spec.image}", lambda: self.api.start(identity))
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
        self.contact.ask(f"connect a container to {network}", connect)

    def move(self, sandbox: Sandbox, old: str | None, new: str | None) -> None:
        api, name = self.api, sandbox.name
        if old:
            self.contact.ask(f"take a container off {old}", lambda: api.disconnect_container_from_network(name, old))
        if new:
            self.contact.ask(f"connect a container to {new}", lambda: api.connect_container_to_network(name, new))

    def leftovers(self) -> list[ownership.Owned]:
        return [*leftovers.find(self.api), *leftovers.find_work(self.api)]

    def remove(self, kind: ownership.Kind, name: str) -> None:
        self.contact.briefly(_CLEAN_UP_SECONDS).patiently(lambda: leftovers.remove(self.api, kind, name))

    def close(self) -> None:
        reaper, self._reaper = self._reaper, None
        if reaper:
            reaper.close()
        vars(self).pop("shelf", None)
        if "contact" in vars(self):
            vars(self).pop("contact").api.close()

    @cached_property
    def _info(self) -> dict[str, Any]:
        return dict(self.contact.ask("describe itself", self.api.info))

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
            nano_cpus=round(min(spec.cpus, self._info["NCPU"]) * 1e9) if spec.cpus else None,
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

    def _connect(self) -> Any:
        from pytest_agentbench.runtime.containers.backends.docker.connection import connect

        address, deadline = self.address, time.monotonic() + min(self.patience, _FIRST_CONTACT_SECONDS)
        while time.monotonic() < deadline:
            with contextlib.suppress(SetupError):
                return connect(address)
            time.sleep(0.2)
        return connect(address)

    @contextlib.contextmanager
    def _owning(
        self, kind: ownership.Kind, create: Callable[..., Any], *, keep: bool = False, purpose: str = ""
    ) -> Iterator[tuple[str, str]]:
        """Create a container, network or volume, yield its name and ID, and remove it on leaving."""
        reaper, name = self._started_reaper(), ownership.new_name()
        labels = ownership.labels(reaper.owner, name, keep=keep, purpose=purpose)
        identity = self._create(kind, name, lambda: create(name, labels), reaper)
        try:
            yield name, identity
        finally:
            try:
                if keep:
                    self.say(f"Kept the {kind} {name}. `agentbench cleanup --kept` removes it.")
                else:
                    self.remove(kind, name)
                    reaper.tell("removed", name)
            except (InfraError, SetupError) as problem:  # raising it would hide a result or another error
                self.say(f"{problem} It will be tried again when the run ends.")

    def _create(self, kind: ownership.Kind, name: str, create: Callable[[], Any], reaper: Reaper) -> str:
        from docker.errors import DockerException

        was_sent = False

        def create_once() -> str:
            nonlocal was_sent
            if was_sent and (made := inspected(getattr(self.api, f"inspect_{kind}"), name)):  # its answer was lost
                return str(made.get("Id", name))
            was_sent = True
            reaper.tell("creating", name)
            try:
                return str(create().get("Id", name))
            except DockerException:  # a refusal; after any other failure it may yet appear
                reaper.tell("removed", name)
                raise

        identity = self.contact.ask(f"create a {kind}", create_once)
        reaper.tell("created", name)
        return identity

    def _started_reaper(self) -> Reaper:
        with self._lock:
            if self._reaper is None:
                self._sweep()
                self._reaper = Reaper(self.sudo)
            return self._reaper

    def _sweep(self) -> None:
        """Remove what outlived both its owner and its reaper, as after a power cut."""
        for item in self.patiently(lambda: leftovers.find(self.api)):
            if item.labels[ownership.SCOPE] == ownership.scope() and item.state == "abandoned":
                with contextlib.suppress(InfraError):  # another worker may be at it too
                    leftovers.remove(self.api, item.kind, item.name)
