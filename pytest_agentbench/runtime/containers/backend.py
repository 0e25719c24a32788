"""`Backend`, which runs containers, and `Spec`, which describes a container to start."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from math import ceil
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from pytest_agentbench.core.clock import Say
from pytest_agentbench.core.errors import InfraError, SetupError
from pytest_agentbench.core.sections import SandboxOptions
from pytest_agentbench.runtime.containers import ownership
from pytest_agentbench.runtime.containers.images import Build, Context, ImageInfo, ImageStore, image_lock, secret_labels
from pytest_agentbench.runtime.containers.ownership import Kind, Owned
from pytest_agentbench.runtime.containers.sandbox import Sandbox

T = TypeVar("T")

IDLE = ("sleep", "infinity")


class Mount(NamedTuple):
    volume: str  # a name from `Backend.volume`
    target: str
    read_only: bool = False


@dataclass(frozen=True)
class Spec:
    """What a container is started with. It cannot ask for privileges, host folders or the engine's socket."""

    image: str
    command: Sequence[str] = IDLE  # empty: the image's own
    entrypoint: Sequence[str] | None = None  # None: the image's own
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    user: str | None = None
    workdir: str | None = None
    memory_mb: int = 8192
    pids: int = 8192  # threads count too
    cpus: float | None = None  # more than the engine has means all of them
    shm_mb: int | None = None
    sysctls: Mapping[str, str] = field(default_factory=dict)  # the engine takes only those of its own namespaces
    network: str = "none"  # "none", "bridge", or a name from `Backend.network`
    aliases: Sequence[str] = ()  # its host names on a named network
    hostname: str | None = None
    ports: Mapping[int, int | None] = field(default_factory=dict)  # inner port: port on 127.0.0.1, or None for any
    devices: Sequence[str] = ()  # such as "/dev/kvm"
    lifetime: float | None = None  # seconds after which it stops, even if this machine can no longer reach it
    keep: bool = False  # leave it running for the user to inspect
    purpose: str = ""  # such as the task's ID; `agentbench cleanup` shows it
    mounts: Sequence[Mount] = ()

    def __post_init__(self) -> None:
        if self.network == "host" or ":" in self.network:
            raise SetupError(f"A container may not share the network {self.network!r}. Use bridge or none.")
        if self.ports and self.network == "none":
            raise SetupError("A container without a network cannot publish ports. Use the network bridge.")
        if min(self.memory_mb, self.pids) <= 0:
            raise SetupError("A container's limits on memory and processes must be above 0.")
        if paths := [mount.volume for mount in self.mounts if "/" in mount.volume]:
            raise SetupError(f"{paths[0]} may not be mounted in a container. Copy its files in.")
        for path in self.host_devices:
            if not path.resolve().is_relative_to("/dev") or path.is_block_device() or path.is_dir():
                raise SetupError(f"{path} may not be given to a container. Name a character device, such as /dev/kvm.")

    @property
    def host_devices(self) -> list[Path]:
        return [Path(device.partition(":")[0]) for device in self.devices]

    def program(self, image: Mapping[str, Any]) -> list[str]:
        """The container's full command line, including its `lifetime` limit. `image` is the image's config."""
        words = [*(self.entrypoint or ()), *self.command]
        if self.entrypoint is None:
            words = [*(image.get("Entrypoint") or ()), *(self.command or image.get("Cmd") or ())]
        if words[:1] == [""]:  # an empty entry point stands for none
            del words[0]
        return words if self.lifetime is None else ["timeout", "-s", "KILL", str(ceil(self.lifetime)), *words]


class Backend(ABC):
    """Makes images, networks and sandboxes. Creating one starts nothing, and threads may share it.

    An outage is waited for, `patience` seconds at most. Any other failure is an `InfraError`.
    """

    def __init__(
        self,
        *,
        sudo: bool = False,
        say: Say = lambda text: None,
        patience: float = 1800.0,
        options: SandboxOptions | None = None,
    ) -> None:
        self.sudo, self.say, self.patience, self.options = sudo, say, patience, options or SandboxOptions()

    @abstractmethod
    def check(self) -> str:
        """Describe it in a line, or raise `SetupError` if it cannot be used."""

    @abstractmethod
    def start(
        self, spec: Spec, prepare: Callable[[Sandbox], None] = lambda sandbox: None
    ) -> AbstractContextManager[Sandbox]:
        """A running sandbox, removed on leaving unless `spec.keep`. Its image is pulled if it is missing.

        `prepare` may copy files into it, and `move` it, before its command starts.
        """

    @abstractmethod
    def network(self, *, internal: bool = False) -> AbstractContextManager[str]:
        """The name of a private network, for `Spec.network`. An `internal` one has no route out."""

    @abstractmethod
    def move(self, sandbox: Sandbox, old: str | None, new: str | None) -> None:
        """Take a sandbox off the network `old` and put it on `new`. Either may be left out."""

    @abstractmethod
    def find_image(self, image: str) -> ImageInfo | None:
        """Describe the image, or return None if it has to be pulled or built first."""

    @abstractmethod
    def pull_image(self, image: str) -> None: ...

    @abstractmethod
    def build_image(self, build: Build) -> None:
        """Build it, unless it has been built from the same inputs. Raises `BuildFailed`."""

    @abstractmethod
    def leftovers(self) -> Sequence[Owned]:
        """Everything that runs have created and not removed, in an order in which it can be removed."""

    @abstractmethod
    def remove(self, kind: Kind, name: str) -> None:
        """Remove one of `leftovers`, or an image that `Sandbox.commit` has made."""

    @property
    def title(self) -> str:
        """Its name in checks and reports."""
        return type(self).__name__

    @property
    def is_local(self) -> bool:
        """Whether its containers run on this machine."""
        return False

    @property
    def total_memory_mb(self) -> int | None:
        """The memory that all its containers share; None if they are not on one machine, or it cannot tell."""
        return None

    @property
    def image_store(self) -> ImageStore | None:
        """The back end's `ImageStore`, if any.

        Without one, images are not shared or removed, and the disk is not checked.
        """
        return None

    def room_for(self, spec: Spec) -> int:
        """How many more such containers could start at once without crowding others; 0 if that is unknown.

        It reserves nothing. It decides whether a container is started early, so it must be 0 while another waits.
        """
        return 0

    def diagnoses(self, largest: Spec) -> dict[str, Callable[[], str]]:
        """Checks for `agentbench doctor`, by name. `largest` has the size and devices that a run will ask for."""
        return {}

    def check_ports(self) -> None:  # noqa: B027
        """Raise `SetupError` if `Spec.ports` cannot be reached from this machine."""

    def volume(self) -> AbstractContextManager[str]:
        """The name of an empty volume, for `Spec.mounts`."""
        raise SetupError(f"The task has a volume, which {self.title} cannot make. Leave it out, or use Docker.")

    def shared_volume(self) -> AbstractContextManager[str]:
        """A `volume` that several sandboxes will mount."""
        return self.volume()

    def join(self, sandbox: Sandbox, network: str, aliases: Sequence[str]) -> None:
        """Put a sandbox on one more network, where it has these host names."""
        raise SetupError(f"{self.title} cannot put a service on several networks. Leave the task out, or use Docker.")

    def patiently(self, work: Callable[[], T]) -> T:
        """Do `work`, and repeat it if an outage of the back end made it fail."""
        return work()

    def close(self) -> None:  # noqa: B027
        """Remove whatever is left."""

    def lacks_device(self, device: str) -> bool:
        """Whether the host lacks `device`, given as HOST[:CONTAINER]. A remote host is assumed to have it."""
        return self.is_local and not Path(device.partition(":")[0]).is_char_device()

    def has_image(self, image: str) -> bool:
        return self.find_image(image) is not None

    def image(self, image: str) -> ImageInfo:
        if not (found := self.find_image(image)):
            raise InfraError(f"{self.title} has no image {image}. Pull or build it.")
        return found

    def digest(self, image: str) -> str:
        return self.image(image).digest

    def pull(self, image: str) -> str:
        """Pull the image unless it is present. Returns its digest."""
        if not self.has_image(image):
            with image_lock(image, self.say):
                if not self.has_image(image):
                    self.pull_image(image)
        return self.digest(image)

    def build(
        self,
        tag: str,
        dockerfile: str | None = None,
        context: Context | None = None,
        *,
        parents: Sequence[str] = (),
        args: Mapping[str, str] | None = None,
        target: str | None = None,
        timeout: float | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> str:
        """Pull the `parents`, and then make the `Build` with these fields. Returns its digest."""
        digests = list(map(self.pull, parents))
        labels = {**(labels or {}), **secret_labels(args or {})}
        build = Build(tag, dockerfile, context or {}, digests, dict(args or {}), target, timeout, labels)
        with image_lock(tag, self.say):
            self.build_image(build)
            return self.digest(tag)

    def _remove_abandoned(self, found: Iterable[Owned]) -> None:
        """Remove what this scope's dead processes have left behind, as after a power cut."""
        for item in found:
            if item.labels[ownership.SCOPE] == ownership.scope() and item.state == "abandoned":
                with contextlib.suppress(InfraError):  # another worker may be removing it too
                    self.remove(item.kind, item.name)
