"""What the wire protocols share: encoding a request, parsing a stream, and reading a reply or an error."""

import json
import re
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol
from uuid import uuid4

from pytest_agentbench.core.records import Usage
from pytest_agentbench.core.text import one_line
from pytest_agentbench.models.failures import Transient, Unparsed, is_unparsed, status_within
from pytest_agentbench.models.messages import (
    UNPARSED,
    Image,
    Json,
    Message,
    Reply,
    Tokens,
    Tool,
    ToolCall,
    text_of,
    whole_characters,
)

Spend = Callable[[Tokens, bool], Usage]  # records a call's tokens, and is told whether it gave a usable reply
Failure = Callable[[int, str], Exception]  # makes the exception for an error's status and body
_UNCOUNTED = Tokens(0, 0)  # an error comes with no counts, which must not make the whole run's cost unknown
NO_ANSWER = "(no answer)"  # is sent in place of a blank reply, which servers refuse
_IMAGE_SLOT = uuid4().hex  # no text in a body contains it
DONE: Json = {"type": "[DONE]"}
UNFINISHED = "the stream ended before the answer did"
_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:data|error|event|id|retry)?:")
_LINE = re.compile(rb"([^\r\n]*+)(?:\r\n|\n|\r|\Z)")


@dataclass(frozen=True)
class Request:
    model: str
    messages: Sequence[Message]
    system: str
    tools: Sequence[Tool]
    params: Json
    stream: bool


class Reader(Protocol):
    """The functions with which a protocol's module reads responses."""

    def assemble(self, stream: Iterable[Json]) -> Json: ...
    def error(self, payload: Json) -> Any: ...
    def reply(self, payload: Json) -> Reply: ...
    def tokens(self, usage: Json) -> Tokens: ...


class Wire(Reader, Protocol):
    """A wire protocol's functions for building requests, as well as for reading responses."""

    PATH: str
    RESERVED: frozenset[str]  # request fields that the harness owns

    def body(self, request: Request) -> Json: ...


# Requests


@dataclass(frozen=True)
class DataUrl:
    """A placeholder in a request body for an image's data URL. A bare `Image` there becomes its base64."""

    image: Image


def without(fields: Mapping[str, Any], names: Container[str]) -> Json:
    return {name: value for name, value in fields.items() if name not in names}


def without_nulls(fields: Mapping[str, Any]) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def encode_body(body: Json) -> list[bytes]:
    """Encode a body as pieces of JSON. Images are spliced in, since an encoder would scan their base64 for escapes."""
    images: list[Image] = []

    def stand_in(value: object) -> str:
        if not isinstance(value, Image | DataUrl):
            raise TypeError(f"{type(value).__name__} cannot go in a model request")
        images.append(value if isinstance(value, Image) else value.image)
        return _IMAGE_SLOT if isinstance(value, Image) else f"data:{value.image.media_type};base64,{_IMAGE_SLOT}"

    first, *rest = whole_characters(json.dumps(body, default=stand_in)).encode().split(_IMAGE_SLOT.encode())
    pieces = [first]
    for image, piece in zip(images, rest, strict=True):
        pieces += (image.base64, piece)
    return pieces


# Replies


def read_reply(reader: Reader, status: int, data: bytes, spend: Spend, failure: Failure, broken: str = "") -> Reply:
    """Read the reply in a response's body, or raise the error that it holds. `broken` says why a stream ended early."""
    if not 200 <= status < 300:
        return replace(_unusable(failure(status, data.decode(errors="replace"))), usage=spend(_UNCOUNTED, True))
    return reply_in(reader, events(data) if is_stream(data) else data, spend, failure, broken)


def reply_in(reader: Reader, answer: bytes | Iterable[Json], spend: Spend, failure: Failure, broken: str = "") -> Reply:
    """Read a response with a 2xx status, given as its body or as its events."""
    counted, reply, streamed = None, None, not isinstance(answer, bytes)
    try:
        payload = json.loads(answer, parse_constant=str) if isinstance(answer, bytes) else reader.assemble(answer)
        counted, error = payload.get("usage") or payload.get("usageMetadata"), reader.error(payload)
        if isinstance(error, str):
            said, reached = one_line(error, 200), streamed or "error" not in payload
            reply = _unusable(Unparsed(said) if is_unparsed(error) else Transient(broken or said, reached=reached))
        elif error:
            reply = _unusable(failure(status_within(error), json.dumps({"error": error})))
        else:
            reply = reader.reply(payload)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        start = one_line(answer[:2000].decode(errors="replace"), 60) if isinstance(answer, bytes) else "a stream"
        raise Transient(f"the answer is not a complete reply in this protocol: {start!r}", reached=False) from None
    finally:
        if counted or reply:
            tokens = reader.tokens(counted if isinstance(counted, dict) else {})
            usage = spend(_UNCOUNTED if not counted and error else tokens, reply is not None)
    model = text_of(payload.get("model") or payload.get("modelVersion"))
    return replace(reply, usage=usage, model=one_line(model, 200))


def _unusable(problem: Exception) -> Reply:
    """Return an empty reply if the failure says that the server could not parse the model's output, or else raise it.

    The server's words do not become the reply's text, where a reader could find a point or a command in them.
    """
    if not isinstance(problem, Unparsed):
        raise problem
    return Reply(refusal=f"The server could not parse what the model wrote ({problem}).", stop_reason=UNPARSED)


# Streams of server-sent events. Each protocol assembles them into the form of its plain response.


def is_stream(data: bytes | bytearray) -> bool:
    """Whether an answer is a stream. Its content decides, since servers and proxies get the type wrong."""
    return bool(_START.match(data))


def events(data: bytes) -> Iterator[Json]:
    """The JSON of each event. One that cannot be read ends the stream, since part of the answer is missing."""
    pieces: list[bytes] = []
    is_error = False
    for found in _LINE.finditer(data.removeprefix(b"\xef\xbb\xbf") + b"\n"):
        if found[1].startswith(b"data:"):
            pieces.append(found[1][5:])
        elif found[1].startswith(b"error:"):  # llama-server's own field, until late 2025
            pieces, is_error = [found[1][6:]], True
        elif found[1].startswith(b"event:"):
            is_error = found[1][6:].strip() == b"error"
        elif not found[1] and (text := b"\n".join(pieces).strip()):
            pieces.clear()
            try:
                event = DONE if text == b"[DONE]" else json.loads(text, parse_constant=str)
            except ValueError:
                return
            yield {"type": "error", "error": event.get("error") or event} if is_error else event
            is_error = False


class Pieces(list[str]):
    """A streamed text, kept as a list of pieces, since appending to a string would copy it each time."""


def extend(target: Json, name: str, piece: str) -> None:
    if not isinstance(target.get(name), Pieces):
        target[name] = Pieces([target.get(name) or ""])
    target[name].append(piece)


def joined(value: Any) -> Any:
    if isinstance(value, Pieces):  # a character may have been cut between its two escapes
        return _whole(value).encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
    if isinstance(value, dict):
        return {name: joined(item) for name, item in value.items()}
    return [joined(item) for item in value] if isinstance(value, list) else value


def is_json_object(text: str) -> bool:
    return text.rstrip().endswith("}") and ToolCall.read("", "", text).arguments is not None


def _whole(pieces: Pieces) -> str:
    """Join a text's pieces, unless the last restates the others: some servers send all that there is so far."""
    parts = [piece for piece in pieces if piece]
    if len(parts) < 2 or is_json_object("".join(parts)):
        return "".join(parts)
    if parts[0] == "{}" and parts[1].startswith("{"):  # it only held the place of a call's arguments
        del parts[0]
    *earlier, last = parts
    is_restated = last == "".join(earlier) or all(map(last.startswith, earlier))
    is_no_accident = last.startswith("{") or len(set(parts)) > 2  # "1" and "10" are just 110
    return last if is_restated and is_no_accident else "".join(parts)
