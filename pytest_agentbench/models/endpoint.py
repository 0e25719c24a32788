"""Reaching a model service: its URL, the key that may be sent there, and the HTTP requests."""

import contextlib
import functools
import html
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import urlsplit, urlunsplit

import httpx

from pytest_agentbench.core.clock import SilenceWatch, now
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.files import MIB
from pytest_agentbench.core.http import check_url, http_client
from pytest_agentbench.core.secrets import MASK, SHORTEST_SCRUBBED, Secret, is_secret_name, public_url, remember
from pytest_agentbench.core.sections import DEFAULT_KEY_VARIABLE, ModelOptions, ProtocolName
from pytest_agentbench.models.failures import ModelError, Transient, classify
from pytest_agentbench.models.wires import is_stream

MAX_REPLY_BYTES = 16 * MIB
MAX_STREAM_BYTES = 128 * MIB  # each token comes in an event of a few hundred bytes
CONNECT_SECONDS = 10.0
_CHUNK = 120_000  # just under the size at which malloc maps fresh pages

Dialect = ProtocolName | Literal["gemini"]  # only the gateway speaks Google's


@dataclass(frozen=True)
class Provider:
    """A vendor's model service, and the environment variables that hold its URL, key and headers."""

    dialect: Dialect
    base_url: str
    url_variable: str
    key_variables: tuple[str, ...]
    header_variables: dict[str, str]


OPENAI = Provider(
    "openai-chat",
    "https://api.openai.com/v1",
    "OPENAI_BASE_URL",
    ("OPENAI_API_KEY",),
    {"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"},
)
ANTHROPIC = Provider(
    "anthropic", "https://api.anthropic.com", "ANTHROPIC_BASE_URL", ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"), {}
)
GOOGLE = Provider(
    "gemini", "https://generativelanguage.googleapis.com", "GOOGLE_GEMINI_BASE_URL", ("GEMINI_API_KEY",), {}
)
_KEY_HEADERS = {"anthropic": "x-api-key", "gemini": "x-goog-api-key"}
_BEARER_VARIABLES = ("ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN")


class NoKey(SetupError):
    """The endpoint is a provider's own, and no key for it is set."""


class Endpoint:
    """A base URL with its key and headers. A provider's own key goes only to that provider's URL."""

    def __init__(self, options: ModelOptions, protocol: Dialect, provider: Provider | None = None) -> None:
        provider = provider or (ANTHROPIC if protocol == "anthropic" else OPENAI)
        providers_url = os.environ.get(provider.url_variable, "").strip() or provider.base_url
        try:
            self._base = _with_version(check_url(options.base_url or providers_url), protocol)
        except ValueError as problem:
            raise SetupError(f"{provider.url_variable}: {problem}") from None
        self.base_url = public_url(self._base)
        trusted = self._base in (_with_version(url, protocol) for url in (provider.base_url, providers_url))
        self.key_variable, self.key = find_key(options.api_key_env, provider.key_variables if trusted else ())
        self.is_providers_own = self._base == _with_version(provider.base_url, protocol)
        if self.key is None and self.is_providers_own:
            raise NoKey(
                f"No key for {self.base_url}. Set {DEFAULT_KEY_VARIABLE} or {provider.key_variables[0]}, "
                "or give --bench-base-url for another server."
            )
        self._key_header = None if self.key_variable in _BEARER_VARIABLES else _KEY_HEADERS.get(protocol)
        variables = provider.header_variables if trusted else {}
        self._headers = {name: os.environ[source].strip() for name, source in variables.items() if os.getenv(source)}
        self._headers |= options.all_headers
        for name, value in options.all_headers.items():
            if is_secret_name(name):
                remember(value.removeprefix("Bearer "))

    def url(self, target: str) -> str:
        """The URL of a path below the base, which may have a query."""
        parts, (path, _, query) = urlsplit(self._base), target.partition("?")
        return urlunsplit(parts._replace(path=parts.path + path, query="&".join(filter(None, [parts.query, query]))))

    def headers(self) -> dict[str, str]:
        headers = {"content-type": "application/json"}
        if self.key and self._key_header:
            headers[self._key_header] = self.key.reveal()
        elif self.key:
            headers["authorization"] = f"Bearer {self.key.reveal()}"
        return headers | self._headers

    def without_credentials(self, text: str, status: int) -> str:
        """Mask the key and headers that an error echoes. `scrub` would miss placeholder keys and most headers."""
        key = [self.key.reveal()] if self.key else []
        for value in (*key, *self._headers.values()):
            if len(value) >= SHORTEST_SCRUBBED or (value in key and status in (401, 403)):
                text = text.replace(value, MASK)
        return text


def _with_version(url: str, protocol: Dialect) -> str:
    """Normalise a base URL. OpenAI's hold `/v1` and Anthropic's do not, and people paste whole request URLs."""
    parts = urlsplit(url)
    path = re.sub(r"/(chat/completions|responses|messages)$", "", parts.path.rstrip("/"))
    if protocol == "gemini":  # each request names its version
        path = re.sub(r"/v1(beta)?(/openai)?$", "", path)
    elif not path or (protocol == "anthropic" and not path.endswith("/v1")):
        path += "/v1"
    return urlunsplit(parts._replace(path=path, fragment=""))


def find_key(named: str | None, providers: tuple[str, ...]) -> tuple[str, Secret | None]:
    """Find a key and its variable: the one `named`, else the first that is set of our own and the `providers`."""
    for variable in (named,) if named else (DEFAULT_KEY_VARIABLE, *providers):
        if value := os.environ.get(variable, "").strip():
            key = Secret(value)
            if not re.fullmatch(r"[!-~]+", value):
                raise SetupError(f"The key in {variable} has a space, line break or non-ASCII character. Set it again.")
            return variable, key
    if named:
        # Some keys look like variable names, but those are not all in capitals.
        shown = named if named.isupper() else "The variable that api_key_env names"
        raise SetupError(f"{shown} is not set. Export the key in it, or leave out api_key_env (--bench-api-key-env).")
    return DEFAULT_KEY_VARIABLE, None


class Transport:
    """Sends requests to one endpoint, within the limits on time and size. Threads may share it."""

    def __init__(self, endpoint: Endpoint, options: ModelOptions, on_silence: Callable[[float, float], None]) -> None:
        self._endpoint, self._timeout = endpoint, options.timeout
        self._idle_timeout = options.idle_timeout
        self._watch = SilenceWatch(on_silence)
        self._clients: list[httpx.Client] = []
        self._url = functools.lru_cache(lambda path: httpx.URL(endpoint.url(path)))

    @contextlib.contextmanager
    def post(
        self, path: str, body: list[bytes], headers: Mapping[str, str], *, streaming: bool
    ) -> Iterator[tuple[httpx.Response, Iterator[bytes]]]:
        """Send a request, and yield the response and its body's chunks. Sending and reading may raise `Transient`."""
        silence = min(self._idle_timeout, self._timeout) if streaming else self._timeout
        deadline = now() + self._timeout
        request: dict[str, Any] = {
            # In chunks, so that no copy of a whole image is made, or kept by httpx's reference cycles.
            "content": (piece[start : start + _CHUNK] for piece in body for start in range(0, len(piece), _CHUNK)),
            "headers": {**headers, "content-length": str(sum(map(len, body)))},
            "timeout": httpx.Timeout(silence, connect=min(CONNECT_SECONDS, silence)),
        }

        def chunks() -> Iterator[bytes]:
            with self._failures_explained(deadline, silence):
                for chunk in response.iter_bytes():
                    heard()
                    yield chunk
                    if now() > deadline:  # httpx's own timeout starts again with every read
                        raise httpx.ReadTimeout("")

        with (
            self._failures_explained(deadline, silence),
            self._watch.watching(silence) as heard,
            self._client() as client,
            client.stream("POST", self._url(path), **request) as response,
        ):
            yield response, chunks()

    def failure(self, response: httpx.Response, has_answered: bool, status: int, text: str) -> Exception:
        """The exception for an error with this status and text, which may have come inside a 200 answer."""
        text = html.unescape(text) if text.lstrip().startswith("<") else text
        text = self._endpoint.without_credentials(text, status)
        try:
            payload = json.loads(text)
        except (ValueError, RecursionError):
            payload = text or response.reason_phrase
        return classify(status, response.headers, payload, has_answered)

    def close(self) -> None:
        while self._clients:
            self._clients.pop().close()

    @contextlib.contextmanager
    def _failures_explained(self, deadline: float, silence: float) -> Iterator[None]:
        try:
            yield
        except httpx.ReadTimeout:
            is_idle = now() < deadline and silence < self._timeout
            if is_idle:  # some models think in silence, and would be cut off at the same point each time
                self._idle_timeout = 2 * silence
            limit = f"model.idle_timeout, {silence:g} s" if is_idle else f"model.timeout, {self._timeout:g} s"
            failure = Transient(f"no answer within {limit}")
            failure.timed_out = not is_idle
            raise failure from None
        except httpx.HTTPError as problem:
            was_connected = not isinstance(problem, httpx.ConnectError | httpx.ConnectTimeout)
            failure = Transient(f"{type(problem).__name__}: {problem}", reached=False, was_cut=was_connected)
            failure.is_blameless = not was_connected
            raise failure from None

    @contextlib.contextmanager
    def _client(self) -> Iterator[httpx.Client]:
        """Lend each call a client of its own, since a shared httpx pool polls all its sockets at every request."""
        try:
            client = self._clients.pop()
        except IndexError:
            client = http_client(self._endpoint.base_url, headers=self._endpoint.headers())
        try:
            yield client
        finally:
            self._clients.append(client)


def read_chunks(chunks: Iterator[bytes], until: int | None = None) -> tuple[bytes, str]:
    """Read a body to its end, or `until` it has this many bytes. For a stream that broke off, also return why."""
    data = bytearray()
    try:
        for chunk in chunks:
            data += chunk
            if len(data) > MAX_REPLY_BYTES and (not is_stream(data) or len(data) > MAX_STREAM_BYTES):
                limit = MAX_STREAM_BYTES if is_stream(data) else MAX_REPLY_BYTES
                raise ModelError(f"The reply is over the limit of {limit // MIB} MiB. Set max_tokens.")
            if until and len(data.lstrip()) >= until:
                break
    except Transient as failure:
        if not is_stream(data):
            raise
        return bytes(data), str(failure)
    return bytes(data), ""
