"""A Docker container as a `Sandbox`."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import IO, Any, TypeVar
from uuid import uuid4

from pytest_agentbench.core.errors import InfraError
from pytest_agentbench.core.text import one_line
from pytest_agentbench.runtime.containers.backends.docker.contact import Contact
from pytest_agentbench.runtime.containers.backends.docker.errors import docker_errors_explained, inspected
from pytest_agentbench.runtime.containers.backends.docker.leftovers import WORK_IMAGES
from pytest_agentbench.runtime.containers.backends.docker.wire import Wire
from pytest_agentbench.runtime.containers.failures import ContainerGone, EngineError, OutOfMemory
from pytest_agentbench.runtime.containers.output import HeadAndTail
from pytest_agentbench.runtime.containers.primitives import NOT_STARTED, Stream
from pytest_agentbench.runtime.containers.process import TEXT_LIMIT
from pytest_agentbench.runtime.containers.sandbox import Sandbox

T = TypeVar("T")

_NOT_FOUND = 404


class Container(Sandbox):
    """A container that `Engine.start` has made."""

    def __init__(self, contact: Contact, identity: str, name: str) -> None:
        self._contact, self.api, self.id, self.name = contact, contact.api, identity, name

    def exec(
        self, words: Sequence[str], *, user: str = "", env: Mapping[str, str] | None = None, stdin: bool = False
    ) -> Stream:
        def attach() -> Wire:
            """Start the command, unless an earlier try did so and lost its connection. Then nothing can be read."""
            wires.append(wire := Wire(self._contact.address.dial(), exit_code))
            if wires[1:] and ((state := self.api.exec_inspect(execution))["Running"] or state["Pid"]):
                wire.hang_up()
            else:
                wire.start(f"/v{self.api.api_version}/exec/{execution}/start", self.api.timeout)
            return wire

        def exit_code() -> int | None:
            state = self._ask("learn how a command ended", lambda: self.api.exec_inspect(execution))
            if state["Running"] or state["ExitCode"] is None:
                return None
            return int(state["ExitCode"]) if state["Pid"] else NOT_STARTED

        request = {"stdin": stdin, "user": user, "environment": dict(env or {}), "workdir": "/"}
        execution = self._ask("run a command", lambda: self.api.exec_create(self.id, list(words), **request))["Id"]
        wires: list[Wire] = []
        return self._ask("run a command", attach)

    def put_tar(self, packed: bytes | Iterable[bytes], folder: str) -> None:
        with docker_errors_explained(f"copy files into {folder} of a container"):
            self.api.put_archive(self.id, folder, packed)

    @contextlib.contextmanager
    def get_tar(self, path: str) -> Iterator[IO[bytes] | None]:
        # The SDK's `get_archive` cannot be abandoned half way, and waits without end.
        url = f"{self.api.base_url}/v{self.api.api_version}/containers/{self.id}/archive"
        request = {"params": {"path": path}, "headers": {"Accept-Encoding": "identity"}}
        with (
            docker_errors_explained(f"copy {path} out of a container"),
            self.api.get(url, stream=True, timeout=self.api.timeout, **request) as response,
        ):
            if response.ok:
                yield response.raw
            elif not self._inspect():
                raise self.gone("was removed")
            elif response.status_code == _NOT_FOUND or "not a directory" in response.text:
                yield None
            else:
                raise EngineError(f"Docker could not copy {path} out of a container: {one_line(response.text)}")

    def kill_all(self) -> None:
        self._ask("restart a container", lambda: self.api.restart(self.id, timeout=0))

    def why_gone(self) -> ContainerGone | None:
        if (state := self._inspect().get("State")) is None:
            return ContainerGone(f"Container {self.name} was removed while in use.", confirmed=True)
        if state["Running"]:
            return None
        if state["OOMKilled"]:
            return self.ended("ran out of memory", state["ExitCode"], OutOfMemory)
        return self.ended(f"stopped with exit status {state['ExitCode']}", state["ExitCode"])

    def patiently(self, work: Callable[[], T]) -> T:
        return self._contact.patiently(work)

    @property
    def outages(self) -> int:  # type: ignore[override]
        return self._contact.outages

    @cached_property
    def workdir(self) -> str:  # type: ignore[override]
        return self._inspect().get("Config", {}).get("WorkingDir") or "/"

    def commit(self) -> str | None:
        if self._inspect().get("Mounts"):  # the files in volumes would be left out
            return None
        tag = uuid4().hex[:16]
        self._ask("save a container's files", lambda: self.api.commit(self.id, WORK_IMAGES, tag))
        return f"{WORK_IMAGES}:{tag}"

    def changed_paths(self) -> dict[str, str]:
        """Volumes are left out."""
        listed = self._ask("list a container's changed files", lambda: self.api.diff(self.id))
        return {entry["Path"]: ("changed", "added", "removed")[entry["Kind"]] for entry in listed or ()}

    @property
    def path_variable(self) -> str:  # type: ignore[override]
        given = (entry for entry in self._inspect().get("Config", {}).get("Env") or () if entry.startswith("PATH="))
        return next(given, Sandbox.path_variable).removeprefix("PATH=")

    def stop(self) -> None:
        self._contact.ask("stop a container", lambda: self.api.stop(self.id, timeout=0))

    def logs(self) -> str:
        kept = HeadAndTail(TEXT_LIMIT)
        try:
            with docker_errors_explained("read the container's log"):
                kept.add(self.api.logs(self.id))
        except InfraError as problem:
            return str(problem)
        return kept.text

    def port(self, inner: int) -> int:
        bindings = (self._inspect().get("NetworkSettings", {}).get("Ports") or {}).get(f"{inner}/tcp")
        if not bindings:
            raise self.gone(f"does not publish port {inner}")
        return int(bindings[0]["HostPort"])

    def _ask(self, what: str, request: Callable[[], T]) -> T:
        """As `Contact.ask`, but raises `ContainerGone` if that is why the engine refuses."""
        try:
            return self._contact.ask(what, request)
        except InfraError:
            self.require_alive()
            raise

    def _inspect(self) -> dict[str, Any]:
        return self._contact.ask("inspect a container", lambda: inspected(self.api.inspect_container, self.id))
