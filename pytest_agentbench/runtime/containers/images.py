"""What all back ends share of images: each is made by one process of this machine at a time, never in silence."""

import contextlib
import hashlib
import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock
from platformdirs import user_cache_path

from pytest_agentbench.core.errors import InfraError

PROGRESS_SECONDS = 15.0
Say = Callable[[str], None]
Context = Path | Mapping[str, bytes]  # a folder, or files by name


class ImageInfo(NamedTuple):
    digest: str  # a name that always means this very image
    config: Mapping[str, Any]  # OCI's, with keys such as Entrypoint, Cmd and Healthcheck


class Build(NamedTuple):
    tag: str
    dockerfile: str | None  # as text; None if the context has it
    context: Context
    parents: Sequence[str]  # the digests of the images that it builds on
    args: dict[str, str]
    target: str | None
    timeout: float | None
    labels: Mapping[str, str] = {}


@contextlib.contextmanager
def reminding(say: Say, status: Callable[[], str]) -> Iterator[None]:
    """Say `status()` every so often while the block runs."""

    def remind() -> None:
        while not done.wait(PROGRESS_SECONDS):
            say(status())

    done = threading.Event()
    threading.Thread(target=remind, daemon=True).start()
    try:
        yield
    finally:
        done.set()


@contextlib.contextmanager
def exclusive(image: str, say: Say) -> Iterator[None]:
    """Keep other processes of this machine from making `image` while the block runs."""
    with contextlib.ExitStack() as stack:
        with reminding(say, lambda: f"Waiting for another process to make the image {image}"):
            stack.enter_context(FileLock(cache_file(image, ".lock")))
        yield


def variables_of(config: Mapping[str, Any]) -> dict[str, str]:
    """Those that an image's config sets."""
    return dict(entry.partition("=")[::2] for entry in config.get("Env") or ())


def slug(name: str) -> str:
    """A task's or repository's name, as part of an image's."""
    return "-".join(re.findall("[a-z0-9]+", name.lower()[:60])) or "task"


def cache_file(image: str, suffix: str) -> Path:
    folder = user_cache_path("agentbench") / "images"
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as problem:
        raise InfraError(f"Cannot make {folder}: {problem.strerror}. Set XDG_CACHE_HOME.", rerun=False) from None
    readable = re.sub(r"[^\w.-]", "_", image, flags=re.ASCII)[:100]
    return folder / f"{readable}-{hashlib.sha256(image.encode()).hexdigest()[:8]}{suffix}"
