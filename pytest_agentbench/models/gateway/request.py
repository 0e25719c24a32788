"""A program's request, made ready to go to the model service."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from pytest_agentbench.core.http import Incoming
from pytest_agentbench.models.gateway.routes import CHAT, Route
from pytest_agentbench.models.gateway.screening import read_body
from pytest_agentbench.models.messages import Json
from pytest_agentbench.models.request import without

# Only these go on, since some proxies take a header that says where to send the request and its key.
_HEADERS = {"accept", "anthropic-beta", "anthropic-version", "openai-beta", "originator", "user-agent", "x-app"}
_HEADERS |= {"session-id", "session_id", "x-claude-code-session-id", "x-goog-api-client"}
# An image's part in any protocol. This cannot match within a text, whose quotes are escaped.
_IMAGE = re.compile(rb'"type"\s*:\s*"(?:image|image_url|input_image)"|"mime_?[tT]ype"\s*:\s*"image/')


@dataclass(frozen=True)
class ProgramsRequest:
    route: Route
    headers: Mapping[str, str]
    fields: Json
    original: bytes | None = None  # the body, while `fields` are as they came
    adds_usage: bool = False  # the gateway asks for counts that the program does not expect

    @classmethod
    def read(cls, route: Route, incoming: Incoming) -> "ProgramsRequest":
        headers = {name: value for name, value in incoming.headers.items() if name in _HEADERS and value.isascii()}
        return cls(route, headers, read_body(incoming.body), incoming.body)

    @property
    def model(self) -> str:
        return self.route.model or str(self.fields.get("model"))

    @property
    def target(self) -> str:
        return f"{self.route.path}?{self.route.query}"

    @property
    def body(self) -> bytes:
        return self.original or json.dumps(self.fields).encode()

    @property
    def streams(self) -> bool:
        return bool(self.fields.get("stream")) or "alt=sse" in self.route.query

    @property
    def has_image(self) -> bool:
        return bool(_IMAGE.search(self.body))

    def with_usage(self) -> "ProgramsRequest":
        """The request, asking for its token counts if its protocol streams none unasked."""
        options = self.fields.get("stream_options")
        options = options if isinstance(options, dict) else {}
        if self.route.api is not CHAT or not self.streams or options.get("include_usage"):
            return self
        fields = self.fields | {"stream_options": options | {"include_usage": True}}
        return replace(self, fields=fields, original=None, adds_usage=True)

    def control(self, with_image: bool = False) -> "ProgramsRequest":
        """The same request with a tiny conversation."""
        fields = without(self.fields, {"previous_response_id", "conversation"})
        return replace(self, fields=fields | self.route.api.tiny_conversation(with_image), original=None)
