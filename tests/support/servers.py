"""Servers on 127.0.0.1: the rig's, and one that a test scripts."""

import contextlib
import json
import subprocess
import sys
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

from tests.support.project import ROOT

RIG = ROOT / "tests" / "rig"


class RigServer:
    """`kind` is "model" or "device"; tests/rig/README.md lists the options."""

    def __init__(self, kind, *options):
        command = [sys.executable, RIG / f"{kind}_server.py", *map(str, options)]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        self.url = f"http://127.0.0.1:{int(self.process.stdout.readline())}"
        self.flags = ["--bench-model=rig", f"--bench-base-url={self.url}/v1"]

    def stats(self):
        return httpx.get(f"{self.url}/stats", trust_env=False, timeout=60).json()

    def close(self):
        self.process.kill()
        self.process.communicate()


def make_grounding_data(folder, *options):
    """Write the rig's dataset to `folder`/osworld_g, and return its expected counts."""
    command = [sys.executable, RIG / "make_grounding_data.py", folder / "osworld_g", *map(str, options)]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


@dataclass
class Request:
    method: str
    path: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


@dataclass
class Answer:
    body: object = b""  # bytes, an iterator of bytes, or JSON data
    status: int = 200
    headers: dict = field(default_factory=dict)


def chat(content, **message):
    """A Chat Completions reply."""
    choice = {"message": {"role": "assistant", "content": content, **message}, "finish_reason": "stop"}
    return {"id": "reply", "choices": [choice], "usage": {"prompt_tokens": 1000, "completion_tokens": 10}}


class Scripted:
    """`script(request)` returns an `Answer`, JSON data, or None to drop the connection."""

    def __init__(self, script):
        self.script, self.requests = script, []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _handler(self), bind_and_activate=False)
        self._server.request_queue_size = 256
        self._server.server_bind()
        self._server.server_activate()
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.flags = ["--bench-model=scripted", f"--bench-base-url={self.url}/v1"]
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()


def _handler(scripted):
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def handle(self):
            with contextlib.suppress(ConnectionError):
                super().handle()

        def do_GET(self):
            body = self.rfile.read(length := int(self.headers.get("content-length", 0)))
            if len(body) < length:
                raise ConnectionError("The client was killed as it sent this.")
            request = Request(self.command, self.path, {k.lower(): v for k, v in self.headers.items()}, body)
            scripted.requests.append(request)
            answer = scripted.script(request)
            if answer is None:
                self.close_connection = True
            else:
                self.answer(answer if isinstance(answer, Answer) else Answer(answer))

        do_POST = do_GET

        def answer(self, answer):
            body = json.dumps(answer.body).encode() if isinstance(answer.body, dict | list) else answer.body
            whole = isinstance(body, bytes)
            framing = {"Content-Length": len(body)} if whole else {"Connection": "close"}
            self.send_response(answer.status)
            for name, value in ({"Content-Type": "application/json"} | framing | answer.headers).items():
                self.send_header(name, value)
            self.end_headers()
            for chunk in [body] if whole else body:
                self.wfile.write(chunk)

        def log_message(self, *_):
            pass

    return Handler


def error(status, message="said so", headers=None, **fields):
    return Answer({"error": {"message": message, **fields}}, status, headers or {})


def in_turn(*answers):
    """A script that gives each answer once, and then the last one for ever."""
    left = list(answers)
    return lambda request: left.pop(0) if len(left) > 1 else left[0]


def is_probe(request):
    return b"Reply with the word ok." in request.body
