"""An attempt's model calls as its trajectory stores them: what is new in full, and what was sent before by reference.

A call's `messages` are in the form of Chat Completions, after an entry for any `tools`, and end with the reply.
`{"repeat": [back, start, stop]}` stands for that slice of the messages of the call `back` calls ago. A long text may be
`{"pieces": [...]}`, of strings and of such slices of the text `back` texts ago.
"""

import hashlib
import itertools
import json
import re
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from pytest_agentbench.files import map_leaves
from pytest_agentbench.secret import scrub

Json = dict[str, Any]

FIELD = "model_calls"  # in the `extra` of an agent's step, and of the trajectory for calls that no step follows
MAX_CHARACTERS = 1_000_000  # of one text
MAX_MESSAGES = 100_000  # of one call
LONG_TEXT = 2_000  # a shorter one is always stored whole, so that it can be read
SHORTEST_PIECE = 100
_CUT = "\n[The rest was not recorded.]"
_PIECE_ENDS = re.compile(r"(?<=\n)|(?<=[.,;] )")


class _Stretch(NamedTuple):
    start: int
    stop: int
    back: int = 0  # 0 if it is new
    origin: int = 0


class _Repeats:
    """Finds the stretches of a sequence that earlier sequences had."""

    def __init__(self) -> None:
        self._earlier: list[Sequence[Hashable]] = []
        self._places: dict[Hashable, tuple[int, int]] = {}  # each item's first place in the last sequence with it

    def add(self, items: Sequence[Hashable]) -> list[_Stretch]:
        stretches: list[_Stretch] = []
        while (start := stretches[-1].stop if stretches else 0) < len(items):
            stretches.append(self._stretch(items, start))
        self._places |= {items[place]: (len(self._earlier), place) for place in reversed(range(len(items)))}
        self._earlier.append(items)
        return stretches

    def _stretch(self, items: Sequence[Hashable], start: int) -> _Stretch:
        if items[start] not in self._places:
            return _Stretch(start, start + 1)
        number, origin = self._places[items[start]]
        earlier, length = self._earlier[number], 1
        most = min(len(items) - start, len(earlier) - origin)
        while length < most and items[start + length] == earlier[origin + length]:
            length += 1
        return _Stretch(start, start + length, len(self._earlier) - number, origin)


class ModelCalls:
    """Packs one attempt's calls, from any thread, and holds them until a step takes them."""

    def __init__(self, waiting: Iterable[Json] = ()) -> None:
        self.waiting = list(waiting)
        self._lock = threading.Lock()
        self._messages, self._texts = _Repeats(), _Repeats()
        self._numbers: dict[Hashable, int] = {}  # of messages and pieces, so that each is held once
        self._offsets: list[list[int]] = []  # of each text's pieces

    def add(self, messages: Sequence[Json], **facts: Any) -> None:
        digests = [hashlib.sha256(json.dumps(message, default=str).encode()).digest() for message in messages]
        with self._lock:
            packed: list[Json] = []
            for start, stop, back, origin in self._messages.add(self._numbered(digests)):
                repeat = {"repeat": [back, origin, origin + stop - start]}
                packed.append(repeat if back else _with_texts(map_leaves(messages[start], _storable), self._packed))
            self.waiting.append({**facts, "messages": packed})

    def take(self) -> list[Json]:
        with self._lock:
            taken, self.waiting = self.waiting, []
        return taken

    def _numbered(self, items: Iterable[Hashable]) -> list[int]:
        return [self._numbers.setdefault(item, len(self._numbers)) for item in items]

    def _packed(self, text: str) -> str | Json:
        pieces = _PIECE_ENDS.split(text) if len(text) >= LONG_TEXT else []
        self._offsets.append(offsets := [0, *itertools.accumulate(map(len, pieces))])
        packed: list[str | list[int]] = []
        done = 0
        for start, stop, back, origin in self._texts.add(self._numbered(pieces)):
            if back and (length := offsets[stop] - offsets[start]) >= SHORTEST_PIECE:
                first = self._offsets[-1 - back][origin]
                packed += [text[done : offsets[start]], [back, first, first + length]]
                done = offsets[stop]
        return {"pieces": [piece for piece in (*packed, text[done:]) if piece]} if packed else text


def _storable(value: object) -> object:
    """Mask keys now, since masking later would move the text to which slices refer."""
    if not isinstance(value, str):
        return value
    text = scrub(value)
    return text if len(text) <= MAX_CHARACTERS else text[: MAX_CHARACTERS - len(_CUT)] + _CUT


def is_cut(messages: Iterable[Json]) -> bool:
    return json.dumps(_CUT)[1:] in json.dumps(list(messages))


def _with_texts(message: Json, change: Callable[[Any], Any]) -> Json:
    content = message.get("content")
    if isinstance(content, list):
        return message | {
            "content": [part | {"text": change(part["text"])} if "text" in part else part for part in content]
        }
    return message if content is None else message | {"content": change(content)}


def stored_calls(trajectory: Json) -> Iterator[Json]:
    for holder in (*trajectory.get("steps", ()), trajectory):
        yield from (holder.get("extra") or {}).get(FIELD, ())


def calls_in(trajectory: Json) -> Iterator[Json]:
    """Each call of a stored trajectory, with its messages in full. Damage raises ValueError or LookupError."""
    calls: list[list[Json]] = []
    texts: list[str] = []

    def unpacked(text: str | Json) -> str:
        pieces = [text] if isinstance(text, str) else text["pieces"]
        parts = (piece if isinstance(piece, str) else _slice(texts, *piece) for piece in pieces)
        texts.append("".join(_within(parts, MAX_CHARACTERS)))
        return texts[-1]

    for call in stored_calls(trajectory):
        entries = call["messages"]
        parts = (_slice(calls, *one["repeat"]) if "repeat" in one else [_with_texts(one, unpacked)] for one in entries)
        calls.append(list(itertools.chain(*_within(parts, MAX_MESSAGES))))
        yield call | {"messages": calls[-1]}


def _slice(earlier: Sequence[Any], back: int, start: int, stop: int) -> Any:
    if not (0 < back <= len(earlier) and 0 <= start < stop <= len(earlier[-back])):
        raise ValueError("a model call refers to something that is not there")
    return earlier[-back][start:stop]


def _within(parts: Iterable[Any], limit: int) -> Iterator[Any]:
    for part in parts:
        if (limit := limit - len(part)) < 0:
            raise ValueError("a model call is too large")
        yield part
