"""The one place that reaches into the SDK's responses, for what its public calls cannot do."""

import contextlib
import socket
import struct
from collections.abc import Iterator
from typing import Any

STDOUT = 1
_FRAME_HEADER = struct.Struct(">BxxxL")


class Wire:
    """The connection under a streamed response."""

    def __init__(self, response: Any) -> None:
        self._response = response
        # The SDK reads the bare socket, and so loses output that came in one piece with the HTTP headers.
        self._reader = response.raw._fp.fp
        self._socket: socket.socket = self._reader.raw._sock
        self._socket.settimeout(None)

    def frames(self) -> Iterator[tuple[int, bytes]]:
        """A command's output: the stream's number, and some of its bytes."""
        with contextlib.suppress(ConnectionResetError):  # it ended without reading all its input
            while len(header := self._reader.read(_FRAME_HEADER.size)) == _FRAME_HEADER.size:
                stream, size = _FRAME_HEADER.unpack(header)
                yield stream, self._reader.read(size)

    def send_and_finish(self, data: bytes) -> None:
        with contextlib.suppress(OSError):
            self._socket.sendall(data)
            self._socket.shutdown(socket.SHUT_WR)

    def cut(self) -> None:
        """Wake whichever thread is reading."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.cut()
        self._response.close()
