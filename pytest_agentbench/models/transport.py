"""One HTTP exchange with a model service, within its limits on time and size."""

import contextlib
import functools
import html
import json
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import httpx

from pytest_agentbench.core.files import MIB
from pytest_agentbench.core.http import http_client
from pytest_agentbench.core.sections import ModelOptions
from pytest_agentbench.models.endpoint import Endpoint
from pytest_agentbench.models.failures import ModelError, Transient, classify
from pytest_agentbench.models.streams import is_stream

MAX_REPLY_BYTES = 16 * MIB
MAX_STREAM_BYTES = 128 * MIB  # each token comes in an event of a few hundred bytes
CONNECT_SECONDS = 10.0
_CHUNK = 120_000  # just under the size at which malloc maps fresh pages


@dataclass(frozen=True)
class Exchange:
    response: httpx.Response
    data: bytes
    broken: str = ""  # why the data is not all there


class Transport:
    def __init__(self, endpoint: Endpoint, options: ModelOptions) -> None:
        self._endpoint, self._timeout = endpoint, options.timeout
        self._idle_timeout = options.idle_timeout
        self._clients: list[httpx.Client] = []
        self._url = functools.lru_cache(lambda path: httpx.URL(endpoint.url(path)))

    def post(self, path: str, body: list[bytes], headers: Mapping[str, str], *, streaming: bool) -> Exchange:
        """Send a request and read its answer. Raises `Transient` unless the whole answer, or part of a stream, came."""
        data = bytearray()
        with self.opened(path, body, headers, streaming=streaming) as (response, chunks):
            try:
                for chunk in chunks:
                    data += chunk
                    check_size(data)
            except Transient as failure:
                if not is_stream(data):
                    raise
                return Exchange(response, bytes(data), str(failure))
        return Exchange(response, bytes(data))

    @contextlib.contextmanager
    def opened(
        self, path: str, body: list[bytes], headers: Mapping[str, str], *, streaming: bool
    ) -> Iterator[tuple[httpx.Response, Iterator[bytes]]]:
        """Send a request, and give its answer with the body as it comes. Sending and reading raise `Transient`."""
        silence = min(self._idle_timeout, self._timeout) if streaming else self._timeout
        deadline = time.monotonic() + self._timeout
        request: dict[str, Any] = {
            # In chunks, so that no copy of a whole image is made, or kept by httpx's reference cycles.
            "content": (piece[start : start + _CHUNK] for piece in body for start in range(0, len(piece), _CHUNK)),
            "headers": {**headers, "content-length": str(sum(map(len, body)))},
            "timeout": httpx.Timeout(silence, connect=min(CONNECT_SECONDS, silence)),
        }

        def chunks() -> Iterator[bytes]:
            with self._failures_explained(deadline, silence):
                for chunk in response.iter_bytes():
                    yield chunk
                    if time.monotonic() > deadline:  # httpx's own timeout starts again with every read
                        raise httpx.ReadTimeout("")

        with (
            self._failures_explained(deadline, silence),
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
            is_idle = time.monotonic() < deadline and silence < self._timeout
            if is_idle:  # some models think in silence, and would be cut off at the same point each time
                self._idle_timeout = 2 * silence
            limit = f"model.idle_timeout, {silence:g} s" if is_idle else f"model.timeout, {self._timeout:g} s"
            raise Transient(f"no answer within {limit}") from None
        except httpx.HTTPError as problem:
            was_connected = not isinstance(problem, httpx.ConnectError | httpx.ConnectTimeout)
            failure = Transient(f"{type(problem).__name__}: {problem}", reached=False, cut=was_connected)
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


def check_size(data: bytearray) -> None:
    if len(data) > MAX_REPLY_BYTES and len(data) > (limit := MAX_STREAM_BYTES if is_stream(data) else MAX_REPLY_BYTES):
        raise ModelError(f"The reply is over the limit of {limit // MIB} MiB. Set max_tokens.")
