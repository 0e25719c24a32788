"""A Docker container as a `Sandbox`, and the two-way connection to each command in it."""

import contextlib
import http.client
import io
import math
import select
import socket
import ssl
import struct
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import IO, Any, TypeVar
from uuid import uuid4

from pytest_agentbench.core.clock import now
from pytest_agentbench.core.errors import InfraError
from pytest_agentbench.core.text import one_line
from pytest_agentbench.runtime.containers.backends.docker.client import EngineClient, docker_errors_explained, inspected
from pytest_agentbench.runtime.containers.backends.docker.reaper import WORK_IMAGES
from pytest_agentbench.runtime.containers.faults import ContainerGone, EngineError, OutOfMemory
from pytest_agentbench.runtime.containers.images import variables_of
from pytest_agentbench.runtime.containers.process import NOT_STARTED, TEXT_LIMIT, HeadAndTail, Stream
from pytest_agentbench.runtime.containers.sandbox import Sandbox

T = TypeVar("T")

_NOT_FOUND = 404
_FRAME_HEADER = struct.Struct(">BxxxL")
_BLOCK = 1 << 16
_START = '{"Detach":false,"Tty":false}'


class Container(Sandbox):
    """A container that `Engine.start` has made."""

    def __init__(self, client: EngineClient, identity: str, name: str) -> None:
        self._client, self.api, self.id, self.name = client, client.api, identity, name

    def exec(
        self, words: Sequence[str], *, user: str = "", env: Mapping[str, str] | None = None, stdin: bool = False
    ) -> Stream:
        was_tried = False

        def attach() -> ExecStream:
            """Start the command, unless an earlier try did so and lost its connection. Then nothing can be read."""
            nonlocal was_tried
            stream = ExecStream(self._client.address.dial(), exit_code)
            is_retry, was_tried = was_tried, True
            if is_retry and ((state := self.api.exec_inspect(execution))["Running"] or state["Pid"]):
                stream.hang_up()
            else:
                stream.start(f"/v{self.api.api_version}/exec/{execution}/start", self.api.timeout)
            return stream

        def exit_code() -> int | None:
            state = self._ask("learn how a command ended", lambda: self.api.exec_inspect(execution))
            if state["Running"] or state["ExitCode"] is None:
                return None
            return int(state["ExitCode"]) if state["Pid"] else NOT_STARTED

        request = {"stdin": stdin, "user": user, "environment": dict(env or {}), "workdir": "/"}
        execution = self._ask("run a command", lambda: self.api.exec_create(self.id, list(words), **request))["Id"]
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
        return self._client.patiently(work)

    @property
    def outages(self) -> int:  # type: ignore[override]
        return self._client.outages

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
        """How each path differs from the image's. Files in volumes are left out."""
        listed = self._ask("list a container's changed files", lambda: self.api.diff(self.id))
        return {entry["Path"]: ("changed", "added", "removed")[entry["Kind"]] for entry in listed or ()}

    @property
    def path_variable(self) -> str:  # type: ignore[override]
        return variables_of(self._inspect().get("Config", {})).get("PATH", Sandbox.path_variable)

    def stop(self) -> None:
        self._client.ask("stop a container", lambda: self.api.stop(self.id, timeout=0))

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
        """Like `EngineClient.ask`, but raises `ContainerGone` if the engine refuses because the container stopped."""
        try:
            return self._client.ask(what, request)
        except InfraError:
            self.require_alive()
            raise

    def _inspect(self) -> dict[str, Any]:
        return self._client.ask("inspect a container", lambda: inspected(self.api.inspect_container, self.id))


class ExecStream(io.RawIOBase):
    """A `Stream` that one thread can read while another writes, which the SDK does not offer.

    The socket is non-blocking, so that a lock can keep TLS's state to one thread at a time.
    """

    def __init__(self, connection: socket.socket, exit_code: Callable[[], int | None]) -> None:
        self.exit_code = exit_code
        self._socket, self._socket_lock, self._reader = connection, threading.Lock(), io.BufferedReader(self, _BLOCK)
        self._deadline = math.inf
        connection.setblocking(False)

    def start(self, path: str, timeout: float) -> None:
        """Ask the engine to start the command at `path`, and to hand this connection over to it."""
        headers = f"Host: docker\r\nConnection: Upgrade\r\nUpgrade: tcp\r\nContent-Length: {len(_START)}"
        self._deadline = now() + timeout
        self.send(f"POST {path} HTTP/1.1\r\n{headers}\r\nContent-Type: application/json\r\n\r\n{_START}".encode())
        if not (status := self._reader.readline(_BLOCK)):
            raise ConnectionResetError("it closed the connection")
        length = http.client.parse_headers(self._reader).get("Content-Length", "0")
        if status.split()[1:2] not in ([b"101"], [b"200"]):
            said = (status + self._reader.read(int(length))).decode(errors="replace")
            raise EngineError(f"Docker could not run a command: {one_line(said)}")
        self._deadline = math.inf

    def frames(self) -> Iterator[tuple[int, bytes]]:
        with contextlib.suppress(OSError, ValueError):  # whoever reads can tell whether the output is whole
            while len(header := self._reader.read(_FRAME_HEADER.size)) == _FRAME_HEADER.size:
                stream, size = _FRAME_HEADER.unpack(header)
                yield stream, self._reader.read(size)

    def send(self, data: bytes) -> None:
        left = memoryview(data)
        while left:
            left = left[self._when_ready(partial(self._socket.send, left[:_BLOCK]), select.POLLOUT) :]

    def close_input(self) -> None:
        _shut_down(self._socket, socket.SHUT_WR)

    def hang_up(self) -> None:
        _shut_down(self._socket)
        with self._socket_lock:
            self._socket.close()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._when_ready(partial(self._socket.recv_into, buffer), select.POLLIN)

    def _when_ready(self, transfer: Callable[[], int], event: int) -> int:
        while now() < self._deadline:
            with self._socket_lock:
                with contextlib.suppress(BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
                    return transfer()
                (waiting := select.poll()).register(self._socket, event)
            waiting.poll(1000)
        raise TimeoutError("it did not answer")


def _shut_down(connection: socket.socket, how: int = socket.SHUT_RDWR) -> None:
    """Shut a socket down, which wakes a thread that reads it. TLS's own `shutdown` would stop it decrypting."""
    with contextlib.suppress(OSError):
        socket.socket.shutdown(connection, how)
