"""Exporting attempts as episodes in chat-format JSON Lines, for training.

A run folder may come from anywhere, so only files that really are pictures are copied, and no link is followed.
"""

import base64
import contextlib
import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pytest_agentbench.core.errors import AgentbenchError, SetupError
from pytest_agentbench.core.files import MIB, read_bytes, read_json, write_atomic
from pytest_agentbench.core.pictures import MAX_PIXELS, WEB_FORMATS, read_header, redraw
from pytest_agentbench.core.records import to_json
from pytest_agentbench.core.text import count
from pytest_agentbench.core.trajectory import MAX_CHARACTERS, Json, calls_in, is_cut
from pytest_agentbench.report.rows import Chosen

MOST_INTERLEAVED = 8  # how many conversations an agent may alternate between, and still have each exported whole
MOST_DATA_URLS_CACHED = 16  # neighbouring lines often share pictures, but all of a run's would not fit in memory
MAX_IMAGE_BYTES = 64 * MIB
EPISODES = "episodes.jsonl"
NO_PICTURE = "[This image was not kept.]"
_DAMAGE = (SetupError, ValueError, LookupError, TypeError, AttributeError, RecursionError)
_SHORTFALLS = {
    "preview": "only previews were kept, and not the images that the model was sent. Coordinates in pixels may "
    "not fit them. To keep the images, run with --bench-param save_screenshots=true",
    "redrawn": "images were made again from the full screenshots, at the size that was sent",
    "missing": "images were not kept or cannot be found, and a line of text stands in their place",
    "steps": "the requests were not recorded, so the messages are the trajectory's steps and not what a model was "
    "sent. That is so for older runs, and for agents that do not use the harness's model",
    "cut": f"a text was recorded only up to {MAX_CHARACTERS:,} characters",
    "absent": "left out, having no trajectory with a turn of the agent's. Give the run folder or its shards, "
    "since a junit file or a merged report has none",
    "damaged": "left out, because the trajectory cannot be read",
}

Kept = Literal["as_sent", "redrawn", "preview", "as_shown", "missing"]  # how close a picture is to the one sent


# Conversations, as Chat Completions messages in which pictures are still references


@dataclass
class Conversation:
    entries: list[Json]  # any tools, and then the messages
    replies: set[int]  # indexes of the entries that the model wrote when sent exactly the entries before them

    @property
    def tools(self) -> Any:
        return self.entries[0].get("tools")

    def messages(self) -> Iterator[Json]:
        """The conversation's messages.

        A reply that is only quoted as history has weight 0, so training sees it once.
        """
        for index, entry in enumerate(self.entries):
            if "tools" not in entry:
                yield entry | ({"weight": 0} if entry["role"] == "assistant" and index not in self.replies else {})


def as_sent(trajectory: Json) -> list[Conversation]:
    """The recorded model calls as conversations. A call that continues an earlier call is merged with it."""
    conversations: list[Conversation] = []
    kept_by_provider: dict[str, list[Json]] = {}
    for call in calls_in(trajectory):
        entries = call["messages"]
        if "continues" in call:
            entries = [*kept_by_provider[call["continues"]], *(entry for entry in entries if "tools" not in entry)]
        kept_by_provider[call.get("id", "")] = entries
        recent = reversed(conversations[-MOST_INTERLEAVED:])
        if not (joined := next((one for one in recent if _extends(entries, one.entries)), None)):
            conversations.append(joined := Conversation([], set()))
        joined.entries = entries
        joined.replies.add(len(entries) - 1)
    return conversations


def _extends(entries: list[Json], earlier: list[Json]) -> bool:
    return len(entries) > len(earlier) and entries[: len(earlier)] == earlier


def from_steps(trajectory: Json) -> list[Conversation]:
    """A conversation made from the steps up to the agent's last, for when no model calls were recorded."""
    entries = [message for step in trajectory.get("steps", ()) for message in _step(step)]
    replies = {index for index, entry in enumerate(entries) if entry["role"] == "assistant"}
    return [Conversation(entries[: max(replies) + 1], replies)] if replies else []


def _step(step: Json) -> Iterator[Json]:
    calls = step.get("tool_calls") or ()
    message = {
        "role": "assistant" if step["source"] == "agent" else step["source"],
        "content": _content(step["message"]),
    }
    more = {"reasoning_content": step.get("reasoning_content"), "tool_calls": [_call(call) for call in calls]}
    yield message | {name: value for name, value in more.items() if value}
    results = (step.get("observation") or {}).get("results") or ()
    unnamed = [_content(result.get("content")) for result in results if not result.get("source_call_id")]
    named = {result.get("source_call_id"): _content(result.get("content")) for result in results}
    for call_id in (call["tool_call_id"] for call in calls):  # each needs a result; an unnamed one will do
        content = named[call_id] if call_id in named else unnamed.pop(0) if unnamed else ""
        yield {"role": "tool", "tool_call_id": call_id, "content": content}
    yield from ({"role": "user", "content": content} for content in unnamed)


def _call(call: Json) -> Json:
    function = {"name": call["function_name"], "arguments": json.dumps(call.get("arguments") or {})}
    return {"id": call["tool_call_id"], "type": "function", "function": function}


def _content(content: Any) -> str | list[Json]:
    if not isinstance(content, list):
        return str(content or "")
    return [_picture(part["source"]["path"]) if part["type"] == "image" else part for part in content]


def _picture(path: str) -> Json:
    return {"type": "image", "path": path, "preview": "/previews/" in path}


# Pictures


class ExportedPicture(NamedTuple):
    url: str | None
    kept: Kept


class PictureWriter:
    """Puts each picture of a message in `out/images` once, or with `embed` in a data URL."""

    def __init__(self, out: Path, *, embed: bool) -> None:
        self._out, self._embed = out, embed
        self._cache: dict[tuple[Path, str], ExportedPicture] = {}

    def export(self, part: Json, folder: Path) -> ExportedPicture:
        """Export one picture of a message, to which `part` refers.

        `folder` is the attempt's, with no link in its path.
        """
        path = folder / part.get("path", "")
        key = path, part.get("sha256", "")
        if key in self._cache:
            return self._cache[key]
        if not (found := _closest_to_sent(part, path, folder)):
            return ExportedPicture(None, "missing")
        picture = self._cache[key] = ExportedPicture(self._store(found[0]), found[1])
        if self._embed and len(self._cache) > MOST_DATA_URLS_CACHED:
            del self._cache[next(iter(self._cache))]
        return picture

    def _store(self, file: "_PictureFile") -> str:
        if self._embed:
            return f"data:{file.media_type};base64,{base64.b64encode(file.data).decode()}"
        name = f"images/{file.sha256[:24]}.{file.media_type.removeprefix('image/')}"
        write_atomic(self._out / name, file.data)
        return name


class _PictureFile:
    def __init__(self, data: bytes) -> None:
        """Raises `ValueError` if the data is not a picture."""
        self.data, self.media_type = data, read_header(data, WEB_FORMATS).media_type
        self.sha256 = hashlib.sha256(data).hexdigest()


def _closest_to_sent(part: Json, path: Path, folder: Path) -> tuple[_PictureFile, Kept] | None:
    """The picture that the model was sent, or the closest that can be had. None if there is no such picture."""
    with contextlib.suppress(AgentbenchError, OSError, ValueError):
        is_allowed = Path(part.get("path", "")).is_absolute() or (path.resolve() == path and folder in path.parents)
        if not (is_allowed and path.is_file()):
            return None
        file = _PictureFile(read_bytes(path, MAX_IMAGE_BYTES))
        if part.get("preview") or "sha256" not in part:
            return file, "preview" if part.get("preview") else "as_shown"
        if file.sha256 != part["sha256"]:
            width, height = part["size"] or (0, 0)
            if not 0 < width * height <= MAX_PIXELS:
                return None
            file = _PictureFile(redraw(path, (width, height)))
        return file, "as_sent" if file.sha256 == part["sha256"] else "redrawn"
    return None


# Episodes


def export_episodes(chosen: Sequence[Chosen], out: Path, *, embed_images: bool) -> list[str]:
    """Write `out/episodes.jsonl` whole or not at all, and return what to tell the user."""
    tally: Counter[str] = Counter()
    pictures = PictureWriter(out, embed=embed_images)
    out.mkdir(parents=True, exist_ok=True)
    draft = out / f".{EPISODES}.tmp"
    try:
        with draft.open("w", encoding="ascii") as file:
            for one in chosen:
                lines, shortfalls = _episode(one, pictures)
                file.writelines(f"{to_json(line)}\n" for line in lines)
                tally.update(shortfalls, episodes=int(bool(lines)), lines=len(lines))
        notes = [f"{count(tally[name], 'episode')}: {text}." for name, text in _SHORTFALLS.items() if tally[name]]
        if not tally["lines"]:
            raise SetupError(" ".join(["There is nothing to export.", *notes]))
        draft.replace(out / EPISODES)
    finally:
        draft.unlink(missing_ok=True)
    return [
        f"Wrote {count(tally['episodes'], 'episode')} as {count(tally['lines'], 'line')} of {out / EPISODES}.",
        *notes,
    ]


def _episode(chosen: Chosen, pictures: PictureWriter) -> tuple[list[Json], set[str]]:
    """An attempt's lines of episodes.jsonl, and which of `_SHORTFALLS` apply to them."""
    if not (folder := _folder_of(chosen)):
        return [], {"absent"}
    try:
        trajectory = read_json(folder / "trajectory.json")
        recorded = as_sent(trajectory)
        facts = chosen.identity() | {"source": "requests" if recorded else "steps"}
        conversations = recorded or from_steps(trajectory)
        lines = [_line(one, facts | {"part": n}, folder, pictures) for n, one in enumerate(conversations, 1)]
    except _DAMAGE:
        return [], {"damaged"}
    if not lines:
        return [], {"absent"}
    shortfalls = {picture["kept"] for line in lines for picture in line["metadata"]["images"]} | {facts["source"]}
    if any(is_cut(one.entries) for one in recorded):
        shortfalls.add("cut")
    return lines, shortfalls


def _folder_of(chosen: Chosen) -> Path | None:
    """The attempt's folder, if it has a trajectory that no link leads to."""
    if not (run := chosen.run.folder_of(chosen.result.key)):
        return None
    folder = run.attempt_path(chosen.result.key)
    file = folder / "trajectory.json"
    is_linked = any(path.is_symlink() for path in (file, *file.parents[:4]))  # up to details/
    return folder if file.is_file() and not is_linked else None


def _line(conversation: Conversation, facts: Json, folder: Path, pictures: PictureWriter) -> Json:
    described: list[Json] = []

    def resolved(parts: list[Json]) -> Iterator[Json]:
        for part in parts:
            if part["type"] != "image":
                yield part
                continue
            url, kept = pictures.export(part, folder)
            described.append({"kept": kept, "sent_size": part.get("size")})
            image_url = {"url": url} | ({"detail": part["detail"]} if "detail" in part else {})
            yield {"type": "image_url", "image_url": image_url} if url else {"type": "text", "text": NO_PICTURE}

    messages = [
        message | {"content": list(resolved(message["content"]))}
        if isinstance(message.get("content"), list)
        else message
        for message in conversation.messages()
    ]
    tools = {"tools": conversation.tools} if conversation.tools else {}
    return {"messages": messages, **tools, "metadata": facts | {"images": described}}
