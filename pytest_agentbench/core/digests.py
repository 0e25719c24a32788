"""Checksums of data, for telling whether two runs had the same."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any

_SCALAR = str | int | float | None


def digest(value: object) -> str:
    """A SHA-256 of data that is the same on every machine: a path counts by its name alone."""
    return hashlib.sha256(json.dumps(_plain(value)).encode()).hexdigest()


def hash_folder(folder: Path, skip: Callable[[Path], bool] = lambda path: False) -> dict[str, str]:
    """The SHA-256 of each file in the folder, by its relative name, in order of names. Raises `OSError`.

    Subfolders, broken links and paths that `skip` accepts are listed too, with an empty checksum.
    """
    return {
        path.relative_to(folder).as_posix(): _hash_file(path) if path.is_file() and not skip(path) else ""
        for path in sorted(folder.rglob("*"), key=Path.as_posix)
    }


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _plain(item: Any) -> object:
    """The item as JSON data. A key that JSON cannot hold, such as a tuple, is replaced by its own digest."""
    if isinstance(item, _SCALAR):
        return item
    if isinstance(item, dict):
        return {key if isinstance(key, _SCALAR) else digest(key): _plain(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return list(map(_plain, item))
    if is_dataclass(item):
        return {name: _plain(getattr(item, name)) for name in item.__dataclass_fields__}
    if isinstance(item, set | frozenset):
        return sorted(map(str, item))
    if isinstance(item, Path):
        return item.name
    return getattr(item, "__qualname__", None) or (type(item).__name__ if " at 0x" in repr(item) else repr(item))
