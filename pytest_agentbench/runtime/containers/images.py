"""What all back ends share about images: describing and locking them, and `ImageStore` for registries and removal."""

import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

from platformdirs import user_cache_path

from pytest_agentbench.core.clock import Say
from pytest_agentbench.core.digests import digest
from pytest_agentbench.core.errors import InfraError
from pytest_agentbench.core.secrets import is_secret_name, scrub
from pytest_agentbench.runtime.timers import file_lock

Context = Path | Mapping[str, bytes]  # a folder, or files by name

# Engines pass on a registry's error as text, under HTTP statuses that vary.
ABSENT = re.compile(r"manifest unknown|name unknown|not found", re.IGNORECASE)
REFUSED = re.compile(r"unauthorized|denied|no basic auth credentials|forbidden", re.IGNORECASE)
_SECRET = "agentbench.secret-argument"
# The keys of an image's config that count in its checksum. Engines differ in which others they show.
_SETTINGS = ("Env", "User", "WorkingDir", "Entrypoint", "Cmd", "Shell", "Volumes", "Healthcheck", "OnBuild")


class ImageInfo(NamedTuple):
    digest: str  # a name that always means this very image
    config: Mapping[str, Any]  # OCI's, with keys such as Entrypoint, Cmd and Healthcheck


class Build(NamedTuple):
    """An order to build one image."""

    tag: str
    dockerfile: str | None  # as text; None if the context has it
    context: Context
    parents: Sequence[str]  # the digests of the images that it builds on
    args: dict[str, str]
    target: str | None
    timeout: float | None
    labels: Mapping[str, str] = {}


class RegistryDenied(InfraError):
    """The registry refused the credentials. Some say the same of a repository that does not exist yet."""


class ImageKept(InfraError):
    """An image was not removed, for the reason in the message."""


class OwnImage(NamedTuple):
    tag: str
    size: int  # in bytes, including layers that it shares with other images


def image_lock(image: str, say: Say) -> AbstractContextManager[None]:
    """Keep other processes of this machine from making `image` while the block runs."""
    return file_lock(cache_file(image, ".lock"), f"make the image {image}", say)


def variables_of(config: Mapping[str, Any]) -> dict[str, str]:
    """The environment variables that an image's config sets."""
    return dict(entry.partition("=")[::2] for entry in config.get("Env") or ())


def slug(name: str) -> str:
    """A task's or repository's name in a form that an image's name may contain."""
    return "-".join(re.findall("[a-z0-9]+", name.lower()[:60])) or "task"


def cache_file(image: str, suffix: str) -> Path:
    """A path in the user's cache for a file about this image, such as its lock or its build log."""
    folder = user_cache_path("agentbench") / "images"
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as problem:
        raise InfraError(f"Cannot make {folder}: {problem.strerror}. Set XDG_CACHE_HOME.", rerun=False) from None
    readable = re.sub(r"[^\w.-]", "_", image, flags=re.ASCII)[:100]
    return folder / f"{readable}-{hashlib.sha256(image.encode()).hexdigest()[:8]}{suffix}"


def content_checksum(layers: Sequence[str] | None, config: Mapping[str, Any]) -> str:
    return digest([layers, [config.get(key) or None for key in _SETTINGS]])


def secret_labels(args: Mapping[str, str]) -> dict[str, str]:
    """Labels that mark an image whose history will hold a secret build argument. Images built on it inherit them."""
    secrets = [name for name, text in args.items() if text and (is_secret_name(name) or scrub(text) != text)]
    return {_SECRET: secrets[0]} if secrets else {}


def refuse_to_publish_secrets(image: str, labels: Mapping[str, str]) -> None:
    if name := labels.get(_SECRET):
        raise InfraError(f"{image} would publish the build argument {name}. Build it without that.", rerun=False)


class ImageStore(ABC):
    """Manages a back end's images after they are made: shares them through a registry, and removes our own.

    Registry credentials come from the back end's own login, and pass through none of these methods.
    """

    @property
    @abstractmethod
    def platform(self) -> str:
        """What its images are built for, such as `linux/amd64`."""

    @abstractmethod
    def content(self, image: str) -> str:
        """A checksum of the image's files and settings, which is the same under every name and on every machine."""

    @abstractmethod
    def free_bytes(self) -> int | None:
        """The disk space that is left for images, or None if it is unknown."""

    @abstractmethod
    def own_images(self, inputs: str | None = None) -> list[OwnImage]:
        """The images that the harness made, newest first. With `inputs`, only those built from these inputs."""

    @abstractmethod
    def name(self, image: str, tag: str) -> None:
        """Give the image one more name."""

    @abstractmethod
    def obstacle(self, tag: str) -> str | None:
        """Why the image must be kept, if it must: it is not ours, or a container or unscored work needs it."""

    @abstractmethod
    def discard(self, tag: str) -> bool:
        """Remove the tag, and the image if it has no other. Returns whether it was there. Raises `ImageKept`."""

    @abstractmethod
    def published(self, reference: str) -> str | None:
        """`REPOSITORY@DIGEST` for `REPOSITORY:TAG`, or None if the registry lacks it. Nothing is pulled."""

    @abstractmethod
    def push(self, image: str, reference: str) -> None: ...

    def publish(self, image: str, reference: str) -> str:
        """Push it, and return `REPOSITORY@DIGEST`."""
        self.push(image, reference)
        if not (found := self.published(reference)):
            raise InfraError(f"The registry took {reference}, and does not have it. Check the registry.")
        return found
