"""The Docker engine's images as a `Shelf`."""

import contextlib
import shutil
import socket
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from pytest_agentbench.core.errors import InfraError
from pytest_agentbench.runtime.containers import ownership
from pytest_agentbench.runtime.containers.backend import Backend
from pytest_agentbench.runtime.containers.backends.docker import build_cache, leftovers, registry
from pytest_agentbench.runtime.containers.backends.docker.contact import Contact
from pytest_agentbench.runtime.containers.backends.docker.errors import inspected
from pytest_agentbench.runtime.containers.shelf import Kept, OwnImage, Shelf, content_checksum
from pytest_agentbench.runtime.containers.spec import Spec


class DockerShelf(Shelf):
    def __init__(self, engine: Backend, contact: Contact) -> None:
        self._engine, self._contact, self._api = engine, contact, contact.api

    @cached_property
    def platform(self) -> str:
        version = self._contact.ask("describe itself", self._api.version)
        return f"{version['Os']}/{version['Arch']}"

    def content(self, image: str) -> str:
        if not (found := self._inspect(image)):
            raise InfraError(f"Docker has no image {image}. Pull or build it.")
        return content_checksum(found["RootFS"].get("Layers"), found["Config"] or {})

    def free_bytes(self) -> int | None:
        if self._engine.is_local and self._info["Name"] == socket.gethostname():  # and not in a virtual machine
            with contextlib.suppress(OSError):
                return shutil.disk_usage(self._info["DockerRootDir"]).free
        for image in self.own_images()[:1]:
            spec = Spec(image.tag, entrypoint=(), purpose="measure the disk")
            with contextlib.suppress(InfraError, ValueError, IndexError), self._engine.start(spec) as container:
                return int(container.run(["df", "-Pk", "/"], timeout=60).text.split()[-3]) * 1024
        return None

    def own_images(self, inputs: str | None = None) -> list[OwnImage]:
        label = f"{ownership.INPUTS}={inputs}" if inputs else ownership.INPUTS
        listed = self._contact.ask("list images", lambda: self._api.images(filters={"label": label}))
        newest_first = sorted(listed, key=lambda item: -item["Created"])
        tagged = ((tag, item) for item in newest_first for tag in _tags(item))
        return [OwnImage(tag, item["Size"]) for tag, item in tagged if ownership.is_own_image(tag, item["Labels"])]

    def name(self, image: str, tag: str) -> None:
        self._contact.ask(f"name an image {tag}", lambda: self._api.tag(image, *tag.rsplit(":", 1)))

    def obstacle(self, tag: str) -> str | None:
        found = self._inspect(tag)
        if not ownership.is_own_image(tag, labels := (found.get("Config") or {}).get("Labels") or {}):
            return "it is not ours"
        works = self._contact.patiently(lambda: leftovers.find_work(self._api))
        if work := [one.name for one in works if one.labels.get(ownership.INPUTS) == labels[ownership.INPUTS]]:
            return f"the unscored work in {work[0]} lies on it"
        if self._contact.ask("list containers", lambda: self._api.containers(all=True, filters={"ancestor": tag})):
            return "a container uses it"
        return None

    def discard(self, tag: str) -> bool:
        if not (found := self._inspect(tag)):
            return False
        if reason := self.obstacle(tag):
            raise Kept(reason)
        if _tags(found) != [tag]:
            self._engine.remove("image", tag)
            return True
        with build_cache.released(self._contact, found["Id"]):
            # A pulled image also lives on under its digest.
            for name in (tag, *(found.get("RepoDigests") or ())):
                self._engine.remove("image", name)
        return True

    def published(self, reference: str) -> str | None:
        return self._contact.patiently(lambda: registry.look_up(self._api, reference))

    def push(self, image: str, reference: str) -> None:
        self.name(image, reference)
        try:
            self._contact.patiently(lambda: registry.push(self._api, reference, self._engine.say))
        finally:
            self._engine.remove("image", reference)

    @cached_property
    def _info(self) -> dict[str, Any]:
        return dict(self._contact.ask("describe itself", self._api.info))

    def _inspect(self, image: str) -> dict[str, Any]:
        return self._contact.ask(f"look for the image {image}", lambda: inspected(self._api.inspect_image, image))


def _tags(image: Mapping[str, Any]) -> list[str]:
    return [tag for tag in image.get("RepoTags") or () if "@" not in tag]
