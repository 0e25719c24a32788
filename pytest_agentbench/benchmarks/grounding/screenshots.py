"""Screenshot files: checking them when tasks load, and preparing them for a request."""

import contextlib
import functools
import hashlib
import io
import struct
import threading
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from pytest_agentbench.core.errors import InfraError, SetupError
from pytest_agentbench.core.files import MIB, read_bytes
from pytest_agentbench.devices.actions import Size
from pytest_agentbench.models.messages import Image

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

MAX_IMAGE_BYTES = 64 * MIB
MAX_IMAGE_PIXELS = 80_000_000
_FORMATS = ("PNG", "JPEG")
_ORIENTATION = 0x112  # the EXIF tag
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
    import PIL.Image

    try:
        with warnings.catch_warnings(action="ignore"), PIL.Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_IMAGE_PIXELS:
                raise PIL.Image.DecompressionBombError
            size = (image.height, image.width) if _orientation(image) >= 5 else image.size
            return ImageFile(path, size, "image/png" if image.format == "PNG" else "image/jpeg")
    except FileNotFoundError:
        raise SetupError(f"The screenshot {path} is missing. {_REMEDY}") from None
    except PIL.Image.DecompressionBombError:
        raise SetupError(f"The screenshot {path} has over {MAX_IMAGE_PIXELS:,} pixels. Use a smaller one.") from None
    except (OSError, ValueError):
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
    with _opened(screenshot.path) as original:
        if size is None and _orientation(original) == 1 and not _is_see_through(original):
            return Image(screenshot.path.read_bytes(), screenshot.media_type, is_screen=True)
        return Image(encoded(_upright(original), size).data, is_screen=True)


def picture(path: Path) -> "Picture":
    """A screenshot in RGB, upright and on white."""
    with _opened(path) as original:
        return _upright(original)


def encoded(image: "Picture", size: Size | None) -> Image:
    import PIL.Image

    plain = _on_white(image).resize(size or image.size, PIL.Image.Resampling.LANCZOS)
    plain.save(buffer := io.BytesIO(), "PNG", compress_level=1)
    return Image(buffer.getvalue())


def _orientation(image: "Picture") -> int:
    """How the file says to turn its pixels, which only some servers do. 1 is not at all."""
    import PIL.Image

    exif = PIL.Image.Exif()  # not getexif(), which decodes a whole PNG
    with contextlib.suppress(SyntaxError, struct.error):
        if data := image.info.get("exif"):
            exif.load(data)
        if (turn := exif.get(_ORIENTATION, 1)) in range(2, 9):
            return int(turn)
    return 1


def _is_see_through(image: "Picture") -> bool:
    return image.has_transparency_data and image.convert("RGBA").getchannel("A").getextrema() != (255, 255)


def _upright(image: "Picture") -> "Picture":
    import PIL.ImageOps

    return _on_white(image if _orientation(image) == 1 else PIL.ImageOps.exif_transpose(image) or image)


def _on_white(image: "Picture") -> "Picture":
    """Servers drop the alpha channel, which mostly leaves black."""
    import PIL.Image

    if _is_see_through(image):
        image = PIL.Image.alpha_composite(PIL.Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


@contextlib.contextmanager
def _opened(path: Path) -> Iterator["Picture"]:
    import PIL.Image

    try:
        with PIL.Image.open(path, formats=_FORMATS) as image:
            yield image
    except (OSError, ValueError, SyntaxError) as problem:  # Pillow raises all three for damaged files
        raise InfraError(f"Cannot prepare {path}: {problem}. {_REMEDY}", rerun=False) from None
