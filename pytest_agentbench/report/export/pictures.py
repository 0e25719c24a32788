"""Finding the picture that a message refers to, and saying how near it is to what was sent.

A run folder may come from anywhere, so only files that really are pictures are taken, and none through a link.
"""

import base64
import contextlib
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple

from pytest_agentbench.core.errors import AgentbenchError
from pytest_agentbench.core.files import MIB, read_bytes, write_atomic
from pytest_agentbench.core.pictures import MAX_PIXELS, WEB_FORMATS, read_header
from pytest_agentbench.core.trajectory import Json

MAX_IMAGE_BYTES = 64 * MIB

Kept = Literal["as_sent", "redrawn", "preview", "as_shown", "missing"]
Redraw = Callable[[Path, tuple[int, int]], bytes]  # gives a screenshot at a size, as a request would have it


class Picture(NamedTuple):
    url: str | None
    kept: Kept


class Pictures:
    """Puts each picture in `out/images` once, or with `embed` in a data URL."""

    def __init__(self, out: Path, redraw: Redraw, *, embed: bool) -> None:
        self._out, self._redraw, self._embed = out, redraw, embed
        self._written: dict[tuple[Path, str], Picture] = {}

    def of(self, part: Json, folder: Path) -> Picture:
        """`folder` is the attempt's, with no link in its path."""
        key = folder / part.get("path", ""), part.get("sha256", "")
        if picture := self._written.get(key):
            return picture
        if not (found := self._read(part, folder)):
            return Picture(None, "missing")
        picture = Picture(self._url(*found[:2]), found[2])
        return picture if self._embed else self._written.setdefault(key, picture)

    def _read(self, part: Json, folder: Path) -> tuple[bytes, str, Kept] | None:
        path = folder / part.get("path", "")
        with contextlib.suppress(AgentbenchError, OSError, ValueError):
            is_allowed = Path(part.get("path", "")).is_absolute() or (path.resolve() == path and folder in path.parents)
            if is_allowed and path.is_file():
                data = read_bytes(path, MAX_IMAGE_BYTES)
                return self._nearest(part, path, data, _kind(data))
        return None

    def _nearest(self, part: Json, path: Path, data: bytes, kind: str) -> tuple[bytes, str, Kept] | None:
        if part.get("preview") or "sha256" not in part:
            return data, kind, "preview" if part.get("preview") else "as_shown"
        if _digest(data) == part["sha256"]:
            return data, kind, "as_sent"
        width, height = part["size"] or (0, 0)
        if not 0 < width * height <= MAX_PIXELS:
            return None
        data = self._redraw(path, (width, height))
        return data, _kind(data), "as_sent" if _digest(data) == part["sha256"] else "redrawn"

    def _url(self, data: bytes, kind: str) -> str:
        if self._embed:
            return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
        name = f"images/{_digest(data)[:24]}.{kind}"
        write_atomic(self._out / name, data)
        return name


def _kind(data: bytes) -> str:
    return read_header(data, WEB_FORMATS).media_type.removeprefix("image/")


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
