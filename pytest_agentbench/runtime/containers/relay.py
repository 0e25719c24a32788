"""A port on a sandbox's own 127.0.0.1 whose connections this process serves. It needs no network on either side.

relay.pl carries them over one command's input and output. Each side sends a connection's next block only once the
last has been taken, so a slow connection holds up no other, and memory stays bounded.
"""

import contextlib
import struct
import threading
from collections.abc import Callable, Iterator
from enum import IntEnum
from pathlib import Path
from typing import Self

from pytest_agentbench.core.errors import InfraError
from pytest_agentbench.core.http import Peer
from pytest_agentbench.core.text import one_line
from pytest_agentbench.runtime.containers.process import STDOUT, Stream
from pytest_agentbench.runtime.containers.sandbox import Sandbox
from pytest_agentbench.runtime.timers import on_timeout

MAX_CONNECTIONS = 128  # more wait their turn
_BLOCK = 1 << 18
_HEADER = struct.Struct(">BLL")  # kind, connection, length
_PROGRAM = Path(__file__).with_suffix(".pl")
_START_SECONDS, _RESTART_SECONDS, _QUIT_SECONDS = 60, 0.2, 5
_Kind = IntEnum("_Kind", "READY OPEN DATA TAKEN ENDED CLOSE QUIT", start=0)


class Relay:
    """Opens a port inside a container with relay.pl, and passes each connection to `serve` in a thread on the host.

    If relay.pl is killed or cut off, it is started again.
    """

    def __init__(self, sandbox: Sandbox, serve: Callable[[Peer], None], port: int = 0) -> None:
        self.port = port
        self.breaks = 0  # how often every connection was lost
        self._sandbox, self._serve = sandbox, serve
        self._closed = threading.Event()
        self._threads = threading.Semaphore(2 * MAX_CONNECTIONS)  # one may outlast its connection

    def __enter__(self) -> Self:
        self._link = self._start()
        threading.Thread(target=self._serve_and_restart, daemon=True, name="relay").start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._link.quit(_QUIT_SECONDS)

    def _start(self) -> "_Link":
        script = 'command -v perl >/dev/null || { echo "it has no perl" >&2; exit 127; }; exec perl -e "$0" "$@"'
        words = ["sh", "-c", script, _PROGRAM.read_text(), *map(str, (self.port, MAX_CONNECTIONS, _BLOCK))]
        env = {"PERL_BADLANG": "0", "PERL_UNICODE": "0", "PERLIO": ":unix", "PERL5OPT": ""}
        link = _Link(self._sandbox.exec(words, user="0", env=env, stdin=True))
        with on_timeout(_START_SECONDS, link.quit):
            first = next(link.frames, None)
        if first is None or first[0] != _Kind.READY:
            link.quit()
            cause = one_line(link.errors.decode(errors="replace")) or "its relay did not start"
            advice = "The image needs perl, which Debian's and Ubuntu's have."
            raise InfraError(f"The harness cannot open a port in the container: {cause}. {advice}", rerun=False)
        self.port = first[1]
        return link

    def _serve_and_restart(self) -> None:
        while True:
            self._link.carry(self._accept)
            self.breaks += 1
            while not self._closed.wait(_RESTART_SECONDS):
                with contextlib.suppress(InfraError):  # a container that has stopped may be revived
                    self._link = self._start()
                    break
            if self._closed.is_set():
                return self._link.quit()

    def _accept(self, channel: "_Channel") -> None:
        def serve() -> None:
            try:
                with contextlib.closing(channel), contextlib.suppress(OSError):
                    self._serve(channel)
            finally:
                self._threads.release()

        if self._threads.acquire(blocking=False):
            threading.Thread(target=serve, daemon=True, name="relayed connection").start()
        else:
            channel.close()


class _Link:
    """One run of relay.pl. An agent can tamper with it, so a frame that breaks the protocol only ends the link."""

    def __init__(self, stream: Stream) -> None:
        self.errors = b""
        self.frames = self._read_frames()
        self._stream, self._sending = stream, threading.Lock()
        self._ended = threading.Event()

    def carry(self, accept: Callable[["_Channel"], None]) -> None:
        """Hand each frame to its connection, until the link ends."""
        channels: dict[int, _Channel] = {}
        for kind, number, data in self.frames:
            if kind == _Kind.OPEN and number not in channels and len(channels) < MAX_CONNECTIONS:
                accept(channels.setdefault(number, _Channel(self, number)))
            elif number not in channels or not channels[number].take(kind, data):
                break
            if kind == _Kind.CLOSE:
                del channels[number]
        self._stream.hang_up()
        self._ended.set()
        for channel in channels.values():
            channel.take(_Kind.CLOSE, b"")

    def send(self, kind: int, number: int, data: bytes = b"") -> None:
        with self._sending, contextlib.suppress(OSError, ValueError):  # `carry` finds out that it has ended
            self._stream.send(_HEADER.pack(kind, number, len(data)) + data)

    def quit(self, patience: float = 0) -> None:
        with on_timeout(1, self._stream.hang_up):  # a relay that was stopped takes no input
            self.send(_Kind.QUIT, 0)
        self._ended.wait(patience)  # hanging up on a relay that is still writing can lose the request
        self._stream.hang_up()

    def _read_frames(self) -> Iterator[tuple[int, int, bytes]]:
        pending = bytearray()
        for channel, data in self._stream.frames():
            if channel != STDOUT:
                self.errors = (self.errors + data)[-300:]
                continue
            pending += data
            while len(pending) >= _HEADER.size:
                kind, number, size = _HEADER.unpack_from(pending)
                if size > _BLOCK:
                    return
                if len(pending) < (end := _HEADER.size + size):
                    break
                yield kind, number, bytes(pending[_HEADER.size : end])
                del pending[:end]


class _Channel:
    """One relayed connection, as a `Peer`."""

    def __init__(self, link: _Link, number: int) -> None:
        self.has_left = False
        self._link, self._number, self._changed = link, number, threading.Condition()
        self._received, self._may_send, self._is_closed = b"", True, False

    def take(self, kind: int, data: bytes) -> bool:
        """Take a frame from the container. Returns whether it kept to the protocol."""
        with self._changed:
            if data and (self._received or kind != _Kind.DATA):
                return False
            self._received += data
            self._may_send |= kind == _Kind.TAKEN
            self._is_closed |= kind == _Kind.CLOSE
            self.has_left |= kind in (_Kind.ENDED, _Kind.CLOSE)
            self._changed.notify_all()
        return True

    def receive(self) -> bytes:
        with self._changed:
            self._changed.wait_for(lambda: self._received or self.has_left)
            data, self._received = self._received, b""
        if data:
            self._link.send(_Kind.TAKEN, self._number)
        return data

    def send(self, data: bytes) -> None:
        for start in range(0, len(data), _BLOCK):
            with self._changed:
                self._changed.wait_for(lambda: self._may_send or self._is_closed)
                if self._is_closed:
                    raise BrokenPipeError
                self._may_send = False
            self._link.send(_Kind.DATA, self._number, data[start : start + _BLOCK])

    def close(self) -> None:
        self.take(_Kind.CLOSE, b"")
        self._link.send(_Kind.CLOSE, self._number)
