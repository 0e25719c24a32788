"""Files as the tar streams in which Docker moves them. What comes out of a container is not trusted."""

import io
import tarfile
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO

from pytest_agentbench.core.files import MIB
from pytest_agentbench.runtime.containers.faults import TooLarge

MAX_ENTRIES = 200_000
_BLOCK = MIB


def pack(files: Mapping[str, bytes], mode: int, modified: float | None = None) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, data in files.items():
            entry = tarfile.TarInfo(name.lstrip("/"))
            entry.size, entry.mode, entry.mtime = len(data), mode, int(time.time() if modified is None else modified)
            archive.addfile(entry, io.BytesIO(data))
    return packed.getvalue()


@contextmanager
def pack_path(source: Path, target: str) -> Iterator[Iterator[bytes]]:
    """Pack a file or folder as `target`. Links in it stay links, so nothing else of this machine goes with it."""
    with tempfile.TemporaryFile() as packed:
        with tarfile.TarFile(fileobj=packed, mode="w", copybufsize=_BLOCK) as archive:
            archive.add(source.resolve(), target.strip("/") or ".", filter=_as_root)
        packed.seek(0)
        yield blocks(packed)


def blocks(stream: IO[bytes]) -> Iterator[bytes]:
    """Read a file in large blocks. The HTTP client's own are so small that sending takes several times as long."""
    return iter(lambda: stream.read(_BLOCK), b"")


def _as_root(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    entry.mode = 0o755 if entry.isdir() or entry.mode & 0o100 else 0o644
    return entry


def unpack(stream: IO[bytes], what: str, limit: int) -> dict[str, bytes]:
    """Read the regular files of a folder by their paths inside it. A lone file has the empty path.

    `limit` is in bytes, for all of them together.
    """
    seen: dict[str, bytes] = {}
    total = 0
    with tarfile.open(fileobj=stream, mode="r|") as archive:
        for number, entry in enumerate(archive):
            if number >= MAX_ENTRIES:
                raise TooLarge(what, MAX_ENTRIES, "files and folders")
            path = PurePosixPath(entry.name)
            is_copy = entry.islnk() and entry.linkname in seen  # a hard link is a file like any other
            if path.is_absolute() or ".." in path.parts or not (entry.isreg() or is_copy):
                continue
            total += len(seen[entry.linkname]) if is_copy else entry.size
            if total > limit:
                raise TooLarge(what, limit)
            content = None if is_copy else archive.extractfile(entry)
            seen[entry.name] = content.read() if content else seen[entry.linkname]
    return {"/".join(PurePosixPath(name).parts[1:]): data for name, data in seen.items()}
