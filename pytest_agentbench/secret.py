"""Keys, held so that they cannot be printed, and scrubbed from whatever leaves the process."""

import json
import os
from urllib.parse import parse_qsl, unquote, urlsplit, urlunsplit

MASK = "[secret]"
# Local servers take stand-ins such as "EMPTY" or "placeholder". Masking those everywhere would alter agents' patches.
SHORTEST_SCRUBBED = 8
SHORTEST_ISSUED_KEY = 20
_STAND_INS = frozenset({"anything", "localhost", "password", "placeholder", "required", "undefined", "whatever"})
_known: tuple[str, ...] = ()


class Secret:
    __slots__ = ("_value",)

    def __init__(self, value: str) -> None:
        self._value = value
        remember(value)

    def reveal(self) -> str:
        return self._value

    def __repr__(self) -> str:
        return MASK


def remember(value: str) -> None:
    """Mask `value` in all later output of this process."""
    global _known
    if len(value) >= SHORTEST_SCRUBBED and value.lower() not in _STAND_INS:
        _known = tuple(sorted({*_known, value, json.dumps(value)[1:-1]}, key=len, reverse=True))


def remember_keys(*named: str | None) -> None:
    """Those in the variables `named`, and any provider's: a user's own agent reads its key without us."""
    for name, value in os.environ.items():
        if name in named or (name.endswith(("_API_KEY", "_AUTH_TOKEN")) and len(value) >= SHORTEST_ISSUED_KEY):
            remember(value.strip())


def scrub(text: str) -> str:
    for value in _known:
        text = text.replace(value, MASK)
    return text


def scrub_bytes(data: bytes) -> bytes:
    for value in _known:
        data = data.replace(value.encode(), MASK.encode())
    return data


def is_secret_name(name: str) -> bool:
    """Whether a variable, header or query parameter of this name is likely to hold a credential."""
    words = name.lower().replace("-", "_").split("_")
    return any(
        word.endswith(("key", "token", "secret", "password", "authorization", "auth", "cookie", "sig"))
        for word in words
    )


def public_url(url: str) -> str:
    """The URL without credentials and query, which are masked from now on."""
    parts = urlsplit(url)
    remember(parts.password or "")
    remember(unquote(parts.password or ""))
    for name, value in parse_qsl(parts.query):
        if is_secret_name(name):
            remember(value)
    return urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], parts.path, "", ""))
