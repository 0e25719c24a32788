"""The client of AndroidWorld's HTTP protocol. It never repeats a request that may have had an effect."""

import base64
import contextlib
import json
import threading
from collections.abc import Sequence
from typing import Any
from uuid import uuid4

import httpx

from pytest_agentbench.core.clock import Reminder, Say, Wait, now
from pytest_agentbench.core.errors import InfraError
from pytest_agentbench.core.files import MIB
from pytest_agentbench.core.http import http_client, wait_asked_for
from pytest_agentbench.core.secrets import public_url
from pytest_agentbench.core.text import one_line
from pytest_agentbench.devices import extension
from pytest_agentbench.devices.phone import Action
from pytest_agentbench.devices.screenshot import Screenshot, State

MAX_SCREENSHOT_BYTES = 96 * MIB
MAX_ANSWER_BYTES = 1 * MIB
HEALTH_SECONDS = 10.0
SLOW_CALL_SECONDS = 300.0
SILENT_SECONDS = 60.0  # a request that takes longer is announced
WATCH_SECONDS = 1.0
_FROM_A_PROXY = (502, 503, 504)
_LARGE_CALLS = {"/screenshot", extension.STATE, extension.SHELL}
_SLOW_CALLS = {"/suite/reinitialize", "/execute_action", "/task/initialize", "/task/tear_down", extension.GESTURE}


class DeviceError(InfraError):
    """A request to a phone failed. Unless it is a subclass, no answer came, so the request may have had its effect."""

    def __init__(self, message: str) -> None:
        super().__init__(message, status="DEVICE_ERROR")


class Refused(DeviceError):
    """The server answered with an error, or without the expected data."""

    def __init__(self, message: str, code: int = 200) -> None:
        super().__init__(message)
        self.code = code


class PhoneHeld(Refused):
    """Another run holds the phone's lease."""


class Unsent(DeviceError):
    """No connection was made, so the request had no effect."""


class _Throttled(Unsent):
    """A proxy answered with HTTP 429, so the request had no effect."""

    def __init__(self, message: str, wait: float) -> None:
        super().__init__(message)
        self.wait = wait


class DeviceClient:
    """Makes requests to one AndroidWorld server. A `plain` client uses no route of the server extension."""

    def __init__(self, url: str, timeout: float = 120.0, say: Say | None = None, *, plain: bool = False) -> None:
        self.name = public_url(url)
        self.is_extended = False  # known after `health`
        self._url, self._timeout, self.say, self._plain = url, timeout, say, plain
        self._as_holder, self._released = "", threading.Event()
        # A connection per call: the server drops one without notice after a 500, and after 5 idle seconds.
        headers = {"connection": "close", "accept-encoding": "identity", "content-type": "application/json"}
        self._http = http_client(url, direct=True, base_url=url, headers=headers)
        self._pending: tuple[Reminder, str, float, float] | None = None  # the request under way, its start and timeout
        self._closed = threading.Event()
        if say:
            threading.Thread(target=self._announce_slow_requests, daemon=True, name="slow requests").start()

    @property
    def url(self) -> str:
        """The server's URL. It includes any lease that is held, so a client that is given the URL shares the lease."""
        return self._url + self._as_holder

    def close(self) -> None:
        self.release()
        self._closed.set()
        self._http.close()

    def health(self) -> None:
        """Check that the server answers, and learn whether it has the extension."""
        self._request_json("GET", "/health")

    def take(self) -> None:
        """Check the server's health, and hold its lease, if it has one, until `release`. Raises `PhoneHeld`."""
        self.health()
        if self.is_extended and not self._as_holder:
            self._as_holder, self._released = extension.AS_HOLDER + uuid4().hex, threading.Event()
            threading.Thread(target=self._renew, args=[self._as_holder, self._released], daemon=True).start()
            self._request_json("POST", extension.TAKE)

    def release(self) -> None:
        self._released.set()
        if self._as_holder:
            with contextlib.suppress(DeviceError):  # the lease expires by itself
                self._send_once("POST", extension.RELEASE, None, {})
            self._as_holder = ""

    def _renew(self, as_holder: str, released: threading.Event) -> None:
        while not released.wait(extension.LEASE_SECONDS / 5):
            with contextlib.suppress(httpx.HTTPError, RuntimeError):  # the latter if the client has just been closed
                self._http.get(f"{as_holder}/health", timeout=SLOW_CALL_SECONDS)

    def reinitialize(self, family: str, count: int, seed: int) -> None:
        self._request_json("GET", "/suite/reinitialize", n_task_combinations=count, seed=seed, task_family=family)

    def task_list(self, max_index: int = -1) -> list[str]:
        names = self._request_json("GET", "/suite/task_list", max_index=max_index).get("task_list")
        if not isinstance(names, list) or not all(isinstance(name, str) and name for name in names):
            raise self._bad_answer("/suite/task_list", "list of task types")
        return names

    def task_length(self, task_type: str) -> int:
        length = self._request_json("GET", "/suite/task_length", task_type=task_type).get("length")
        if type(length) is not int:
            raise self._bad_answer("/suite/task_length", "length")
        return length

    def goal(self, task_type: str, index: int) -> str:
        goal = self._request_json("GET", "/task/goal", task_type=task_type, task_idx=index).get("goal")
        if not isinstance(goal, str) or not goal.strip():
            raise self._bad_answer("/task/goal", "goal")
        return goal

    def reset(self) -> None:
        self._request_json("POST", "/reset", go_home=True)

    def initialize(self, task_type: str, index: int) -> None:
        self._request_json("POST", "/task/initialize", task_type=task_type, task_idx=index)

    def tear_down(self, task_type: str, index: int) -> None:
        self._request_json("POST", "/task/tear_down", task_type=task_type, task_idx=index)

    def execute(self, action: Action) -> None:
        self._request_json(
            "POST", extension.GESTURE if action.needs_extension else "/execute_action", json.dumps(action.body)
        )

    def shell(self, words: Sequence[str]) -> bytes:
        output = self._request_json("POST", extension.SHELL, json.dumps({"words": list(words)})).get("output")
        try:
            return base64.b64decode(str(output), validate=True)
        except ValueError:
            raise self._bad_answer(extension.SHELL, "output") from None

    def score(self, task_type: str, index: int) -> float:
        score = self._request_json("GET", "/task/score", task_type=task_type, task_idx=index).get("score")
        if not isinstance(score, int | float) or not abs(score) < 1e15:
            raise self._bad_answer("/task/score", "finite score")
        return float(score)

    def screenshot(self, wait_to_stabilize: bool = False) -> Screenshot:
        path = extension.STATE if self.is_extended else "/screenshot"
        body = self._send("GET", path, None, {"wait_to_stabilize": wait_to_stabilize})
        try:
            if path == extension.STATE:
                return Screenshot.from_state(State.read(body))
            from pytest_agentbench.devices.pixels import read_pixels  # NumPy is slow to import

            return Screenshot(read_pixels(body))
        except ValueError as problem:
            raise self._bad_answer(path, f"picture: {problem}") from None

    def _bad_answer(self, path: str, what: str) -> Refused:
        return Refused(f"{self.name} answered {path} with no {what}")

    def _request_json(self, method: str, path: str, body: str | None = None, **query: Any) -> dict[str, Any]:
        data = self._send(method, path, body, query)
        try:
            answer = json.loads(data)
        except (ValueError, RecursionError):
            answer = None
        if isinstance(answer, dict) and answer.get("status") not in ("error", "failed", "failure"):
            return answer
        message = f"{self.name} answered {method} {path} with {_excerpt(data)}"
        is_proxy_page = data.lstrip().startswith(b"<")  # then the server's own answer is unknown
        raise DeviceError(message) if is_proxy_page else Refused(message)

    def _send(self, method: str, path: str, body: str | None, query: dict[str, Any]) -> bytearray:
        """Send a request, and repeat it for as long as a proxy throttles it."""
        deadline, pause = now() + SLOW_CALL_SECONDS, 0.25
        while True:
            try:
                return self._send_once(method, path, body, query)
            except _Throttled as problem:
                if now() + (pause := max(problem.wait, min(2 * pause, 10))) > deadline:
                    raise
                with Wait(self.name) as wait:
                    wait.sleep(pause, problem)

    def _send_once(self, method: str, path: str, body: str | None, query: dict[str, Any]) -> bytearray:
        call, seconds = f"{method} {path}", self._seconds_for(path)
        self._pending = Reminder(self.say, SILENT_SECONDS), call, now(), seconds
        deadline, url = now() + seconds, self._as_holder + path
        try:
            with self._http.stream(method, url, params=query, content=body, timeout=seconds) as response:
                data = self._read(response, path, deadline)
        except (httpx.ConnectError, httpx.ConnectTimeout) as problem:
            raise Unsent(f"{self.name} did not answer {call} ({type(problem).__name__}: {problem})") from None
        except httpx.TimeoutException:
            raise DeviceError(f"{self.name} did not answer {call} within {seconds:g} s") from None
        except httpx.HTTPError as problem:
            raise DeviceError(f"{self.name} did not answer {call} ({type(problem).__name__}: {problem})") from None
        finally:
            self._pending = None
        if response.is_success:
            if path == "/health":
                self.is_extended = response.headers.get(extension.HEADER) == extension.VERSION and not self._plain
            return data
        code = response.status_code
        message = f"{self.name} answered {call} with {code} {_excerpt(data)}"
        if code == 429:
            raise _Throttled(message, wait_asked_for(response.headers) or 0)
        if code == extension.HELD and extension.HEADER in response.headers:
            raise PhoneHeld(message, code)
        raise DeviceError(message) if code in _FROM_A_PROXY else Refused(message, code)

    def _read(self, response: httpx.Response, path: str, deadline: float) -> bytearray:
        data, limit = bytearray(), MAX_SCREENSHOT_BYTES if path in _LARGE_CALLS else MAX_ANSWER_BYTES
        for chunk in response.iter_raw():
            data += chunk
            if len(data) > limit:
                raise Refused(f"{self.name} answered {path} with over {limit // MIB} MiB, the limit")
            if now() > deadline:  # httpx's own timeout starts again with every read
                raise httpx.ReadTimeout("")
        return data

    def _seconds_for(self, path: str) -> float:
        if path in ("/health", extension.RELEASE):
            return min(self._timeout, HEALTH_SECONDS)
        return max(self._timeout, SLOW_CALL_SECONDS) if path in _SLOW_CALLS | _LARGE_CALLS else self._timeout

    def _announce_slow_requests(self) -> None:
        """Runs in one thread for the client's whole life, since the thread that waits for an answer is blocked."""
        while not self._closed.wait(WATCH_SECONDS):
            if pending := self._pending:
                reminder, call, started, limit = pending
                reminder.remind(f"{self.name} to answer {call}", waited=now() - started, limit=limit)


def _excerpt(data: bytearray) -> str:
    return one_line(data[:2000].decode(errors="replace"), 160) or "nothing"
