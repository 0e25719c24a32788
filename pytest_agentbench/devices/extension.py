"""Serve AndroidWorld's own app with more routes: the screen's state, real gestures, a shell and an exclusive lease.

This one file needs only what that server needs, so it can be copied there. Named `sitecustomize.py`, in a folder on
`PYTHONPATH`, it extends the server however that is started.
"""

import argparse
import base64
import contextlib
import dataclasses
import io
import re
import sys
import time
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

HEADER, VERSION = "x-agentbench-extension", "1"  # on every answer, so that clients need not ask
STATE, GESTURE, SHELL = "/agentbench/state", "/agentbench/gesture", "/agentbench/shell"
TAKE, RELEASE = "/agentbench/take", "/agentbench/release"
AS_HOLDER = "/agentbench/as/"  # then the holder's name, then any route
LEASE_SECONDS = 20.0
HELD = 409
SHELL_SECONDS = 120

Json = dict[str, Any]


class Held(Exception):
    """A request was refused because someone else holds the phone's lease."""


class Lease:
    """Lets only one client, the holder, change the phone. Each of the holder's requests renews the lease.

    A holder whose lease has expired can go on, unless someone else has used the phone meanwhile.
    """

    def __init__(self) -> None:
        self._holder: str | None = None  # None until the first use, so that a restarted server takes its holder back
        self._until = 0.0

    @contextlib.contextmanager
    def admitting(self, method: str, path: str) -> Iterator[str]:
        """Yield the route that `path` asks for, or raise `Held`."""
        is_free = time.monotonic() >= self._until
        if not (found := re.fullmatch(rf"{AS_HOLDER}([^/]+)(/.*)", path)):
            if method != "GET" or path == "/suite/reinitialize":
                if not is_free:
                    raise Held("a run holds this phone. Its own agent reaches it through episode.take_over()")
                self._holder = ""
            yield path
            return
        holder, route = found.groups()
        if self._holder not in (holder, None) and not (route == TAKE and is_free):
            raise Held("another run holds this phone, or has used it")
        self._holder, self._until = ("", 0) if route == RELEASE else (holder, time.monotonic() + LEASE_SECONDS)
        try:
            yield route
        finally:
            if self._holder == holder:  # a slow request has kept the renewals waiting
                self._until = time.monotonic() + LEASE_SECONDS


def state(env: Any, query: Any) -> Json:
    """Report the screen: a PNG, its elements, and what else the phone can tell of it."""
    from PIL import Image

    now, png = env.get_state(wait_to_stabilize=query.get("wait_to_stabilize") == "true"), io.BytesIO()
    Image.fromarray(now.pixels).save(png, "PNG", compress_level=1)
    answer = {
        "png": _text(png.getvalue()),
        "elements": [{"index": index, **dataclasses.asdict(one)} for index, one in enumerate(now.ui_elements)],
        "forest": _text(now.forest.SerializeToString()) if now.forest else None,
    }
    for name in ("foreground_activity_name", "logical_screen_size", "orientation", "physical_frame_boundary"):
        with contextlib.suppress(Exception):  # each is parsed from a dump, and the picture is worth having without it
            answer[name] = getattr(env, name)
    return answer


def gesture(env: Any, action: Json) -> Json:
    """Do what `/execute_action` cannot: a drag, a hold of any length, any key, and typing with no Enter after it."""

    def send(*words: object) -> None:
        shell(env, {"words": ["input", *map(str, words)]})

    start = [int(action[name]) for name in ("x", "y") if name in action]
    milliseconds = round(1000 * action.get("seconds", 0))
    match action["action_type"]:
        case "drag":
            send(
                "draganddrop" if action.get("hold") else "swipe",
                *start,
                int(action["x2"]),
                int(action["y2"]),
                milliseconds,
            )
        case "long_press":
            send("swipe", *start, *start, milliseconds)
        case "press_key":
            send("keyevent", action["keycode"])
        case "input_text":
            if start:
                send("tap", *start)
                time.sleep(1)
            if action.get("clear_text"):
                send("keycombination", "KEYCODE_CTRL_LEFT", "KEYCODE_A")
                send("keyevent", "KEYCODE_DEL")
                time.sleep(1)
            import_module("android_world.env.adb_utils").type_text(action["text"], env.controller)
        case other:
            raise ValueError(f"there is no gesture {other!r}")
    return {}


def shell(env: Any, request: Json) -> Json:
    """Run `adb shell`. No other adb command is offered, since those reach the files of this machine."""
    adb = import_module("android_world.env.adb_utils")
    with _without_adb_retry():
        response = adb.issue_generic_request(["shell", *request["words"]], env.controller, SHELL_SECONDS)
    adb.check_ok(response, f"adb shell failed: {response.error_message or 'it printed nothing'}")
    return {"output": _text(response.generic.output)}


@contextlib.contextmanager
def _without_adb_retry() -> Iterator[None]:
    """Let a command that fails or times out run once.

    android_env restarts the adb server and repeats such a command, which would do an agent's action twice. It restarts
    the server while it handles the command's error, so raising that error again from there ends the call.
    """

    def raise_again(*_: object, **__: object) -> None:
        raise

    controller = import_module("android_env.components.adb_controller").AdbController
    restart_server, controller._restart_server = controller._restart_server, raise_again
    try:
        yield
    finally:
        controller._restart_server = restart_server


def _text(data: bytes) -> str:
    return base64.b64encode(data).decode()


ROUTES: dict[str, tuple[str, Callable[[Any, Any], Json]]] = {
    STATE: ("GET", state),
    GESTURE: ("POST", gesture),
    SHELL: ("POST", shell),
    TAKE: ("POST", lambda *_: {}),
    RELEASE: ("POST", lambda *_: {}),
}


class Extension:
    """ASGI middleware. Like the app's own routes it blocks the event loop, so the phone has one request at a time."""

    def __init__(self, app: Any) -> None:
        self._app, self._lease = app, Lease()

    async def __call__(self, scope: Json, receive: Any, send: Any) -> Any:
        env = getattr(scope["app"].state, "app_android_env", None)
        if scope["type"] != "http" or env is None:
            return await self._app(scope, receive, send)
        web = import_module("fastapi")

        async def send_marked(message: Json) -> None:
            await send(message | {"headers": [*message.get("headers", ()), (HEADER.encode(), VERSION.encode())]})

        try:
            with self._lease.admitting(scope["method"], scope["path"]) as path:
                method, handle = ROUTES.get(path, (None, state))
                if method != scope["method"]:
                    return await self._app(scope | {"path": path}, receive, send_marked)
                status, answer = await _answer(handle, env, web.Request(scope, receive))
        except Held as problem:
            status, answer = HELD, {"detail": str(problem)}
        return await web.responses.JSONResponse(answer, status)(scope, receive, send_marked)


async def _answer(handle: Callable[[Any, Any], Json], env: Any, request: Any) -> tuple[int, Json]:
    try:
        return 200, handle(env, await request.json() if await request.body() else request.query_params)
    except Exception as problem:
        return 500, {"detail": f"{type(problem).__name__}: {problem}"}


def extend_every_app() -> None:
    """Add the extension to each FastAPI app that this process creates from now on."""
    app_class = import_module("fastapi").FastAPI
    create = app_class.__init__

    def create_extended(app: Any, *args: Any, **kwargs: Any) -> None:
        create(app, *args, **kwargs)
        app.add_middleware(Extension)

    app_class.__init__ = create_extended


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("app", nargs="?", default="server.android_server", help="the module that has the server's app")
    parser.add_argument("--host", default="127.0.0.1", help="0.0.0.0 lets in other machines, with no authentication")
    parser.add_argument("--port", type=int, default=5000)
    options = parser.parse_args()
    sys.path[0] = ""  # the current folder, however this file was started
    try:
        app, uvicorn = import_module(options.app).app, import_module("uvicorn")
    except (ImportError, AttributeError) as problem:
        sys.exit(f"Cannot load {options.app}: {problem}. Run this in AndroidWorld's folder, with its Python.")
    app.add_middleware(Extension)
    uvicorn.run(app, host=options.host, port=options.port)


if __name__ == "__main__":
    main()
elif __name__ == "sitecustomize":
    with contextlib.suppress(ImportError):  # this Python is not the server's
        extend_every_app()
