"""HTTP plumbing: clients that keep local traffic away from proxies, and a small server for programs in containers."""

import contextlib
import functools
import ipaddress
import math
import re
import socket
import ssl
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any, Protocol
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import h11
import httpx

from pytest_agentbench.core.errors import SetupError

# A model may think for minutes in silence, which some gateways take for a dead connection.
_KEEP_ALIVE = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)]
if hasattr(socket, "TCP_KEEPIDLE"):
    _KEEP_ALIVE.append((socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60))

_SPENT_QUOTA = re.compile(r"\br=0\s*;\s*t=(\d{1,9})")
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_PART = re.compile(r"(\d{1,9}(?:\.\d{1,12})?) ?(ms|s|m|h)")
_WAIT_IN_WORDS = re.compile(
    r"(?:(?:retry|try again|resets?) (?:in|after)|wait(?: for)?|retry_?delay\W{1,6}) ?"
    r"((?:\d[\d.]{0,20} ?[smh][a-z]{0,7} ?){1,3})"
)


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback or ipaddress.ip_address(host).is_unspecified
    except ValueError:
        return host == "localhost"


def check_url(url: str) -> str:
    """Return `url`, or raise ValueError, as a validator of settings does, unless it is http(s) and has a host."""
    try:
        if urlsplit(url).port != 0 and httpx.URL(url).scheme in ("http", "https") and httpx.URL(url).host:
            return url
    except (httpx.InvalidURL, ValueError):
        pass
    raise ValueError("it must be a URL such as http://127.0.0.1:8000/v1 or https://host/path.")


def http_client(url: str, *, direct: bool = False, **options: Any) -> httpx.Client:
    """A client for `url`. It follows the proxy variables, unless `direct` or the host is this one."""
    if direct or is_loopback(url) or not getproxies() or proxy_bypass(urlsplit(url).netloc):
        is_plain = urlsplit(url).scheme == "http" and not options.get("follow_redirects")
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if is_plain else _tls()  # certificates are slow to load
        return httpx.Client(transport=httpx.HTTPTransport(verify=tls, socket_options=_KEEP_ALIVE), **options)
    try:
        return httpx.Client(verify=_tls(), **options)
    except (ImportError, ValueError) as problem:
        raise SetupError(f"The proxy variables cannot be used: {problem}") from None


def wait_asked_for(headers: Mapping[str, str], body: str = "") -> float | None:
    """The seconds after which a refusal says to try again, in any of the ways that services say it."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        with contextlib.suppress(KeyError, ValueError):
            if math.isfinite(seconds := float(headers[name]) * unit):
                return max(seconds - time.time() if seconds > 1e9 else seconds, 0.0)  # some send the time itself
    with contextlib.suppress(KeyError, ValueError, OverflowError):
        return max(parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time(), 0.0)
    if spent := _SPENT_QUOTA.findall(headers.get("ratelimit", "")):
        return max(map(float, spent))
    waits = [
        sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(span))
        for span in _WAIT_IN_WORDS.findall(body[:20_000].lower().replace("millisecond", "ms"))
    ]
    return max(waits, default=None)


@functools.cache
def _tls() -> ssl.SSLContext:
    try:
        return httpx.create_ssl_context()
    except OSError as problem:
        raise SetupError(f"Cannot load the TLS certificates: {problem}. Correct or unset SSL_CERT_FILE.") from None


class Peer(Protocol):
    """A connected client, from which bytes are received and to which they are sent."""

    @property
    def has_left(self) -> bool:
        """Whether the peer has closed the connection."""

    def receive(self) -> bytes:
        """Wait for the peer's next bytes. They are empty once it has closed the connection."""

    def send(self, data: bytes) -> None:
        """Send bytes to the peer. Raises OSError if it has gone."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Incoming:
    """A request that has been read whole."""

    method: str
    target: str
    headers: Mapping[str, str]  # by their names in lower case
    body: bytes


class Client:
    """The server's side of one HTTP connection. Anything written after the peer has gone is dropped."""

    def __init__(self, peer: Peer, limit: int) -> None:
        self.peer, self._limit = peer, limit
        self._http = h11.Connection(h11.SERVER)
        self._unsent = b""

    def requests(self) -> Iterator[Incoming]:
        """Yield each complete request, and stop after one whose response was left unfinished."""
        try:
            while isinstance(head := self._next_event(), h11.Request):
                headers = {name.decode(): value.decode("latin-1") for name, value in head.headers}
                yield Incoming(head.method.decode(), head.target.decode("latin-1"), headers, self._body())
                if self._http.states != {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}:
                    return
                self._http.start_next_cycle()
        except h11.RemoteProtocolError as problem:
            self.answer(problem.error_status_hint, {"content-type": "text/plain"}, str(problem).encode())

    def answer(self, status: int, headers: Mapping[str, str], body: bytes) -> None:
        self.begin(status, {**headers, "content-length": str(len(body))})
        self.write(body, is_last=True)

    def begin(self, status: int, headers: Mapping[str, str]) -> None:
        """Start an answer. Its head goes with the first `write`."""
        self._add(h11.Response(status_code=status, headers=list(headers.items())))

    def write(self, data: bytes, *, is_last: bool = False) -> None:
        if data:
            self._add(h11.Data(data))
        if is_last:
            self._add(h11.EndOfMessage())
        self._flush()

    def take_over(self) -> bytes:
        """Accept a CONNECT request, after which the peer is used directly. Returns what it has already sent."""
        self.begin(200, {})
        self._flush()
        return self._http.trailing_data[0]

    def _body(self) -> bytes:
        if self._http.they_are_waiting_for_100_continue:
            self._add(h11.InformationalResponse(status_code=100, headers=[]))
            self._flush()
        body = bytearray()
        while isinstance(event := self._next_event(), h11.Data):
            body += event.data
            if len(body) > self._limit:
                raise h11.RemoteProtocolError(f"The request is over the limit of {self._limit:,} bytes.", 413)
        return bytes(body)

    def _next_event(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(self.peer.receive())
        return event

    def _add(self, *events: h11.Event) -> None:
        with contextlib.suppress(h11.LocalProtocolError):  # a body for HEAD, say; the connection then ends
            for event in events:
                self._unsent += self._http.send(event) or b""

    def _flush(self) -> None:
        data, self._unsent = self._unsent, b""
        with contextlib.suppress(OSError):
            self.peer.send(data)
