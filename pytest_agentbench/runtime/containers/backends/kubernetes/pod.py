"""A pod as a `Sandbox`."""

import contextlib
import posixpath
import re
import shlex
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from shlex import quote
from typing import IO, Any, TypeVar
from uuid import uuid4

from pytest_agentbench.core.errors import InfraError
from pytest_agentbench.core.text import one_line
from pytest_agentbench.runtime.containers import scripts as shared
from pytest_agentbench.runtime.containers.archives import blocks
from pytest_agentbench.runtime.containers.backends.kubernetes import files, scripts
from pytest_agentbench.runtime.containers.backends.kubernetes.call import Call
from pytest_agentbench.runtime.containers.backends.kubernetes.kubectl import Kubectl, Object
from pytest_agentbench.runtime.containers.backends.kubernetes.manifests import MAIN
from pytest_agentbench.runtime.containers.backends.kubernetes.ports import Forwarder
from pytest_agentbench.runtime.containers.failures import ContainerGone, EngineCut, EngineError, OutOfMemory
from pytest_agentbench.runtime.containers.images import variables_of
from pytest_agentbench.runtime.containers.output import HeadAndTail, Whole
from pytest_agentbench.runtime.containers.primitives import STDOUT, Stream
from pytest_agentbench.runtime.containers.process import KILLED, TEXT_LIMIT, on_timeout
from pytest_agentbench.runtime.containers.sandbox import DATA_LIMIT, Sandbox
from pytest_agentbench.runtime.containers.spec import Spec

T = TypeVar("T")

_CHORE_SECONDS = 900
_OUT_OF_MEMORY = (
    "ran out of memory, and its node ended all its processes, not just the largest. "
    "Give it more, or set singleProcessOOMKill in the kubelet"
)


class Pod(Sandbox):
    """The sandbox's own command is one more process in it, so that it can stop and start again with its files."""

    def __init__(self, kubectl: Kubectl, found: Object, spec: Spec, image: Mapping[str, Any]) -> None:
        self.name, self.address, self.as_found = found["metadata"]["name"], found["status"]["podIP"], found
        self.workdir = spec.workdir or image.get("WorkingDir") or "/"
        self._kubectl, self._spec, self._program = kubectl, spec, spec.program(image)
        self._user = spec.user or image.get("User") or "0"
        self._env = {"PATH": Sandbox.path_variable, "HOSTNAME": spec.hostname or self.name}
        self._env |= {**variables_of(image), **spec.env}
        self.path_variable = self._env["PATH"]
        self._patience = replace(kubectl.patience, ping=self._ping)
        self._forwarders: dict[int, Forwarder] = {}

    def exec(
        self, words: Sequence[str], *, user: str = "", env: Mapping[str, str] | None = None, stdin: bool = False
    ) -> Stream:
        def ask_status() -> int | None:
            printed = self.chore(scripts.status(note)).strip()
            return (int(printed) if printed.isdigit() else KILLED) if printed else None

        def start() -> Call:
            try:
                return Call(self._kubectl, self.name, script, ask_status, is_two_way=stdin)
            except EngineError:
                self.require_alive()
                raise

        note = f"{scripts.NOTES}/{uuid4().hex}"
        becoming = scripts.become(words, user or self._user, {**self._env, **(env or {})}, "/")
        script = scripts.command(note, becoming, stdin=stdin)
        return self.patiently(start)

    def chore(self, script: str) -> bytes:
        """What one of our own scripts prints. It must be safe to repeat, and runs even if the sandbox has stopped."""
        return self.patiently(lambda: self._run(script)[1])

    def put_tar(self, packed: bytes | Iterable[bytes], folder: str) -> None:
        with tempfile.TemporaryFile() as repacked:
            script = files.unpacking(packed, repacked, folder)
            code, _, said = self._run(script, blocks(repacked))
        if code:
            raise InfraError(f"Could not copy files into {folder} of {self.name}: {one_line(said)}")

    @contextlib.contextmanager
    def get_tar(self, path: str) -> Iterator[IO[bytes] | None]:
        folder, name = posixpath.split(path)
        exists = f"[ -e {quote(path)} ] || [ -L {quote(path)} ] || return"
        call = self._open(f"{exists}; cd {quote(folder)} && tar -cf - -- {quote(name or '.')}")
        try:
            with on_timeout(_CHORE_SECONDS, call.hang_up):
                stream = files.reader(self._printed(call, HeadAndTail(0)))
                yield stream if stream.peek() else None
        finally:
            call.hang_up()

    def launch(self) -> None:
        folders = [self.workdir, *(mount.target for mount in self._spec.mounts)]
        becoming = scripts.become(self._program or ["true"], self._user, self._env, self.workdir)
        self.chore(f"mkdir -p -- {shlex.join(folders)}; {scripts.restart(becoming)}")

    kill_all = launch

    def stop(self) -> None:
        self.chore(f"echo {KILLED} >{scripts.ENDED}; kill -KILL -1")

    def processes(self) -> str:
        return self.chore(shared.LIST).decode()

    def kill_others(self, processes: str) -> None:
        self.chore(shlex.join(["sh", "-c", shared.KILL_OTHERS, processes]))

    def changed_paths(self) -> dict[str, str] | None:
        """Volumes are left out."""
        return files.changes(self.chore(scripts.AWAIT_LISTING), self.chore(scripts.LIST_FILES))

    def why_gone(self) -> ContainerGone | None:
        try:
            ended = self.chore(scripts.HOW_IT_ENDED).strip()
        except ContainerGone as gone:
            return gone
        if not ended:
            return None
        code = int(ended) if ended.isdigit() else KILLED
        return self.ended(f"stopped with exit status {code}", code)

    def patiently(self, work: Callable[[], T]) -> T:
        try:
            return self._patience.patiently(work)
        except EngineCut as problem:  # the cluster answers, so an agent's process may be what ends our commands
            raise InfraError(f"Commands keep failing in pod {self.name}. {problem}") from None

    @property
    def outages(self) -> int:  # type: ignore[override]
        return self._patience.outages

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
            self._forwarders[inner] = Forwarder(connect, self._spec.ports[inner])
        return self._forwarders[inner].port

    def close(self) -> None:
        for forwarder in self._forwarders.values():
            forwarder.close()

    def _open(self, script: str, *, is_two_way: bool = False) -> Call:
        try:
            return Call(
                self._kubectl, self.name, f"chore() {{ {script}\n}}; ready; chore; finish $?", is_two_way=is_two_way
            )
        except EngineError:
            self._require_pod()
            raise

    def _run(self, script: str, given: Iterable[bytes] = ()) -> tuple[int | None, bytes, str]:
        call, printed, said = self._open(script), Whole("A listing of the pod", DATA_LIMIT), HeadAndTail(1000)
        try:
            with on_timeout(_CHORE_SECONDS, call.hang_up):
                with contextlib.suppress(OSError, ValueError):  # how it ended says why
                    for block in given:
                        call.send(block)
                for data in self._printed(call, said):
                    printed.add(data)
        finally:
            call.hang_up()
        return call.exit_code(), bytes(printed.data), said.text

    def _printed(self, call: Call, said: HeadAndTail) -> Iterator[bytes]:
        for channel, data in call.frames():
            if channel == STDOUT:
                yield data
            else:
                said.add(data)
        if call.exit_code() is None:
            self._require_pod()
            raise EngineCut(f"The connection to {self.name} broke.")

    def _ping(self) -> None:
        """Its node's kubelet can be away while the API server answers."""
        try:
            Call(self._kubectl, self.name, "ready").hang_up()
        except EngineCut as problem:
            self._require_pod()
            if not re.search("OCI runtime|with exit code", str(problem)):  # then the node did answer
                raise
        except EngineError:
            return

    def _require_pod(self) -> None:
        """Raise `ContainerGone` if the pod has ended, or is ending. Waiting for an answer is the caller's business."""
        if gone := ending(self.name, self._kubectl.peek("pod", self.name)):
            raise gone


def ending(name: str, found: Object) -> ContainerGone | None:
    """Only the cluster can delete, evict or lose a pod, so that is confirmed to be no fault of an agent's."""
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
