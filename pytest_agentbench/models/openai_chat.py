"""OpenAI Chat Completions, as most compatible servers speak it."""

from collections.abc import Iterator, Sequence
from typing import Any

from pytest_agentbench.models.messages import (
    DataUrl,
    Image,
    Json,
    Message,
    Part,
    Reply,
    Request,
    Tokens,
    ToolCall,
    User,
    text_of,
    token_count,
)

PATH = "/chat/completions"
RESERVED = frozenset({"messages", "model", "stream", "stream_options", "tool_choice", "tools"})


def body(request: Request) -> Json:
    system = [{"role": "system", "content": request.system}] if request.system else []
    fields = {"model": request.model, "messages": [*system, *_messages(request.messages)], **request.params}
    if request.tools:
        fields |= {"tools": [{"type": "function", "function": vars(tool)} for tool in request.tools]}
        fields.setdefault("tool_choice", "auto")
    return fields


def _messages(messages: Sequence[Message]) -> Iterator[Json]:
    images: list[Part] = []  # tool results are text only, so their images follow the last of them
    for message in messages:
        if images and isinstance(message, User | Reply):
            yield _user(images)
            images = []
        if isinstance(message, User):
            yield _user(message.parts)
        elif isinstance(message, Reply):
            kept = {name: value for name, value in (message.raw or {}).items() if value not in (None, [])}
            yield {"role": "assistant", **({} if message.tool_calls else {"content": message.text}), **kept}
        else:
            text = "\n".join(part for part in message.parts if isinstance(part, str))
            yield {"role": "tool", "tool_call_id": message.call_id, "content": text}
            images += [part for part in message.parts if isinstance(part, Image)]
    if images:
        yield _user(images)


def _user(parts: Sequence[Part]) -> Json:
    if len(parts) == 1 and isinstance(parts[0], str):
        return {"role": "user", "content": parts[0]}
    return {"role": "user", "content": [_part(part) for part in parts]}


def _part(part: Part) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    return {
        "type": "image_url",
        "image_url": {"url": DataUrl(part), **({"detail": part.detail} if part.detail else {})},
    }


def error(payload: Json) -> Any:
    """OpenRouter reports errors during generation in a 200."""
    choice = (payload.get("choices") or [{}])[0]
    return (
        payload.get("error") or choice.get("error") or (choice.get("finish_reason") == "error" and "generation failed")
    )


def reply(payload: Json) -> Reply:
    choice = payload["choices"][0]
    message = choice["message"]
    calls = [(call.get("id"), call.get("function") or {}) for call in message.get("tool_calls") or ()]
    return Reply(
        text=text_of(message.get("content")),
        reasoning=text_of(message.get("reasoning_content") or message.get("reasoning")),
        tool_calls=tuple(ToolCall.read(id_, call.get("name"), call.get("arguments")) for id_, call in calls),
        refusal=text_of(message.get("refusal")),
        stop_reason=str(choice.get("finish_reason") or ""),
        truncated=choice.get("finish_reason") == "length",
        id=str(payload.get("id") or ""),
        raw=message,
    )


def tokens(usage: Json) -> Tokens:
    prompt, output = token_count(usage, "prompt_tokens"), token_count(usage, "completion_tokens")
    total, cost = token_count(usage, "total_tokens"), usage.get("cost")
    if prompt is not None and total is not None and total - prompt > (output or 0):
        output = total - prompt  # Gemini leaves thinking out of completion_tokens
    return Tokens(
        prompt,
        output,
        token_count(usage, "prompt_tokens_details", "cached_tokens"),
        token_count(usage, "prompt_tokens_details", "cache_write_tokens"),
        float(cost) if isinstance(cost, int | float) and 0 <= cost < 1e6 else None,
    )
