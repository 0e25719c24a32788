"""`Sandbox`: a place to run commands and move files. A back end subclasses it, and supplies its `Primitives`."""

import contextlib
import posixpath
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import IO, TypeVar, Unpack

from pytest_agentbench.core.clock import timed
from pytest_agentbench.core.errors import InfraError
from pytest_agentbench.core.files import MIB
from pytest_agentbench.runtime.containers import archives, scripts
from pytest_agentbench.runtime.containers.failures import ContainerGone, EngineCut
from pytest_agentbench.runtime.containers.output import Lines, Output, Whole
from pytest_agentbench.runtime.containers.primitives import Primitives
from pytest_agentbench.runtime.containers.process import TEXT_LIMIT, Background, Command, Options, Process

T = TypeVar("T")

DATA_LIMIT = 256 * MIB
LINE_LIMIT = 16 * MIB
_SCRIPT_SECONDS = 60


class Sandbox(Primitives):
    """A place to run commands and move files. It needs `sh` and `grep`, and relative paths start at `workdir`."""

    revivals = 0

    def run(
        self, command: Command, *, timeout: float | None, limit: int = TEXT_LIMIT, **options: Unpack[Options]
    ) -> Output:
        """Run a command to its end. At `timeout`, it is killed with all that it started.

        Text past `limit` bytes loses its middle. What the command leaves in the background lives on if it ends in time.
        Raises `ContainerGone` if the container stops.
        """
        return Process(self, command, limit, merged=True, **options).follow(timeout)

    def capture(
        self, command: Command, *, timeout: float | None, limit: int = DATA_LIMIT, **options: Unpack[Options]
    ) -> Output:
        """Like `run`, with the whole of stdout as `data`. Raises `TooLarge` past `limit` bytes, or `EngineCut`."""
        stdout = Whole("The command's output", limit)
        output = Process(self, command, TEXT_LIMIT, merged=False, **options).follow(timeout, stdout.add)
        if output.cut:
            raise EngineCut("The connection to the engine broke, and part of a command's output was lost.")
        return replace(output, data=bytes(stdout.data))

    def query(
        self, command: Command, *, timeout: float | None, limit: int = DATA_LIMIT, **options: Unpack[Options]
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
        **options: Unpack[Options],
    ) -> Output:
        """Like `run`, with each line of stdout handed on as it comes.

        Another thread calls `watch` twice a second. If that returns True, the command is killed as at a timeout.
        If it or `on_line` raises, the command is killed and the exception is raised.
        """
        lines, process = Lines(on_line, LINE_LIMIT), Process(self, command, TEXT_LIMIT, merged=False, **options)
        with process.watched(watch):
            output = process.follow(timeout, lines.add)
        if not output.cut:  # or else the last line may be only part of one
            lines.finish()
        return output

    def spawn(self, command: Command, *, limit: int = TEXT_LIMIT, **options: Unpack[Options]) -> Background:
        return Background(Process(self, command, limit, merged=True, **options))

    def revive(self) -> None:
        """Start it again after it has stopped, with its files as they were."""
        self.revivals += 1
        self.kill_all()

    def processes(self) -> str:
        """List the processes that run now, in the form that `kill_others` takes."""
        listed = self.query(scripts.LIST, timeout=_SCRIPT_SECONDS, user="0", workdir="/")
        return listed.check("list processes").data.decode()

    def kill_others(self, processes: str) -> None:
        """End every process that has started since `processes()`. If that fails, `kill_all`."""
        with contextlib.suppress(ContainerGone):
            command = ["sh", "-c", scripts.KILL_OTHERS, processes]
            if self.run(command, timeout=_SCRIPT_SECONDS, user="0", workdir="/").ok:
                return
        self.require_alive()
        self.kill_all()

    def memory_kills(self) -> int:
        """How many of its processes the kernel has killed for lack of memory. A restart may reset the count."""
        found = self.query(scripts.MEMORY_KILLS, timeout=_SCRIPT_SECONDS, user="0", workdir="/")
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
        """What `read` makes of a file or folder as a tar stream; None if it is absent. It may be called again."""

        def once() -> T | None:
            with timed("device"), self.get_tar(self._absolute(path)) as stream:
                return read(stream) if stream else None

        return self.patiently(once)

    def _absolute(self, path: str) -> str:
        return posixpath.normpath(path if path.startswith("/") else posixpath.join(self.workdir, path))

    def _files(self, path: str, limit: int) -> dict[str, bytes]:
        return self.read_archive(path, lambda stream: archives.unpack(stream, path, limit)) or {}
