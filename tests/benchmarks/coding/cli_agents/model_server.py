"""A scripted model for the vendors' own programs: `python3 model_server.py SCRIPT.json`. Needs only Python.

It streams in the Anthropic, Responses and Gemini protocols on 127.0.0.1:8000. The script is a list with one entry
for each turn: a shell command to ask for, or an HTTP status to fail with from then on. After the last it says "Done."
A prompt may bring its own script, as SCRIPT- and the JSON in hexadecimal.
"""

import json
import re
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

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


PROTOCOLS = {"/messages": anthropic, "/responses": responses, ":streamGenerateContent": gemini}


class Handler(BaseHTTPRequestHandler):
    failure = None

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        Path("/tmp/request.json").write_bytes(body)
        protocol = next((PROTOCOLS[end] for end in PROTOCOLS if self.path.partition("?")[0].endswith(end)), None)
        turn = sum(body.count(mark) for mark in (b'"tool_result"', b'"custom_tool_call_output"', b'"functionResponse"'))
        own = re.search(rb"SCRIPT-([0-9a-f]+)", body)
        script = json.loads(bytes.fromhex(own[1].decode()) if own else Path(sys.argv[1]).read_bytes())
        entry = Handler.failure or [*script[turn:], None][0] if protocol else 404
        entry = entry if KEY in str(self.headers) else 401
        if isinstance(entry, int):
            Handler.failure = entry if protocol else Handler.failure
            error = {"type": "error", "error": {"type": "api_error", "code": entry, "message": ERRORS[entry]}}
            self.answer(entry, "application/json", json.dumps(error))
        else:
            events = protocol(json.loads(body), turn, entry)
            self.answer(200, "text/event-stream", "".join(map(server_sent, events)))

    def answer(self, status, media_type, text):
        self.send_response(status)
        self.send_header("Content-Type", media_type)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())


def server_sent(event):
    return (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"


if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", 8000), Handler).serve_forever()
