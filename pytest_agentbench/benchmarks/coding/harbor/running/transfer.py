"""Files on their way into, out of and between containers."""

import contextlib
import copy
import fnmatch
import gzip
import hashlib
import io
import itertools
import posixpath
import tarfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

from pytest_agentbench.errors import AgentError
from pytest_agentbench.files import MIB
from pytest_agentbench.runtime.containers import Container, TooLarge
from pytest_agentbench.secret import scrub_bytes

MAX_ARTIFACT_BYTES = 1024 * MIB
MAX_SOURCE_BYTES = 1024 * MIB
MAX_SOURCE_FILES = 200_000
MAX_SOURCE_FILE_BYTES = 16 * MIB
HOUSEKEEPING_SECONDS = 600
_GENERATED = {".git", ".gradle", ".kotlin", ".cxx", ".idea", ".dart_tool", "node_modules", "__pycache__"}
_GENERATED |= {".pytest_cache", ".mypy_cache", ".ruff_cache"}


def as_root(container: Container, script: str, *arguments: str, purpose: str) -> None:
    command = ["sh", "-c", script, "sh", *arguments]
    container.run(command, timeout=HOUSEKEEPING_SECONDS, user="0", workdir="/").check(purpose)


def make_folders(container: Container, workdir: str) -> None:
    script = 'mkdir -p "$1" && shift && mkdir -p "$@" && chmod 777 "$@"'
    folders = (workdir, "/logs/verifier", "/logs/agent", "/logs/artifacts")
    as_root(container, script, *folders, purpose="make the working directory and the log folders")


def copy_scripts(container: Container, folder: Path, target: str) -> None:
    """Shell scripts arrive executable and with Unix line ends, however they were saved or packed."""
    container.copy_in(folder, target)
    scripts = {
        f"{target}/{path.relative_to(folder).as_posix()}": path.read_bytes().removeprefix(b"\xef\xbb\xbf")
        for path in folder.rglob("*.sh")
        if path.is_file() and path.resolve().is_relative_to(folder.resolve().parent)
    }
    container.write_files({name: data.replace(b"\r\n", b"\n") for name, data in scripts.items()}, mode=0o755)


def put_back(container: Container, saved: Mapping[str, bytes | None]) -> None:
    """Make each path what `pack` gave for it; None is nothing at all."""
    as_root(container, 'rm -rf -- "$@"', *saved, purpose="remove the agent's files")
    for path, packed in saved.items():
        with container.archive(path) as stream:
            if stream:
                raise AgentError(f"The agent made {path} impossible to remove.", status="CHEATED")
        if packed:
            container.write_tar(packed)


def replace_with(container: Container, path: str, packed: bytes | None) -> None:
    """What was deleted or absent where it was packed must be gone here too. A folder may be a mount, so it stays."""
    script = '[ ! -d "$1" ] || find "$1" -mindepth 1 -delete' if packed else 'rm -rf -- "$1"'
    as_root(container, script, path, purpose="make room for an artifact")
    if packed:
        container.write_tar(packed)


def pack(container: Container, path: str, exclude: Sequence[str] = (), *, trusted: bool = False) -> bytes | None:
    """A file or folder as a gzipped tar that unpacks at /; None if it is absent.

    Unless it is `trusted`, it goes in the run folder and to the verifier. Keys are then masked, and special files and
    links that lead out of it are left behind: they could name /tests.
    """
    packed, total, left_out = io.BytesIO(), 0, set()
    with container.archive(path) as stream:
        if not stream:
            return None
        with (
            tarfile.open(fileobj=stream, mode="r|") as source,
            gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=1) as zipped,
            tarfile.open(fileobj=zipped, mode="w") as target,
        ):
            for entry in source:
                excluded = _is_excluded(entry.name, exclude) or (entry.islnk() and entry.linkname in left_out)
                is_left_out = excluded or not (trusted or _stays_inside(entry))
                if (total := total + tarfile.BLOCKSIZE + (0 if is_left_out else entry.size)) > MAX_ARTIFACT_BYTES:
                    raise TooLarge(path, MAX_ARTIFACT_BYTES)
                if is_left_out:
                    left_out.add(entry.name)
                else:
                    content = source.extractfile(entry) if entry.isreg() else None
                    data = content.read() if content else b""
                    _add(target, entry, data if trusted else scrub_bytes(data), posixpath.dirname(path).strip("/"))
    return packed.getvalue()


def _add(target: tarfile.TarFile, entry: tarfile.TarInfo, data: bytes, parent: str) -> None:
    link = posixpath.join(parent, entry.linkname) if entry.islnk() else entry.linkname
    renamed = copy.copy(entry)
    renamed.name, renamed.linkname, renamed.mode = posixpath.join(parent, entry.name), link, entry.mode & 0o777
    renamed.size, renamed.pax_headers = len(data), {}
    target.addfile(renamed, io.BytesIO(data))


def _is_excluded(name: str, patterns: Iterable[str]) -> bool:
    """As with `tar --exclude`: a pattern may match from any folder on, and takes what is below it too."""
    plain = [pattern.removeprefix("./").rstrip("/") for pattern in patterns]
    return any(fnmatch.fnmatchcase(f"/{name}/", f"*/{pattern}/*") for pattern in plain)


def _stays_inside(entry: tarfile.TarInfo) -> bool:
    if not entry.issym():
        return entry.isreg() or entry.isdir() or entry.islnk()
    parts = entry.linkname.split("/")
    climbs = len(list(itertools.takewhile("..".__eq__, parts)))
    # A later ".." could follow another link, and so lead anywhere.
    return bool(parts[0]) and ".." not in parts[climbs:] and climbs < entry.name.count("/")


def read_source(container: Container, repository: str, known: Mapping[str, bytes]) -> dict[str, bytes]:
    """Read by the engine, so neither git's settings nor any program in the container can hide a file."""
    files: dict[str, bytes] = {}
    total = 0
    for name, data in _source_files(container, repository, files):
        files[name] = known[name] if known.get(name) == data else data
        if (total := total + len(data)) > MAX_SOURCE_BYTES:
            raise TooLarge(repository, MAX_SOURCE_BYTES)
        if len(files) > MAX_SOURCE_FILES:
            raise TooLarge(repository, MAX_SOURCE_FILES, "files")
    return files


def _source_files(container: Container, repository: str, seen: Mapping[str, bytes]) -> Iterator[tuple[str, bytes]]:
    with container.archive(repository) as stream, contextlib.ExitStack() as stack:
        for entry in (archive := stack.enter_context(tarfile.open(fileobj=stream, mode="r|"))) if stream else ():
            name = entry.name.partition("/")[2]
            if entry.isdir() or _is_generated(name):
                continue
            if entry.isreg() and (content := archive.extractfile(entry)):
                head = content.read(MAX_SOURCE_FILE_BYTES)
                yield name, head + (_checksum(content) if entry.size > len(head) else b"")
            else:
                same = seen.get(entry.linkname.partition("/")[2]) if entry.islnk() else None
                yield name, f"link to {entry.linkname!a}".encode() if same is None else same


def _checksum(content: IO[bytes]) -> bytes:
    rest = hashlib.sha256()
    while block := content.read(MIB):
        rest.update(block)
    return rest.hexdigest().encode()


def _is_generated(name: str) -> bool:
    """Under src/, `build` is the name of a package."""
    folders = name.split("/")[:-1]
    return "build" in itertools.takewhile("src".__ne__, folders) or not _GENERATED.isdisjoint(folders)
