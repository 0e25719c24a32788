"""The one model service behind a gateway, and one try of a request to it."""

import contextlib
import functools
import itertools
import json
from collections.abc import Callable, Iterator
from functools import partial
from uuid import uuid4

import httpx

from pytest_agentbench.core.link import Run
from pytest_agentbench.core.records import Usage
from pytest_agentbench.core.secrets import MASK, SHORTEST_ISSUED_KEY, scrub
from pytest_agentbench.core.sections import ModelOptions
from pytest_agentbench.models.endpoint import Dialect, Endpoint, Provider
from pytest_agentbench.models.failures import Transient
from pytest_agentbench.models.gateway.events import Events
from pytest_agentbench.models.gateway.outlet import Outlet
from pytest_agentbench.models.gateway.request import ProgramsRequest
from pytest_agentbench.models.messages import UNPARSED, Reply, Tokens
from pytest_agentbench.models.patience import Patience
from pytest_agentbench.models.prices import Pricing
from pytest_agentbench.models.refusals import Referee
from pytest_agentbench.models.served import ServedModels
from pytest_agentbench.models.streams import is_stream
from pytest_agentbench.models.transport import Exchange, Transport, check_size
from pytest_agentbench.models.wires import Spend, read_reply, reply_in

_TELLING_BYTES = 9  # enough to tell a stream from a plain answer


class Upstream:
    """Attempts and threads share it. Every protocol goes to the same host, so the key can go nowhere else."""

    def __init__(
        self, options: ModelOptions, provider: Provider, run: Run, max_retries: int, observe: Callable[[str, str], None]
    ) -> None:
        self.model, self.endpoint = str(options.name), Endpoint(options, provider.dialect, provider)
        self.patience = Patience(run, f"{self.model} at {self.endpoint.base_url}", options.patience, max_retries)
        self.referee = Referee(self.patience, self.endpoint.key_variable)
        self.served = ServedModels(run, self.model)
        self.streams_usage = True  # until it refuses the request for that
        self._options, self._provider = options, provider
        self._transports: dict[Dialect, Transport] = {}
        self._answered: set[str] = set()  # paths
        self._pricing = functools.lru_cache(64)(self._new_pricing)
        self._note_prices = functools.cache(partial(observe, "prices"))

    def is_the_model(self, name: str) -> bool:
        """Whether a request names the run's model. Some programs drop a prefix such as `openai/`."""
        return name == self.model or self.model.endswith(f"/{name}")

    def send(self, request: ProgramsRequest, outlet: Outlet, spend: Spend, is_wanted: Callable[[], bool]) -> Reply:
        """Try once, and raise what a `Model`'s try would. An answer is passed on; a failure is held in `outlet`."""
        transport, reader, path = self._transport(request), request.route.api.reader, request.route.path
        with transport.opened(request.target, [request.body], request.headers, streaming=request.streams) as opened:
            response, chunks = opened[0], itertools.takewhile(lambda _: is_wanted(), opened[1])
            failure = partial(transport.failure, response, path in self._answered)
            start = _read(chunks, until=_TELLING_BYTES)
            if response.is_success and is_stream(start):
                events = Events(request, outlet, self._without_the_key)
                with self._end_held(events, outlet):
                    reply = reply_in(reader, events.outlines(itertools.chain([start], chunks)), spend, failure)
                _deliver(reply, request, outlet, events.response_id)
                with contextlib.suppress(Transient):  # read to its end, the connection can be used again
                    _read(chunks, until=1000)
            else:
                data = self._hold(response, start + _read(chunks), outlet)
                reply = read_reply(reader, Exchange(response, data), spend, failure)
                _deliver(reply, request, outlet)
        self._answered.add(path)
        return reply

    def count_tokens(self, request: ProgramsRequest, outlet: Outlet) -> None:
        """Try once, and hold whatever comes. Programs do without a count, and many servers offer none."""
        exchange = self._transport(request).post(request.target, [request.body], request.headers, streaming=False)
        self._hold(exchange.response, exchange.data, outlet)

    def usage(self, model: str, tokens: Tokens) -> Usage:
        pricing = self._pricing(model)
        usage = pricing.usage(tokens)
        if pricing.source:
            self._note_prices(pricing.source)
        return usage

    def close(self) -> None:
        for transport in list(self._transports.values()):
            transport.close()

    def _new_pricing(self, model: str) -> Pricing:
        """`model.prices` is for the run's model alone. An alias such as "sonnet" is part of its full name."""
        prices = self._options.prices if self.model in model or self.is_the_model(model) else None
        return Pricing(model, self.endpoint.base_url, prices)

    def _transport(self, request: ProgramsRequest) -> Transport:
        if (dialect := request.route.api.dialect) not in self._transports:
            self._transports[dialect] = Transport(Endpoint(self._options, dialect, self._provider), self._options)
        return self._transports[dialect]

    def _hold(self, response: httpx.Response, data: bytes, outlet: Outlet) -> bytes:
        headers = {name: value for name, value in response.headers.items() if name == "content-type"}
        outlet.hold(
            self._without_the_key(data) if response.is_success else self._masked(data), response.status_code, headers
        )
        return data

    @contextlib.contextmanager
    def _end_held(self, events: Events, outlet: Outlet) -> Iterator[None]:
        try:
            yield
        except Transient as problem:
            outlet.hold(b"")
            raise events.broken or problem from None
        except Exception:
            outlet.hold(self._masked(events.unsent))
            raise
        outlet.hold(bytes(events.unsent))

    def _without_the_key(self, answer: bytes) -> bytes:
        """Mask a key that a service echoes. A short one may be in the model's work by chance, and must stay."""
        key = self.endpoint.key.reveal().encode() if self.endpoint.key else b""
        return answer.replace(key, MASK.encode()) if len(key) >= SHORTEST_ISSUED_KEY else answer

    def _masked(self, error: bytes | bytearray) -> bytes:
        return scrub(self.endpoint.without_credentials(error.decode(errors="replace"), 401)).encode()


def _deliver(reply: Reply, request: ProgramsRequest, outlet: Outlet, identity: str = "") -> None:
    """Send the answer that is held, or a reply in place of an error on which the program would just ask again."""
    if reply.stop_reason == UNPARSED:
        stand_in = request.route.api.stand_in(request.model, identity or uuid4().hex)
        if request.streams or outlet.has_begun:
            outlet.hold(stand_in.events(outlet.has_begun))
        else:
            outlet.hold(json.dumps(stand_in.whole).encode(), headers={"content-type": "application/json"})
    outlet.finish()


def _read(chunks: Iterator[bytes], until: int | None = None) -> bytes:
    data = bytearray()
    for chunk in chunks:
        data += chunk
        check_size(data)
        if until and len(data.lstrip()) >= until:
            break
    return bytes(data)
