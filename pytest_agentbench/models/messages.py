"""A conversation in terms that all protocols share, and helpers for reading replies."""

import contextlib
import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any
from uuid import uuid4

import pybase64

from pytest_agentbench.core import pictures
from pytest_agentbench.core.records import Usage

Json = dict[str, Any]

FILTERED = re.compile(r"content.?filter|refusal|safety|sensitive|prohibited|blocklist|guardrail|recitation", re.I)
UNPARSED = "unparsed_by_server"  # the stop reason of a reply that the server could not parse, and its flag
TINY_QUESTION = "Reply with the word ok."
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
            return pictures.read_header(self.data).size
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
        """The name in a form that can be sent back, since servers refuse a long name or unusual characters."""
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


def has_image(messages: Sequence[Message]) -> bool:
    return any(isinstance(part, Image) for one in messages if not isinstance(one, Reply) for part in one.parts)


def tiny_question(with_image: bool) -> User:
    """The whole conversation of a probe."""
    return User(TINY_QUESTION, small_picture()) if with_image else User(TINY_QUESTION)


@cache
def small_picture(colour: str = "gray", side: int = 64) -> Image:
    return Image(pictures.encode(pictures.filled((side, side), colour), "PNG"))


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
    """Replace each lone surrogate in JSON text. Models write them, and servers cannot encode them."""
    if "\\ud" not in text and "\\uD" not in text:
        return text
    return _ESCAPE.sub(lambda found: r"\ufffd" if found[1] else found[0], text)


# The marks around thinking, where a model's thinking and its answer come as one text.
_NAME = r"(?:\w{1,20}[_:])?(?:think\w{0,50}|thoughts?|reasoning|scratchpad|analysis|reflection)"
_OPENING = (
    rf"[<◁]\|?{_NAME}\|?[>▷]|\[THINK\]|<\|(?:begin_of_thought|start_thinking|inner_prefix)\|>|<\|channel>thought"
    r"|<\|channel\|>analysis|<details type=\"reasoning\"[^<>]{0,200}>|^```think(?:ing)?[ \t\r]*+$"
)
_CLOSING = (
    rf"[<◁]\|?/{_NAME}\|?[>▷]|\[/THINK\]|<\|(?:end_of_thought|end_thinking|inner_suffix)\|>|<channel\|>"
    r"|<\|channel\|>final<\|message\|>|\[BEGIN FINAL RESPONSE\]"
)
# In a whole command or call, a mark is text to type or search for. Each pattern gives up at the next opener.
_QUOTED = (
    r"^```(?:bash|sh)[ \t\r]*+\n(?:(?!```)[^\n]*+\n)*+```[ \t\r]*+$"
    r"|<tool_call>\s*+\{(?:(?!</?tool_call>)[\s\S])*+</tool_call>"
)
_OUTSIDE = re.compile(rf"(?P<opening>{_OPENING})|(?P<closing>{_CLOSING})|{_QUOTED}", re.IGNORECASE | re.MULTILINE)
_INSIDE = re.compile(_CLOSING, re.IGNORECASE)
_OWN_CLOSING = {"<de": re.compile("</details>"), "```": re.compile(r"^```[ \t\r]*+$", re.MULTILINE)}


def split_thinking(text: str) -> tuple[str, str]:
    """Split a text into its answer and its thinking. A span that is never closed runs to the end.

    Some chat templates open the span in the prompt, so all that comes before a lone closing mark is thinking too.
    """
    answer: list[str] = []
    thinking: list[str] = []
    start = position = 0
    while mark := _OUTSIDE.search(text, position):
        position = mark.end()
        if mark["opening"]:
            closing = _OWN_CLOSING.get(mark[0][:3], _INSIDE).search(text, position)
            answer.append(text[start : mark.start()])
            thinking.append(text[position : closing.start() if closing else None])
            start = position = closing.end() if closing else len(text)
        elif mark["closing"]:
            thinking += [*answer, text[start : mark.start()]]
            answer, start = [], position
    return "\n".join(filter(None, [*answer, text[start:]])), "\n".join(thinking)
