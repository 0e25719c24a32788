"""A scripted model for agent programs, which streams in the Anthropic, Responses, Chat and Gemini protocols."""

import json
import re

from tests.support.servers import Answer, is_probe

INPUT, CACHED, OUTPUT = 1000, 400, 50  # of every reply; the input includes the cached tokens
KEY = "sk-scripted-0123456789"
ERRORS = {
    400: "prompt is too long: 300000 tokens > 200000 maximum",
    401: "invalid api key",
    404: "model not found",
    500: "the service is broken",
}


def anthropic(request, turn, command):
    usage = {"input_tokens": INPUT - CACHED, "cache_read_input_tokens": CACHED, "output_tokens": 1}
    message = {"id": f"msg_{turn}", "type": "message", "role": "assistant", "model": request["model"], "content": []}
    blocks = [({"type": "text", "text": ""}, {"type": "text_delta", "text": "Working." if command else "Done."})]
    if command:
        call = {"type": "tool_use", "id": f"toolu_{turn}", "name": "Bash", "input": {}}
        blocks.append((call, {"type": "input_json_delta", "partial_json": json.dumps({"command": command})}))
    yield {"type": "message_start", "message": message | {"usage": usage}}
    for index, (block, delta) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    stop = "tool_use" if command else "end_turn"
    yield {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": OUTPUT}}
    yield {"type": "message_stop"}


def responses(request, turn, command):
    content = [{"type": "output_text", "text": "Working." if command else "Done."}]
    items = [{"type": "message", "id": f"msg_{turn}", "role": "assistant", "content": content}]
    if command:
        code = f"text(await tools.exec_command({json.dumps({'cmd': command, 'yield_time_ms': 30000})}))"
        items.append({"type": "custom_tool_call", "call_id": f"call_{turn}", "name": "exec", "input": code})
    usage = {"input_tokens": INPUT, "input_tokens_details": {"cached_tokens": CACHED}, "output_tokens": OUTPUT}
    yield {"type": "response.created", "response": {"id": f"resp_{turn}"}}
    yield from ({"type": "response.output_item.done", "item": item} for item in items)
    usage["total_tokens"] = INPUT + OUTPUT
    yield {"type": "response.completed", "response": {"id": f"resp_{turn}", "usage": usage}}


def gemini(request, turn, command):
    def chunk(*parts, **ending):
        return {"candidates": [{"content": {"role": "model", "parts": parts}, **ending}]}

    yield chunk({"text": "Work" if command else "Do"})
    parts = [{"text": "ing." if command else "ne."}]
    if command:
        parts.append({"functionCall": {"name": "run_shell_command", "args": {"command": command}}})
    usage = {"promptTokenCount": INPUT, "cachedContentTokenCount": CACHED, "totalTokenCount": INPUT + OUTPUT}
    usage |= {"candidatesTokenCount": OUTPUT - 20, "thoughtsTokenCount": 20}
    yield chunk(*parts, finishReason="STOP") | {"usageMetadata": usage}


def chat(request, turn, command):
    yield {"choices": [{"index": 0, "delta": {"role": "assistant", "content": "Work" if command else "Do"}}]}
    yield {"choices": [{"index": 0, "delta": {"content": "ing." if command else "ne."}, "finish_reason": "stop"}]}
    if request.get("stream_options", {}).get("include_usage"):
        usage = {
            "prompt_tokens": INPUT,
            "completion_tokens": OUTPUT,
            "prompt_tokens_details": {"cached_tokens": CACHED},
        }
        yield {"choices": [], "usage": usage}
    yield "[DONE]"


PROTOCOLS = {"/messages": anthropic, "/responses": responses, "/completions": chat, ":streamGenerateContent": gemini}


def events_for(request, turn=0, command=None):
    (protocol,) = (protocol for end, protocol in PROTOCOLS.items() if request.path.partition("?")[0].endswith(end))
    return [server_sent(event) for event in protocol(request.json, turn, command)]


def stream(events):
    return Answer(iter(events), headers={"Content-Type": "text/event-stream"})


def follow(script=()):
    """A script for `Scripted`, with an entry for each turn: a shell command to ask for, or an HTTP status to fail with.

    After the last it says "Done." A prompt may bring its own list, as SCRIPT- and the JSON in hexadecimal.
    A 401 lasts, as a revoked key's does.
    """
    is_revoked = False

    def answer(request):
        nonlocal is_revoked
        marks = b'"tool_result"', b'"custom_tool_call_output"', b'"functionResponse"'
        turn, own = sum(map(request.body.count, marks)), re.search(rb"SCRIPT-([0-9a-f]+)", request.body)
        entries = json.loads(bytes.fromhex(own[1].decode())) if own else script
        entry = None if is_probe(request) else [*entries[turn:], None][0]
        if not request.path.partition("?")[0].endswith(tuple(PROTOCOLS)):
            entry = 404
        is_revoked = is_revoked or entry == 401
        if isinstance(entry := entry if not is_revoked and KEY in str(request.headers) else 401, int):
            error = {"type": "api_error", "code": entry, "message": ERRORS[entry]}
            return Answer({"type": "error", "error": error}, entry)
        return stream(events_for(request, turn, entry))

    return answer


def server_sent(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()
