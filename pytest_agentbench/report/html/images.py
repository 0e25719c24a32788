"""Where the page finds the screenshots that attempts refer to, and the files that it has shortened."""

import hashlib
import os
import re
from pathlib import Path
from urllib.parse import quote

from pytest_agentbench.core.files import MAX_TEXT_BYTES, MIB, write_atomic

FILES = "report-files"
SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp")  # not SVG, which is text and can hold scripts
INERT_SUFFIXES = (".txt", ".log", ".json", ".jsonl", ".diff", ".patch")  # a browser runs no script in these
MAX_IMAGE_BYTES = 64 * MIB
_SIGNATURE = re.compile(rb"\x89PNG\r\n\x1a\n|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP", re.DOTALL)


class PageImages:
    """Gives each image a URL. With `copy`, all are put under `out`, so that the folder can move to another machine."""

    def __init__(self, out: Path, *, copy: bool) -> None:
        self._out, self._copy = out.resolve(), copy
        self._inside = f"{self._out}{os.sep}"
        self._outside: dict[tuple[str, Path], str | None] = {}

    def of_artifact(self, path: str) -> str | None:
        """The URL of a file that was found in a run folder."""
        if not path.lower().endswith(SUFFIXES):
            return None
        if path.startswith(self._inside):
            return self._relative(path)
        return self._url(Path(path), _copy_name(path))

    def of_text(self, path: str) -> str | None:
        """The URL of a text file in a run folder. One that a browser might run is copied under a name that it won't."""
        if path.startswith(self._inside) and path.lower().endswith(INERT_SUFFIXES):
            return self._relative(path)
        if Path(path).stat().st_size > MAX_TEXT_BYTES:
            return None
        write_atomic(self._out / (name := f"{FILES}/texts/{_digest(path)}.txt"), Path(path).read_bytes())
        return name

    def of_reference(self, path: str, run: Path) -> str | None:
        """The URL of a file that a trajectory names by its absolute path, such as a dataset's screenshot."""
        if (path, run) not in self._outside:
            name = _copy_name(path)
            # Two leading slashes name another machine, on Windows.
            is_local = Path(path).is_absolute() and not re.match(r"[\\/]{2}", path)
            url = self._url(Path(path), name) if is_local else None
            self._outside[path, run] = url or self._url(run / name, name)  # an earlier report's copy
        return self._outside[path, run]

    def _relative(self, path: str) -> str:
        return quote(path.removeprefix(self._inside).replace(os.sep, "/"), errors="surrogateescape")

    def _url(self, path: Path, name: str) -> str | None:
        if not _is_image(path):
            return None
        if path == self._out / name:
            return name
        if not self._copy:
            return path.as_uri()
        write_atomic(self._out / name, path.read_bytes())
        return name


def _copy_name(path: str) -> str:
    suffix = next((suffix for suffix in SUFFIXES if path.lower().endswith(suffix)), ".png")
    return f"{FILES}/images/{_digest(path)}{suffix}"


def _digest(path: str) -> str:
    return hashlib.sha256(path.encode(errors="surrogatepass")).hexdigest()[:24]


def _is_image(path: Path) -> bool:
    try:
        if not path.is_file() or path.stat().st_size > MAX_IMAGE_BYTES:
            return False
        with path.open("rb", buffering=0) as file:
            return bool(_SIGNATURE.match(file.read(12)))
    except (OSError, ValueError):
        return False
