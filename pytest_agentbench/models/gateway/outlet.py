"""The answer to one request of a program's. It is held back for as long as another try could replace it."""

import json
from collections.abc import Mapping

from pytest_agentbench.core.http import Client

_STREAM = {"content-type": "text/event-stream", "cache-control": "no-cache"}


class Outlet:
    """Without a `client` it is a control's, and goes nowhere."""

    def __init__(self, client: Client | None = None) -> None:
        self.has_begun = False
        self._client = client
        self._held: tuple[int, Mapping[str, str], bytes] = (200, _STREAM, b"")

    def hold(self, body: bytes, status: int = 200, headers: Mapping[str, str] = _STREAM) -> None:
        """Keep a whole answer, or the end of a stream, for `finish`."""
        self._held = status, headers, body

    def pass_on(self, events: bytes) -> None:
        if self._client:
            if not self.has_begun:
                self._client.begin(200, _STREAM)
            self._client.write(events)
            self.has_begun = True

    def finish(self, *, is_whole: bool = True) -> None:
        """Send what is held. A stream that is not whole gets no proper end, so that no program takes it for one."""
        if self._client and self.has_begun:
            self._client.write(self._held[2], is_last=is_whole)
        elif self._client:
            self._client.answer(*self._held)

    def refuse(self, status: int, message: str) -> None:
        """Send an error of the gateway's own, in a form that every provider's client can read."""
        if not self.has_begun:
            kind = "api_error" if status >= 500 else "invalid_request_error"
            body = json.dumps({"type": "error", "error": {"type": kind, "code": status, "message": message}})
            self.hold(body.encode(), status, {"content-type": "application/json", "x-should-retry": "false"})
        self.finish(is_whole=False)
