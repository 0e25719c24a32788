"""Files on their way into, out of and between containers."""

import contextlib
import copy
import fnmatch
import gzip
import hashlib
import io
import itertools
import posixpath
import shutil
import tarfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

from pytest_agentbench.benchmarks.coding.changes import is_generated
from pytest_agentbench.core.errors import AgentError
from pytest_agentbench.core.files import MIB
from pytest_agentbench.core.secrets import Mask, masked, unmasked
from pytest_agentbench.runtime.containers import Sandbox, TooLarge

Masks = dict[str, list[Mask]]  # by the name of a file in an archive
Entries = dict[str, tarfile.TarInfo]  # by path from the repository's root

MAX_ARTIFACT_BYTES = 1024 * MIB
MAX_SOURCE_BYTES = 1024 * MIB
MAX_SOURCE_FILES = 200_000
MAX_SOURCE_FILE_BYTES = 16 * MIB
HOUSEKEEPING_SECONDS = 600


def as_root(container: Sandbox, script: str, *arguments: str, purpose: str) -> None:
    command = ["sh", "-c", script, "sh", *arguments]
    container.run(command, timeout=HOUSEKEEPING_SECONDS, user="0", workdir="/").check(purpose)


def make_folders(container: Sandbox, workdir: str) -> None:
    script = 'mkdir -p "$1" && shift && mkdir -p "$@" && chmod 777 "$@"'
    folders = (workdir, "/logs/verifier", "/logs/agent", "/logs/artifacts")
    as_root(container, script, *folders, purpose="make the working directory and the log folders")


@contextlib.contextmanager
def withholding(folder: Path, secrets: Collection[Path]) -> Iterator[Path]:
    """Yield `folder`, or a temporary copy without the files in `secrets` if it contains any of them."""
    root, hidden = folder.resolve(), {path.resolve() for path in secrets}
    if not any(path.is_relative_to(root) for path in hidden):
        yield folder
        return
    with TemporaryDirectory() as scratch:

        def left_out(parent: str, names: list[str]) -> list[str]:
            return [name for name in names if Path(parent, name) in hidden]

        yield shutil.copytree(root, Path(scratch, "copy"), symlinks=True, ignore=left_out)


def copy_scripts(container: Sandbox, folder: Path, target: str, secrets: Collection[Path] = ()) -> None:
    """Copy a folder in. Its shell scripts arrive executable and with Unix line ends, however they were saved."""
    with withholding(folder, secrets) as shown:
        container.copy_in(shown, target)
    scripts = {
        f"{target}/{path.relative_to(folder).as_posix()}": path.read_bytes().removeprefix(b"\xef\xbb\xbf")
        for path in folder.rglob("*.sh")
        if path.is_file() and path.resolve().is_relative_to(folder.resolve().parent)
    }
    container.write_files({name: data.replace(b"\r\n", b"\n") for name, data in scripts.items()}, mode=0o755)


def put_back(container: Sandbox, saved: Mapping[str, bytes | None]) -> None:
    """Restore each path from what `pack` gave for it. A path with None is only removed."""
    as_root(container, 'rm -rf -- "$@"', *saved, purpose="remove the agent's files")
    for path, packed in saved.items():
        if container.read_archive(path, lambda stream: True):
            raise AgentError(f"The agent made {path} impossible to remove.", status="CHEATED")
        if packed:
            container.write_tar(packed)


def replace_with(container: Sandbox, path: str, packed: bytes | None) -> None:
    """Replace a path with an artifact, or remove it for None. A folder is only emptied, since it may be a mount."""
    script = '[ ! -d "$1" ] || find "$1" -mindepth 1 -delete' if packed else 'rm -rf -- "$1"'
    as_root(container, script, path, purpose="make room for an artifact")
    if packed:
        container.write_tar(packed)


def pack(container: Sandbox, path: str, exclude: Sequence[str] = (), *, masks: Masks | None = None) -> bytes | None:
    """Read a file or folder from the container as a gzipped tar that unpacks at /. Return None if it is absent.

    Pass `masks` for the agent's files, which go in the run folder and to the verifier. Special files and links that
    lead out of `path` are then left out, since they could point to /tests. API keys are masked, and `masks` is filled
    with what `unmask` needs.
    """

    def entries(stream: IO[bytes]) -> Iterator[tuple[tarfile.TarInfo, bytes]]:
        total, left_out = 0, set()
        with tarfile.open(fileobj=stream, mode="r|") as source:
            for entry in source:
                excluded = is_excluded(entry.name, exclude) or (entry.islnk() and entry.linkname in left_out)
                is_left_out = excluded or not (masks is None or stays_inside(entry))
                if (total := total + tarfile.BLOCKSIZE + (0 if is_left_out else entry.size)) > MAX_ARTIFACT_BYTES:
                    raise TooLarge(path, MAX_ARTIFACT_BYTES)
                if is_left_out:
                    left_out.add(entry.name)
                    continue
                moved, data = _moved(entry, posixpath.dirname(path).strip("/")), _content(source, entry)
                if masks is not None:
                    data, found = masked(data)
                    if found:
                        masks[moved.name] = found
                yield moved, data

    return container.read_archive(path, lambda stream: _zipped(entries(stream)))


def unmask(packed: bytes, masks: Masks) -> bytes:
    """Undo the masking of `pack`, so that the verifier gets exactly what the agent left."""
    if not masks:
        return packed
    with tarfile.open(fileobj=io.BytesIO(packed), mode="r|gz") as source:
        return _zipped((entry, unmasked(_content(source, entry), masks.get(entry.name, []))) for entry in source)


def without_files(packed: bytes, names: Collection[str]) -> bytes:
    if not names:
        return packed
    with tarfile.open(fileobj=io.BytesIO(packed), mode="r|") as source:
        return _zipped((entry, _content(source, entry)) for entry in source if entry.name not in names)


def _content(source: tarfile.TarFile, entry: tarfile.TarInfo) -> bytes:
    content = source.extractfile(entry) if entry.isreg() else None
    return content.read() if content else b""


def _zipped(entries: Iterable[tuple[tarfile.TarInfo, bytes]]) -> bytes:
    packed = io.BytesIO()
    with (
        gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=1) as zipped,
        tarfile.open(fileobj=zipped, mode="w") as target,
    ):
        for entry, data in entries:
            sized = copy.copy(entry)
            sized.size, sized.pax_headers = len(data), {}
            target.addfile(sized, io.BytesIO(data))
    return packed.getvalue()


def _moved(entry: tarfile.TarInfo, parent: str) -> tarfile.TarInfo:
    link = posixpath.join(parent, entry.linkname) if entry.islnk() else entry.linkname
    moved = copy.copy(entry)
    moved.name, moved.linkname, moved.mode = posixpath.join(parent, entry.name), link, entry.mode & 0o777
    return moved


def is_excluded(name: str, patterns: Iterable[str]) -> bool:
    """Match as `tar --exclude` does: a pattern may start at any folder, and takes what is below it too."""
    plain = [pattern.removeprefix("./").rstrip("/") for pattern in patterns]
    return any(fnmatch.fnmatchcase(f"/{name}/", f"*/{pattern}/*") for pattern in plain)


def stays_inside(entry: tarfile.TarInfo) -> bool:
    if not entry.issym():
        return entry.isreg() or entry.isdir() or entry.islnk()
    parts = entry.linkname.split("/")
    climbs = len(list(itertools.takewhile("..".__eq__, parts)))
    # A later ".." could follow another link, and so lead anywhere.
    return bool(parts[0]) and ".." not in parts[climbs:] and climbs < entry.name.count("/")


def read_source(
    container: Sandbox, repository: str, known: Mapping[str, bytes], entries: Entries | None = None
) -> dict[str, bytes]:
    """Read the repository through the engine, so that neither git's settings nor a program in it can hide a file.

    A file that is the same in `known` shares its memory. `entries` gets the kind, mode and owner of each path.
    """

    def read(stream: IO[bytes]) -> dict[str, bytes]:
        files: dict[str, bytes] = {}
        total = 0
        for name, data in _source_files(stream, files, {} if entries is None else entries):
            files[name] = known[name] if known.get(name) == data else data
            if (total := total + len(data)) > MAX_SOURCE_BYTES:
                raise TooLarge(repository, MAX_SOURCE_BYTES)
            if len(files) > MAX_SOURCE_FILES:
                raise TooLarge(repository, MAX_SOURCE_FILES, "files")
        return files

    return container.read_archive(repository, read) or {}


def _source_files(stream: IO[bytes], seen: Mapping[str, bytes], entries: Entries) -> Iterator[tuple[str, bytes]]:
    with tarfile.open(fileobj=stream, mode="r|") as archive:
        for entry in archive:
            name = entry.name.partition("/")[2]
            if is_generated(name, seen):
                continue
            entries[name] = entry
            if entry.isdir():
                continue
            if entry.isreg() and isinstance(content := archive.extractfile(entry), io.BufferedReader):
                data = content.read(MAX_SOURCE_FILE_BYTES)
                if entry.size > len(data):  # a change to the rest must still show
                    data += hashlib.file_digest(content, "sha256").hexdigest().encode()
                yield name, data
            else:
                same = seen.get(entry.linkname.partition("/")[2]) if entry.islnk() else None
                yield name, f"link to {entry.linkname!a}".encode() if same is None else same
