"""Serves the practice phone over AndroidWorld's HTTP protocol, and over the routes of the server extension.

It keeps the real server's quirks: arguments go in the query, and whatever goes wrong gives a bare 500.
"""

import base64
import contextlib
import json
import shlex
import socketserver
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from pytest_agentbench.devices import extension

from .drawing import pixels_json, png
from .simulator import SIZE, Box, PracticePhone, Widget
from .tasks import KINDS, Instance, instance

MAX_BODY_BYTES = 1 << 20
_FLAGS = {"true": True, "1": True, "false": False, "0": False}

Json = dict[str, Any]
_FRAME = [0, 0, *SIZE]
_CLASSES = {
    "field": "EditText",
    "switch": "Switch",
    "check": "CheckBox",
    "add": "ImageButton",
    "shutter": "ImageButton",
}
_PRINTS = {
    "wm size": "Physical size: {}x{}\n".format(*SIZE),
    "dumpsys input": f"logicalFrame={_FRAME}, physicalFrame={_FRAME}\n",
    "dumpsys window": "mCurrentRotation=ROTATION_0\n",
    "settings put system pointer_location": "",
}


class Rejected(Exception):
    """A request that is answered with an HTTP 4xx."""

    def __init__(self, status: int, detail: object) -> None:
        self.status, self.detail = status, detail


class Request:
    """A request's query and body, validated as FastAPI would."""

    def __init__(self, query: str, body: bytes) -> None:
        self._query, self._body = dict(parse_qsl(query, keep_blank_values=True)), body

    def get(self, name: str, convert: Callable[[str], Any], default: str | None = None) -> Any:
        text = self._query.get(name, default)
        with contextlib.suppress(ValueError, KeyError):
            if text is not None:
                return convert(text)
        raise Rejected(422, [{"loc": ["query", name], "msg": "Field required" if text is None else "Invalid value"}])

    def flag(self, name: str) -> bool:
        return bool(self.get(name, lambda text: _FLAGS[text.lower()]))

    def json(self) -> Json:
        with contextlib.suppress(ValueError):
            if isinstance(body := json.loads(self._body), dict):
                return body
        raise Rejected(422, [{"loc": ["body"], "msg": "Input should be a valid dictionary"}])


class Service:
    """Answers the protocol's requests. Every client shares its one phone and one suite."""

    def __init__(self) -> None:
        self._count, self._seed = 2, 42
        self._started: set[tuple[str, int]] = set()
        self._phone = instance(next(iter(KINDS)), 0, 0).new_phone()
        self.routes: dict[str, tuple[str, Callable[[Request], Json | bytes]]] = {
            "/health": ("GET", lambda _: {"status": "success"}),
            "/close": ("POST", lambda _: {"status": "success"}),
            "/suite/reinitialize": ("GET", self._reinitialize),
            "/suite/task_list": ("GET", self._task_list),
            "/suite/task_length": ("GET", lambda request: self._length(request.get("task_type", str))),
            "/task/goal": ("GET", lambda request: {"goal": self._instance(request).challenge.goal}),
            "/task/template": ("GET", self._template),
            "/task/initialize": ("POST", self._initialize),
            "/task/score": ("GET", self._score),
            "/task/tear_down": ("POST", self._tear_down),
            "/reset": ("POST", self._reset),
            "/screenshot": ("GET", self._screenshot),
            "/execute_action": ("POST", self._execute),
            extension.STATE: ("GET", lambda _: _state(self._phone)),
            extension.SHELL: ("POST", lambda request: _shell(self._phone, request.json()["words"])),
            extension.GESTURE: ("POST", self._gesture),
            extension.TAKE: ("POST", lambda _: {}),
            extension.RELEASE: ("POST", lambda _: {}),
        }

    def _reinitialize(self, request: Request) -> Json:
        if (family := request.get("task_family", str, "android_world")) != "android_world":
            raise Rejected(400, f"Invalid task family: {family}")
        self._count, self._seed = request.get("n_task_combinations", int, "2"), request.get("seed", int, "42")
        self._started.clear()
        return _success("The suite is loaded.")

    def _task_list(self, request: Request) -> Json:
        most = request.get("max_index", int)
        return {"task_list": list(KINDS)[: most if most >= 0 else None]}

    def _length(self, name: str) -> Json:
        if name not in KINDS:
            raise KeyError(name)
        return {"length": self._count}

    def _task(self, request: Request) -> tuple[str, int]:
        name, index = request.get("task_type", str), request.get("task_idx", int)
        return name, range(self._length(name)["length"])[index]

    def _instance(self, request: Request) -> Instance:
        return instance(*self._task(request), self._seed)

    def _template(self, request: Request) -> Json:
        self._task(request)
        return {"template": ""}

    def _initialize(self, request: Request) -> Json:
        self._phone = self._instance(request).new_phone()
        if self._task(request) in self._started:
            raise RuntimeError("the task is initialized already")
        self._started.add(self._task(request))
        return _success("The task is initialized.")

    def _score(self, request: Request) -> Json:
        if self._task(request) not in self._started:
            raise RuntimeError("the task is not initialized")
        return {"score": float(self._instance(request).challenge.score(self._phone))}

    def _tear_down(self, request: Request) -> Json:
        self._started.discard(self._task(request))
        return _success("The task is torn down.")

    def _reset(self, request: Request) -> Json:
        if request.flag("go_home"):
            self._phone.home()
        self._phone.answer = ""
        return _success("The phone is reset.")

    def _screenshot(self, request: Request) -> bytes:
        request.flag("wait_to_stabilize")
        return pixels_json(self._phone)

    def _execute(self, request: Request) -> Json:
        self._phone.perform(request.json())
        return _success("The action is executed.")

    def _gesture(self, request: Request) -> Json:
        self._phone.gesture(request.json())
        return {}


def _success(message: str) -> Json:
    return {"status": "success", "message": message}


class Server(socketserver.ThreadingTCPServer):
    """The HTTP server of one practice phone. It handles one request at a time."""

    allow_reuse_address = daemon_threads = True

    def __init__(self, address: tuple[str, int]) -> None:
        super().__init__(address, _Handler)
        self.service, self.lock, self.lease = Service(), threading.Lock(), extension.Lease()


class _Handler(BaseHTTPRequestHandler):
    """Routes a request to the `Service`, and turns exceptions into the real server's error responses."""

    server: Server
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        try:
            status, answer = 200, self._answer()
        except Rejected as problem:
            status, answer = problem.status, {"detail": problem.detail}
        except extension.Held as problem:
            status, answer = extension.HELD, {"detail": str(problem)}
        except Exception as problem:
            status, answer = 500, {"detail": str(problem)} if extension.SHELL in self.path else b"Internal Server Error"
        body = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; charset=utf-8" if status == 500 else "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.send_header(extension.HEADER, extension.VERSION)
            self.end_headers()
            self.wfile.write(body)

    do_POST = do_GET

    def _answer(self) -> Json | bytes:
        url, length = urlsplit(self.path), int(self.headers.get("Content-Length", 0))
        if not 0 <= length <= MAX_BODY_BYTES:
            raise Rejected(413, "The body is too large")
        request, routes = Request(url.query, self.rfile.read(length)), self.server.service.routes
        with self.server.lock, self.server.lease.admitting(self.command, url.path) as path:
            if path not in routes:
                raise Rejected(404, "Not Found")
            method, handle = routes[path]
            if method != self.command:
                raise Rejected(405, "Method Not Allowed")
            return handle(request)

    def log_message(self, format: str, *args: Any) -> None:
        pass


def _state(phone: PracticePhone) -> dict[str, Any]:
    """Describe the screen as the server extension does."""
    return {
        "png": base64.b64encode(png(phone)).decode(),
        "elements": [_element(index, *placed) for index, placed in enumerate(phone.elements())],
        "foreground_activity_name": f"practice.phone/.{phone.app.label if phone.app else 'Launcher'}",
        "logical_screen_size": SIZE,
        "orientation": 0,
        "physical_frame_boundary": _FRAME,
    }


def _element(index: int, box: Box, widget: Widget) -> dict[str, Any]:
    is_field, is_checkable = widget.kind == "field", widget.kind in ("switch", "check")
    return {
        "index": index,
        "text": (widget.detail if is_field else widget.label) or None,
        "content_description": None if is_field else widget.detail or None,
        "hint_text": widget.label if is_field else None,
        "class_name": f"android.widget.{_CLASSES.get(widget.kind, 'Button' if widget.tap else 'TextView')}",
        "bbox_pixels": dict(zip(("x_min", "y_min", "x_max", "y_max"), map(round, box), strict=True)),
        "is_clickable": bool(widget.tap),
        "is_long_clickable": bool(widget.hold),
        "is_editable": is_field,
        "is_focused": is_field and widget.on,
        "is_checkable": is_checkable,
        "is_checked": is_checkable and widget.on,
        "is_enabled": True,
        "is_visible": True,
    }


def _shell(phone: PracticePhone, words: list[str]) -> dict[str, Any]:
    """Run one of the few adb shell commands that the practice phone knows."""
    line = " ".join(words)
    match shlex.split(line):
        case ["input", "tap", x, y]:
            phone.touch(float(x), float(y))
        case ["input", "swipe" | "draganddrop", x, y, x2, y2, *_]:
            phone.drag(float(x), float(y), float(x2), float(y2))
        case ["input", "text", text]:
            phone.type(text.replace("%s", " "), enter=False)
        case ["input", "keyevent", keycode]:
            phone.press_key(keycode)
        case _ if not line.startswith(tuple(_PRINTS)):
            raise ValueError(f"the practice phone has no command {line[:80]!r}")
    printed = "".join(text for command, text in _PRINTS.items() if line.startswith(command))
    return {"output": base64.b64encode(printed.encode()).decode()}
