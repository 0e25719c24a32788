"""`Backend`: where containers run."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TypeVar

from pytest_agentbench.core.errors import InfraError, SetupError
from pytest_agentbench.core.sections import SandboxOptions
from pytest_agentbench.runtime.containers.images import Build, Context, ImageInfo, Say, exclusive
from pytest_agentbench.runtime.containers.ownership import Kind, Owned
from pytest_agentbench.runtime.containers.sandbox import Sandbox
from pytest_agentbench.runtime.containers.shelf import Shelf, secret_labels
from pytest_agentbench.runtime.containers.spec import Spec

T = TypeVar("T")


class Backend(ABC):
    """Makes images, networks and sandboxes. Creating one starts nothing, and threads may share it.

    If it goes away, it may be waited for, `patience` seconds at most. Any failure is then an `InfraError`.
    """

    def __init__(self, *, sudo: bool = False, say: Say = lambda text: None, patience: float = 1800.0) -> None:
        self.sudo, self.say, self.patience = sudo, say, patience
        self.options = SandboxOptions()  # the user's are put here before it is used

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
        """None if it has to be pulled or built first."""

    @abstractmethod
    def pull_image(self, image: str) -> None: ...

    @abstractmethod
    def build_image(self, build: Build) -> None:
        """Build it, unless it has been built from the same inputs. Raises `BuildFailed`."""

    @abstractmethod
    def leftovers(self) -> Sequence[Owned]:
        """All that runs have made and not removed, in the order in which it can be removed."""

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
    def shelf(self) -> Shelf | None:
        """Without one, images are neither shared through a registry nor removed, and the disk is not checked."""
        return None

    def room_for(self, spec: Spec) -> int:
        """How many more such containers could run now, with none waiting and none crowded; 0 if it cannot tell.

        It reserves nothing. It is asked before a container is started ahead of need, so it must be 0 while any waits.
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
        """Do `work`, and again if the back end was away during it."""
        return work()

    def close(self) -> None:  # noqa: B027
        """Remove whatever is left."""

    def lacks_device(self, device: str) -> bool:
        """Whether its host lacks `device`, given as HOST[:CONTAINER]. Another machine is taken to have it."""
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
        """Fetch it unless it is there. Returns its digest."""
        if not self.has_image(image):
            with exclusive(image, self.say):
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
        with exclusive(tag, self.say):
            self.build_image(build)
            return self.digest(tag)
