"""Passing the model service's response on to a program, while reading its token counts and how it ended."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from pytest_agentbench.core.http import Client
from pytest_agentbench.models.client import WIRES
from pytest_agentbench.models.endpoint import MAX_REPLY_BYTES, Dialect
from pytest_agentbench.models.failures import Transient
from pytest_agentbench.models.gateway.requests import ProgramsRequest
from pytest_agentbench.models.messages import Json, Reply, Tokens, token_count
from pytest_agentbench.models.wires import DONE, NO_ANSWER, UNFINISHED, Reader, events, without

_STREAM = {"content-type": "text/event-stream", "cache-control": "no-cache"}
_JSON = {"content-type": "application/json"}
_END_OF_EVENT = re.compile(rb"\n\r?\n|\r\r")
_HAS_DATA = re.compile(rb"(?:\A|[\r\n])data:[ \t]*\S")


class Outlet:
    """The response to one request, held back while another try could replace it. A probe's has no `client`."""

    def __init__(self, client: Client | None = None) -> None:
        self.has_begun = False
        self._client = client
        self._held: tuple[int, Mapping[str, str], bytes] = (200, _STREAM, b"")

    def hold(self, body: bytes, status: int = 200, headers: Mapping[str, str] = _STREAM) -> None:
        """Keep a whole answer, or the end of a stream, for `finish`."""
        self._held = status, headers, body

    def hold_stand_in(self, request: ProgramsRequest, identity: str) -> None:
        """Keep a blank reply in place of a server's parsing error, on which the program would just ask again."""
        stand_in = _STAND_INS[request.dialect](request.model, identity or uuid4().hex)
        if request.streams or self.has_begun:
            self.hold(stand_in.events(self.has_begun))
        else:
            self.hold(json.dumps(stand_in.whole).encode(), headers=_JSON)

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
            self.hold(body.encode(), status, _JSON | {"x-should-retry": "false"})
        self.finish(is_whole=False)


class StreamRelay:
    """Forwards a stream's events whenever the service pauses. The final ones stay `unsent` until they are checked."""

    def __init__(self, request: ProgramsRequest, outlet: Outlet, mask: Callable[[bytes], bytes]) -> None:
        self.unsent = bytearray()
        self.broken: Transient | None = None  # why the stream ended early
        self.response_id = ""  # in Responses, whose clients check that a stream ends under the ID that it began with
        self._request, self._outlet, self._mask = request, outlet, mask
        self._has_events = False

    def outlines(self, chunks: Iterable[bytes]) -> Iterator[Json]:
        """Yield each event without its content, so that reading the stream does not keep it all in memory."""
        for text in map(self._mask, self._split(chunks)):
            event = next(events(text), None)
            if event is None:
                if _HAS_DATA.search(text):  # it cannot be read, so part of the answer is missing
                    return
                if self._has_events:  # a comment alone must not start the response, which rules out another try
                    self.unsent += text
                continue
            if not (self._request.adds_usage and event.get("usage") and not event.get("choices")):
                self.unsent += text
            self._has_events = True
            self.response_id = self.response_id or (event.get("response") or {}).get("id", "")
            yield _outline(event)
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


def _outline(event: Json) -> Json:
    if str(event.get("type")).startswith(("response.output_item", "content_block")):  # Responses', and Anthropic's
        return {}
    if event.get("choices"):
        return event | {"choices": [without(choice, {"delta"}) for choice in event["choices"]]}
    return event


def reader_for(dialect: Dialect) -> Reader:
    return _GeminiReader() if dialect == "gemini" else WIRES[dialect]


class _GeminiReader:
    """Google's own protocol, as far as the gateway must read it."""

    def assemble(self, stream: Iterable[Json]) -> Json:
        """Merge a stream's events, keeping the latest of each field.

        The token counts may come after the finish reason.
        """
        payload: Json = {}
        for event in stream:
            payload |= event | {"ending": self._ending(event) or payload.get("ending")}
        return payload

    def error(self, payload: Json) -> Any:
        return payload.get("error") or (not self._ending(payload) and UNFINISHED)

    def reply(self, payload: Json) -> Reply:
        return Reply(stop_reason=str(self._ending(payload)))

    def tokens(self, usage: Json) -> Tokens:
        """Read the token counts.

        Thinking is added to the output, since Google counts it apart but charges it as output.
        """
        given, total = token_count(usage, "promptTokenCount"), token_count(usage, "totalTokenCount")
        output = None if given is None or total is None else max(total - given, 0)
        return Tokens(given, output, token_count(usage, "cachedContentTokenCount"))

    def _ending(self, event: Json) -> Any:
        blocked = (event.get("promptFeedback") or {}).get("blockReason")
        return event.get("ending") or blocked or (event.get("candidates") or [{}])[0].get("finishReason")


# The reply that a program gets, in each protocol, when the server could not parse what the model wrote


@dataclass(frozen=True)
class _StandIn:
    """A reply that says `NO_ANSWER`, as a plain response and as a stream."""

    whole: Json
    opening: list[Json]  # the events that carry its text
    ending: list[Json]

    def events(self, has_begun: bool) -> bytes:
        """The events to send: all of them, or only the ending if the program already has part of a stream."""
        return "".join(map(_frame, self.ending if has_begun else self.opening + self.ending)).encode()


def _frame(event: Json) -> str:
    if event is DONE:
        return "data: [DONE]\n\n"
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


def _chat(model: str, identity: str) -> _StandIn:
    usage = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}
    head = {"id": identity, "created": 0, "model": model, "usage": usage}
    message, choice = {"role": "assistant", "content": NO_ANSWER}, {"index": 0, "finish_reason": "stop"}
    chunk = head | {"object": "chat.completion.chunk"}
    return _StandIn(
        head | {"object": "chat.completion", "choices": [choice | {"message": message}]},
        [chunk | {"choices": [{"index": 0, "finish_reason": None, "delta": message}]}],
        [chunk | {"choices": [choice | {"delta": {}}]}, DONE],
    )


def _responses(model: str, identity: str) -> _StandIn:
    content = [{"type": "output_text", "text": NO_ANSWER, "annotations": []}]
    item = {"type": "message", "id": f"msg_{identity}", "role": "assistant", "status": "completed", "content": content}
    head: Json = {"id": identity, "object": "response", "created_at": 0, "model": model}
    whole = head | {"status": "completed", "output": [item]}
    opening: list[Json] = [
        {"type": "response.created", "response": head | {"status": "in_progress", "output": []}},
        {"type": "response.output_item.added", "output_index": 0, "item": item},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
    ]
    return _StandIn(whole, opening, [{"type": "response.completed", "response": whole}])


def _messages(model: str, identity: str) -> _StandIn:
    usage, stop = {"input_tokens": 0, "output_tokens": 0}, {"stop_reason": "end_turn", "stop_sequence": None}
    head: Json = {"id": identity, "type": "message", "role": "assistant", "model": model, "usage": usage}
    opening: list[Json] = [
        {"type": "message_start", "message": head | {"content": []}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": NO_ANSWER}},
        {"type": "content_block_stop", "index": 0},
    ]
    ending: list[Json] = [{"type": "message_delta", "delta": stop, "usage": usage}, {"type": "message_stop"}]
    return _StandIn(head | stop | {"content": [{"type": "text", "text": NO_ANSWER}]}, opening, ending)


def _gemini(model: str, identity: str) -> _StandIn:
    candidate = {"content": {"role": "model", "parts": [{"text": NO_ANSWER}]}, "finishReason": "STOP"}
    whole = {"candidates": [candidate], "modelVersion": model, "responseId": identity}
    return _StandIn(whole, [], [whole])


_STAND_INS = {"openai-chat": _chat, "openai-responses": _responses, "anthropic": _messages, "gemini": _gemini}
