"""HTTP clients that keep local traffic away from proxies."""

import functools
import ipaddress
import socket
import ssl
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import httpx

from pytest_agentbench.errors import SetupError

# A model may think for minutes in silence, which some gateways take for a dead connection.
_KEEP_ALIVE = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)]
if hasattr(socket, "TCP_KEEPIDLE"):
    _KEEP_ALIVE.append((socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60))


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback or ipaddress.ip_address(host).is_unspecified
    except ValueError:
        return host == "localhost"


def check_url(url: str) -> str:
    """For settings: raises ValueError unless this is an http(s) URL with a host."""
    try:
        if urlsplit(url).port != 0 and httpx.URL(url).scheme in ("http", "https") and httpx.URL(url).host:
            return url
    except (httpx.InvalidURL, ValueError):
        pass
    raise ValueError("it must be a URL such as http://127.0.0.1:8000/v1 or https://host/path.")


def http_client(url: str, *, direct: bool = False, **options: Any) -> httpx.Client:
    """A client for `url`. It follows the proxy variables, unless `direct` or the host is this one."""
    if direct or is_loopback(url) or not getproxies() or proxy_bypass(urlsplit(url).netloc):
        return httpx.Client(transport=httpx.HTTPTransport(verify=_tls(), socket_options=_KEEP_ALIVE), **options)
    try:
        return httpx.Client(verify=_tls(), **options)
    except (ImportError, ValueError) as problem:
        raise SetupError(f"The proxy variables cannot be used: {problem}") from None


@functools.cache
def _tls() -> ssl.SSLContext:
    try:
        return httpx.create_ssl_context()
    except OSError as problem:
        raise SetupError(f"Cannot load the TLS certificates: {problem}. Correct or unset SSL_CERT_FILE.") from None
