"""Screenshot files: checking them when tasks load, and preparing them for a request."""

import contextlib
import functools
import hashlib
import threading
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from pytest_agentbench.core import pictures
from pytest_agentbench.core.errors import InfraError, SetupError
from pytest_agentbench.core.files import MIB, read_bytes
from pytest_agentbench.devices.actions import Size
from pytest_agentbench.models.messages import Image

MAX_IMAGE_BYTES = 64 * MIB
_REMEDY = "Restore it, or delete the dataset's folder to download it again."


@dataclass(frozen=True, slots=True)
class ImageFile:
    path: Path
    size: Size
    media_type: str = "image/png"


def image_path(folder: Path, name: str) -> Path:
    """The path of a dataset's file. Raises ValueError if `name` leads out of the folder."""
    relative = PurePosixPath(name.strip().replace("\\", "/"))
    if relative.is_absolute() or ".." in relative.parts or not relative.name or "\0" in name:
        raise ValueError(f"the image path {name!r} must stay inside {folder.name}/")
    return folder / relative


def inspect(path: Path) -> ImageFile:
    """Check a screenshot and find its upright size, from its header alone."""
    if not Path(path).exists():
        raise SetupError(f"The screenshot {path} is missing. {_REMEDY}")
    try:
        with warnings.catch_warnings(action="ignore"):
            header = pictures.read_header(path, pictures.SCREENSHOT_FORMATS)
        return ImageFile(path, header.upright_size, header.media_type)
    except pictures.TooManyPixels:
        raise SetupError(f"The screenshot {path} has over {pictures.MAX_PIXELS:,} pixels. Use a smaller one.") from None
    except pictures.BadPicture:
        raise SetupError(f"The screenshot {path} is not a readable PNG or JPEG. {_REMEDY}") from None


class ScreenshotFolder:
    """A folder of screenshots, each inspected once."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._inspect = functools.cache(inspect)

    def get(self, name: str, stated_size: Size | None = None) -> ImageFile:
        image = self._inspect(image_path(self._folder, name))
        if stated_size and stated_size != image.size:
            raise ValueError(f"its image size is {list(stated_size)}, but {name} is {image.size[0]}x{image.size[1]}")
        return image


def checksum(screenshots: Iterable[ImageFile]) -> str:
    """A SHA-256 of the files. Refuses one that an interrupted copy cut short, which its header does not show."""
    digest = hashlib.sha256()
    for screenshot in dict.fromkeys(screenshots):
        data = read_bytes(screenshot.path, MAX_IMAGE_BYTES)
        if data.rfind(b"IEND" if screenshot.media_type == "image/png" else b"\xff\xd9") < 0:
            raise SetupError(f"The screenshot {screenshot.path} is cut short. {_REMEDY}")
        digest.update(data)
    return digest.hexdigest()


def for_request(screenshot: ImageFile, size: Size | None) -> Image:
    """The image to send: upright, on white, and stretched to any `size`. Tasks with one screenshot share the work."""
    with _lock_of(screenshot):
        return _prepared(screenshot, size)


@functools.lru_cache(maxsize=256)
def _lock_of(_: ImageFile) -> threading.Lock:
    return threading.Lock()


@functools.lru_cache(maxsize=8)
def _prepared(screenshot: ImageFile, size: Size | None) -> Image:
    path = screenshot.path
    with _reading(path):
        header = pictures.read_header(path, pictures.SCREENSHOT_FORMATS)
        if size or header.orientation != 1 or (header.may_be_transparent and pictures.is_transparent(path)):
            return Image(pictures.redraw(path, size), is_screen=True)
        return Image(path.read_bytes(), screenshot.media_type, is_screen=True)


def picture(path: Path) -> pictures.Picture:
    """A screenshot in RGB, upright and on white."""
    with _reading(path):
        return pictures.open_upright(path)


def encoded(image: pictures.Picture, size: Size | None) -> Image:
    return Image(pictures.redraw(image, size))


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, pictures.BadPicture) as problem:
        raise InfraError(f"Cannot prepare {path}: {problem}. {_REMEDY}", rerun=False) from None
