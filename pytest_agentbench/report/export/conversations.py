"""The conversations in a trajectory, as Chat Completions messages whose pictures are still references."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pytest_agentbench.core.trajectory import Json, calls_in

MOST_INTERLEAVED = 8  # conversations that an agent may hold at once and have each exported as one


@dataclass
class Conversation:
    entries: list[Json]  # any tools, and then the messages
    replies: set[int]  # the entries that the model wrote after being sent exactly those before

    @property
    def tools(self) -> Any:
        return self.entries[0].get("tools")

    def messages(self) -> Iterator[Json]:
        """A turn that is only quoted as history gets no weight, so that each reply is trained on once."""
        for index, entry in enumerate(self.entries):
            if "tools" not in entry:
                yield entry | ({"weight": 0} if entry["role"] == "assistant" and index not in self.replies else {})


def as_sent(trajectory: Json) -> list[Conversation]:
    """One for each call, except that a call which only adds to an earlier one and its reply joins that."""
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
    """What the steps say, up to the agent's last. It is all there is of an agent whose requests were not recorded."""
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
    for call_id in (call["tool_call_id"] for call in calls):  # each call needs an answer, and may share the step's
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
