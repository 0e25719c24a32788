"""Talking to the cluster through kubectl, which knows every way of logging in: API requests, and scripts in pods."""

import contextlib
import json
import os
import re
import selectors
import shutil
import subprocess
from collections.abc import Callable, Iterator
from io import FileIO
from typing import cast
from uuid import uuid4

from pytest_agentbench.core.clock import Say
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.files import write_all
from pytest_agentbench.core.sections import SandboxOptions
from pytest_agentbench.core.text import one_line
from pytest_agentbench.runtime.containers.backends.kubernetes import scripts
from pytest_agentbench.runtime.containers.backends.kubernetes.manifests import MAIN, Object
from pytest_agentbench.runtime.containers.faults import EngineCut, EngineError, OutageRetrier
from pytest_agentbench.runtime.containers.process import KILLED, STDERR, STDOUT
from pytest_agentbench.runtime.timers import on_timeout

ANSWER_SECONDS = 60
_BLOCK = 1 << 18
_DIGITS = 3  # of an exit status
_NO_RIGHT = re.compile(r'User ".*" cannot \w+ resource')
_REFUSAL = re.compile(r"Error from server \((NotFound|Forbidden|AlreadyExists|Conflict|BadRequest)\)| is (invalid):")


class ApiRefusal(EngineError):
    """The API server understood the request and refused it. `reason` is its name for the cause, such as NotFound."""

    def __init__(self, message: str, reason: str) -> None:
        super().__init__(message)
        self.reason = reason


class Kubectl:
    """Runs kubectl, always with the context and namespace that were current when this was created."""

    def __init__(self, options: SandboxOptions, say: Say, patience: float) -> None:
        if not (program := shutil.which("kubectl")):
            raise SetupError("The sandbox kubernetes needs the kubectl command, 1.30 or later. Install it.")
        self.words = [program, *([f"--context={options.context}"] if options.context else ())]
        try:
            (context,) = json.loads(self.once("config", "view", "--minify", "--output=json"))["contexts"]
        except EngineError as problem:
            raise SetupError(f"{problem} Check KUBECONFIG and sandbox.context.") from None
        self.context = context["name"]
        self.namespace = options.namespace or context["context"].get("namespace") or "default"
        self.words[1:] = [f"--context={self.context}", f"--namespace={self.namespace}"]
        self.where = f"namespace {self.namespace} of {self.context}"
        self.retrier = OutageRetrier("cluster", lambda: self.once("get", "--raw=/readyz"), say, patience, 1.0)

    def once(self, *words: str, given: Object | None = None) -> bytes:
        """Run kubectl without retrying. Raises `ApiRefusal`, or `EngineCut` for a failure that may be temporary."""
        try:
            done = subprocess.run(
                [*self.words, *words],
                input=json.dumps(given).encode() if given else b"",
                capture_output=True,
                timeout=ANSWER_SECONDS,
                start_new_session=True,  # Ctrl-C is for the harness to act on
            )
        except subprocess.TimeoutExpired:
            raise EngineCut(f"kubectl {words[0]} got no answer in {ANSWER_SECONDS} s.") from None
        if done.returncode:
            raise _kubectl_error(words[0], done.stderr)
        return done.stdout

    def ask(self, *words: str, given: Object | None = None) -> bytes:
        """Make a request that is safe to repeat."""
        return self.retrier.patiently(lambda: self.once(*words, given=given))

    def peek(self, kind: str, name: str) -> Object:
        """Get an object without waiting for an outage to end. The result is empty if it does not exist."""
        return dict(json.loads(self.once("get", kind, name, "--ignore-not-found", "--output=json") or "{}"))

    def get(self, kind: str, name: str) -> Object:
        return self.retrier.patiently(lambda: self.peek(kind, name))

    def list(self, kind: str, *filters: str) -> list[Object]:
        return list(json.loads(self.ask("get", kind, *filters, "--output=json"))["items"])

    def create(self, wanted: Object) -> Object:
        """Create the object. If it already exists, as after a lost answer, return the existing one."""
        try:
            return dict(json.loads(self.ask("create", "--validate=false", "--output=json", "-f", "-", given=wanted)))
        except ApiRefusal:
            for found in self.list(wanted["kind"], f"--field-selector=metadata.name={wanted['metadata']['name']}"):
                return found
            raise

    def apply(self, wanted: Object, manager: str = "agentbench") -> Object:
        """Create the object, or replace the fields that `manager` gave before."""
        return self.retrier.patiently(lambda: self.apply_once(wanted, manager))

    def apply_once(self, wanted: Object, manager: str = "agentbench") -> Object:
        how = "--server-side", "--force-conflicts", "--validate=false", f"--field-manager={manager}", "--output=json"
        return dict(json.loads(self.once("apply", *how, "--filename=-", given=wanted)))


def _kubectl_error(verb: str, printed: bytes) -> EngineError:
    text = printed.decode(errors="replace")
    said = " ".join(line for line in text.splitlines() if not re.match(r"[EWI]\d{4} |Warning: ", line)) or text
    message = f"kubectl {verb} failed: {one_line(said, 600).rstrip('.')}."
    # Rights are checked before a run. An API server that has just started denies them until it has read its roles.
    found = None if _NO_RIGHT.search(said) else _REFUSAL.search(said)
    return ApiRefusal(message, found[1] or found[2]) if found else EngineCut(message)


class ScriptStream:
    """A `Stream` for one script in a pod, over `kubectl exec`.

    The script is sent on standard input, so that no URL, process list or audit log holds it. It must run `ready`
    before it reads or prints, and `finish STATUS` last: kubectl's status cannot tell a broken connection from an end.
    """

    def __init__(
        self,
        kubectl: Kubectl,
        pod: str,
        script: str,
        ask_status: Callable[[], int | None] = lambda: None,
        *,
        is_two_way: bool = False,
    ) -> None:
        mark = uuid4().hex
        self._mark, self._ask_status = b"\x01" + mark.encode(), ask_status
        self._code: int | None = None
        self._is_two_way = is_two_way
        self._is_connected = True
        say = f"printf '\\001{mark}"
        finish = f"""{say}%0{_DIGITS}d' "$1\""""
        # In braces, so that no part of a script runs unless all of it has arrived.
        whole = f"{{ PATH={scripts.PATH}; ready() {{ {say}'; }}; finish() {{ {finish}; {finish} >&2; }}\n{script}\n}}"
        sent = whole.encode(errors="surrogateescape")
        reader = [scripts.BUSYBOX, "sh", "-c", f'eval "$({scripts.BUSYBOX} head -c {len(sent)})"']
        words, pipe = [*kubectl.words, "exec", "--stdin", pod, f"--container={MAIN}", "--", *reader], subprocess.PIPE
        self._process = subprocess.Popen(words, 0, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True)
        self._input, self._output, self._errors = (
            cast(FileIO, one) for one in (self._process.stdin, self._process.stdout, self._process.stderr)
        )
        self._frames = self._read()
        try:
            with on_timeout(ANSWER_SECONDS, self._process.kill):
                self._begin(sent)
        except BaseException:
            self.hang_up()
            raise

    def send(self, data: bytes) -> None:
        write_all(self._input, data)

    def close_input(self) -> None:
        self._input.close()

    def frames(self) -> Iterator[tuple[int, bytes]]:
        return self._frames

    def exit_code(self) -> int | None:
        if self._code is None and not self._is_connected:
            self._code = self._ask_status()
        return self._code

    def hang_up(self) -> None:
        self._is_connected = False
        self._process.kill()
        self._process.wait()
        self._input.close()

    def _begin(self, script: bytes) -> None:
        with contextlib.suppress(OSError):  # what kubectl prints says why
            self.send(script)
        first = b""
        while len(first) < len(self._mark) and (more := self._output.read(len(self._mark) - len(first))):
            first += more
        if first != self._mark:
            self._input.close()
            raise _kubectl_error("exec", first + (self._errors.read() or b"the connection closed"))

    def _read(self) -> Iterator[tuple[int, bytes]]:
        channels = {channel: StatusSplitter(self._mark, self._is_two_way) for channel in (STDOUT, STDERR)}
        with self._output, self._errors, selectors.DefaultSelector() as waiting:
            waiting.register(self._output, selectors.EVENT_READ, STDOUT)
            waiting.register(self._errors, selectors.EVENT_READ, STDERR)
            while waiting.get_map():
                for key, _ in waiting.select():
                    channel, new = channels[key.data], os.read(key.fd, _BLOCK)
                    data, self._code = channel.take(new), channels[STDOUT].status
                    if channel.status is not None or not new:
                        waiting.unregister(key.fileobj)
                    if data:
                        yield key.data, data
        self._is_connected = False


class StatusSplitter:
    """Separates a script's output from the mark and exit status that end it, however the bytes are split.

    In a two-way stream the reader may be waiting for an answer, so up to three bytes that could begin the mark are
    passed on at once. If the mark is split among those bytes, they appear at the end of the output.
    """

    def __init__(self, mark: bytes, is_two_way: bool) -> None:
        self.status: int | None = None
        self._mark, self._least_held = mark, 4 if is_two_way else 1
        self._end, self._handed_on = b"", 0  # what is or may become the mark, and how much of that was not held back

    def take(self, new: bytes) -> bytes:
        """Add bytes, and return those that can be passed on. Empty bytes mean that the connection has ended."""
        seen, before = self._end + new, self._handed_on
        if (start := seen.find(self._mark)) < 0:
            start = seen.rfind(self._mark[:1], -len(self._mark))
        if start < 0 or not self._mark.startswith(seen[start : start + len(self._mark)]):
            start = len(seen)
        self._end = seen[start:]
        is_held = len(self._end) >= (self._least_held if new else len(self._mark))
        until = max(start, before) if is_held else len(seen)
        self._handed_on = until - start
        if len(status := self._end[len(self._mark) :][:_DIGITS]) == _DIGITS:
            self.status = int(status) if status.isdigit() else KILLED
        return seen[before:until]
