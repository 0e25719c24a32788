"""The Docker engine's images: pulling, pushing and removing them. The SDK uses what `docker login` has stored."""

import contextlib
import json
import shutil
import socket
from collections.abc import Iterator, Mapping
from datetime import datetime
from functools import cached_property
from typing import Any

from pytest_agentbench.core.clock import Say
from pytest_agentbench.core.errors import InfraError
from pytest_agentbench.core.text import one_line
from pytest_agentbench.runtime.containers import ownership
from pytest_agentbench.runtime.containers.backend import Backend, Spec
from pytest_agentbench.runtime.containers.backends.docker import reaper
from pytest_agentbench.runtime.containers.backends.docker.client import EngineClient
from pytest_agentbench.runtime.containers.images import (
    ABSENT,
    REFUSED,
    ImageKept,
    ImageStore,
    OwnImage,
    RegistryDenied,
    cache_file,
    content_checksum,
)
from pytest_agentbench.runtime.timers import file_lock, showing_progress

_FIRST_API = (1, 42)  # an older engine measures every container and volume too, to list its cache


class DockerImageStore(ImageStore):
    def __init__(self, engine: Backend, client: EngineClient) -> None:
        self._engine, self._client, self._api = engine, client, client.api

    @cached_property
    def platform(self) -> str:
        version = self._client.ask("describe itself", self._api.version)
        return f"{version['Os']}/{version['Arch']}"

    def content(self, image: str) -> str:
        if not (found := self._client.inspect_image(image)):
            raise InfraError(f"Docker has no image {image}. Pull or build it.")
        return content_checksum(found["RootFS"].get("Layers"), found["Config"] or {})

    def free_bytes(self) -> int | None:
        if self._engine.is_local and self._client.info["Name"] == socket.gethostname():  # and not in a virtual machine
            with contextlib.suppress(OSError):
                return shutil.disk_usage(self._client.info["DockerRootDir"]).free
        for image in self.own_images()[:1]:
            spec = Spec(image.tag, entrypoint=(), purpose="measure the disk")
            with contextlib.suppress(InfraError, ValueError, IndexError), self._engine.start(spec) as container:
                return int(container.run(["df", "-Pk", "/"], timeout=60).text.split()[-3]) * 1024
        return None

    def own_images(self, inputs: str | None = None) -> list[OwnImage]:
        label = f"{ownership.INPUTS}={inputs}" if inputs else ownership.INPUTS
        listed = self._client.ask("list images", lambda: self._api.images(filters={"label": label}))
        newest_first = sorted(listed, key=lambda item: -item["Created"])
        tagged = ((tag, item) for item in newest_first for tag in _tags(item))
        return [OwnImage(tag, item["Size"]) for tag, item in tagged if ownership.is_own_image(tag, item["Labels"])]

    def name(self, image: str, tag: str) -> None:
        self._client.ask(f"name an image {tag}", lambda: self._api.tag(image, *tag.rsplit(":", 1)))

    def obstacle(self, tag: str) -> str | None:
        found = self._client.inspect_image(tag)
        if not ownership.is_own_image(tag, labels := (found.get("Config") or {}).get("Labels") or {}):
            return "it is not ours"
        works = self._client.patiently(lambda: reaper.find_work(self._api))
        if work := [one.name for one in works if one.labels.get(ownership.INPUTS) == labels[ownership.INPUTS]]:
            return f"the unscored work in {work[0]} lies on it"
        if self._client.ask("list containers", lambda: self._api.containers(all=True, filters={"ancestor": tag})):
            return "a container uses it"
        return None

    def discard(self, tag: str) -> bool:
        if not (found := self._client.inspect_image(tag)):
            return False
        if reason := self.obstacle(tag):
            raise ImageKept(reason)
        if _tags(found) != [tag]:
            self._engine.remove("image", tag)
            return True
        with _pruning_build_cache(self._client, found["Id"]):
            # A pulled image also lives on under its digest.
            for name in (tag, *(found.get("RepoDigests") or ())):
                self._engine.remove("image", name)
        return True

    def published(self, reference: str) -> str | None:
        from docker.errors import APIError

        def look_up() -> str | None:
            try:
                digest = self._api.inspect_distribution(reference)["Descriptor"]["digest"]
            except APIError as problem:
                if ABSENT.search(said := str(problem.explanation or problem)) and not REFUSED.search(said):
                    return None
                raise _registry_error("ask", reference, said) from None
            return f"{reference.rpartition(':')[0]}@{digest}"

        _check_credentials(self._api, reference)
        return self._client.ask(f"look for {reference}", look_up)

    def push(self, image: str, reference: str) -> None:
        def send() -> None:
            self._engine.say(f"Pushing {reference}")
            with showing_progress(self._engine.say, lambda seconds: f"Pushing {reference}, {seconds:.0f} s"):
                for event in self._api.push(reference, stream=True, decode=True):
                    if said := _error_in(event):
                        raise _registry_error("push to", reference, said)

        # Docker's own registry fails some pushes if two bring the same layer to one repository at once.
        repository = reference.rpartition(":")[0]
        with file_lock(cache_file(repository, ".push.lock"), f"push to {repository}", self._engine.say):
            self.name(image, reference)
            try:
                self._client.ask(f"push {reference}", send)
            finally:
                self._engine.remove("image", reference)


def _tags(image: Mapping[str, Any]) -> list[str]:
    return [tag for tag in image.get("RepoTags") or () if "@" not in tag]


def _check_credentials(api: Any, reference: str) -> None:
    """Read the registry's credentials now, or a missing credential helper would look like an engine outage."""
    from docker import auth
    from docker.credentials.errors import StoreError
    from docker.errors import DockerException

    try:
        auth.get_config_header(api, reference.partition("/")[0])
    except (DockerException, StoreError) as problem:
        raise InfraError(
            f"Cannot read Docker's credentials: {one_line(str(problem))}. Check its config.json."
        ) from None


def _registry_error(verb: str, reference: str, said: str) -> InfraError:
    cause = f"Docker could not {verb} {reference.rpartition(':')[0]}: {one_line(said).rstrip('.')}."
    if REFUSED.search(said):
        return RegistryDenied(
            f"{cause} Run `docker login {reference.partition('/')[0]}`, and check the repository's name."
        )
    return InfraError(f"{cause} Check that the engine can reach the registry.")


def pull(api: Any, image: str, say: Say) -> None:
    layers: dict[str, tuple[int, int]] = {}

    def status(seconds: float) -> str:
        sizes = list(layers.values())
        done, total = sum(size[0] for size in sizes), sum(size[1] for size in sizes)
        return f"Pulling {image}: {done / 1e6:,.0f} of {total / 1e6:,.0f} MB" + (
            ", unpacking" if 0 < total == done else ""
        )

    say(f"Pulling {image}")
    with showing_progress(say, status):
        for event in api.pull(image, stream=True, decode=True):
            if "error" in event or "errorDetail" in event:
                raise InfraError(f"Docker could not pull {image}: {one_line(_error_in(event))}")
            layer, detail = event.get("id", ""), event.get("progressDetail") or {}
            if event.get("status") == "Downloading":
                layers[layer] = (detail.get("current", 0), detail.get("total", 0))
            elif event.get("status") == "Download complete" and layer in layers:
                layers[layer] = (layers[layer][1], layers[layer][1])
    say(f"Pulled {image}")


def _error_in(event: Mapping[str, Any]) -> str:
    return str(event.get("errorDetail", {}).get("message") or event.get("error") or "")


@contextlib.contextmanager
def _pruning_build_cache(client: EngineClient, image: str) -> Iterator[None]:
    """After the block has removed `image`, drop its layers from BuildKit's cache, or no disk space would be freed.

    A cache record belongs to it if it was made in the same second as one of its layers, and no other image has it.
    """
    api = client.api

    def call(method: str, path: str, **params: str) -> Any:
        def send() -> Any:
            url = f"{api.base_url}/v{api.api_version}/{path}"
            return api._result(api.request(method, url, params=params, timeout=api.timeout), json=True)

        return client.ask("clear an image from its build cache", send)

    def records(*, shared: bool) -> list[dict[str, Any]]:
        listed = call("GET", "system/df", type="build-cache").get("BuildCache") or ()
        return [record for record in listed if record["Shared"] == shared and _second(record) in seconds]

    if tuple(map(int, api.api_version.split("."))) < _FIRST_API:
        yield
        return
    seconds = {layer["Created"] for layer in client.ask("list an image's layers", lambda: api.history(image))}
    held = {record["ID"] for record in records(shared=True)}
    yield
    # A record cannot go before those that were made on top of it.
    for record in sorted(records(shared=False) if held else (), key=_made, reverse=True):
        if record["ID"] in held:
            call("POST", "build/prune", filters=json.dumps({"id": [record["ID"]]}))


def _made(record: dict[str, Any]) -> datetime:
    return datetime.fromisoformat(record["CreatedAt"])


def _second(record: dict[str, Any]) -> int:
    return int(_made(record).timestamp())
