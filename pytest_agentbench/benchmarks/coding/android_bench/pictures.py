"""The pictures that a task's description refers to, downloaded once and made fit for any model."""

import hashlib
from pathlib import Path

from filelock import FileLock

from pytest_agentbench.core import pictures
from pytest_agentbench.core.clock import Say
from pytest_agentbench.core.errors import InfraError, SetupError
from pytest_agentbench.core.files import MIB
from pytest_agentbench.models.messages import Image
from pytest_agentbench.runtime.download import Downloader, Unobtainable

MAX_PICTURE_BYTES = 32 * MIB
# The strictest provider takes 5 MB of base64 and 8,000 pixels a side.
_SENT_BYTES, _SENT_SIDE, _SHRUNK_SIDE = 3_700_000, 8000, 2000


def fetch_picture(url: str, cache: Path, say: Say) -> Image | None:
    """None if the address fails for good, or holds no usable picture."""
    path = cache / hashlib.sha256(url.encode(errors="replace")).hexdigest()
    cache.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(path.with_suffix(".lock")), Downloader(url, say, limit=MAX_PICTURE_BYTES) as site:
            site.fetch(url, path)
    except Unobtainable:
        return None
    except SetupError as problem:
        cause = str(problem).partition(". ")[0]
        raise InfraError(f"{cause}. Check the network, or set task_images=false.") from None
    return as_image(path.read_bytes())


def as_image(data: bytes) -> Image | None:
    """The type comes from the bytes: most addresses have no extension. An animation becomes its first frame."""

    def fit_for_sending(picture: pictures.Picture) -> Image:
        if picture.format in ("PNG", "JPEG") and len(data) <= _SENT_BYTES and max(picture.size) <= _SENT_SIDE:
            return Image(data, pictures.media_type(picture))
        smaller = picture.convert("RGB")
        smaller.thumbnail((_SHRUNK_SIDE, _SHRUNK_SIDE))
        return Image(pictures.encode(smaller, "JPEG", quality=90), "image/jpeg")

    try:
        return pictures.decode(data, pictures.WEB_FORMATS, fit_for_sending)
    except pictures.BadPicture:
        return None
