"""`Sandbox`: a place to run commands and move files. Each back end subclasses it."""

import contextlib
import posixpath
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import IO, TypeVar, Unpack

from pytest_agentbench.core.clock import timed
from pytest_agentbench.core.errors import InfraError, SetupError
from pytest_agentbench.core.files import MIB
from pytest_agentbench.core.text import one_line
from pytest_agentbench.runtime.containers import archives
from pytest_agentbench.runtime.containers.faults import ContainerGone, EngineCut
from pytest_agentbench.runtime.containers.process import (
    KILL_OTHERS,
    LIST_PROCESSES,
    MEMORY_KILLS,
    TEXT_LIMIT,
    Background,
    Command,
    CommandOptions,
    LimitedBuffer,
    LineSplitter,
    Output,
    Process,
    Stream,
    scrub_tail,
)
from pytest_agentbench.runtime.timers import poll

T = TypeVar("T")

DATA_LIMIT = 256 * MIB
LINE_LIMIT = 16 * MIB
_SCRIPT_SECONDS = 60


class Sandbox(ABC):
    """A place to run commands and move files. It needs `sh` and `grep`, and relative paths start at `workdir`."""

    name: str
    workdir: str
    outages = 0  # how often the back end has been down
    revivals = 0  # how often `revive` has restarted it
    cuts = 0  # commands whose output a broken connection has cut short
    path_variable = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"  # as it was started with

    # What a back end must supply

    @abstractmethod
    def exec(
        self, words: Sequence[str], *, user: str = "", env: Mapping[str, str] | None = None, stdin: bool = False
    ) -> Stream:
        """Start a command. Raises `ContainerGone` if the sandbox has stopped."""

    @abstractmethod
    def put_tar(self, packed: bytes | Iterable[bytes], folder: str) -> None:
        """Unpack a tar stream, as root, into a folder that exists."""

    @abstractmethod
    def get_tar(self, path: str) -> AbstractContextManager[IO[bytes] | None]:
        """A file or folder as a tar stream whose top entry is named as the path's last part; None if it is absent."""

    @abstractmethod
    def kill_all(self) -> None:
        """End every process, however hidden, and be ready for commands again. Files stay."""

    @abstractmethod
    def why_gone(self) -> ContainerGone | None:
        """An error that says how the sandbox ended; None while it runs."""

    # What a back end may supply

    @property
    def shell_command(self) -> str:
        """What the user types to open a shell in it."""
        return f"docker exec -it {self.name} bash"

    def stop(self) -> None:
        """Stop the sandbox for good, or at least end what runs in it now."""
        self.kill_all()

    def logs(self) -> str:
        """The output of the sandbox's main command. It is used to explain other failures, so it never raises."""
        return "This back end keeps no logs."

    def port(self, inner: int) -> int:
        """Where on this machine's 127.0.0.1 one of `Spec.ports` is published."""
        raise SetupError(f"{type(self).__name__} has no port() to publish port {inner}. Give another --bench-sandbox.")

    def commit(self) -> str | None:
        """Save all its files as an image, and return the image's name; None if the back end cannot."""
        return None

    def changed_paths(self) -> dict[str, str] | None:
        """How each path differs from the image's: "changed", "added" or "removed"; None if that is unknown.

        A folder changes with its files. No program in the sandbox may be able to influence the answer.
        """
        return None

    def patiently(self, work: Callable[[], T]) -> T:
        """Do `work`, and repeat it if an outage of the back end made it fail."""
        return work()

    # Built on the methods above

    @property
    def alive(self) -> bool:
        return self.why_gone() is None

    def require_alive(self, within: float = 0) -> None:
        """Raise `ContainerGone` if it has stopped, or does so `within` that many seconds."""
        if gone := poll(self.why_gone, within, 0.05):
            raise gone

    def ended(self, cause: str, code: int, kind: type[ContainerGone] = ContainerGone) -> ContainerGone:
        """An error for `why_gone` that gives the cause, and the end of the log."""
        log = one_line(scrub_tail(self.logs(), 300))
        return kind(f"Container {self.name} {cause}." + (f" Its log ends: {log}" if log else ""), code=code)

    def gone(self, symptom: str) -> ContainerGone:
        """An error that says how the sandbox ended or, if it still runs, gives `symptom`."""
        return self.why_gone() or ContainerGone(f"Container {self.name} {one_line(symptom)}.")

    def run(
        self, command: Command, *, timeout: float | None, limit: int = TEXT_LIMIT, **options: Unpack[CommandOptions]
    ) -> Output:
        """Run a command to its end. At `timeout`, it is killed with all that it started.

        Text past `limit` bytes loses its middle. What the command leaves in the background lives on if it ends in time.
        Raises `ContainerGone` if the container stops.
        """
        return Process(self, command, limit, merged=True, **options).follow(timeout)

    def capture(
        self, command: Command, *, timeout: float | None, limit: int = DATA_LIMIT, **options: Unpack[CommandOptions]
    ) -> Output:
        """Like `run`, with the whole of stdout as `data`. Raises `TooLarge` past `limit` bytes, or `EngineCut`."""
        stdout = LimitedBuffer("The command's output", limit)
        output = Process(self, command, TEXT_LIMIT, merged=False, **options).follow(timeout, stdout.add)
        if output.cut:
            raise EngineCut("The connection to the engine broke, and part of a command's output was lost.")
        return replace(output, data=bytes(stdout.data))

    def query(
        self, command: Command, *, timeout: float | None, limit: int = DATA_LIMIT, **options: Unpack[CommandOptions]
    ) -> Output:
        """Like `capture`, for a command that is safe to run again if its output is lost."""
        return self.patiently(lambda: self.capture(command, timeout=timeout, limit=limit, **options))

    def stream(
        self,
        command: Command,
        on_line: Callable[[str], None],
        *,
        timeout: float | None,
        watch: Callable[[], object] = lambda: None,
        **options: Unpack[CommandOptions],
    ) -> Output:
        """Like `run`, with each line of stdout handed on as it comes.

        Another thread calls `watch` twice a second. If that returns True, the command is killed as at a timeout.
        If it or `on_line` raises, the command is killed and the exception is raised.
        """
        lines = LineSplitter(on_line, LINE_LIMIT)
        process = Process(self, command, TEXT_LIMIT, merged=False, **options)
        with process.watched(watch):
            output = process.follow(timeout, lines.add)
        if not output.cut:  # or else the last line may be only part of one
            lines.finish()
        return output

    def spawn(self, command: Command, *, limit: int = TEXT_LIMIT, **options: Unpack[CommandOptions]) -> Background:
        return Background(Process(self, command, limit, merged=True, **options))

    def revive(self) -> None:
        """Start it again after it has stopped, with its files as they were."""
        self.revivals += 1
        self.kill_all()

    def processes(self) -> str:
        """List the processes that run now, in the form that `kill_others` takes."""
        listed = self.query(LIST_PROCESSES, timeout=_SCRIPT_SECONDS, user="0", workdir="/")
        return listed.check("list processes").data.decode()

    def kill_others(self, processes: str) -> None:
        """End every process that has started since `processes()`. If that fails, `kill_all`."""
        with contextlib.suppress(ContainerGone):
            command = ["sh", "-c", KILL_OTHERS, processes]
            if self.run(command, timeout=_SCRIPT_SECONDS, user="0", workdir="/").ok:
                return
        self.require_alive()
        self.kill_all()

    def memory_kills(self) -> int:
        """How many of its processes the kernel has killed for lack of memory. A restart may reset the count."""
        found = self.query(MEMORY_KILLS, timeout=_SCRIPT_SECONDS, user="0", workdir="/")
        return sum(map(int, re.findall(rb"^oom_kill (\d{1,9})$", found.data, re.MULTILINE)))

    def write(self, path: str, data: bytes | str, *, mode: int = 0o644) -> None:
        self.write_files({path: data.encode(errors="replace") if isinstance(data, str) else data}, mode=mode)

    def write_files(self, files: Mapping[str, bytes], *, mode: int = 0o644) -> None:
        """Write files that belong to root, in place of whatever was there. Missing folders are made."""
        self.write_tar(archives.pack({self._absolute(path): data for path, data in files.items()}, mode))

    def copy_in(self, source: Path, target: str) -> None:
        """A file or folder of this machine becomes `target`, merged with a folder that is already there."""

        def copy() -> None:
            with archives.pack_path(source, self._absolute(target)) as packed:
                self.put_tar(packed, "/")

        try:
            with timed("device"):
                self.patiently(copy)
        except OSError as problem:
            raise InfraError(f"Could not copy {source} into a container: {problem}.", rerun=False) from None

    def read(self, path: str, *, limit: int = DATA_LIMIT) -> bytes | None:
        """Read a regular file; None for anything else, even a link. Raises `TooLarge` past `limit` bytes."""
        return self._files(path, limit).get("")

    def read_folder(self, path: str, *, limit: int = DATA_LIMIT) -> dict[str, bytes]:
        """The regular files at any depth, by their paths from the folder; none if it is absent."""
        return {name: data for name, data in self._files(path, limit).items() if name}

    def write_tar(self, packed: bytes, folder: str = "/") -> None:
        """Unpack into an existing folder."""
        with timed("device"):
            self.patiently(lambda: self.put_tar(packed, self._absolute(folder)))

    def read_archive(self, path: str, read: Callable[[IO[bytes]], T]) -> T | None:
        """Call `read` with a tar stream of the path, again after an outage. Returns None if the path is absent."""

        def once() -> T | None:
            with timed("device"), self.get_tar(self._absolute(path)) as stream:
                return read(stream) if stream else None

        return self.patiently(once)

    def _absolute(self, path: str) -> str:
        return posixpath.normpath(path if path.startswith("/") else posixpath.join(self.workdir, path))

    def _files(self, path: str, limit: int) -> dict[str, bytes]:
        return self.read_archive(path, lambda stream: archives.unpack(stream, path, limit)) or {}
