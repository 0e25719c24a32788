"""Reading, resizing and encoding pictures. Only this module imports Pillow, and only on first use, since that is slow.

A decoded 4K screenshot takes 32 MiB, so all decoding happens in a few threads that the whole process shares.
"""

import contextlib
import functools
import io
import os
import queue
import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, ParamSpec, TypeAlias, TypeVar

from pytest_agentbench.core.clock import current_clock

if TYPE_CHECKING:
    import PIL.Image

Picture: TypeAlias = "PIL.Image.Image"
Size = tuple[int, int]  # width, height
Box = tuple[int, int, int, int]  # left, top, right, bottom
Formats = tuple[str, ...] | None  # Pillow's names, such as "PNG"; None allows any
P = ParamSpec("P")
T = TypeVar("T")

MAX_PIXELS = 80_000_000
THREADS = min(4, os.cpu_count() or 1)
WEB_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")
SCREENSHOT_FORMATS = ("PNG", "JPEG")
PREVIEW_SHORT_SIDE = 400
ALIKE = 0.001  # of a screen's pixels
_EXIF_ORIENTATION = 0x112


class BadPicture(ValueError):
    """The data is missing, damaged, or not a picture in one of the allowed formats."""


class TooManyPixels(BadPicture):
    """The picture's header gives a size over `MAX_PIXELS`, so it is never decoded."""

    def __init__(self) -> None:
        super().__init__(f"it has over {MAX_PIXELS:,} pixels")


def _in_shared_thread(work: Callable[P, T]) -> Callable[P, T]:
    """Make a function run in one of the `THREADS` picture threads. It must not call another such function.

    A semaphore would not bound memory, because the C allocator keeps freed memory for each thread that has used it.
    """

    @functools.wraps(work)
    def submit(*args: P.args, **kwargs: P.kwargs) -> T:
        result: Future[T] = Future()
        with _starting:
            jobs = _job_queue()
        jobs.put((functools.partial(work, *args, **kwargs), result))
        with current_clock().paused():  # queueing behind other attempts' pictures is not the agent's time
            return result.result()

    return submit


@functools.cache
def _job_queue() -> "queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]]]":
    """Start the picture threads. They are daemons, unlike an executor's, so Ctrl-C does not wait for queued jobs."""
    jobs: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = queue.SimpleQueue()

    def run(job: Callable[[], Any], result: Future[Any]) -> None:
        try:
            result.set_result(job())
        except Exception as problem:
            result.set_exception(problem)

    def serve() -> None:
        while True:
            run(*jobs.get())

    for _ in range(THREADS):
        threading.Thread(target=serve, daemon=True, name="pictures").start()
    return jobs


_starting = threading.Lock()
os.register_at_fork(after_in_child=_job_queue.cache_clear)  # a forked process has none of the threads


class Header(NamedTuple):
    """What a picture's file says about it before any pixel is decoded."""

    size: Size
    media_type: str
    orientation: int  # EXIF's code for how to turn the pixels, where 1 means not at all
    may_be_transparent: bool

    @property
    def upright_size(self) -> Size:
        return (self.size[1], self.size[0]) if self.orientation >= 5 else self.size


def read_header(source: bytes | Path, formats: Formats = None) -> Header:
    with _opened(source, formats) as picture:
        return Header(picture.size, media_type(picture), _orientation(picture), picture.has_transparency_data)


def media_type(picture: Picture) -> str:
    """The media type of the file that a picture was decoded from. Pillow calls some cameras' JPEGs MPO."""
    return f"image/{picture.format}".lower().replace("mpo", "jpeg")


@_in_shared_thread
def decode(data: bytes, formats: Formats, then: Callable[[Picture], T]) -> T:
    """Decode a whole picture, and return what `then` makes of it. Raises `BadPicture`."""
    with _opened(data, formats) as picture:
        picture.load()
        return then(picture)


@_in_shared_thread
def is_transparent(path: Path) -> bool:
    """Whether any pixel of a screenshot lets the background through."""
    with _opened(path, SCREENSHOT_FORMATS) as picture:
        return _is_transparent(picture)


@_in_shared_thread
def open_upright(path: Path) -> Picture:
    """A screenshot in RGB, turned upright and laid on white."""
    with _opened(path, SCREENSHOT_FORMATS) as picture:
        return _upright(picture).copy()


@_in_shared_thread
def redraw(source: "Path | Picture", size: Size | None) -> bytes:
    """The PNG that a model is sent of a screenshot: on white, stretched to any `size`, and upright if it is a file."""
    if not isinstance(source, Path):
        return _stretched_png(_on_white(source), size)
    with _opened(source, SCREENSHOT_FORMATS) as picture:
        return _stretched_png(_upright(picture), size)


def resized(picture: Picture, size: Size) -> Picture:
    import PIL.Image

    return picture.resize(size, PIL.Image.Resampling.LANCZOS)


def encode(picture: Picture, format_name: str, **options: Any) -> bytes:
    picture.save(buffer := io.BytesIO(), format_name, **options)
    return buffer.getvalue()


def preview_of(picture: Picture) -> tuple[bytes, Size]:
    """A small JPEG of an RGB picture, in which text can still be read, and the size of that JPEG."""
    small = picture.reduce(max(1, round(min(picture.size) / PREVIEW_SHORT_SIDE)))
    return encode(small, "JPEG", quality=70), small.size


def look_alike(one: Picture, other: Picture) -> bool:
    """Whether two screens differ by no more than a clock or a blinking cursor does."""
    import PIL.ImageChops

    if one.size != other.size:
        return False
    changes = PIL.ImageChops.difference(one, other).convert("L").histogram()
    return sum(changes[1:]) <= ALIKE * sum(changes)


def filled(size: Size, colour: str) -> Picture:
    """An RGB picture of a single colour."""
    import PIL.Image

    return PIL.Image.new("RGB", size, colour)


def from_array(pixels: Any) -> Picture:
    """A picture from a NumPy array that holds rows of pixels."""
    import PIL.Image

    return PIL.Image.fromarray(pixels)


def with_numbered_boxes(picture: Picture, boxes: Sequence[tuple[int, Box, str]]) -> Picture:
    """A copy of the picture with each `(number, box, colour)` outlined, and the number in the box's corner."""
    from PIL import ImageDraw, ImageFont

    marked, unit = picture.copy(), max(min(picture.size) // 270, 1)
    draw, font = ImageDraw.Draw(marked), ImageFont.load_default(9 * unit)
    for _, (left, top, right, bottom), colour in boxes:
        draw.rectangle((left, top, right - 1, bottom - 1), outline=colour, width=unit)
    for number, (left, top, _, _), colour in boxes:  # after every outline, so that none crosses a number
        draw.rectangle((left, top, left + draw.textlength(str(number), font) + 2 * unit, top + 11 * unit), fill=colour)
        draw.text((left + unit, top), str(number), fill="white", font=font)
    return marked


@contextlib.contextmanager
def _opened(source: bytes | Path, formats: Formats) -> Iterator[Picture]:
    """Open a picture without decoding it. Whatever Pillow raises for it inside the block becomes `BadPicture`."""
    import PIL.Image

    try:
        with PIL.Image.open(io.BytesIO(source) if isinstance(source, bytes) else source, formats=formats) as picture:
            if picture.width * picture.height > MAX_PIXELS:
                raise PIL.Image.DecompressionBombError
            yield picture
    except (PIL.Image.DecompressionBombError, PIL.Image.DecompressionBombWarning):  # -W error raises the warning
        raise TooManyPixels from None
    except (OSError, ValueError, SyntaxError) as problem:  # Pillow raises all three for damaged files
        raise BadPicture(str(problem)) from None


def _orientation(picture: Picture) -> int:
    import PIL.Image

    exif = PIL.Image.Exif()  # not getexif(), which decodes a whole PNG
    with contextlib.suppress(SyntaxError, struct.error):
        if data := picture.info.get("exif"):
            exif.load(data)
        if (code := exif.get(_EXIF_ORIENTATION, 1)) in range(2, 9):
            return int(code)
    return 1


def _upright(picture: Picture) -> Picture:
    """Apply the file's EXIF orientation, which only some model servers would do."""
    import PIL.ImageOps

    return _on_white(picture if _orientation(picture) == 1 else PIL.ImageOps.exif_transpose(picture) or picture)


def _is_transparent(picture: Picture) -> bool:
    return picture.has_transparency_data and picture.convert("RGBA").getchannel("A").getextrema() != (255, 255)


def _on_white(picture: Picture) -> Picture:
    """Convert to RGB over a white background. Model servers drop the alpha channel, which mostly leaves black."""
    import PIL.Image

    if _is_transparent(picture):
        picture = PIL.Image.alpha_composite(PIL.Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture if picture.mode == "RGB" else picture.convert("RGB")


def _stretched_png(picture: Picture, size: Size | None) -> bytes:
    return encode(resized(picture, size or picture.size), "PNG", compress_level=1)
