"""Keys, held so that they cannot be printed, and scrubbed from whatever leaves the process."""

import base64
import functools
import hashlib
import json
import os
import re
import threading
from typing import Any
from urllib.parse import quote, quote_plus, unquote, unquote_plus, urlsplit, urlunsplit

from pytest_agentbench.core.errors import InfraError

MASK = "[secret]"
# Local servers take stand-ins such as "EMPTY" or "placeholder". Masking those would garble every stored file.
SHORTEST_SCRUBBED = 8
SHORTEST_ISSUED_KEY = 20
_SHORTEST_PART = 10
_STAND_INS = frozenset({"anything", "localhost", "password", "placeholder", "required", "undefined", "whatever"})
_KEY_IN_A_PATH = re.compile(r"(?<=[^/]/)(?=[^/]*[A-Za-z0-9]{20})(?=[^/]*\d)[^/]+")
_URL = re.compile(r"""https?://[^\s"']+""")
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s@]+)@")
# These are matched against a name in the form that `_in_words` gives it.
_SECRET_NAME = re.compile(
    r"(keys?|token|secrets?|pass(word|wd|phrase)|credentials?|authorization|auth|cookie|sig|signature)\b"
    r"|\b(api|auth|access) tokens\b|\b(creds|jwt|bearer|pat)\b|(?<!\bto )\bpass\b| pwd\b"
)
_NOTHING_BUT_A_SECRET = re.compile(r"((api|access|secret) ?key|token|secret|pass(word|wd|phrase))$")
_WORD = re.compile(r"([a-z]{1,15}|[A-Z]{1,15}|([A-Z][a-z]{2,14})+)\d{0,2}|\d{1,8}[A-Za-z]{0,2}|\w{0,3}")

# Where a key stood in the unmasked data, its length, a salt and a slow hash of it.
Mask = tuple[int, int, str, str]

_known: tuple[str, ...] = ()
_remembering = threading.Lock()


class Secret:
    """A key that prints as a mask. Only `reveal` gives its value."""

    __slots__ = ("_value",)

    def __init__(self, value: str) -> None:
        self._value = value
        remember(value)

    def reveal(self) -> str:
        return self._value

    def __repr__(self) -> str:
        return MASK


def remember(value: str) -> None:
    """Mask `value` in all later output of this process, as it is and as JSON or a URL would spell it."""
    global _known
    if len(value) >= SHORTEST_SCRUBBED and value.lower() not in _STAND_INS and value not in _known:
        escaped, raw = json.dumps(value)[1:-1], value.encode(errors="replace")
        forms = {value, escaped, escaped.replace("/", r"\/"), quote(raw), quote(raw, safe=""), quote_plus(raw)}
        with _remembering:
            _known = tuple(sorted({*_known, *forms}, key=lambda form: (-len(form), form)))


@functools.lru_cache(4096)
def is_secret_name(name: str) -> bool:
    """Whether a variable, setting, header or query parameter of this name may hold a credential."""
    return bool(_SECRET_NAME.search(_in_words(name)))


def _in_words(name: str) -> str:
    """OPENROUTER_KEY_2, openrouter-key and openrouterKey all become "openrouter key"."""
    return " ".join(re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def remember_named(name: str, value: str, *, is_handed_over: bool = False) -> None:
    """Mask what a variable or setting holds, if its name is a secret's.

    Masking an ordinary value would garble results, and SORT_KEY or TOKEN_FILE only look secret. So a path, a number
    or a short word is never masked. Several words are, if the name leaves no doubt, as DB_PASSWORD does, or if the
    user has handed the variable over to a task or an agent.
    """
    value = value.strip()
    if not is_secret_name(name) or _is_ordinary(value):
        return
    is_certain = is_handed_over or _NOTHING_BUT_A_SECRET.search(_in_words(name))
    calls_itself_one = len(value) >= SHORTEST_ISSUED_KEY and is_secret_name(value) and not value.isupper()
    if is_certain or calls_itself_one:
        remember(value)
    for part in re.split(r"""[\s,;"']+""", value):  # it may be a list of keys, JSON, or "Bearer KEY"
        if _looks_issued(part):
            remember(part)


def _is_ordinary(value: str) -> bool:
    """Whether it is a short word, a number, a model's marker such as <|im_end|>, or a path."""
    if re.fullmatch(r"[A-Z]?[a-z]{0,10}|[A-Z]{1,10}|[-+]?[\d.,_]{1,19}|<\S*>", value) or os.path.lexists(value):
        return True
    is_base64 = re.fullmatch(r"(?=.*[A-Z])[A-Za-z0-9+/=]{32,}", value)  # which may start with a slash too
    return bool(re.fullmatch(r"(~|\.{0,2})/.*|[\w./-]+\.[a-z]{2,4}", value)) and not is_base64


def _looks_issued(text: str) -> bool:
    """Whether the text looks like a generated key: it has a part that is neither a word nor a small number."""
    is_words = all(map(_WORD.fullmatch, re.split(r"[\W_]+", text)))
    return text.startswith("sk-") or not (is_words or _is_ordinary(text))


def remember_keys(*named: str | None) -> None:
    """Learn which keys to mask from the environment.

    They are the values of the variables `named`, and of any with a secret's name, since a user's agent may read those
    itself.
    """
    for name, value in os.environ.items():
        if name in named:
            remember(value.strip())
        remember_named(name, value)
        for password in filter(_looks_issued, _URL_PASSWORD.findall(value)):
            remember(password)


def remember_within(value: object, path: tuple[str, ...] = ()) -> None:
    """Note the credentials in nested settings for masking: those in URLs, and under names such as `api_key`."""
    if isinstance(value, dict):
        for name, item in value.items():
            remember_within(item, (*path, *str(name).split(".")))
    elif isinstance(value, list):
        for item in value:
            remember_within(item, path)
    elif isinstance(value, str | int):
        for url in _URL.findall(str(value)):
            public_url(url)
            for key in _KEY_IN_A_PATH.findall(url.partition("?")[0]) if path[-1:] == ("base_url",) else ():
                remember(key)
        if path and _is_in_a_request(path):
            for name, inner in re.findall(r'"([^"]*)"\s*:\s*"([^"]*)"', str(value)):  # a header that holds JSON
                remember_within(inner, (*path, name))
            if _is_secret_field(path[-1].lower(), str(value)):
                _remember_header(str(value))
        elif path and not path[-1].lower().endswith("env"):  # api_key_env and the like hold a variable's name
            remember_named(path[-1], str(value))


def _is_in_a_request(path: tuple[str, ...]) -> bool:
    return any(parent.lower().endswith(("headers", "query")) for parent in path[:-1])


def _is_secret_field(name: str, value: str) -> bool:
    """Whether a header or query field holds a key, judged by its name or by a value that looks random."""
    looks_random = len(value) >= 16 and re.search(r"[A-Za-z0-9]{8}", value) and re.search(r"\d", value)
    return is_secret_name(name) or name.lower() == "code" or bool(looks_random and not re.search("version|beta", name))


def _remember_header(value: str) -> None:
    scheme, _, rest = value.strip().partition(" ")
    remember(rest.strip() if rest and scheme.isalpha() else value.strip())


def scrub(text: str) -> str:
    for value in _known:
        text = text.replace(value, MASK)
    return text


def scrub_parts(text: str) -> str:
    """Also mask what is left of an issued key that was shortened, as pytest does in a failed assertion."""
    pieces: list[str] = []
    text, end = scrub(text), 0
    for found in _parts_of(_known).finditer(text):
        pieces += [text[end : found.start()], MASK] if found.start() > end or not pieces else []
        end = found.start() + _SHORTEST_PART
    return "".join([*pieces, text[end:]])


@functools.lru_cache(1)
def _parts_of(keys: tuple[str, ...]) -> re.Pattern[str]:
    issued = (key for key in keys if len(key) >= SHORTEST_ISSUED_KEY)
    parts = {key[start : start + _SHORTEST_PART] for key in issued for start in range(len(key) - _SHORTEST_PART + 1)}
    return re.compile(f"(?={'|'.join(map(re.escape, sorted(parts)))})" if parts else "(?!)")


def scrub_bytes(data: bytes) -> bytes:
    for value in _known:
        data = data.replace(value.encode(errors="replace"), MASK.encode())
    return data


def scrub_json(text: str) -> str:
    """Mask keys in JSON. Only strings are changed, so that it stays JSON when a key is all digits."""
    if not any(value in text for value in _known):
        return text
    return json.dumps(_scrubbed(json.loads(text)), separators=(",", ":"))


def _scrubbed(value: Any) -> Any:
    if isinstance(value, dict):
        return {scrub(name): _scrubbed(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_scrubbed(item) for item in value]
    return scrub(value) if isinstance(value, str) else value


def masked(data: bytes) -> tuple[bytes, list[Mask]]:
    """Mask the keys in `data`. Returns the masked copy, and what `unmasked` needs to restore the original."""
    present = [form for value in _known if (form := value.encode(errors="replace")) in data]
    if not present:
        return data, []
    pattern, salt = re.compile(b"|".join(map(re.escape, present))), _salt()
    masks = [(found.start(), len(found[0]), salt, _slow_hash(found[0], salt)) for found in pattern.finditer(data)]
    return pattern.sub(MASK.encode(), data), masks


def unmasked(data: bytes, masks: list[Mask]) -> bytes:
    """Put back the keys that this process knows. An issued key that has been replaced since stays masked."""
    pieces, position, shift = [], 0, 0
    for offset, length, salt, wanted in masks:
        fitting = (form for value in _known if len(form := value.encode(errors="replace")) == length)
        key = next((form for form in fitting if _slow_hash(form, salt) == wanted), None)
        if key is None and length < SHORTEST_ISSUED_KEY:  # so short that it may be part of other text by chance
            message = "The stored work has a masked part that only the earlier key can restore. Resume with that key."
            raise InfraError(message, rerun=False)
        pieces += [data[position : offset - shift], key or MASK.encode()]
        position, shift = offset - shift + len(MASK), shift + length - len(MASK)
    return b"".join([*pieces, data[position:]])


@functools.cache
def _salt() -> str:
    return os.urandom(8).hex()


@functools.cache
def _slow_hash(key: bytes, salt: str) -> str:
    return hashlib.scrypt(key, salt=salt.encode(), n=2**14, r=8, p=1, dklen=8).hex()


def public_url(url: str) -> str:
    """The URL without credentials and query. The credentials are masked from now on, however they are spelt."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return url
    if parts.username is not None:
        credential = parts.password or parts.username
        pair = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
        for form in (credential, unquote(credential), base64.b64encode(pair.encode(errors="replace")).decode()):
            remember(form)
    for name, _, value in (field.partition("=") for field in parts.query.split("&")):
        if _is_secret_field(unquote(name), unquote(value)):
            for form in (value, unquote(value), unquote_plus(value)):
                remember(form)
    return urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], parts.path, "", ""))
