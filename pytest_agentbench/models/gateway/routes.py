"""The requests that the gateway forwards, and what it must know of each protocol."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from urllib.parse import parse_qsl

from pytest_agentbench.models import anthropic, openai_chat, openai_responses
from pytest_agentbench.models.call import tiny_question
from pytest_agentbench.models.endpoint import Dialect
from pytest_agentbench.models.gateway import gemini, stand_ins
from pytest_agentbench.models.messages import Json
from pytest_agentbench.models.request import Request, encode_body, without
from pytest_agentbench.models.wires import Reader, Wire

_GEMINI = re.compile(r"/v1(?:alpha|beta)?/models/([\w.-]{1,200}):(generateContent|streamGenerateContent|countTokens)")
_QUERIES = {("alt", "sse"), ("beta", "true")}


@dataclass(frozen=True)
class Api:
    dialect: Dialect
    reader: Reader
    outline: Callable[[Json], Json]  # an event without its content, which would add up to the whole stream
    tiny_conversation: Callable[[bool], Json]  # the fields that make a request a control, with or without an image
    stand_in: Callable[[str, str], stand_ins.StandIn]  # is given the model's name and the reply's ID


def _chat_outline(event: Json) -> Json:
    if not event.get("choices"):
        return event
    return event | {"choices": [without(choice, {"delta"}) for choice in event["choices"]]}


def _dropping(*prefixes: str) -> Callable[[Json], Json]:
    return lambda event: {} if str(event.get("type")).startswith(prefixes) else event


def _tiny_conversation(wire: Wire, field: str, with_image: bool) -> Json:
    body = wire.body(Request("", [tiny_question(with_image)], "", (), {}, stream=False))
    return {field: json.loads(b"".join(encode_body(body)))[field]}


CHAT = Api(
    "openai-chat", openai_chat, _chat_outline, partial(_tiny_conversation, openai_chat, "messages"), stand_ins.chat
)
RESPONSES = Api(
    "openai-responses",
    openai_responses,
    _dropping("response.output_item"),
    partial(_tiny_conversation, openai_responses, "input"),
    stand_ins.responses,
)
MESSAGES = Api(
    "anthropic",
    anthropic,
    _dropping("content_block"),
    partial(_tiny_conversation, anthropic, "messages"),
    stand_ins.messages,
)
GEMINI = Api("gemini", gemini, dict, gemini.tiny_conversation, stand_ins.gemini)
_PATHS = {
    "/chat/completions": CHAT,
    "/responses": RESPONSES,
    "/responses/compact": RESPONSES,
    "/messages": MESSAGES,
    "/messages/count_tokens": MESSAGES,
}


@dataclass(frozen=True)
class Route:
    api: Api
    path: str  # below the endpoint's base URL
    query: str = ""
    model: str | None = None  # if the path names it

    @property
    def is_free(self) -> bool:
        """Whether it only counts tokens, and so is no step."""
        return self.path.endswith(("count_tokens", "countTokens"))


def route_of(target: str) -> Route | None:
    """The route for a request's target, or None if it is no inference call. Other query fields are dropped."""
    path, _, query = target.partition("?")
    query = "&".join("=".join(field) for field in parse_qsl(query) if field in _QUERIES)
    if (found := _GEMINI.fullmatch(path)) and found[2].startswith("stream") == ("alt=sse" in query):
        return Route(GEMINI, path, query, found[1])
    path = re.sub(r"^(/v1)+", "", path)  # some clients add the version to a base URL that has it
    return Route(_PATHS[path], path, query) if path in _PATHS else None
