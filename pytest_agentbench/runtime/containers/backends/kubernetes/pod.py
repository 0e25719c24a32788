"""A pod as a `Sandbox`, and the forwarding of its ports to this machine."""

import contextlib
import posixpath
import re
import shlex
import socket
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from shlex import quote
from typing import IO, Any, TypeVar
from uuid import uuid4

from pytest_agentbench.core.errors import InfraError
from pytest_agentbench.core.text import one_line
from pytest_agentbench.runtime.containers.archives import blocks
from pytest_agentbench.runtime.containers.backend import Spec
from pytest_agentbench.runtime.containers.backends.kubernetes import scripts
from pytest_agentbench.runtime.containers.backends.kubernetes.kubectl import Kubectl, ScriptStream
from pytest_agentbench.runtime.containers.backends.kubernetes.manifests import MAIN, Object
from pytest_agentbench.runtime.containers.faults import ContainerGone, EngineCut, EngineError, OutOfMemory
from pytest_agentbench.runtime.containers.images import variables_of
from pytest_agentbench.runtime.containers.process import (
    KILL_OTHERS,
    KILLED,
    LIST_PROCESSES,
    STDOUT,
    TEXT_LIMIT,
    HeadAndTail,
    LimitedBuffer,
    Stream,
)
from pytest_agentbench.runtime.containers.sandbox import DATA_LIMIT, Sandbox
from pytest_agentbench.runtime.timers import on_timeout

T = TypeVar("T")

_SCRIPT_SECONDS = 900
_BLOCK = 1 << 18
_OUT_OF_MEMORY = (
    "ran out of memory, and its node ended all its processes, not just the largest. "
    "Give it more, or set singleProcessOOMKill in the kubelet"
)


class Pod(Sandbox):
    """A pod as a `Sandbox`. Its main command is an ordinary process in it, and so can restart with the files intact."""

    def __init__(self, kubectl: Kubectl, found: Object, spec: Spec, image: Mapping[str, Any]) -> None:
        self.name, self.address, self.as_found = found["metadata"]["name"], found["status"]["podIP"], found
        self.workdir = spec.workdir or image.get("WorkingDir") or "/"
        self._kubectl, self._spec, self._program = kubectl, spec, spec.program(image)
        self._user = spec.user or image.get("User") or "0"
        self._env = {"PATH": Sandbox.path_variable, "HOSTNAME": spec.hostname or self.name}
        self._env |= {**variables_of(image), **spec.env}
        self.path_variable = self._env["PATH"]
        self._retrier = replace(kubectl.retrier, ping=self._ping)
        self._forwarders: dict[int, PortForwarder] = {}

    @property
    def shell_command(self) -> str:
        return " ".join([*self._kubectl.words, "exec -it", self.name, "-- bash"])

    def exec(
        self, words: Sequence[str], *, user: str = "", env: Mapping[str, str] | None = None, stdin: bool = False
    ) -> Stream:
        def ask_status() -> int | None:
            printed = self.run_script(scripts.status(note)).strip()
            return (int(printed) if printed.isdigit() else KILLED) if printed else None

        def start() -> ScriptStream:
            try:
                return ScriptStream(self._kubectl, self.name, script, ask_status, is_two_way=stdin)
            except EngineError:
                self.require_alive()
                raise

        note = f"{scripts.NOTES}/{uuid4().hex}"
        becoming = scripts.become(words, user or self._user, {**self._env, **(env or {})}, "/")
        script = scripts.command(note, becoming, stdin=stdin)
        return self.patiently(start)

    def run_script(self, script: str) -> bytes:
        """Run one of our own scripts, even if the sandbox has stopped, and return its stdout. It may be retried."""
        return self.patiently(lambda: self._run(script)[1])

    def put_tar(self, packed: bytes | Iterable[bytes], folder: str) -> None:
        with tempfile.TemporaryFile() as repacked:
            script = scripts.unpacking(packed, repacked, folder)
            code, _, said = self._run(script, blocks(repacked))
        if code:
            raise InfraError(f"Could not copy files into {folder} of {self.name}: {one_line(said)}")

    @contextlib.contextmanager
    def get_tar(self, path: str) -> Iterator[IO[bytes] | None]:
        folder, name = posixpath.split(path)
        exists = f"[ -e {quote(path)} ] || [ -L {quote(path)} ] || return"
        call = self._open(f"{exists}; cd {quote(folder)} && tar -cf - -- {quote(name or '.')}")
        try:
            with on_timeout(_SCRIPT_SECONDS, call.hang_up):
                stream = scripts.reader(self._printed(call, HeadAndTail(0)))
                yield stream if stream.peek() else None
        finally:
            call.hang_up()

    def launch(self) -> None:
        """End every process, and start the main command."""
        folders = [self.workdir, *(mount.target for mount in self._spec.mounts)]
        becoming = scripts.become(self._program or ["true"], self._user, self._env, self.workdir)
        self.run_script(f"mkdir -p -- {shlex.join(folders)}; {scripts.restart(becoming)}")

    kill_all = launch

    def stop(self) -> None:
        self.run_script(f"echo {KILLED} >{scripts.ENDED}; kill -KILL -1")

    def processes(self) -> str:
        return self.run_script(LIST_PROCESSES).decode()

    def kill_others(self, processes: str) -> None:
        self.run_script(shlex.join(["sh", "-c", KILL_OTHERS, processes]))

    def changed_paths(self) -> dict[str, str] | None:
        """How each path differs from the image's. Files in volumes are left out."""
        return scripts.changes(self.run_script(scripts.AWAIT_LISTING), self.run_script(scripts.LIST_FILES))

    def why_gone(self) -> ContainerGone | None:
        try:
            ended = self.run_script(scripts.HOW_IT_ENDED).strip()
        except ContainerGone as gone:
            return gone
        if not ended:
            return None
        code = int(ended) if ended.isdigit() else KILLED
        return self.ended(f"stopped with exit status {code}", code)

    def patiently(self, work: Callable[[], T]) -> T:
        try:
            return self._retrier.patiently(work)
        except EngineCut as problem:  # the cluster answers, so an agent's process may be what ends our commands
            raise InfraError(f"Commands keep failing in pod {self.name}. {problem}") from None

    @property
    def outages(self) -> int:  # type: ignore[override]
        return self._retrier.outages

    def logs(self) -> str:
        kept = HeadAndTail(TEXT_LIMIT)
        try:
            kept.add(self._kubectl.once("logs", self.name, f"--container={MAIN}"))
        except InfraError as problem:
            return str(problem)
        return kept.text

    def port(self, inner: int) -> int:
        if inner not in self._spec.ports:
            raise self.gone(f"does not publish port {inner}")
        if inner not in self._forwarders:
            connect = partial(self._open, f"nc 127.0.0.1 {inner}", is_two_way=True)
            self._forwarders[inner] = PortForwarder(connect, self._spec.ports[inner])
        return self._forwarders[inner].port

    def close(self) -> None:
        for forwarder in self._forwarders.values():
            forwarder.close()

    def _open(self, script: str, *, is_two_way: bool = False) -> ScriptStream:
        try:
            return ScriptStream(
                self._kubectl, self.name, f"chore() {{ {script}\n}}; ready; chore; finish $?", is_two_way=is_two_way
            )
        except EngineError:
            self._require_pod()
            raise

    def _run(self, script: str, given: Iterable[bytes] = ()) -> tuple[int | None, bytes, str]:
        call, printed, said = self._open(script), LimitedBuffer("A listing of the pod", DATA_LIMIT), HeadAndTail(1000)
        try:
            with on_timeout(_SCRIPT_SECONDS, call.hang_up):
                with contextlib.suppress(OSError, ValueError):  # how it ended says why
                    for block in given:
                        call.send(block)
                for data in self._printed(call, said):
                    printed.add(data)
        finally:
            call.hang_up()
        return call.exit_code(), bytes(printed.data), said.text

    def _printed(self, call: ScriptStream, said: HeadAndTail) -> Iterator[bytes]:
        for channel, data in call.frames():
            if channel == STDOUT:
                yield data
            else:
                said.add(data)
        if call.exit_code() is None:
            self._require_pod()
            raise EngineCut(f"The connection to {self.name} broke.")

    def _ping(self) -> None:
        """Check that the pod's node answers. Its kubelet can be down while the API server is up."""
        try:
            ScriptStream(self._kubectl, self.name, "ready").hang_up()
        except EngineCut as problem:
            self._require_pod()
            if not re.search("OCI runtime|with exit code", str(problem)):  # then the node did answer
                raise
        except EngineError:
            return

    def _require_pod(self) -> None:
        """Raise `ContainerGone` if the pod has ended or is ending. This does not wait for an outage to end."""
        if gone := why_ended(self.name, self._kubectl.peek("pod", self.name)):
            raise gone


def why_ended(name: str, found: Object) -> ContainerGone | None:
    """An error that says why the pod ended, or None. A deletion or an eviction is never the agent's fault."""
    status = found.get("status", {})
    disruptions = [one for one in status.get("conditions", ()) if one["type"] == "DisruptionTarget"]
    causes = [one.get("message", "") for one in disruptions if one["status"] == "True"]
    if causes or (status.get("phase") == "Failed" and status.get("reason")):
        cause = one_line(next(iter(causes), "") or status.get("message") or status.get("reason", ""))
        return ContainerGone(f"The cluster evicted pod {name}: {cause}", confirmed=True)
    if not found or found["metadata"].get("deletionTimestamp"):
        return ContainerGone(f"Pod {name} was deleted while in use.", confirmed=True)
    for container in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
        ended = container["state"].get("terminated")
        if ended and (container["name"] == MAIN or status.get("phase") == "Failed") and ended["exitCode"]:
            if ended.get("reason") == "OOMKilled":
                return OutOfMemory(f"Pod {name} {_OUT_OF_MEMORY}.", code=ended["exitCode"])
            return ContainerGone(f"Pod {name} stopped: {_described(container)}.", code=ended["exitCode"])
    return None


def _described(container: Object) -> str:
    ended = container["state"]["terminated"]
    return f"its container {container['name']} gave {ended['exitCode']} {one_line(ended.get('message', ''))}".strip()


class PortForwarder:
    """A port on this machine's 127.0.0.1 that leads to a port in a pod.

    Each connection is a command of its own. `kubectl port-forward` would end whenever the pod refused a connection.
    """

    def __init__(self, connect: Callable[[], Stream], port: int | None) -> None:
        try:
            self._listener = socket.create_server(("127.0.0.1", port or 0))
        except OSError as problem:
            raise InfraError(f"Cannot listen on port {port}: {problem.strerror}. Choose another.") from None
        self._connect, self.port = connect, int(self._listener.getsockname()[1])
        threading.Thread(target=self._accept, daemon=True, name="forwarder").start()

    def close(self) -> None:
        with self._listener, contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=self._listener.accept()[:1], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with client, contextlib.suppress(InfraError, OSError):  # the client sees a closed connection
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            stream = self._connect()
            threading.Thread(target=_feed, args=(client, stream), daemon=True).start()
            try:
                for channel, data in stream.frames():
                    if channel == STDOUT:
                        client.sendall(data)
            finally:
                stream.hang_up()
                client.shutdown(socket.SHUT_RDWR)


def _feed(client: socket.socket, stream: Stream) -> None:
    with contextlib.suppress(OSError, ValueError):
        while data := client.recv(_BLOCK):
            stream.send(data)
    stream.close_input()
