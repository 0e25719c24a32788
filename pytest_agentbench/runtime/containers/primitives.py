"""What a subclass of `Sandbox` must do."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import IO, Protocol, TypeVar

from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.text import one_line
from pytest_agentbench.runtime.containers.failures import ContainerGone
from pytest_agentbench.runtime.containers.output import scrub_tail

T = TypeVar("T")

STDOUT, STDERR = 1, 2
NOT_STARTED = -1  # in place of an exit code


class Stream(Protocol):
    """One running command, in both directions. One thread may read it while another writes."""

    def send(self, data: bytes) -> None:
        """Write to its input. Raises OSError if the command takes no more."""

    def close_input(self) -> None: ...

    def frames(self) -> Iterator[tuple[int, bytes]]:
        """Its output as it comes, each piece with `STDOUT` or `STDERR`, until it ends or the connection does."""

    def exit_code(self) -> int | None:
        """Its exit status; None while it runs."""

    def hang_up(self) -> None:
        """End `frames`, from any thread. The command may go on."""


class Primitives(ABC):
    name: str
    workdir: str
    outages = 0  # how often the back end has been away
    cuts = 0  # commands whose output a broken connection has cut short
    path_variable = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"  # as it was started with

    @abstractmethod
    def exec(
        self, words: Sequence[str], *, user: str = "", env: Mapping[str, str] | None = None, stdin: bool = False
    ) -> Stream:
        """Start a command. Raises `ContainerGone` if the sandbox has stopped."""

    @abstractmethod
    def put_tar(self, packed: bytes | Iterable[bytes], folder: str) -> None:
        """Unpack it, as root, into a folder that exists."""

    @abstractmethod
    def get_tar(self, path: str) -> AbstractContextManager[IO[bytes] | None]:
        """A file or folder as a tar stream whose top entry is named as the path's last part; None if it is absent."""

    @abstractmethod
    def kill_all(self) -> None:
        """End every process, however hidden, and be ready for commands again. Files stay."""

    @abstractmethod
    def why_gone(self) -> ContainerGone | None:
        """An error that says how the sandbox ended; None while it runs."""

    def stop(self) -> None:
        """Stop it for good, or at least end what runs in it now."""
        self.kill_all()

    def logs(self) -> str:
        """What its own command printed. This explains other failures, so it never raises."""
        return "This back end keeps no logs."

    def port(self, inner: int) -> int:
        """Where on this machine's 127.0.0.1 one of `Spec.ports` is published."""
        raise SetupError(f"{type(self).__name__} has no port() to publish port {inner}. Give another --bench-sandbox.")

    def commit(self) -> str | None:
        """Save all its files as an image, and return the name of that; None if it cannot."""
        return None

    def changed_paths(self) -> dict[str, str] | None:
        """How each path differs from the image's: "changed", "added" or "removed"; None if it cannot tell.

        A folder changes with its files. No program in the sandbox may have a say in the answer.
        """
        return None

    def patiently(self, work: Callable[[], T]) -> T:
        """Do `work`, and again if the back end was away during it."""
        return work()

    @property
    def alive(self) -> bool:
        return self.why_gone() is None

    def require_alive(self, within: float = 0) -> None:
        """Raise `ContainerGone` if it has stopped, or does so `within` that many seconds."""
        deadline = time.monotonic() + within
        while not (gone := self.why_gone()) and time.monotonic() < deadline:
            time.sleep(0.05)
        if gone:
            raise gone

    def ended(self, cause: str, code: int, kind: type[ContainerGone] = ContainerGone) -> ContainerGone:
        """An error for `why_gone` that gives the cause, and the end of the log."""
        log = one_line(scrub_tail(self.logs(), 300))
        return kind(f"Container {self.name} {cause}." + (f" Its log ends: {log}" if log else ""), code=code)

    def gone(self, symptom: str) -> ContainerGone:
        """An error that says how it ended; if it has not, it gives `symptom`."""
        return self.why_gone() or ContainerGone(f"Container {self.name} {one_line(symptom)}.")
