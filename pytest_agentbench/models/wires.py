"""The three protocols, and reading an exchange in any of them, streamed or plain."""

import json
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, Protocol

from pytest_agentbench.core.records import Usage
from pytest_agentbench.core.sections import ProtocolName
from pytest_agentbench.core.text import one_line
from pytest_agentbench.models import anthropic, openai_chat, openai_responses, streams
from pytest_agentbench.models.failures import Transient, Unparsed, is_unparsed, status_within
from pytest_agentbench.models.messages import UNPARSED, Json, Reply, Tokens, text_of
from pytest_agentbench.models.request import Request
from pytest_agentbench.models.transport import Exchange

Spend = Callable[[Tokens, bool], Usage]  # is told what was paid for, and whether it gave a reply
Failure = Callable[[int, str], Exception]  # makes an error of a status and a body
_UNCOUNTED = Tokens(0, 0)  # an error comes with no counts, which must not make the whole run's cost unknown


class Reader(Protocol):
    """What reads a protocol's answers: a module with these names."""

    def assemble(self, stream: Iterable[Json]) -> Json: ...
    def error(self, payload: Json) -> Any: ...
    def reply(self, payload: Json) -> Reply: ...
    def tokens(self, usage: Json) -> Tokens: ...


class Wire(Reader, Protocol):
    """A protocol in which the harness also makes requests."""

    PATH: str
    RESERVED: frozenset[str]  # request fields that the harness owns

    def body(self, request: Request) -> Json: ...


WIRES: dict[ProtocolName, Wire] = {
    "openai-chat": openai_chat,
    "openai-responses": openai_responses,
    "anthropic": anthropic,
}


def read_reply(reader: Reader, exchange: Exchange, spend: Spend, failure: Failure) -> Reply:
    """Read the reply in an exchange, or raise the error that it holds."""
    data = exchange.data
    if not exchange.response.is_success:
        problem = failure(exchange.response.status_code, data.decode(errors="replace"))
        return replace(_unusable(problem), usage=spend(_UNCOUNTED, True))
    return reply_in(reader, streams.events(data) if streams.is_stream(data) else data, spend, failure, exchange.broken)


def reply_in(reader: Reader, answer: bytes | Iterable[Json], spend: Spend, failure: Failure, broken: str = "") -> Reply:
    """Read a successful answer, given as its body or its events. `broken` says why it is not all there."""
    counted, reply, streamed = None, None, not isinstance(answer, bytes)
    try:
        payload = json.loads(answer, parse_constant=str) if isinstance(answer, bytes) else reader.assemble(answer)
        counted, error = payload.get("usage") or payload.get("usageMetadata"), reader.error(payload)
        if isinstance(error, str):
            said, reached = one_line(error, 200), streamed or "error" not in payload
            reply = _unusable(Unparsed(said) if is_unparsed(error) else Transient(broken or said, reached=reached))
        elif error:
            reply = _unusable(failure(status_within(error), json.dumps({"error": error})))
        else:
            reply = reader.reply(payload)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        start = one_line(answer[:2000].decode(errors="replace"), 60) if isinstance(answer, bytes) else "a stream"
        raise Transient(f"the answer is not a complete reply in this protocol: {start!r}", reached=False) from None
    finally:
        if counted or reply:
            tokens = reader.tokens(counted if isinstance(counted, dict) else {})
            usage = spend(_UNCOUNTED if not counted and error else tokens, reply is not None)
    model = text_of(payload.get("model") or payload.get("modelVersion"))
    return replace(reply, usage=usage, model=one_line(model, 200))


def _unusable(problem: Exception) -> Reply:
    """Raise a failure, unless it stands for a reply that the server could not parse.

    The server's words are not the reply's text, where a reader could find a point or a command in them.
    """
    if not isinstance(problem, Unparsed):
        raise problem
    return Reply(refusal=f"The server could not parse what the model wrote ({problem}).", stop_reason=UNPARSED)
