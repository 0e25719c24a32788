"""Server-sent events, and joining their pieces. Each protocol puts a stream together into its plain answer."""

import json
import re
from collections.abc import Iterator
from typing import Any

from pytest_agentbench.models.messages import Json, ToolCall

DONE: Json = {"type": "[DONE]"}
UNFINISHED = "the stream ended before the answer did"
_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:data|error|event|id|retry)?:")
_LINE = re.compile(rb"([^\r\n]*+)(?:\r\n|\n|\r|\Z)")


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
    """A text that is still arriving. Adding to a string in a dict would copy it each time."""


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
