"""A port of this machine's 127.0.0.1 that leads to one in a pod.

Each connection is a command of its own. `kubectl port-forward` would end whenever the pod refused one.
"""

import contextlib
import socket
import threading
from collections.abc import Callable

from pytest_agentbench.core.errors import InfraError
from pytest_agentbench.runtime.containers.primitives import STDOUT, Stream

_BLOCK = 1 << 18


class Forwarder:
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
