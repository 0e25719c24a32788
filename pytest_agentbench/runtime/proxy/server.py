"""A web proxy for a container that has no network. It reaches the allowed hosts alone, and keeps a log of hosts."""

import contextlib
import ipaddress
import socket
import ssl
import threading
from collections import Counter
from collections.abc import Collection
from urllib.parse import urlsplit

from pytest_agentbench.core.http import Client, Incoming, Peer
from pytest_agentbench.runtime.proxy import dialling
from pytest_agentbench.runtime.proxy.address import PORTS, Address
from pytest_agentbench.runtime.proxy.downloads import UNREACHABLE, Downloads, Outcome

MAX_LOGGED_HOSTS = 200
_IDLE_SECONDS = 600
_BLOCK = 1 << 18
_NOT_PASSED_ON = ("connection", "content-length", "host", "keep-alive", "proxy-", "transfer-encoding", "upgrade")


class _Refused(Exception):
    pass


class Proxy:
    """`trusted` hosts are the user's choice, and may be on a private network. `public` ones may not.

    `downloads` are some files of a host that is in neither list.
    """

    def __init__(
        self, trusted: Collection[Address], public: Collection[Address], downloads: Downloads | None = None
    ) -> None:
        self.log: dict[str, Counter[Outcome]] = {}  # connections by host
        self._trusted, self._public, self._downloads = trusted, public, downloads
        self._lock = threading.Lock()

    def serve(self, peer: Peer) -> None:
        """Serve one request: CONNECT for TLS, or GET or HEAD for a plain URL."""
        client = Client(peer, limit=0)
        if not (request := next(client.requests(), None)):
            return None
        try:
            address = Address.parse(request.target)
        except ValueError:
            return client.answer(400, {}, b"This is a proxy. Ask it for a whole URL.\n")
        address = Address(address.host, address.port or PORTS["http"])
        files = self._downloads
        if files and request.method == "CONNECT" and address == files.address and not self._allows(address):
            return self._note(address, files.serve(client))
        try:
            (self._tunnel if request.method == "CONNECT" else self._fetch)(client, request, address)
        except _Refused:
            self._note(address, "refused")
            client.answer(403, {}, b"Only package hosts can be reached from here.\n")
        except (OSError, UnicodeError):
            self._note(address, "failed")
            client.answer(UNREACHABLE, {}, b"The host cannot be reached.\n")

    def forward(self, address: Address, peer: Peer) -> None:
        """Join a connection to one trusted address, for clients that use no proxy for it."""
        try:
            far = socket.create_connection((address.host, address.port or 0), dialling.CONNECT_SECONDS)
        except OSError:
            self._note(address, "failed")
        else:
            with far:
                self._join(address, peer, far, b"")

    def _tunnel(self, client: Client, request: Incoming, address: Address) -> None:
        with self._connect(address, "https") as far:
            greeting, name = _read_greeting(client.take_over(), client.peer)
            # Hosts share addresses, and the name in the greeting decides which of them answers.
            if (name or "").lower() != ("" if _is_a_number(address.host) else address.host):
                raise _Refused
            self._join(address, client.peer, far, greeting)

    def _fetch(self, client: Client, request: Incoming, address: Address) -> None:
        url = urlsplit(request.target)
        if request.method not in ("GET", "HEAD") or url.scheme != "http":
            raise _Refused
        headers = {name: value for name, value in request.headers.items() if not name.startswith(_NOT_PASSED_ON)}
        headers |= {"host": str(address), "connection": "close"}
        target = (url.path or "/") + f"?{url.query}" * bool(url.query)
        if outer := dialling.outer_proxy(address, "http"):
            target, headers = f"http://{address}{target}", headers | dialling.credentials(outer)
        with self._connect(address, "http") as far:
            self._join(address, client.peer, far, dialling.head(request.method, target, headers), is_one_way=True)

    def _allows(self, address: Address) -> bool:
        return any(allowed.covers(address) for allowed in (*self._trusted, *self._public))

    def _connect(self, address: Address, scheme: str) -> socket.socket:
        if not self._allows(address):
            raise _Refused
        is_trusted = any(allowed.covers(address) for allowed in self._trusted)
        outer = dialling.outer_proxy(address, scheme)
        found: list[str] = []
        with contextlib.suppress(*[socket.gaierror] * bool(outer)):  # behind a proxy, outside names may not resolve
            found = [str(one[4][0]) for one in socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)]
        if not (is_trusted or all(map(dialling.is_public, found))):
            raise _Refused
        return dialling.through(outer, address, scheme) if outer else dialling.first_to_answer(found, address.port or 0)

    def _join(self, address: Address, peer: Peer, far: socket.socket, first: bytes, is_one_way: bool = False) -> None:
        def upload() -> None:
            with contextlib.suppress(OSError):
                while data := peer.receive():
                    far.sendall(b"" if is_one_way else data)
                far.shutdown(socket.SHUT_WR)

        self._note(address, "reached")
        with contextlib.suppress(OSError):
            far.settimeout(_IDLE_SECONDS)
            far.sendall(first)
            threading.Thread(target=upload, daemon=True).start()
            while data := far.recv(_BLOCK):
                peer.send(data)

    def _note(self, address: Address, outcome: Outcome) -> None:
        with self._lock:
            name = str(address)[:260]
            has_room = name in self.log or len(self.log) < MAX_LOGGED_HOSTS or outcome == "reached"
            self.log.setdefault(name if has_room else "others", Counter())[outcome] += 1


def _is_a_number(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return bool(ipaddress.ip_address(host))
    return False


def _read_greeting(received: bytes, peer: Peer) -> tuple[bytes, str | None]:
    """Read a TLS client's first message, and find the server's name in it."""
    names: list[str | None] = []
    context, incoming = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.MemoryBIO()
    context.sni_callback = lambda _, name, __: names.append(name)
    reader, data = context.wrap_bio(incoming, ssl.MemoryBIO(), server_side=True), received
    while len(received) < dialling.MAX_HEAD_BYTES:
        incoming.write(data)
        try:
            reader.do_handshake()
        except ssl.SSLWantReadError:
            if not names and (data := peer.receive()):
                received += data
                continue
        except ssl.SSLError:
            pass  # with no certificate, it can get no further than the name
        break
    if not names:
        raise _Refused
    return received, names[0]
