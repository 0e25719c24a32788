"""A few files of a host that is otherwise closed. The proxy answers the client's TLS itself, and fetches each file."""

import re
import ssl
from dataclasses import dataclass
from typing import Literal

import httpx

from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.http import Client, Incoming, Peer, http_client
from pytest_agentbench.runtime.proxy.address import Address

Outcome = Literal["reached", "refused", "failed"]

# Not a 5xx, on which Gradle fails the build. Without a proxy, it goes on to the next repository if a host is gone.
UNREACHABLE = 424
_SECONDS = 60
_BLOCK = 1 << 18


@dataclass(frozen=True)
class Downloads:
    """The files at an address whose whole paths match. The client must trust the certificate in `tls`."""

    address: Address
    paths: re.Pattern[str]
    tls: ssl.SSLContext

    def serve(self, tunnel: Client) -> Outcome:
        """Accept a CONNECT request, and answer one request inside it."""
        client = Client(_TlsPeer(tunnel.peer, self.tls, tunnel.take_over()), limit=0)
        try:
            request = next(client.requests(), None)
        except OSError:  # such as a client that does not trust the certificate
            return "refused"
        if not (request and request.method in ("GET", "HEAD") and self.paths.fullmatch(request.target)):
            client.answer(403, {"connection": "close"}, b"Only package hosts can be reached from here.\n")
            return "refused"
        try:
            self._fetch(client, request)
        except (httpx.HTTPError, SetupError):
            client.answer(UNREACHABLE, {"connection": "close"}, b"")  # dropped if the file has begun
            return "failed"
        return "reached"

    def _fetch(self, client: Client, request: Incoming) -> None:
        """Redirects are followed here, so the hosts that they lead to stay closed. The client's headers stay here."""
        url = f"https://{self.address}{request.target}"
        with (
            http_client(url, follow_redirects=True, timeout=_SECONDS, headers={"accept-encoding": "identity"}) as http,
            http.stream(request.method, url) as response,
        ):
            kept = {name: value for name, value in response.headers.items() if name == "content-length"}
            client.begin(response.status_code, kept | {"connection": "close"})
            for block in response.iter_raw():
                if client.peer.has_left:
                    return
                client.write(block)
            client.write(b"", is_last=True)


class _TlsPeer:
    """The plain text of a peer that speaks TLS to us."""

    def __init__(self, peer: Peer, context: ssl.SSLContext, received: bytes) -> None:
        self._peer, self._incoming, self._outgoing = peer, ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side=True)
        self._incoming.write(received)

    @property
    def has_left(self) -> bool:
        return self._peer.has_left

    def receive(self) -> bytes:
        while True:
            try:
                return self._tls.read(_BLOCK)  # the first reads also shake hands
            except ssl.SSLWantReadError:
                self._peer.send(self._outgoing.read())
                if not (data := self._peer.receive()):
                    return b""
                self._incoming.write(data)

    def send(self, data: bytes) -> None:
        self._tls.write(data)
        self._peer.send(self._outgoing.read())

    def close(self) -> None:
        self._peer.close()
