"""A conversation, in terms that all three protocols share."""

import contextlib
import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from uuid import uuid4

import pybase64

from pytest_agentbench.core.pictures import read_header
from pytest_agentbench.core.records import Usage
from pytest_agentbench.models.thinking import split_thinking

Json = dict[str, Any]

FILTERED = re.compile(r"content.?filter|refusal|safety|sensitive|prohibited|blocklist|guardrail|recitation", re.I)
UNPARSED = "unparsed_by_server"  # the stop reason of a reply that the server could not parse, and its flag
# Servers leave these around a tool's name, from the syntax in which gpt-oss and others write a call.
_AROUND_A_NAME = re.compile(r"^functions\.|<\|.*", re.DOTALL)
_ESCAPE = re.compile(r"\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)", re.IGNORECASE)


@dataclass(frozen=True)
class Image:
    data: bytes = field(repr=False)
    media_type: str = "image/png"
    detail: str | None = None  # OpenAI's: auto, low, high or original
    is_screen: bool = False  # it is the attempt's latest screenshot, at most resized, so it need not be stored again

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.data).hexdigest()

    @cached_property
    def base64(self) -> bytes:
        return pybase64.b64encode(self.data)  # the standard library's takes longer than sending it does

    @cached_property
    def size(self) -> tuple[int, int] | None:
        with contextlib.suppress(Exception):  # a record must not lose a paid reply, whatever Pillow makes of the bytes
            return read_header(self.data).size
        return None


Part = str | Image


class User:
    def __init__(self, *parts: Part) -> None:
        self.parts = parts


class ToolResult:
    def __init__(self, call_id: str, *parts: Part, is_error: bool = False) -> None:
        self.call_id = call_id
        self.parts = parts
        self.is_error = is_error


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: Mapping[str, Any]  # a JSON schema


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: Json | None  # None if the model's arguments are not a JSON object
    source: str = ""  # the arguments as the model wrote them

    @classmethod
    def read(cls, call_id: object, name: object, arguments: object) -> "ToolCall":
        source = arguments if isinstance(arguments, str) else json.dumps(arguments or {})
        try:
            parsed = json.loads(source or "{}", parse_constant=str)
        except (ValueError, RecursionError):
            parsed = None
        identity = str(call_id or f"call_{uuid4().hex[:12]}")
        bare_name = _AROUND_A_NAME.sub("", str(name or "")).strip()
        return cls(identity, bare_name, parsed if isinstance(parsed, dict) else None, source)

    @property
    def sendable_name(self) -> str:
        """The name in a form that can be sent back. Servers refuse one that they could not have made."""
        return re.sub(r"[^A-Za-z0-9_-]", "_", self.name)[:64] or "unnamed"

    @property
    def sendable_source(self) -> str:
        """The arguments in a form that can be sent back, which is a strict JSON object."""
        if self.arguments is None or not self.source.strip():
            return "{}"
        is_strict = "NaN" not in self.source and "Infinity" not in self.source
        return whole_characters(self.source if is_strict else json.dumps(self.arguments))


@dataclass(frozen=True)
class Reply:
    """A model's turn. Put it back in the conversation unchanged, since `raw` has signatures that providers check."""

    text: str = ""
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    refusal: str = ""  # the API's own refusal field, or the server's words on why it gave no text
    stop_reason: str = ""  # as the provider names it
    truncated: bool = False  # the output limit cut it off
    id: str = ""
    raw: Any = field(default=None, repr=False)
    usage: Usage = field(default_factory=Usage)
    model: str = ""  # as the server names it

    @property
    def answer(self) -> str:
        """The text without any thinking that is marked in it."""
        return split_thinking(self.text)[0]

    @property
    def filtered(self) -> bool:
        """Whether the service's content filter stopped it."""
        return bool(FILTERED.search(self.stop_reason))


Message = User | Reply | ToolResult


@dataclass(frozen=True)
class Tokens:
    """A call's tokens as the provider counted them. `input` includes both cache counts, and `output` reasoning."""

    input: int | None = None
    output: int | None = None
    cache_read: int | None = None
    cache_write: int | None = None
    charged_usd: float | None = None


def token_count(payload: object, *path: str) -> int | None:
    for name in path:
        payload = payload.get(name) if isinstance(payload, dict) else None
    return payload if type(payload) is int and 0 <= payload < 1 << 40 else None


def text_of(content: object) -> str:
    """A string, or the text parts of a list, joined."""
    if isinstance(content, list):
        return "".join(part["text"] for part in content if isinstance(part, dict) and isinstance(part.get("text"), str))
    return content if isinstance(content, str) else ""


def whole_characters(text: str) -> str:
    """Replace each JSON escape for half a character. Models write those, and servers cannot encode them."""
    if "\\ud" not in text and "\\uD" not in text:
        return text
    return _ESCAPE.sub(lambda found: r"\ufffd" if found[1] else found[0], text)
