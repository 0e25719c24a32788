"""A web proxy for a container that has no network. It reaches only the allowed hosts, and logs which were asked for."""

import base64
import contextlib
import ipaddress
import re
import socket
import ssl
import threading
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

import httpx

from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.http import Client, Incoming, Peer, http_client, is_loopback

OWN_MACHINE = ("127.0.0.1", "localhost")  # clients use no proxy for these
PORTS = {"http": 80, "https": 443}
CONNECT_SECONDS = 20
MAX_HEAD_BYTES = 1 << 16
MAX_LOGGED_HOSTS = 200
# Not a 5xx, on which Gradle fails the build. Without a proxy, it goes on to the next repository if a host is gone.
UNREACHABLE = 424
_IDLE_SECONDS, _DOWNLOAD_SECONDS = 600, 60
_BLOCK = 1 << 18
_NOT_PASSED_ON = ("connection", "content-length", "host", "keep-alive", "proxy-", "transfer-encoding", "upgrade")
_FORBIDDEN = b"Only package hosts can be reached from here.\n"

Outcome = Literal["reached", "refused", "failed"]


class Address(NamedTuple):
    """A host and port, from a request or a list of allowed hosts."""

    host: str  # in a list of allowed ones, it may start with `*.`
    port: int | None  # None: those of HTTP and HTTPS

    @classmethod
    def parse(cls, text: str) -> "Address":
        """Read HOST, HOST:PORT or a URL. Raises ValueError."""
        parts = urlsplit(text.strip() if "//" in text else f"//{text.strip()}")
        if not parts.hostname:
            raise ValueError("it names no host")
        return cls(parts.hostname.removesuffix("."), parts.port)

    def covers(self, other: "Address") -> bool:
        is_the_host = other.host == self.host or (self.host.startswith("*.") and fnmatchcase(other.host, self.host))
        return is_the_host and other.port in ((self.port,) if self.port else PORTS.values())

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port in (None, *PORTS.values()) else f"{host}:{self.port}"


class _Refused(Exception):
    pass


class Proxy:
    """Serves connections to the allowed hosts.

    `trusted` hosts are the user's choice, and may be on a private network. `public` hosts must have public addresses.
    `downloads` allows some files of a host that is in neither list.
    """

    def __init__(
        self, trusted: Collection[Address], public: Collection[Address], downloads: "Downloads | None" = None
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
            client.answer(403, {}, _FORBIDDEN)
        except (OSError, UnicodeError):
            self._note(address, "failed")
            client.answer(UNREACHABLE, {}, b"The host cannot be reached.\n")

    def forward(self, address: Address, peer: Peer) -> None:
        """Join a connection to one trusted address, for clients that use no proxy for it."""
        try:
            remote = socket.create_connection((address.host, address.port or 0), CONNECT_SECONDS)
        except OSError:
            self._note(address, "failed")
        else:
            with remote:
                self._join(address, peer, remote, b"")

    def _tunnel(self, client: Client, request: Incoming, address: Address) -> None:
        with self._connect(address, "https") as remote:
            hello, name = _read_client_hello(client.take_over(), client.peer)
            # Hosts share addresses, and the server name (SNI) in the ClientHello decides which of them answers.
            if (name or "").lower() != ("" if _is_ip_address(address.host) else address.host):
                raise _Refused
            self._join(address, client.peer, remote, hello)

    def _fetch(self, client: Client, request: Incoming, address: Address) -> None:
        url = urlsplit(request.target)
        if request.method not in ("GET", "HEAD") or url.scheme != "http":
            raise _Refused
        headers = {name: value for name, value in request.headers.items() if not name.startswith(_NOT_PASSED_ON)}
        headers |= {"host": str(address), "connection": "close"}
        target = (url.path or "/") + (f"?{url.query}" if url.query else "")
        if outer := _outer_proxy(address, "http"):
            target, headers = f"http://{address}{target}", headers | _proxy_credentials(outer)
        with self._connect(address, "http") as remote:
            self._join(address, client.peer, remote, _request_head(request.method, target, headers), is_one_way=True)

    def _allows(self, address: Address) -> bool:
        return any(allowed.covers(address) for allowed in (*self._trusted, *self._public))

    def _connect(self, address: Address, scheme: str) -> socket.socket:
        if not self._allows(address):
            raise _Refused
        is_trusted = any(allowed.covers(address) for allowed in self._trusted)
        outer = _outer_proxy(address, scheme)
        try:
            found = [str(one[4][0]) for one in socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)]
        except socket.gaierror:
            if not outer:
                raise
            found = []  # behind a proxy, outside names may not resolve
        if not (is_trusted or all(map(_is_public, found))):
            raise _Refused
        return _connect_through(outer, address, scheme) if outer else _connect_to_any(found, address.port or 0)

    def _join(
        self, address: Address, peer: Peer, remote: socket.socket, first: bytes, is_one_way: bool = False
    ) -> None:
        def upload() -> None:
            with contextlib.suppress(OSError):
                while data := peer.receive():
                    remote.sendall(b"" if is_one_way else data)
                remote.shutdown(socket.SHUT_WR)

        self._note(address, "reached")
        with contextlib.suppress(OSError):
            remote.settimeout(_IDLE_SECONDS)
            remote.sendall(first)
            threading.Thread(target=upload, daemon=True).start()
            while data := remote.recv(_BLOCK):
                peer.send(data)

    def _note(self, address: Address, outcome: Outcome) -> None:
        with self._lock:
            name = str(address)[:260]
            has_room = name in self.log or len(self.log) < MAX_LOGGED_HOSTS or outcome == "reached"
            self.log.setdefault(name if has_room else "others", Counter())[outcome] += 1


def _is_ip_address(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return bool(ipaddress.ip_address(host))
    return False


def _read_client_hello(received: bytes, peer: Peer) -> tuple[bytes, str | None]:
    """Read a TLS client's first message, and find the server's name in it."""
    names: list[str | None] = []
    context, incoming = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.MemoryBIO()
    context.sni_callback = lambda _, name, __: names.append(name)
    reader, data = context.wrap_bio(incoming, ssl.MemoryBIO(), server_side=True), received
    while len(received) < MAX_HEAD_BYTES:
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


def _is_public(number: str) -> bool:
    address = ipaddress.ip_address(number.partition("%")[0])
    return (getattr(address, "ipv4_mapped", None) or address).is_global and not address.is_multicast


def _connect_to_any(numbers: list[str], port: int) -> socket.socket:
    """Connect by number, since the name could resolve to another address the second time."""
    for number in numbers[:-1]:
        with contextlib.suppress(OSError):
            return socket.create_connection((number, port), CONNECT_SECONDS)
    return socket.create_connection((numbers[-1], port), CONNECT_SECONDS)


def _outer_proxy(address: Address, scheme: str) -> SplitResult | None:
    """The proxy that this machine's variables name for the address."""
    url = getproxies().get(scheme) or getproxies().get("all")
    if not url or is_loopback(f"//{address}") or proxy_bypass(address.host):
        return None
    return urlsplit(url if "//" in url else f"http://{url}")


def _connect_through(outer: SplitResult, address: Address, scheme: str) -> socket.socket:
    with contextlib.ExitStack() as on_failure:
        remote = on_failure.enter_context(socket.create_connection((outer.hostname, outer.port or 80), CONNECT_SECONDS))
        if scheme == "https":
            target, answer = f"{Address(address.host, None)}:{address.port}", b""
            remote.sendall(_request_head("CONNECT", target, {"host": target} | _proxy_credentials(outer)))
            while b"\r\n\r\n" not in answer and len(answer) < MAX_HEAD_BYTES and (data := remote.recv(MAX_HEAD_BYTES)):
                answer += data
            if answer.split()[1:2] != [b"200"]:
                raise ConnectionRefusedError
        on_failure.pop_all()
    return remote


def _proxy_credentials(outer: SplitResult) -> dict[str, str]:
    pair = f"{unquote(outer.username or '')}:{unquote(outer.password or '')}".encode()
    return {"proxy-authorization": f"Basic {base64.b64encode(pair).decode()}"} if outer.username else {}


def _request_head(method: str, target: str, headers: dict[str, str]) -> bytes:
    lines = [f"{method} {target} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items()), "", ""]
    return "\r\n".join(lines).encode("latin-1")


@dataclass(frozen=True)
class Downloads:
    """Allows only the files whose paths match on a host that is otherwise closed.

    To see the path, the proxy ends the client's TLS itself, so the client must trust the certificate in `tls`.
    """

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
            client.answer(403, {"connection": "close"}, _FORBIDDEN)
            return "refused"
        try:
            self._fetch(client, request)
        except (httpx.HTTPError, SetupError):
            client.answer(UNREACHABLE, {"connection": "close"}, b"")  # dropped if the file has begun
            return "failed"
        return "reached"

    def _fetch(self, client: Client, request: Incoming) -> None:
        """Follow redirects here, so that the client needs no access to their hosts. Its headers are not sent on."""
        url = f"https://{self.address}{request.target}"
        with (
            http_client(url, follow_redirects=True, timeout=_DOWNLOAD_SECONDS) as http,
            http.stream(request.method, url, headers={"accept-encoding": "identity"}) as response,
        ):
            kept = {name: value for name, value in response.headers.items() if name == "content-length"}
            client.begin(response.status_code, kept | {"connection": "close"})
            for block in response.iter_raw():
                if client.peer.has_left:
                    return
                client.write(block)
            client.write(b"", is_last=True)


class _TlsPeer:
    """Wraps a peer that speaks TLS to us, so that it can be read and written as plain text."""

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
