"""A command's connection to the engine, which one thread reads while another writes. The SDK has no such thing."""

import contextlib
import http.client
import io
import math
import select
import socket
import ssl
import struct
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from pytest_agentbench.core.text import one_line
from pytest_agentbench.runtime.containers.failures import EngineError

_FRAME_HEADER = struct.Struct(">BxxxL")
_BLOCK = 1 << 16
_START = '{"Detach":false,"Tty":false}'


class Wire(io.RawIOBase):
    """A `Stream`. The socket never blocks, so that TLS's state is used by one thread at a time."""

    def __init__(self, connection: socket.socket, exit_code: Callable[[], int | None]) -> None:
        self.exit_code = exit_code
        self._socket, self._turn, self._reader = connection, threading.Lock(), io.BufferedReader(self, _BLOCK)
        self._deadline = math.inf
        connection.setblocking(False)

    def start(self, path: str, timeout: float) -> None:
        """Ask the engine to start the command at `path`, and to hand this connection over to it."""
        headers = f"Host: docker\r\nConnection: Upgrade\r\nUpgrade: tcp\r\nContent-Length: {len(_START)}"
        self._deadline = time.monotonic() + timeout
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
        shut_down(self._socket, socket.SHUT_WR)

    def hang_up(self) -> None:
        shut_down(self._socket)
        with self._turn:
            self._socket.close()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._when_ready(partial(self._socket.recv_into, buffer), select.POLLIN)

    def _when_ready(self, transfer: Callable[[], int], event: int) -> int:
        while time.monotonic() < self._deadline:
            with self._turn:
                with contextlib.suppress(BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
                    return transfer()
                (waiting := select.poll()).register(self._socket, event)
            waiting.poll(1000)
        raise TimeoutError("it did not answer")


def shut_down(connection: socket.socket, how: int = socket.SHUT_RDWR) -> None:
    """Shut a socket down, which wakes a thread that reads it. TLS's own `shutdown` would stop it decrypting."""
    with contextlib.suppress(OSError):
        socket.socket.shutdown(connection, how)
