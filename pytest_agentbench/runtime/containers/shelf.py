"""`Shelf`: a back end's images, beyond making them: sharing them through a registry, and removing our own."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pytest_agentbench.core.digests import digest
from pytest_agentbench.core.errors import InfraError
from pytest_agentbench.core.secrets import is_secret_name, scrub

# Registries' error codes are passed on as words, under statuses that vary.
ABSENT = re.compile(r"manifest unknown|name unknown|not found", re.IGNORECASE)
REFUSED = re.compile(r"unauthorized|denied|no basic auth credentials|forbidden", re.IGNORECASE)
_SECRET = "agentbench.secret-argument"
# Engines differ in which other keys they show.
_SETTINGS = ("Env", "User", "WorkingDir", "Entrypoint", "Cmd", "Shell", "Volumes", "Healthcheck", "OnBuild")


class NotAllowed(InfraError):
    """The registry refused the credentials. Some say the same of a repository that does not exist yet."""


class Kept(InfraError):
    """An image was not removed, for the reason in the message."""


class OwnImage(NamedTuple):
    tag: str
    size: int  # in bytes, with the layers that it shares


def content_checksum(layers: Sequence[str] | None, config: Mapping[str, Any]) -> str:
    return digest([layers, [config.get(key) or None for key in _SETTINGS]])


def secret_labels(args: Mapping[str, str]) -> dict[str, str]:
    """Those that mark an image built with these arguments, which its history holds, and all that is built on it."""
    secrets = [name for name, text in args.items() if text and (is_secret_name(name) or scrub(text) != text)]
    return {_SECRET: secrets[0]} if secrets else {}


def refuse_to_publish_secrets(image: str, labels: Mapping[str, str]) -> None:
    if name := labels.get(_SECRET):
        raise InfraError(f"{image} would publish the build argument {name}. Build it without that.", rerun=False)


class Shelf(ABC):
    """Credentials come from the back end's own store, and pass through none of these methods."""

    @property
    @abstractmethod
    def platform(self) -> str:
        """What its images are built for, such as `linux/amd64`."""

    @abstractmethod
    def content(self, image: str) -> str:
        """A checksum of the image's files and settings, which is the same under every name and on every machine."""

    @abstractmethod
    def free_bytes(self) -> int | None:
        """The room that is left for images, or None if it cannot tell."""

    @abstractmethod
    def own_images(self, inputs: str | None = None) -> list[OwnImage]:
        """Those that pass `ownership.is_own_image`, newest first; with `inputs`, only those built from them."""

    @abstractmethod
    def name(self, image: str, tag: str) -> None:
        """Give the image one more name."""

    @abstractmethod
    def obstacle(self, tag: str) -> str | None:
        """Why the image may not be removed: it is not ours, a container uses it, or unscored work lies on it."""

    @abstractmethod
    def discard(self, tag: str) -> bool:
        """Remove the name, and the image with its last one. Returns whether it was there. Raises `Kept`."""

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
