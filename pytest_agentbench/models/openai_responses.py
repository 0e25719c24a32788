"""OpenAI Responses."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pytest_agentbench.models.failures import abort_reason
from pytest_agentbench.models.messages import Json, Message, Part, Reply, Tokens, ToolCall, User, text_of, token_count
from pytest_agentbench.models.wires import NO_ANSWER, UNFINISHED, DataUrl, Request

PATH = "/responses"
RESERVED = frozenset(
    {"input", "instructions", "model", "previous_response_id", "stream", "stream_options", "tool_choice", "tools"}
)


def body(request: Request) -> Json:
    fields = dict(request.params)
    for name in fields.keys() & {"max_tokens", "max_completion_tokens"}:
        fields["max_output_tokens"] = fields.pop(name)
    if request.stream:
        fields["stream"] = True
    if "reasoning_effort" in fields:
        fields["reasoning"] = {"effort": fields.pop("reasoning_effort"), **fields.get("reasoning", {})}
    if request.tools:
        fields["tools"] = [{"type": "function", **vars(tool), "strict": False} for tool in request.tools]
    # A developer message, unlike `instructions`, stays in a conversation that the provider keeps.
    system = [{"role": "developer", "content": request.system}] if request.system else []
    return {"model": request.model, "input": [*system, *_items(request.messages)], **fields}


def _items(messages: Sequence[Message]) -> Iterator[Json]:
    for message in messages:
        if isinstance(message, Reply):
            yield from _output(message)
        elif isinstance(message, User):
            yield {"role": "user", "content": [_part(part) for part in message.parts]}
        else:
            parts = [_part(part) for part in message.parts]
            yield {"type": "function_call_output", "call_id": message.call_id, "output": parts}


def _output(reply: Reply) -> list[Json]:
    """Give a reply back as the server sent it, but repair what it would refuse."""
    items, calls = [], iter(reply.tool_calls)
    for item in reply.raw or ():
        if item.get("type") == "function_call" and (call := next(calls, None)):
            items.append(item | {"call_id": call.id, "name": call.sendable_name, "arguments": call.sendable_source})
        elif item.get("type") != "message" or reply.refusal or text_of(item.get("content")).strip():
            items.append(item)
    while items and items[-1].get("type") == "reasoning":  # it must be followed by what it led to
        items.pop()
    return items or [{"role": "assistant", "content": reply.text if reply.text.strip() else NO_ANSWER}]


def _part(part: Part) -> Json:
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    return {"type": "input_image", "image_url": DataUrl(part), "detail": part.detail or "auto"}


def assemble(stream: Iterable[Json]) -> Json:
    items = []
    for event in stream:
        if event.get("type") == "response.output_item.done":
            items.append(event["item"])
        elif event.get("type") in ("response.completed", "response.incomplete", "response.failed"):
            response: Json = event["response"]
            return response | {"output": max(items, response.get("output") or [], key=len)}
        elif event.get("type") == "error" or event.get("error"):
            return {"error": event.get("error") or event}
    return {"error": UNFINISHED}


def error(payload: Json) -> Any:
    status, reason = payload.get("status"), (payload.get("incomplete_details") or {}).get("reason")
    if found := payload.get("error"):
        return found
    if status not in (None, "completed") and not (status == "incomplete" and reason):
        return f"the response is {status}"
    return abort_reason(reason) or (not payload.get("id") and "the response has no id")


def reply(payload: Json) -> Reply:
    def items(kind: str) -> list[Json]:
        return [item for item in payload["output"] if item.get("type") == kind]

    messages = items("message")
    answers = [item for item in messages if item.get("phase") != "commentary"]
    if items("function_call") and not answers:  # it then only introduces the calls, as text does in other protocols
        answers = messages
    thoughts = [*items("reasoning"), *(item for item in messages if item not in answers)]
    reason = (payload.get("incomplete_details") or {}).get("reason")
    return Reply(
        text="\n".join(filter(None, (text_of(item.get("content")) for item in answers))),
        reasoning="\n".join(text_of(item.get("summary") or item.get("content")) for item in thoughts),
        tool_calls=tuple(
            ToolCall.read(call.get("call_id"), call.get("name"), call.get("arguments"))
            for call in items("function_call")
        ),
        refusal="".join(text_of(part.get("refusal")) for item in messages for part in item.get("content") or ()),
        stop_reason=str(reason or payload.get("status") or ""),
        truncated=reason == "max_output_tokens",
        id=str(payload["id"]),
        raw=payload["output"],
    )


def tokens(usage: Json) -> Tokens:
    return Tokens(
        token_count(usage, "input_tokens"),
        token_count(usage, "output_tokens"),
        token_count(usage, "input_tokens_details", "cached_tokens"),
        token_count(usage, "input_tokens_details", "cache_write_tokens"),
    )
