"""Writing attempts as chat-format JSON Lines, and saying where they fall short of what the model was sent."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.files import read_json
from pytest_agentbench.core.folder import RunFolder
from pytest_agentbench.core.records import to_json
from pytest_agentbench.core.text import count
from pytest_agentbench.core.trajectory import MAX_CHARACTERS, Json, is_cut
from pytest_agentbench.report.export.choosing import Chosen
from pytest_agentbench.report.export.conversations import Conversation, as_sent, from_steps
from pytest_agentbench.report.export.pictures import Pictures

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


def export_episodes(chosen: Sequence[Chosen], out: Path, pictures: Pictures) -> list[str]:
    """Write `out/episodes.jsonl` whole or not at all, and return what to tell the user."""
    tally: Counter[str] = Counter()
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


def _episode(chosen: Chosen, pictures: Pictures) -> tuple[list[Json], set[str]]:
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
    found = {picture["kept"] for line in lines for picture in line["metadata"]["images"]} | {facts["source"]}
    return lines, found | ({"cut"} if any(is_cut(one.entries) for one in recorded) else set()) if lines else {"absent"}


def _folder_of(chosen: Chosen) -> Path | None:
    if not (run := chosen.run.folder_of(chosen.result.key)):
        return None
    file = RunFolder(run.path.resolve()).attempt_path(chosen.result.key) / "trajectory.json"
    return file.parent if file.is_file() and file.resolve() == file else None


def _line(conversation: Conversation, facts: Json, folder: Path, pictures: Pictures) -> Json:
    described: list[Json] = []

    def resolved(parts: list[Json]) -> Iterator[Json]:
        for part in parts:
            if part["type"] != "image":
                yield part
                continue
            url, kept = pictures.of(part, folder)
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
