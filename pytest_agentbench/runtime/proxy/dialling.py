"""Connecting to an outside host, directly or through the proxy that this machine uses."""

import base64
import contextlib
import ipaddress
import socket
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

from pytest_agentbench.core.http import is_loopback
from pytest_agentbench.runtime.proxy.address import Address

CONNECT_SECONDS = 20
MAX_HEAD_BYTES = 1 << 16


def is_public(number: str) -> bool:
    address = ipaddress.ip_address(number.partition("%")[0])
    return (getattr(address, "ipv4_mapped", None) or address).is_global and not address.is_multicast


def first_to_answer(numbers: list[str], port: int) -> socket.socket:
    """Connect by number, since the name could resolve to another address the second time."""
    for number in numbers[:-1]:
        with contextlib.suppress(OSError):
            return socket.create_connection((number, port), CONNECT_SECONDS)
    return socket.create_connection((numbers[-1], port), CONNECT_SECONDS)


def outer_proxy(address: Address, scheme: str) -> SplitResult | None:
    """The proxy that this machine's variables name for the address."""
    url = getproxies().get(scheme) or getproxies().get("all")
    if not url or is_loopback(f"//{address}") or proxy_bypass(address.host):
        return None
    return urlsplit(url if "//" in url else f"http://{url}")


def through(outer: SplitResult, address: Address, scheme: str) -> socket.socket:
    with contextlib.ExitStack() as on_failure:
        far = on_failure.enter_context(socket.create_connection((outer.hostname, outer.port or 80), CONNECT_SECONDS))
        if scheme == "https":
            target, answer = f"{Address(address.host, None)}:{address.port}", b""
            far.sendall(head("CONNECT", target, {"host": target} | credentials(outer)))
            while b"\r\n\r\n" not in answer and len(answer) < MAX_HEAD_BYTES and (data := far.recv(MAX_HEAD_BYTES)):
                answer += data
            if answer.split()[1:2] != [b"200"]:
                raise ConnectionRefusedError
        on_failure.pop_all()
    return far


def credentials(outer: SplitResult) -> dict[str, str]:
    pair = f"{unquote(outer.username or '')}:{unquote(outer.password or '')}".encode()
    return {"proxy-authorization": f"Basic {base64.b64encode(pair).decode()}"} if outer.username else {}


def head(method: str, target: str, headers: dict[str, str]) -> bytes:
    lines = [f"{method} {target} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items()), "", ""]
    return "\r\n".join(lines).encode("latin-1")
