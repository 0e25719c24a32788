"""Google's own protocol, as far as the gateway must read it."""

from collections.abc import Iterable
from typing import Any

from pytest_agentbench.models.call import TINY_QUESTION, small_picture
from pytest_agentbench.models.messages import Json, Reply, Tokens, token_count
from pytest_agentbench.models.streams import UNFINISHED


def tiny_conversation(with_image: bool) -> Json:
    parts: list[Json] = [{"text": TINY_QUESTION}]
    if with_image:
        parts.append({"inlineData": {"mimeType": "image/png", "data": small_picture().base64.decode()}})
    return {"contents": [{"role": "user", "parts": parts}]}


def assemble(stream: Iterable[Json]) -> Json:
    """Keep the latest of each field. No event says that it is the last, and the counts may follow the ending."""
    payload: Json = {}
    for event in stream:
        payload |= event | {"ending": _ending(event) or payload.get("ending")}
    return payload


def error(payload: Json) -> Any:
    return payload.get("error") or (not _ending(payload) and UNFINISHED)


def reply(payload: Json) -> Reply:
    return Reply(stop_reason=str(_ending(payload)))


def tokens(usage: Json) -> Tokens:
    """Its count of output leaves out thinking, which is charged as output."""
    given, total = token_count(usage, "promptTokenCount"), token_count(usage, "totalTokenCount")
    output = None if given is None or total is None else max(total - given, 0)
    return Tokens(given, output, token_count(usage, "cachedContentTokenCount"))


def _ending(event: Json) -> Any:
    blocked = (event.get("promptFeedback") or {}).get("blockReason")
    return event.get("ending") or blocked or (event.get("candidates") or [{}])[0].get("finishReason")
