"""Anthropic Messages."""

from collections.abc import Iterable, Sequence
from typing import Any

from pytest_agentbench.models.failures import abort_reason
from pytest_agentbench.models.messages import Json, Message, Part, Reply, Tokens, ToolCall, User, text_of, token_count
from pytest_agentbench.models.wires import NO_ANSWER, UNFINISHED, Request, extend, joined, without_nulls

PATH = "/messages"
RESERVED = frozenset({"messages", "model", "stream", "system", "tool_choice", "tools"})
DEFAULT_MAX_TOKENS = 4096  # the API requires a limit
CACHED_TURNS = 3  # with the system prompt, the API's limit of four cache marks
_CACHE_MARK = {"cache_control": {"type": "ephemeral"}}


def version_for(fields: Json) -> str:
    """Choose the API's version. The current one has no sampling parameters, so setting one needs the older."""
    return "2023-06-01" if fields.keys() & {"temperature", "top_p", "top_k"} else "2026-10-21"


def body(request: Request) -> Json:
    fields = {"max_tokens": DEFAULT_MAX_TOKENS, **request.params}
    if "effort" in fields:
        fields["output_config"] = {"effort": fields.pop("effort"), **fields.get("output_config", {})}
    if budget := fields.pop("thinking_budget", 0):
        fields.setdefault("thinking", {"type": "enabled", "budget_tokens": budget})
    if request.tools and fields.pop("parallel_tool_calls", True) is False:
        fields["tool_choice"] = {"type": "auto", "disable_parallel_tool_use": True}
    mark = _CACHE_MARK if fields.pop("prompt_caching", False) else {}
    if request.system:
        fields["system"] = [{"type": "text", "text": request.system, **mark}]
    if request.tools:
        fields["tools"] = [
            {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
            for tool in request.tools
        ]
    if request.stream:
        fields["stream"] = True
    turns = _turns(request.messages)
    for turn in [turn for turn in turns if turn["role"] == "user"][-CACHED_TURNS:]:
        turn["content"][-1] |= mark
    return {"model": request.model, "messages": turns, **fields}


def _turns(messages: Sequence[Message]) -> list[Json]:
    """Group messages into turns. Roles must alternate, so all the results of one reply go in one user turn."""
    turns: list[Json] = []
    for message in messages:
        role = "assistant" if isinstance(message, Reply) else "user"
        if not (blocks := _blocks(message)):  # the API refuses an empty turn
            continue
        if not turns or turns[-1]["role"] != role:
            turns.append({"role": role, "content": []})
        turns[-1]["content"] += blocks
    return turns


def _blocks(message: Message) -> list[Json]:
    if isinstance(message, Reply):
        return _assistant(message)
    if isinstance(message, User):
        return _parts(message.parts)
    result = {"type": "tool_result", "tool_use_id": message.call_id, "content": _parts(message.parts)}
    return [{**result, "is_error": True} if message.is_error else result]


def _assistant(reply: Reply) -> list[Json]:
    """Give a reply back as the server sent it, signatures included, but repair what it would refuse."""
    blocks, calls = [], iter(reply.tool_calls)
    for block in _parts([reply.text]) if reply.raw is None else reply.raw:
        if block.get("type") == "tool_use" and (call := next(calls, None)):
            blocks.append(block | {"id": call.id, "name": call.sendable_name, "input": call.arguments or {}})
        elif block.get("type") != "text" or text_of([block]).strip():
            blocks.append(block)
    if not blocks or blocks[-1].get("type") in ("thinking", "redacted_thinking"):
        blocks += _parts([NO_ANSWER])
    return blocks


def _parts(parts: Sequence[Part]) -> list[Json]:
    return [
        {"type": "text", "text": part}
        if isinstance(part, str)
        else {"type": "image", "source": {"type": "base64", "media_type": part.media_type, "data": part}}
        for part in parts
        if not isinstance(part, str) or part.strip()  # the API refuses blank text
    ]


def assemble(stream: Iterable[Json]) -> Json:
    payload: Json = {}
    blocks: dict[int, Json] = {}
    for event in stream:
        match event.get("type"):
            case "message_start":
                payload = event["message"]
            case "content_block_start":
                blocks[event["index"]] = event["content_block"]
            case "content_block_delta":
                _add(blocks[event["index"]], event["delta"])
            case "message_delta":  # its usage is the total so far
                counts = without_nulls(event.get("usage") or {})
                payload |= event["delta"] | {"usage": (payload.get("usage") or {}) | counts}
            case "message_stop" if payload.get("stop_reason"):
                return payload | {"content": [_finished(joined(block)) for block in blocks.values()]}
            case _ if event.get("error"):
                return payload | {"error": event["error"]}
    return payload | {"error": UNFINISHED}


def _add(block: Json, delta: Json) -> None:
    for name in delta.keys() & {"text", "thinking", "signature", "partial_json"}:
        extend(block, name, delta[name])
    if "citation" in delta:
        block["citations"] = [*(block.get("citations") or ()), delta["citation"]]


def _finished(block: Json) -> Json:
    if source := block.pop("partial_json", ""):
        arguments = ToolCall.read("", "", source).arguments
        block["input"] = source if arguments is None else arguments
    return block


def error(payload: Json) -> Any:
    return payload.get("error") or abort_reason(payload.get("stop_reason"))


def reply(payload: Json) -> Reply:
    blocks, stop = payload["content"], str(payload.get("stop_reason") or "")
    usable = stop != "schema_enforcement_failed"
    return Reply(
        text=text_of([block for block in blocks if block.get("type") == "text"]),
        reasoning="\n".join(text_of(block.get("thinking")) for block in blocks if block.get("type") == "thinking"),
        tool_calls=tuple(
            ToolCall.read(block.get("id"), block.get("name"), block.get("input") if usable else "null")
            for block in blocks
            if block.get("type") == "tool_use"
        ),
        stop_reason=stop,
        truncated=stop in ("max_tokens", "model_context_window_exceeded"),
        id=str(payload.get("id") or ""),
        raw=blocks,
    )


def tokens(usage: Json) -> Tokens:
    fresh = token_count(usage, "input_tokens")
    read, written = token_count(usage, "cache_read_input_tokens"), token_count(usage, "cache_creation_input_tokens")
    total = None if fresh is None else fresh + (read or 0) + (written or 0)
    return Tokens(total, token_count(usage, "output_tokens"), read, written)
