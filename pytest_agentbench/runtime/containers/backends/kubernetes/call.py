"""One script in a pod, over `kubectl exec`.

The script goes in on standard input, so that no address, process list or audit log holds it. It says when it has begun
and how it has ended, since kubectl's own status does not tell a broken connection from an end.
"""

import contextlib
import os
import selectors
import subprocess
from collections.abc import Callable, Iterator
from io import FileIO
from typing import cast
from uuid import uuid4

from pytest_agentbench.core.files import write_all
from pytest_agentbench.runtime.containers.backends.kubernetes import scripts
from pytest_agentbench.runtime.containers.backends.kubernetes.kubectl import ANSWER_SECONDS, Kubectl, failure
from pytest_agentbench.runtime.containers.backends.kubernetes.manifests import MAIN
from pytest_agentbench.runtime.containers.primitives import STDERR, STDOUT
from pytest_agentbench.runtime.containers.process import KILLED, on_timeout

_BLOCK = 1 << 18
_DIGITS = 3


class Call:
    """A `Stream`. Its script must run `ready` before it reads or prints anything, and `finish STATUS` last."""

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
            raise failure("exec", first + (self._errors.read() or b"the connection closed"))

    def _read(self) -> Iterator[tuple[int, bytes]]:
        channels = {channel: UpToStatus(self._mark, self._is_two_way) for channel in (STDOUT, STDERR)}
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


class UpToStatus:
    """Parts a script's output from the mark and status that end it, however they are split on the way.

    In a two-way stream an answer may be awaited, so the first three bytes of what may be the mark are not held back.
    If it is split among those, they follow the output.
    """

    def __init__(self, mark: bytes, is_two_way: bool) -> None:
        self.status: int | None = None
        self._mark, self._least_held = mark, 4 if is_two_way else 1
        self._end, self._handed_on = b"", 0  # what is or may become the mark, and how much of that was not held back

    def take(self, new: bytes) -> bytes:
        """What can be handed on. No bytes stand for the end of the connection."""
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
