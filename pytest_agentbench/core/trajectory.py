"""An attempt's trajectory in ATIF v1.8, the format that Harbor's tools read, with the model calls that it stores.

Of each call, what is new is stored in full, and what was sent before by reference.
A call's `messages` are in the form of Chat Completions, after an entry for any `tools`, and end with the reply.
`{"repeat": [back, start, stop]}` stands for that slice of the messages of the call `back` calls ago. A long text may be
`{"pieces": [...]}`, of strings and of such slices of the text `back` texts ago.
"""

import hashlib
import itertools
import json
import mimetypes
import re
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple, Protocol, TypedDict

from pytest_agentbench.core.files import map_leaves
from pytest_agentbench.core.records import Usage, to_json
from pytest_agentbench.core.secrets import scrub, scrub_json

Json = dict[str, Any]

FIELD = "model_calls"  # in the `extra` of an agent's step, and of the trajectory for calls that no step follows
MAX_CHARACTERS = 1_000_000  # of one text
MAX_MESSAGES = 100_000  # of one call
LONG_TEXT = 2_000  # a shorter one is always stored whole, so that it can be read
SHORTEST_PIECE = 100
MOST_LATEST_STEPS = 6  # that the live page shows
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
    """Compresses an attempt's model calls by removing repeats, and holds them until a step stores them."""

    def __init__(self, waiting: Iterable[Json] = ()) -> None:
        self.waiting = list(waiting)
        self._lock = threading.Lock()
        self._messages, self._texts = _Repeats(), _Repeats()
        self._numbers: dict[Hashable, int] = {}  # of messages and pieces, so that each is held once
        self._offsets: list[list[int]] = []  # of each text's pieces

    def add(self, messages: Sequence[Json], **facts: Any) -> None:
        texts = [json.dumps(message, default=str) for message in messages]
        digests = [hashlib.sha256(text.encode()).digest() for text in texts]
        with self._lock:
            packed: list[Json] = []
            for start, stop, back, origin in self._messages.add(self._numbered(digests)):
                if back:
                    packed.append({"repeat": [back, origin, origin + stop - start]})
                    continue
                is_storable = _storable(texts[start]) == texts[start]  # as most are, which saves a look at each value
                message = messages[start] if is_storable else map_leaves(messages[start], _storable)
                packed.append(_with_texts(message, self._packed))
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
    """Mask keys before calls are compressed, since masking later would shift the text that slices refer to."""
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


class Mark(TypedDict):
    """Something that the HTML report draws on the latest screenshot, in its pixels.

    A `target` is an outline through its points, a `click` has one point, and a `drag` has a start and an end.
    """

    kind: Literal["target", "click", "drag"]
    points: Sequence[Sequence[float]]


class Call(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def name(self) -> str: ...
    @property
    def arguments(self) -> Mapping[str, Any] | None: ...
    @property
    def source(self) -> str: ...


class Trajectory:
    """The steps of an attempt. Each save gives `write` the fields of a `Stepped` event, apart from its key."""

    def __init__(self, agent: Mapping[str, str], write: Callable[..., None] = lambda *_: None) -> None:
        self.agent = dict(agent)  # name, version and, if there is one, model_name
        self.steps: list[dict[str, Any]] = []
        self.total: Usage | None = None  # for agents that report usage only as a whole
        self.calls = ModelCalls()  # the next step of the agent's takes them
        self.screen = ""  # the path of the latest screenshot
        self.keeps_pictures: Literal["full", "previews", "none"] = "full"  # of those that the model is sent
        self.pictures_sent: dict[str, dict[str, Any]] = {}  # by their hash
        self._write = write
        self._settled = self._offset = 0  # the steps that are saved for good, and where in the file they end
        self.replies = 0  # the agent's steps
        self._recent: dict[int, str] = {}  # the last few steps as they were saved, by their place

    def system(self, text: str) -> None:
        self._add("system", message=text)

    def user(self, text: str, *images: str, marks: Sequence[Mark] = (), **extra: Any) -> None:
        """Add a step of the user's. `images` are paths: absolute, or as `Attempt.save` returned them."""
        self.screen = images[-1] if images else self.screen
        self._add("user", message=_content(text, images), extra=_present(marks=list(marks), **extra))

    def agent_step(
        self,
        text: str,
        *,
        reasoning: str = "",
        calls: Iterable[Call] = (),
        usage: Usage | None = None,
        marks: Sequence[Mark] = (),
        **extra: Any,
    ) -> None:
        calls = list(calls)
        self.replies += 1
        unreadable = {call.id: call.source for call in calls if call.arguments is None and call.source}
        tool_calls = [{"tool_call_id": c.id, "function_name": c.name, "arguments": c.arguments or {}} for c in calls]
        self._add(
            "agent",
            message=text,
            reasoning_content=reasoning or None,
            tool_calls=tool_calls,
            metrics=_metrics(usage) if usage else None,
            extra=_present(marks=list(marks), unreadable_arguments=unreadable, **{FIELD: self.calls.take()}, **extra),
        )

    def observe(self, text: str, *images: str, call_id: str | None = None) -> None:
        """Add the last step's outcome to it, such as a command's output. `call_id` must name one of its tool calls."""
        self.screen = images[-1] if images else self.screen
        results = self.steps[-1].setdefault("observation", {"results": []})["results"]
        results.append(_present(source_call_id=call_id, content=_content(text, images)))

    def first_prompt(self) -> str:
        return next((_text(step) for step in self.steps if step["source"] == "user"), "")

    def last_reply(self) -> str:
        """The text and the tool calls of the agent's last step."""
        step: dict[str, Any] = next((one for one in reversed(self.steps) if one["source"] == "agent"), {})
        calls = [f"{call['function_name']}({to_json(call['arguments'])})" for call in step.get("tool_calls", ())]
        return " ".join([_text(step), *calls])

    def state(self) -> dict[str, Any]:
        """Return the trajectory's state as JSON data, for a checkpoint. `restore` reads it back."""
        return {"agent": self.agent, "steps": self.steps, "total": self.total, FIELD: self.calls.waiting}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.agent, self.steps, self.calls = state["agent"], state["steps"], ModelCalls(state.get(FIELD, ()))
        self.total = state["total"] and Usage(**state["total"])
        self.pictures_sent = {}
        self._settled = self._offset = 0
        self.replies = sum(step["source"] == "agent" for step in self.steps)
        self.save()

    def save(self) -> None:
        """Write what is new since the last save. Call this after each step of a long attempt."""
        if self.steps:
            head = "" if self._offset else f'{{"schema_version":"ATIF-v1.8","agent":{_stored(self.agent)},"steps":['
            *settled, last = stored = list(map(_stored, self.steps[self._settled :]))  # the last may yet be observed
            self._recent = dict([*(self._recent | dict(enumerate(stored, self._settled))).items()][-MOST_LATEST_STEPS:])
            text = head + "".join(f"{step}," for step in settled)
            progress = self.replies, scrub(self.first_prompt())[:LONG_TEXT], self._latest()
            self._write(len(self.steps), self._offset, f"{text}{last}]}}".encode(), *progress)
            self._settled, self._offset = len(self.steps) - 1, self._offset + len(text)

    def save_whole(self) -> None:
        """Write the whole file again, with its totals and with any change to earlier steps."""
        self._settled = self._offset = 0
        if self.calls.waiting and not self.steps:  # ATIF needs a step
            self.agent_step("")
        if self.steps:
            document = {"schema_version": "ATIF-v1.8", "agent": self.agent, "steps": self.steps}
            ending = _present(final_metrics=self._totals(), extra=_present(**{FIELD: self.calls.waiting}))
            self._write(len(self.steps), 0, _stored(document | ending).encode(), self.replies, "", [])

    def _latest(self) -> list[str]:
        """The saved steps since the agent's last finished turn."""
        ends = [place for place in self._recent if place < len(self.steps) - 1 and "observation" in self.steps[place]]
        return [step for place, step in self._recent.items() if place > max(ends, default=-1)]

    def _totals(self) -> dict[str, Any]:
        totals = _metrics(self.total) if self.total else {}
        for step in () if self.total else self.steps:
            for name, value in step.get("metrics", {}).items():
                totals[name] = totals.get(name, 0) + value
        return {f"total_{name}": value for name, value in {**totals, "steps": len(self.steps)}.items()}

    def _add(self, source: str, **fields: Any) -> None:
        now = datetime.now(UTC).isoformat(timespec="milliseconds")
        self.steps.append(_present(step_id=len(self.steps) + 1, timestamp=now, source=source, **fields))


def _stored(value: object) -> str:
    return scrub_json(to_json(value))


def _present(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value not in (None, [], {})}


def _metrics(usage: Usage) -> dict[str, Any]:
    return _present(
        prompt_tokens=usage.input_tokens,
        completion_tokens=usage.output_tokens,
        cached_tokens=usage.cached_tokens,
        cost_usd=usage.cost_usd,
    )


def _content(text: str, images: Sequence[str]) -> str | list[dict[str, Any]]:
    if not images:
        return text
    sources = [{"media_type": _media_type(path), "path": path} for path in images]
    return [{"type": "text", "text": text}, *({"type": "image", "source": source} for source in sources)]


def _text(step: Mapping[str, Any]) -> str:
    message = step.get("message", "")
    return str(message[0]["text"] if isinstance(message, list) else message)


def _media_type(path: str) -> str:
    return mimetypes.types_map.get("." + path.rpartition(".")[2].lower(), "image/png")
