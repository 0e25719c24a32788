"""One model behind one endpoint: parameters, deadlines, retries and usage."""

import contextlib
import json
import random
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol
from uuid import uuid4

import httpx

from pytest_agentbench.attempt import Attempt
from pytest_agentbench.errors import SetupError
from pytest_agentbench.files import MIB
from pytest_agentbench.models import anthropic, openai_chat, openai_responses
from pytest_agentbench.models.endpoint import Endpoint
from pytest_agentbench.models.failures import ModelError, ModelRefused, Transient, classify, failed, status_within
from pytest_agentbench.models.messages import Json, Message, Part, Reply, Request, Tokens, Tool, User, encode_body
from pytest_agentbench.models.options import ModelOptions, ProtocolName
from pytest_agentbench.models.prices import Pricing
from pytest_agentbench.runtime.http import http_client
from pytest_agentbench.secret import MASK, SHORTEST_SCRUBBED
from pytest_agentbench.text import one_line

MAX_REPLY_BYTES = 16 * MIB
MAX_BACKOFF_SECONDS = 30.0
MAX_RETRY_AFTER_SECONDS = 600.0
LONG_WAIT_SECONDS = 10.0
MAX_FAILURES_IN_A_ROW = 20
CONNECT_SECONDS = 10.0
_OUTPUT_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_IMAGE_SLOT = uuid4().hex
_CHUNK = 120_000  # just under the size at which malloc maps fresh pages


class Wire(Protocol):
    """A protocol is a module with these names."""

    PATH: str
    RESERVED: frozenset[str]  # request fields that the harness owns

    def body(self, request: Request) -> Json: ...
    def error(self, payload: Json) -> Any: ...
    def reply(self, payload: Json) -> Reply: ...
    def tokens(self, usage: Json) -> Tokens: ...


WIRES: dict[ProtocolName, Wire] = {
    "openai-chat": openai_chat,
    "openai-responses": openai_responses,
    "anthropic": anthropic,
}


class Model:
    """Safe to share between threads. A `judge` is counted apart from the agent."""

    def __init__(
        self,
        options: ModelOptions,
        protocol: ProtocolName = "openai-chat",
        *,
        max_retries: int = 3,
        judge: bool = False,
        say: Callable[[str], None] = lambda _: None,
    ) -> None:
        if not options.name:
            raise SetupError("No model is set. Give --bench-model or set MODEL_NAME; or try --bench-demo without one.")
        self.name = options.name
        self.options = options
        self.protocol = options.protocol or protocol
        self.endpoint = Endpoint(options, self.protocol)
        self.pricing = Pricing(self.name, self.endpoint.base_url, options.prices)
        self._wire = WIRES[self.protocol]
        self.ignored_params = sorted(options.params.keys() & self._wire.RESERVED)
        self._max_retries, self._judge, self._say = max_retries, judge, say
        self._idle: list[httpx.Client] = []
        self._answered = False
        self._failures_in_a_row = 0

    def ask(self, attempt: Attempt | None, *parts: Part, system: str = "") -> str:
        """One question, one answer, both added to the attempt's trajectory."""
        reply = self.complete(attempt, [User(*parts)], system=system)
        if attempt and not self._judge:
            attempt.trajectory.user("\n".join(part for part in parts if isinstance(part, str)))
            attempt.trajectory.agent_step(reply.text, reasoning=reply.reasoning, usage=reply.usage)
        return reply.text

    def complete(
        self,
        attempt: Attempt | None,
        messages: Sequence[Message],
        *,
        system: str = "",
        tools: Sequence[Tool] = (),
        defaults: Mapping[str, Any] | None = None,
        overrides: Mapping[str, Any] | None = None,
    ) -> Reply:
        """The next reply, charged to `attempt`. Raises `ModelError`, `ModelRefused` or `ContextOverflow`."""
        fields = self._wire.body(Request(self.name, messages, system, tools, self.params(defaults, overrides)))
        version = self.options.anthropic_version or anthropic.version_for(fields)
        headers = {"anthropic-version": version} if self.protocol == "anthropic" else {}
        try:
            reply = self._with_retries(attempt, encode_body(fields, _IMAGE_SLOT), headers)
        except ModelError as problem:
            self._failures_in_a_row += 1
            if self._failures_in_a_row >= MAX_FAILURES_IN_A_ROW and not isinstance(problem, ModelRefused):
                message = f"{MAX_FAILURES_IN_A_ROW} model calls in a row failed. Fix that, then resume. Last: {problem}"
                raise failed(ModelRefused, problem.cause, message) from None
            raise
        self._failures_in_a_row = 0
        return reply

    def params(self, defaults: Mapping[str, Any] | None = None, overrides: Mapping[str, Any] | None = None) -> Json:
        """Lowest first: `defaults`, the user's parameters (null removes one), then the `overrides` that are set."""
        users = {name: value for name, value in self.options.params.items() if name not in self._wire.RESERVED}
        merged: Json = {}
        for layer in (defaults or {}, users, {k: v for k, v in (overrides or {}).items() if v is not None}):
            if any(name in layer for name in _OUTPUT_LIMITS):  # three names for one setting
                merged = {name: value for name, value in merged.items() if name not in _OUTPUT_LIMITS}
            merged |= layer
        if self.protocol == "openai-chat" and "max_tokens" in merged:
            usual = "max_completion_tokens" if self.endpoint.is_providers_own else "max_tokens"
            merged[self.options.max_tokens_field or usual] = merged.pop("max_tokens")
        return {name: value for name, value in merged.items() if value is not None}

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _with_retries(self, attempt: Attempt | None, body: list[bytes], headers: dict[str, str]) -> Reply:
        tries = 0
        while True:
            tries += 1
            try:
                return self._read(attempt, *self._post(body, headers))
            except Transient as problem:
                if tries >= self._max_retries:
                    raise self._given_up(problem, tries) from None
                self._wait(problem, tries)

    def _wait(self, problem: Transient, tries: int) -> None:
        wait = problem.wait
        if wait is None:
            wait = min(2.0 ** (tries - 1), MAX_BACKOFF_SECONDS) * random.uniform(0.75, 1)
        if wait > MAX_RETRY_AFTER_SECONDS:
            raise failed(
                ModelRefused, "quota", f"The model service asks for a {wait:.0f} s wait ({problem}). Resume later."
            )
        if wait >= LONG_WAIT_SECONDS:
            self._say(f"Waiting {wait:.0f} s for the model service ({problem})")
        time.sleep(wait)

    def _given_up(self, problem: Transient, tries: int) -> ModelError:
        if not self._answered and isinstance(problem.__cause__, httpx.ConnectError | httpx.ConnectTimeout):
            advice = "Start the server, or check --bench-base-url."
            return failed(ModelRefused, "unreachable", f"Cannot reach {self.endpoint.base_url} ({problem}). {advice}")
        return ModelError(f"The model call failed on try {tries} of {tries} ({problem})")

    def _post(self, body: list[bytes], headers: dict[str, str]) -> tuple[httpx.Response, bytes]:
        url, limit = self.endpoint.url(self._wire.PATH), self.options.timeout
        deadline, data = time.monotonic() + limit, bytearray()
        # In chunks, so that no copy of a whole image is made, or kept by httpx's reference cycles.
        chunks = (piece[start : start + _CHUNK] for piece in body for start in range(0, len(piece), _CHUNK))
        headers = {**headers, "content-length": str(sum(map(len, body)))}
        try:
            with self._connection() as client, client.stream("POST", url, content=chunks, headers=headers) as response:
                self._answered = True
                for chunk in response.iter_bytes():
                    data += chunk
                    if len(data) > MAX_REPLY_BYTES:
                        raise ModelError(
                            f"The reply is over the limit of {MAX_REPLY_BYTES // MIB} MiB. Set max_tokens."
                        )
                    if time.monotonic() > deadline:  # httpx's own timeout starts again with every read
                        raise httpx.ReadTimeout("")
        except httpx.ReadTimeout:
            raise Transient(f"no answer within model.timeout, {limit:g} s") from None
        except httpx.HTTPError as problem:
            raise Transient(f"{type(problem).__name__}: {problem}") from problem
        return response, bytes(data)

    @contextlib.contextmanager
    def _connection(self) -> Iterator[httpx.Client]:
        """A client per call in flight: one shared httpx pool polls all its sockets at every request."""
        try:
            client = self._idle.pop()
        except IndexError:
            timeout = httpx.Timeout(self.options.timeout, connect=min(CONNECT_SECONDS, self.options.timeout))
            client = http_client(self.endpoint.base_url, headers=self.endpoint.headers(), timeout=timeout)
        try:
            yield client
        finally:
            self._idle.append(client)

    def _read(self, attempt: Attempt | None, response: httpx.Response, data: bytes) -> Reply:
        if not response.is_success:
            raise self._failure(response.status_code, response, data.decode(errors="replace"))
        try:
            payload = json.loads(data, parse_constant=str)
            error, counted = self._wire.error(payload), payload.get("usage")
            usage = self.pricing.usage(self._wire.tokens(counted if isinstance(counted, dict) else {}))
            if attempt and counted:  # paid for, even if it turns out to be unusable
                attempt.spend(usage, judge=self._judge)
            if error:
                raise self._failure(status_within(error), response, json.dumps({"error": error}))
            reply = self._wire.reply(payload)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            start = one_line(data[:2000].decode(errors="replace"), 60)
            advice = "; check --bench-base-url" if start.startswith("<") else ""
            raise Transient(f"the answer is not a complete {self.protocol} reply: {start!r}{advice}") from None
        if attempt and not counted:
            attempt.spend(usage, judge=self._judge)
        return replace(reply, usage=usage)

    def _failure(self, status: int, response: httpx.Response, text: str) -> Exception:
        # Servers echo what they refuse, and the general scrub passes over stand-ins and most headers.
        key = [self.endpoint.key.reveal()] if self.endpoint.key else []
        for value in (*key, *self.options.headers.values()):
            if len(value) >= SHORTEST_SCRUBBED or (value in key and status in (401, 403)):
                text = text.replace(value, MASK)
        try:
            payload = json.loads(text)
        except (ValueError, RecursionError):
            payload = text or response.reason_phrase
        return classify(status, response.headers, payload, self.endpoint.key_variable)
