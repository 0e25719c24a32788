"""The requests that the gateway accepts from a program: their routes, and the fields that are forbidden.

A request must not have the provider reach the web for a container that is offline, nor hide its own cost.
"""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import parse_qsl

from pytest_agentbench.core.http import Incoming
from pytest_agentbench.core.text import one_line
from pytest_agentbench.models.client import WIRES
from pytest_agentbench.models.endpoint import Dialect
from pytest_agentbench.models.messages import TINY_QUESTION, Json, small_picture, tiny_question
from pytest_agentbench.models.wires import Request, encode_body, without

_PATHS: dict[str, Dialect] = {
    "/chat/completions": "openai-chat",
    "/responses": "openai-responses",
    "/responses/compact": "openai-responses",
    "/messages": "anthropic",
    "/messages/count_tokens": "anthropic",
}
_GEMINI = re.compile(r"/v1(?:alpha|beta)?/models/([\w.-]{1,200}):(generateContent|streamGenerateContent|countTokens)")
_QUERIES = {("alt", "sse"), ("beta", "true")}
# Only these headers are forwarded, since some proxies take a header that says where to send the request and its key.
_HEADERS = {"accept", "anthropic-beta", "anthropic-version", "openai-beta", "originator", "user-agent", "x-app"}
_HEADERS |= {"session-id", "session_id", "x-claude-code-session-id", "x-goog-api-client"}
# An image's part in any protocol. This cannot match within a text, whose quotes are escaped.
_IMAGE = re.compile(rb'"type"\s*:\s*"(?:image|image_url|input_image)"|"mime_?[tT]ype"\s*:\s*"image/')


class Forbidden(Exception):
    """The gateway will not forward this request. The message says why."""


@dataclass(frozen=True)
class ProgramsRequest:
    """A program's request, ready to be forwarded to the model service."""

    dialect: Dialect
    path: str  # below the endpoint's base URL
    query: str
    model: str
    headers: Mapping[str, str]
    fields: Json
    original: bytes | None = None  # the body, while `fields` are as they came
    adds_usage: bool = False  # the gateway asks for token counts that the program does not expect

    @classmethod
    def read(cls, incoming: Incoming) -> "ProgramsRequest":
        """Parse a program's request, dropping unknown headers and query fields.

        Raises `Forbidden` if it is no model call.
        """
        given_path, _, query = incoming.target.partition("?")
        query = "&".join("=".join(field) for field in parse_qsl(query) if field in _QUERIES)
        gemini = _GEMINI.fullmatch(given_path)
        # Some clients add the version to a base URL that already has it.
        path = given_path if gemini else re.sub(r"^(/v1)+", "", given_path)
        is_known = gemini[2].startswith("stream") == ("alt=sse" in query) if gemini else path in _PATHS
        if incoming.method != "POST" or not is_known:
            raise Forbidden(f"{one_line(given_path, 80)} is not an inference call")
        headers = {name: value for name, value in incoming.headers.items() if name in _HEADERS and value.isascii()}
        fields = _read_body(incoming.body)
        model = gemini[1] if gemini else str(fields.get("model"))
        return cls(_PATHS.get(path, "gemini"), path, query, model, headers, fields, incoming.body)

    @property
    def only_counts_tokens(self) -> bool:
        return self.path.endswith(("count_tokens", "countTokens"))

    @property
    def body(self) -> bytes:
        return self.original or json.dumps(self.fields).encode()

    @property
    def streams(self) -> bool:
        return bool(self.fields.get("stream")) or "alt=sse" in self.query

    @property
    def has_image(self) -> bool:
        return bool(_IMAGE.search(self.body))

    def with_usage(self) -> "ProgramsRequest":
        """The request, changed to ask for token counts if its stream would otherwise have none."""
        options = self.fields.get("stream_options")
        options = options if isinstance(options, dict) else {}
        if self.dialect != "openai-chat" or not self.streams or options.get("include_usage"):
            return self
        fields = self.fields | {"stream_options": options | {"include_usage": True}}
        return replace(self, fields=fields, original=None, adds_usage=True)

    def probe(self, with_image: bool = False) -> "ProgramsRequest":
        """The same request with a tiny question as its conversation."""
        fields = without(self.fields, {"previous_response_id", "conversation"})
        return replace(self, fields=fields | _tiny_conversation(self.dialect, with_image), original=None)


def _tiny_conversation(dialect: Dialect, with_image: bool) -> Json:
    if dialect == "gemini":
        parts: list[Json] = [{"text": TINY_QUESTION}]
        if with_image:
            parts.append({"inlineData": {"mimeType": "image/png", "data": small_picture().base64.decode()}})
        return {"contents": [{"role": "user", "parts": parts}]}
    body = WIRES[dialect].body(Request("", [tiny_question(with_image)], "", (), {}, stream=False))
    name = "input" if dialect == "openai-responses" else "messages"
    return {name: json.loads(b"".join(encode_body(body)))[name]}


def _read_body(body: bytes) -> Json:
    """Parse a request. A name that comes twice is refused, since the provider might read the other one."""

    def mapping(pairs: list[tuple[str, Any]]) -> Json:
        if len(fields := dict(pairs)) < len(pairs):
            raise Forbidden("a field is given twice")
        return fields

    try:
        fields = json.loads(body.decode(), object_pairs_hook=mapping)
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        raise Forbidden("the body is not a JSON object in UTF-8")
    if len(set(map(_plain, fields))) < len(fields):
        raise Forbidden("a field is given twice")
    return fields


# Screening

# Tools that the program runs itself. Any other kind runs on the provider's side, and may have a network there.
_OWN_TOOL = re.compile(
    r"function|custom|namespace|shell|local_shell|apply_patch|(bash|text_editor|computer|memory|tool_search)(_\w+)?"
)
_REACHING_FIELD = re.compile(r".*(search|web|ground|plugin|mcp).*|models|fallbacks|preset|prompt|container")
_DATA = re.compile(r"args|input|response|parameters|\w*schema")  # objects that the provider only hands to the model
_MEDIA = re.compile(r"\w*(audio|data|file|image|source|video)s?")
_PROMPTS = ("input", "instructions", "system")
_URL = re.compile(r"\s*([a-z][a-z0-9+.-]{0,20}:[/\\]|https?:)", re.IGNORECASE)


def screen(fields: Json, *, is_online: bool) -> None:
    """Raise `Forbidden` for a request that may not be sent. `is_online` says that the container has the web anyway."""
    for name, value in fields.items():
        if _plain(name) == "background" and value:
            raise Forbidden("a background response cannot be metered")
        if _is_a_url(value) and name not in _PROMPTS:  # some proxies would send the key there
            raise Forbidden(f"the field {_shown(name)} names another server")
        if value not in (None, False, []) and not is_online and _REACHING_FIELD.fullmatch(_plain(name)):
            raise Forbidden(f"the field {_shown(name)} could reach the web or another model")
    for name, value in () if is_online else _fields_within(fields):
        if isinstance(value, str) and _is_a_link(_plain(name), value):
            raise Forbidden(f"the provider would fetch the URL in {_shown(name)}")
        if isinstance(value, dict) and _plain(name) == "tools":
            _check_tool(value)


def _fields_within(body: Json) -> Iterator[tuple[str, Any]]:
    """Every field and item at any depth, apart from schemas and the arguments and results of calls."""
    left = list(body.items())
    while left:
        yield (field := left.pop())
        name, value = field
        if isinstance(value, list):
            left += ((name, item) for item in value)
        elif isinstance(value, dict):
            left += (item for item in value.items() if not (isinstance(item[1], dict) and _is_data(item[0])))


def _check_tool(tool: Json) -> None:
    if len(fields := {_plain(name): value for name, value in tool.items()}) < len(tool):
        raise Forbidden("a field is given twice")
    environment = fields.get("environment")
    is_hosted = isinstance(environment, dict) and environment.get("type") != "local"
    if kind := fields.get("type"):
        is_own = isinstance(kind, str) and _OWN_TOOL.fullmatch(kind) and not is_hosted
    else:  # Anthropic's plain tools have no type, and Google names a tool's kind by its one field
        kind, is_own = ", ".join(fields), "inputschema" in fields or fields.keys() == {"functiondeclarations"}
    if not is_own:
        raise Forbidden(f"the tool {_shown(kind)} runs on the provider's side")


def _is_a_link(name: str, value: str) -> bool:
    if name.endswith(("url", "uri", "urls")):
        return not value.startswith("data:")
    return _is_a_url(value) and bool(_MEDIA.fullmatch(name))


def _is_a_url(value: object) -> bool:
    return isinstance(value, str) and bool(_URL.match(value))


def _is_data(name: str) -> bool:
    return bool(_DATA.fullmatch(_plain(name)))


def _plain(name: str) -> str:
    """Normalise a field's name: Google takes snake or camel case, and servers written in Go take any letter case."""
    return name.casefold().replace("_", "")


def _shown(value: object) -> str:
    return one_line(str(value), 60)
