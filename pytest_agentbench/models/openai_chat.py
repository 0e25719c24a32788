"""OpenAI Chat Completions, as most compatible servers speak it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pytest_agentbench.models.failures import abort_reason, is_unparsed
from pytest_agentbench.models.messages import (
    Json,
    Message,
    Part,
    Reply,
    Tokens,
    ToolCall,
    User,
    text_of,
    token_count,
)
from pytest_agentbench.models.wires import DONE, NO_ANSWER, UNFINISHED, DataUrl, Request, extend, is_json_object, joined

PATH = "/chat/completions"
RESERVED = frozenset({"messages", "model", "stream", "stream_options", "tool_choice", "tools"})
_SENT_IN_PIECES = frozenset({"content", "refusal", "reasoning", "reasoning_content", "arguments", "text", "summary"})


def body(request: Request) -> Json:
    system = [{"role": "system", "content": request.system}] if request.system else []
    fields = {"model": request.model, "messages": [*system, *_messages(request.messages)], **request.params}
    if request.tools:
        fields |= {"tools": [{"type": "function", "function": vars(tool)} for tool in request.tools]}
        fields.setdefault("tool_choice", "auto")
    if request.stream:
        fields |= {"stream": True, "stream_options": {"include_usage": True}}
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
            yield assistant_message(message)
        else:
            text = "\n".join(part for part in message.parts if isinstance(part, str))
            yield {"role": "tool", "tool_call_id": message.call_id, "content": text}
            images += [part for part in message.parts if not isinstance(part, str)]
    if images:
        yield _user(images)


def assistant_message(reply: Reply) -> Json:
    """Give a reply back as the server sent it, signatures included, but repair what it would refuse."""
    kept = {name: value for name, value in (reply.raw or {}).items() if value not in (None, [])}
    if reply.text.strip():
        kept.setdefault("content", reply.text)
    elif reply.tool_calls:
        kept.pop("content", None)
    else:
        kept["content"] = NO_ANSWER
    if reply.tool_calls:
        sent = kept.get("tool_calls") or [{}] * len(reply.tool_calls)
        kept["tool_calls"] = [_call(raw, call) for raw, call in zip(sent, reply.tool_calls, strict=False)]
    return kept | {"role": "assistant"}


def _call(raw: Json, call: ToolCall) -> Json:
    function = {"name": call.sendable_name, "arguments": call.sendable_source}
    return raw | {"id": call.id, "type": "function", "function": function}


def _user(parts: Sequence[Part]) -> Json:
    if len(parts) == 1 and isinstance(parts[0], str):
        return {"role": "user", "content": parts[0]}
    return {"role": "user", "content": [_part(part) for part in parts]}


def _part(part: Part) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    detail = {"detail": part.detail} if part.detail else {}
    return {"type": "image_url", "image_url": {"url": DataUrl(part), **detail}}


def assemble(stream: Iterable[Json]) -> Json:
    payload: Json = {}
    choices: defaultdict[int, Json] = defaultdict(lambda: {"message": {"role": "assistant"}})
    first = choices[0]
    for event in stream:
        if event is DONE:
            payload["done"] = True
            break
        payload |= {name: value for name, value in event.items() if value and name != "choices"}
        for part in event.get("choices") or ():
            choice = choices[part.get("index") or 0]
            _add(choice["message"], part.get("delta") or {})
            choice |= {name: value for name, value in part.items() if value and name not in ("delta", "message")}
    for choice in choices.values():
        for call in choice["message"].get("tool_calls") or ():
            call.pop("index", None)
    # Some servers send no [DONE]. Their last event has the usage.
    if not (first.get("finish_reason") and (payload.pop("done", False) or payload.get("usage"))):
        payload.setdefault("error", first.get("error") or UNFINISHED)
    return payload | {"choices": joined(list(choices.values()))}


def _add(whole: Json, delta: Json) -> None:
    for name, value in delta.items():
        if name == "content" and isinstance(value, list):
            for part in value:
                extend(whole, "reasoning" if _is_thought(part) else name, text_of([part]))
        elif isinstance(value, str) and name in _SENT_IN_PIECES:
            extend(whole, name, value)
        elif isinstance(value, dict):
            _add(whole.setdefault(name, {}), value)
        elif isinstance(value, list):
            for item in value:
                _add_item(whole.setdefault(name, []), item)
        elif value not in (None, ""):
            whole[name] = value


def _add_item(items: list[Any], item: Any) -> None:
    """Add a piece to the latest item of its index, unless it starts another."""
    if not isinstance(item, dict):
        return items.append(item)
    earlier = next((one for one in reversed(items) if one.get("index") == item.get("index")), None)
    if earlier is None or _starts_another(item, earlier):
        items.append(earlier := {})
    return _add(earlier, item)


def _starts_another(item: Json, earlier: Json) -> bool:
    """Whether a streamed piece begins a new tool call.

    Neither an index nor an ID shows that alone: Gemini gives every call index 0, and others give each piece a new ID.
    """
    differs = any(item.get(key) and earlier.get(key, item[key]) != item[key] for key in ("id", "type"))
    new, old = item.get("function"), earlier.get("function")
    if not (new and old):
        return differs
    if not (new.get("name") and old.get("name")) or (item.get("id") and not differs):
        return False
    so_far = text_of(joined(old.get("arguments")))
    return new["name"] != old["name"] or (is_json_object(so_far) and (differs or new.get("arguments") != so_far))


def error(payload: Json) -> Any:
    """Find the error in a 200 answer, where OpenRouter reports those that come during generation."""
    choice = (payload.get("choices") or [{}])[0]
    providers = (choice.get("provider_specific_fields") or {}) | choice  # LiteLLM's place, and OpenRouter's
    ending = abort_reason(choice.get("finish_reason"), providers.get("native_finish_reason"))
    if ending and is_unparsed(ending):
        return ending
    return (
        payload.get("error")
        or choice.get("error")
        or ending
        or (not (choice.get("finish_reason") or _says_something(choice["message"])) and "the generation never finished")
    )


def _says_something(message: Json) -> bool:
    """Whether there is an answer or a call, for servers that give no finish reason at all."""
    return bool(Reply(text_of(message.get("content"))).answer.strip() or message.get("tool_calls"))


def _is_thought(part: object) -> bool:
    return isinstance(part, dict) and bool(part.get("thought"))


def _message(first: Json, *others: Json) -> Json:
    """The first choice's message, with its calls if the server has put them in choices of their own, as Copilot does.

    Otherwise a later choice is another sample, and reading it would be a second chance.
    """
    message: Json = first["message"]
    lacks_its_calls = first.get("finish_reason") == "tool_calls" and not message.get("tool_calls")
    rest = [other for other in others if lacks_its_calls or other.get("index") == first.get("index")]
    calls = [call for other in rest for call in other["message"].get("tool_calls") or ()]
    return message | {"tool_calls": [*(message.get("tool_calls") or ()), *calls]} if calls else message


def reply(payload: Json) -> Reply:
    choice, message = payload["choices"][0], _message(*payload["choices"])
    calls = [(call.get("id"), call.get("function") or {}) for call in message.get("tool_calls") or ()]
    content: Any = message.get("content")
    thoughts = list(filter(_is_thought, content)) if isinstance(content, list) else []
    return Reply(
        text=text_of([part for part in content if part not in thoughts] if thoughts else content),
        reasoning=text_of(message.get("reasoning_content") or message.get("reasoning") or thoughts),
        tool_calls=tuple(ToolCall.read(id_, call.get("name"), call.get("arguments")) for id_, call in calls),
        refusal=text_of(message.get("refusal")),
        stop_reason=str(choice.get("finish_reason") or ""),
        truncated=bool(re.search(r"length|max_?(output_)?tokens|context", str(choice.get("finish_reason")).lower())),
        id=str(payload.get("id") or ""),
        raw=message,
    )


def tokens(usage: Json) -> Tokens:
    prompt, output = token_count(usage, "prompt_tokens"), token_count(usage, "completion_tokens")
    total = token_count(usage, "total_tokens")
    if prompt is not None and total is not None and total - prompt > (output or 0):
        output = total - prompt  # Gemini leaves thinking out of completion_tokens
    return Tokens(
        prompt,
        output,
        token_count(usage, "prompt_tokens_details", "cached_tokens"),
        token_count(usage, "prompt_tokens_details", "cache_write_tokens"),
        _charge(usage),
    )


def _charge(usage: Json) -> float | None:
    """What OpenRouter says the call cost. With the user's own key at the provider, `cost` is only its fee."""
    parts = [usage.get("cost")]
    if usage.get("is_byok"):
        parts.append((usage.get("cost_details") or {}).get("upstream_inference_cost"))
    known = [float(part) for part in parts if isinstance(part, int | float) and 0 <= part < 1e6]
    return sum(known) if len(known) == len(parts) else None
