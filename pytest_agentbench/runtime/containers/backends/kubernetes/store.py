"""Images for a cluster. Nodes pull published images themselves; the others are built by Docker here, and pushed."""

import contextlib
import json
import subprocess
import time
from functools import cached_property
from typing import Any, NamedTuple

from pytest_agentbench.core.errors import InfraError, SetupError
from pytest_agentbench.core.text import one_line
from pytest_agentbench.runtime.containers.backends.docker import Engine
from pytest_agentbench.runtime.containers.backends.docker.building import RECIPE
from pytest_agentbench.runtime.containers.images import (
    ABSENT,
    REFUSED,
    Build,
    ImageInfo,
    ImageStore,
    OwnImage,
    RegistryDenied,
    cache_file,
    content_checksum,
    image_lock,
    refuse_to_publish_secrets,
)

_REMEMBERED_SECONDS = 3600  # so that many workers ask a registry once, and get one answer
_ASKING_SECONDS = 300


class _Remote(NamedTuple):
    reference: str  # with its digest
    config: dict[str, Any]
    layers: list[str]


class ClusterImageStore(ImageStore):
    def __init__(self, docker: Engine, registry: str | None, architecture: str) -> None:
        self._docker, self._registry, self._platform = docker, registry, f"linux/{architecture}"
        self._remote: dict[str, _Remote] = {}  # by each of its names
        self._given_names: set[str] = set()
        self._references: dict[str, str] = {}  # of Docker's images, by their digests there

    @property
    def platform(self) -> str:
        return self._platform

    def find(self, image: str) -> ImageInfo | None:
        if remote := self._remote.get(image):
            return ImageInfo(remote.reference, remote.config)
        return self._docker.find_image(image) if self._has_docker else None

    def fetch(self, image: str) -> None:
        """Look up an image's digest and config in its registry, without pulling it."""
        stored = cache_file(f"{image} {self._platform}", ".json")
        with contextlib.suppress(OSError, ValueError):
            if time.time() - stored.stat().st_mtime < _REMEMBERED_SECONDS:
                self._remember(image, _Remote(*json.loads(stored.read_bytes())))
                return
        if not self.published(image):
            raise InfraError(f"Neither Docker nor its registry has {image}. Check its name.", rerun=False)
        with contextlib.suppress(OSError):
            stored.write_text(json.dumps(self._remote[image]))

    def build(self, build: Build) -> None:
        """Build with Docker, after pulling any parent images that so far exist only in their registry."""
        self._require_registry(build.tag)
        if not self._has_docker or self._docker.image_store.platform != self._platform:
            raise SetupError(
                f"{build.tag} must be built, which needs a Docker engine for {self._platform}. Start one, or run "
                "`agentbench images push` where there is one, and set the parameter registry."
            )
        refuse_to_publish_secrets(build.tag, build.labels)
        for name in [name for name in self._given_names if name in (build.dockerfile or "")]:
            self._docker.image_store.name(self._docker.pull(self._remote[name].reference), name)
        self._docker.build_image(build)

    def reference(self, image: str, found: ImageInfo) -> str:
        """The name, with a digest, by which the nodes pull it."""
        if image in self._remote:
            return found.digest
        if found.digest not in self._references:
            refuse_to_publish_secrets(image, found.config.get("Labels") or {})
            self._references[found.digest] = self._origin(found) or self._pushed(image)
        return self._references[found.digest]

    def content(self, image: str) -> str:
        remote = self._remote.get(image)
        return content_checksum(remote.layers, remote.config) if remote else self._docker.image_store.content(image)

    def free_bytes(self) -> int | None:
        """The free space where images are built. The nodes look after their own disks."""
        return self._docker.image_store.free_bytes() if self._has_docker else None

    def own_images(self, inputs: str | None = None) -> list[OwnImage]:
        return self._docker.image_store.own_images(inputs) if self._has_docker else []

    def name(self, image: str, tag: str) -> None:
        if image in self._remote:
            self._remote[tag] = self._remote[image]
            self._given_names.add(tag)
        else:
            self._docker.image_store.name(image, tag)

    def obstacle(self, tag: str) -> str | None:
        return self._docker.image_store.obstacle(tag)

    def discard(self, tag: str) -> bool:
        self._remote.pop(tag, None)
        self._given_names.discard(tag)
        return self._has_docker and self._docker.image_store.discard(tag)

    def published(self, reference: str) -> str | None:
        words = ["docker", "buildx", "imagetools", "inspect", "--format={{json .}}", "--", reference]
        try:
            done = subprocess.run(words, capture_output=True, text=True, errors="replace", timeout=_ASKING_SECONDS)
        except OSError:
            raise SetupError("The docker command and its buildx plugin read registries. Install them.") from None
        except subprocess.TimeoutExpired:
            raise InfraError(f"The registry of {reference} gave no answer in {_ASKING_SECONDS} s.") from None
        if done.returncode:
            cause = f"`docker buildx imagetools` could not read {reference}: {one_line(done.stderr).rstrip('.')}."
            if REFUSED.search(done.stderr):
                raise RegistryDenied(f"{cause} Run `docker login`, and check the repository's name.")
            if ABSENT.search(done.stderr):
                return None
            raise InfraError(f"{cause} Check that this machine reaches the registry.")
        return self._remember(reference, self._read(json.loads(done.stdout)))

    def push(self, image: str, reference: str) -> None:
        self._docker.image_store.push(image, reference)

    @cached_property
    def _has_docker(self) -> bool:
        try:
            return bool(self._docker.check())
        except SetupError:
            return False

    def _remember(self, name: str, remote: _Remote) -> str:
        self._remote[name] = self._remote[remote.reference] = remote
        return remote.reference

    def _read(self, found: dict[str, Any]) -> _Remote:
        images = [found["image"]] if "rootfs" in found["image"] else found["image"].values()
        folder, slash, last = found["name"].partition("@")[0].rpartition("/")
        reference = f"{folder}{slash}{last.partition(':')[0]}@{found['manifest']['digest']}"
        for image in images:
            if f"{image.get('os')}/{image.get('architecture')}" == self._platform:
                return _Remote(reference, image.get("config") or {}, image["rootfs"]["diff_ids"])
        advice = "If the nodes are of another kind, set kubernetes.io/arch in sandbox.node_selector."
        raise InfraError(f"{found['name']} is not built for {self._platform}. {advice}", rerun=False)

    def _origin(self, found: ImageInfo) -> str | None:
        """The registry reference that Docker pulled the image from, if any. Some engines make one up for a build."""
        if "@" in found.digest and RECIPE not in (found.config.get("Labels") or {}):
            with contextlib.suppress(InfraError):
                self.fetch(found.digest)
                return self._remote[found.digest].reference
        return None

    def _pushed(self, image: str) -> str:
        image_store = self._docker.image_store
        place = f"{self._require_registry(image)}:image-{image_store.content(image)[:32]}"
        with image_lock(place, self._docker.say):
            with contextlib.suppress(RegistryDenied):  # some registries say so of a repository that does not exist yet
                if found := image_store.published(place):
                    return found
            return image_store.publish(image, place)

    def _require_registry(self, image: str) -> str:
        if not self._registry:
            raise SetupError(
                f"{image} can reach the cluster only through a registry. Set sandbox.registry to a private repository "
                "that you can push to, such as registry.example.com/team/agentbench."
            )
        return self._registry
