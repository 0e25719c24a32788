"""Passing a stream on event by event, while its outline is read for the tokens and the ending."""

import re
from collections.abc import Callable, Iterable, Iterator

from pytest_agentbench.models import streams
from pytest_agentbench.models.failures import Transient
from pytest_agentbench.models.gateway.outlet import Outlet
from pytest_agentbench.models.gateway.request import ProgramsRequest
from pytest_agentbench.models.messages import Json
from pytest_agentbench.models.transport import MAX_REPLY_BYTES

_END_OF_EVENT = re.compile(rb"\n\r?\n|\r\r")
_HAS_DATA = re.compile(rb"(?:\A|[\r\n])data:[ \t]*\S")


class Events:
    """Events go on whenever the service pauses. Those that came with the last one stay `unsent`, for the verdict."""

    def __init__(self, request: ProgramsRequest, outlet: Outlet, mask: Callable[[bytes], bytes]) -> None:
        self.unsent = bytearray()
        self.broken: Transient | None = None  # why the stream ended early
        self.response_id = ""  # in Responses, whose clients check that a stream ends under the ID that it began with
        self._request, self._outlet, self._mask = request, outlet, mask
        self._has_events = False

    def outlines(self, chunks: Iterable[bytes]) -> Iterator[Json]:
        for text in map(self._mask, self._split(chunks)):
            event = next(streams.events(text), None)
            if event is None:
                if _HAS_DATA.search(text):  # it cannot be read, so part of the answer is missing
                    return
                self.unsent += text * self._has_events  # a comment, which alone must not rule out another try
                continue
            if not (self._request.adds_usage and event.get("usage") and not event.get("choices")):
                self.unsent += text
            self._has_events = True
            self.response_id = self.response_id or (event.get("response") or {}).get("id", "")
            yield self._request.route.api.outline(event)
            if event.get("error"):
                return

    def _split(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        pending = bytearray()
        try:
            for chunk in chunks:
                searched, start = max(len(pending) - 2, 0), 0
                pending += chunk
                for end in [found.end() for found in _END_OF_EVENT.finditer(pending, searched)]:
                    yield bytes(pending[start:end])
                    start = end
                del pending[:start]
                if len(pending) > MAX_REPLY_BYTES:
                    raise Transient(f"an event is over the limit of {MAX_REPLY_BYTES:,} bytes")
                if self.unsent:
                    self._outlet.pass_on(bytes(self.unsent))
                    self.unsent.clear()
        except Transient as problem:
            self.broken = problem
        else:
            yield bytes(pending)
