"""The gateway through which a program in a container calls its model, without a key or a network.

It screens each request, forwards it through the same retry loop as a `Model`'s calls, and meters the response.
"""

import contextlib
import functools
import itertools
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import httpx

from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.core.errors import AgentbenchError, FatalError, InfraError, TurnOver
from pytest_agentbench.core.files import MIB
from pytest_agentbench.core.http import Client, Incoming, Peer
from pytest_agentbench.core.link import Run
from pytest_agentbench.core.records import Usage
from pytest_agentbench.core.secrets import MASK, SHORTEST_ISSUED_KEY, scrub
from pytest_agentbench.core.sections import ModelOptions
from pytest_agentbench.core.text import one_line
from pytest_agentbench.core.traffic import Health
from pytest_agentbench.models.endpoint import Dialect, Endpoint, Provider, Transport, read_chunks
from pytest_agentbench.models.failures import ContentFiltered, ModelError, Refusal, Transient
from pytest_agentbench.models.gateway.requests import Forbidden, ProgramsRequest, screen
from pytest_agentbench.models.gateway.responses import Outlet, StreamRelay, reader_for
from pytest_agentbench.models.messages import UNPARSED, Reply, Tokens
from pytest_agentbench.models.recording import Pricing
from pytest_agentbench.models.service import MAX_FAILURES_IN_A_ROW, Call, Service
from pytest_agentbench.models.wires import Spend, is_stream, read_reply, reply_in

MAX_REQUEST_BYTES = 64 * MIB
MAX_CALLS_AT_ONCE = 16  # more wait their turn
_MAX_NOTED = 20
_SNIFFED_BYTES = 9  # enough to tell a stream from a plain response
_CLOSING_SECONDS = 1.0


class _Unwanted(Exception):
    """The program has stopped waiting for this call."""


class Gateway:
    """Serves the connections of one attempt's program until it is closed.

    A failed call's error goes to the program, which may get past it, as by shortening its conversation. So its blame
    stays `pending` until a later call is answered. A `stop` is final, and the program should then be ended.

    `check_budget` is given the number of calls under way, and raises `TurnOver` if there is no room for another.
    """

    def __init__(
        self,
        upstream: "Upstream",
        attempt: Attempt,
        check_budget: Callable[[int], None],
        *,
        is_online: bool,
        may_call: Callable[[str], bool] = lambda model: False,
    ) -> None:
        self.stop: AgentbenchError | None = None
        self.pending: AgentbenchError | None = None
        self.models: set[str] = set()  # that have answered
        self.refused: list[str] = []  # the reasons for which the gateway itself has refused requests
        self._upstream, self._attempt, self._check_budget = upstream, attempt, check_budget
        self._is_online, self._may_call = is_online, may_call
        self._known_good: ProgramsRequest | None = None  # a probe, made from a request that was answered
        self._broken_in_a_row = 0
        self._under_way: list[_ForwardedCall] = []
        self._changed, self._is_closed = threading.Condition(), False

    @property
    def seconds_left(self) -> float:
        """The agent's time left if every try that has no answer yet should fail, and so be refunded."""
        clock = self._attempt.clock
        starts = [call.used_before_try for call in self._under_way.copy() if not call.outlet.has_begun]
        return clock.left + max(clock.used - min(starts, default=clock.used), 0)

    def serve(self, peer: Peer) -> None:
        self._attempt.clock.follow()
        client = Client(peer, MAX_REQUEST_BYTES)
        for incoming in client.requests():
            outlet = Outlet(client)
            try:
                self._handle(self._screened(incoming), outlet, peer)
            except Forbidden as reason:
                outlet.refuse(400, self._note_refusal(incoming, reason))
            except _Unwanted:
                outlet.refuse(400, f"The agent's turn has ended ({self.stop or 'its program has'}).")

    def close(self) -> None:
        """Wait briefly for in-flight calls, then close and wait again so that their cost is recorded."""
        with self._changed:
            for _ in range(2):
                self._changed.wait_for(lambda: not self._under_way, _CLOSING_SECONDS)
                self._is_closed = True
                self._changed.notify_all()

    def _screened(self, incoming: Incoming) -> ProgramsRequest:
        request = ProgramsRequest.read(incoming)
        screen(request.fields, is_online=self._is_online)
        if not (self._is_online or self._upstream.is_the_model(request.model) or self._may_call(request.model)):
            raise Forbidden(f"the model {one_line(request.model, 80)} is not the run's, nor in agent_models")
        return request

    def _note_refusal(self, incoming: Incoming, reason: Forbidden) -> str:
        message = f"The harness's gateway does not forward this request: {reason}."
        if incoming.method == "POST":  # programs use other methods only to test the address
            if len(self.refused) < _MAX_NOTED and str(reason) not in self.refused:
                self.refused.append(str(reason))
            if not self.models:
                self.pending = InfraError(f"{message} Change the agent's settings or agent_network.", rerun=False)
        return message

    def _handle(self, request: ProgramsRequest, outlet: Outlet, peer: Peer) -> None:
        if request.only_counts_tokens:
            self._upstream.count_tokens(request, outlet)
            return
        with self._admitted(call := _ForwardedCall(self, request, outlet, peer, attempt=self._attempt)):
            try:
                reply = self._upstream.service.answer(call)
            except (AgentbenchError, Transient) as problem:
                self._fail(request, outlet, problem)
            else:
                self._note_reply(request, reply)

    def _note_reply(self, request: ProgramsRequest, reply: Reply) -> None:
        if reply.filtered:
            self._attempt.flags.add("content_filter")
        if reply.stop_reason == UNPARSED:
            self._attempt.flags.add(UNPARSED)
            self._attempt.details[UNPARSED] = reply.refusal
        try:
            if self._upstream.is_the_model(request.model):
                self._upstream.service.note_served_model(self._attempt, reply)
        except AgentbenchError as problem:  # the program has its answer already
            self.stop = self.stop or problem

    @contextlib.contextmanager
    def _admitted(self, call: "_ForwardedCall") -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: self._is_closed or self._has_room() or self.stop)
            if self._is_closed or self.stop:
                raise _Unwanted
            self._under_way.append(call)
        try:
            yield
        finally:
            with self._changed:
                self._under_way.remove(call)
                self._changed.notify_all()

    def _has_room(self) -> bool:
        try:
            self._check_budget(len(self._under_way))
        except TurnOver as limit:
            if not self._under_way:  # a call under way may still fail, which would leave room
                self.stop = self.stop or limit
            return False
        return len(self._under_way) < MAX_CALLS_AT_ONCE

    def _spend(self, request: ProgramsRequest, is_probe: bool, tokens: Tokens, is_usable: bool) -> Usage:
        usage = self._upstream.usage(request.model, tokens)
        with self._changed:
            self._attempt.spend(usage, wasted=is_probe or not is_usable)
            if is_usable and not is_probe:  # before the program gets the reply and can act on it
                self.pending, self._broken_in_a_row = None, 0
                self.models.add(request.model)
                if not request.path.endswith("/compact"):
                    self._known_good = request.probe()
        return usage

    def _fail(self, request: ProgramsRequest, outlet: Outlet, problem: AgentbenchError | Transient) -> None:
        if isinstance(problem, ContentFiltered):
            self._attempt.flags.add("content_filter")
        cause = problem.cause if isinstance(problem, ModelError) else None
        # Until a call is answered, the probe is made from the refused request, which the program may yet change.
        is_lasting = self._upstream.is_the_model(request.model) and cause not in ("request", "permission")
        if isinstance(problem, FatalError) and (self.models or is_lasting):
            self.stop = self.stop or problem
        elif isinstance(problem, AgentbenchError):
            self.pending = problem
        else:  # a broken stream is paid for but is no step, so nothing else would limit the program's tries
            self._broken_in_a_row += 1
            if self._broken_in_a_row >= MAX_FAILURES_IN_A_ROW:
                self.stop = ModelError(f"{MAX_FAILURES_IN_A_ROW} streams in a row broke off. The last: {problem}")
        if self.stop or isinstance(problem, Transient) or cause in ("service", "unreachable"):
            outlet.refuse(400 if self.stop else 502, str(problem))
        else:
            outlet.finish(is_whole=False)


@dataclass(eq=False)
class _ForwardedCall(Call):
    """A call that a program makes through a gateway, or a probe for one."""

    gateway: Gateway
    request: ProgramsRequest
    outlet: Outlet
    peer: Peer | None  # None for a probe
    _has_added_usage: bool = field(default=False, init=False)  # in the latest try

    @property
    def has_image(self) -> bool:
        return self.request.has_image and self._probe_basis.model == self.request.model  # another may take no images

    @property
    def is_first(self) -> bool:
        answered, model = self.gateway.models, self.request.model
        return not answered or (self.gateway._upstream.is_the_model(model) and model not in answered)

    @property
    def can_resend(self) -> bool:
        """Whether the gateway may retry. Once the program has part of a stream, only the program can."""
        return not self.outlet.has_begun

    @property
    def _probe_basis(self) -> ProgramsRequest:
        return self.gateway._known_good or self.request

    def probe(self, with_image: bool) -> Call:
        return replace(self, request=self._probe_basis.probe(with_image), outlet=Outlet(), peer=None, is_probe=True)

    def probe_for_refusal(self) -> Call:
        """The probe to send after a refusal. It has no image, since sending one was the program's own choice."""
        return self.probe(with_image=False)

    def adapt(self, refusal: Refusal) -> bool:
        if self._has_added_usage and "stream_options" in refusal.words and self.can_resend:
            self.gateway._upstream.streams_usage = False
            return True
        return False

    def send(self, health: Health) -> Reply:
        gateway, upstream = self.gateway, self.gateway._upstream
        if gateway._is_closed or (self.peer and self.peer.has_left):
            raise _Unwanted
        sent = self.request.with_usage() if upstream.streams_usage else self.request
        self._has_added_usage, spend = sent.adds_usage, partial(gateway._spend, self.request, self.is_probe)
        try:
            # A stream is read to its end even if the program leaves, since only the end says what it cost.
            return upstream.send(sent, self.outlet, spend, lambda: not gateway._is_closed)
        except Transient as problem:
            if gateway._is_closed:
                raise _Unwanted from None
            if not self.is_probe:
                gateway.pending = ModelError(f"The agent gave up while its model service was failing ({problem})")
            raise
        except Refusal as refusal:
            # If the program has left a model or a protocol that works, the refusal says nothing about the account.
            if (self._probe_basis.dialect, self._probe_basis.model) != (sent.dialect, sent.model):
                refusal.cause = "request"
            raise


class Upstream:
    """The model service behind a run's gateways. Every protocol goes to one host, so the key can go nowhere else."""

    def __init__(
        self, options: ModelOptions, provider: Provider, run: Run, max_retries: int, observe: Callable[[str, str], None]
    ) -> None:
        self.model, self.endpoint = str(options.name), Endpoint(options, provider.dialect, provider)
        self.service = Service(run, self.model, self.endpoint, options.patience, max_retries)
        self.streams_usage = True  # until the service refuses `stream_options`
        self._options, self._provider = options, provider
        self._transports: dict[Dialect, Transport] = {}
        self._answered: set[str] = set()  # the paths at which a call has been answered
        self._pricing = functools.lru_cache(64)(self._new_pricing)
        self._note_prices = functools.cache(partial(observe, "prices"))

    def is_the_model(self, name: str) -> bool:
        """Whether a request names the run's model. Some programs drop a prefix such as `openai/`."""
        return name == self.model or self.model.endswith(f"/{name}")

    def send(self, request: ProgramsRequest, outlet: Outlet, spend: Spend, is_wanted: Callable[[], bool]) -> Reply:
        """Try once. A reply is sent to the program. An error is raised, and its response is held in `outlet`."""
        reader, relay = reader_for(request.dialect), StreamRelay(request, outlet, self._without_the_key)
        with self._post(request) as (response, all_chunks):
            chunks = itertools.takewhile(lambda _: is_wanted(), all_chunks)
            failure = partial(self._transport(request).failure, response, request.path in self._answered)
            start, _ = read_chunks(chunks, until=_SNIFFED_BYTES)
            if response.is_success and is_stream(start):
                with self._holding_the_end(relay, outlet):
                    reply = reply_in(reader, relay.outlines(itertools.chain([start], chunks)), spend, failure)
            else:
                data = self._hold(response, itertools.chain([start], chunks), outlet)
                reply = read_reply(reader, response.status_code, data, spend, failure)
            if reply.stop_reason == UNPARSED:
                outlet.hold_stand_in(request, relay.response_id)
            outlet.finish()
            with contextlib.suppress(Transient):  # a connection can be reused only if it is read to its end
                read_chunks(chunks, until=1000)
        self._answered.add(request.path)
        return reply

    def count_tokens(self, request: ProgramsRequest, outlet: Outlet) -> None:
        """Try once, and pass on whatever comes. Programs can do without a count, and many servers offer none."""
        try:
            with self._post(request) as (response, chunks):
                self._hold(response, chunks, outlet)
        except (Transient, ModelError) as problem:
            outlet.refuse(502, str(problem))
        else:
            outlet.finish()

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
        """Make the pricing for a model that a program names. `model.prices` applies only to the run's own model.

        An alias such as "sonnet" counts as that model if it is part of its full name.
        """
        prices = self._options.prices if self.model in model or self.is_the_model(model) else None
        return Pricing(model, self.endpoint.base_url, prices)

    def _transport(self, request: ProgramsRequest) -> Transport:
        if request.dialect not in self._transports:
            endpoint = Endpoint(self._options, request.dialect, self._provider)
            self._transports[request.dialect] = Transport(endpoint, self._options, self.service.note_silence)
        return self._transports[request.dialect]

    def _post(
        self, request: ProgramsRequest
    ) -> contextlib.AbstractContextManager[tuple[httpx.Response, Iterator[bytes]]]:
        target = f"{request.path}?{request.query}"
        return self._transport(request).post(target, [request.body], request.headers, streaming=request.streams)

    def _hold(self, response: httpx.Response, chunks: Iterator[bytes], outlet: Outlet) -> bytes:
        data, _ = read_chunks(chunks)
        headers = {name: value for name, value in response.headers.items() if name == "content-type"}
        outlet.hold(
            self._without_the_key(data) if response.is_success else self._masked(data), response.status_code, headers
        )
        return data

    @contextlib.contextmanager
    def _holding_the_end(self, relay: StreamRelay, outlet: Outlet) -> Iterator[None]:
        """Hold a stream's last events for the program: as they came, masked if an error, and none if it broke."""
        try:
            yield
        except Transient as problem:
            outlet.hold(b"")
            raise relay.broken or problem from None
        except Exception:
            outlet.hold(self._masked(relay.unsent))
            raise
        outlet.hold(bytes(relay.unsent))

    def _without_the_key(self, answer: bytes) -> bytes:
        """Mask a key that a service echoes. A short one may be in the model's work by chance, and must stay."""
        key = self.endpoint.key.reveal().encode() if self.endpoint.key else b""
        return answer.replace(key, MASK.encode()) if len(key) >= SHORTEST_ISSUED_KEY else answer

    def _masked(self, error: bytes | bytearray) -> bytes:
        return scrub(self.endpoint.without_credentials(error.decode(errors="replace"), 401)).encode()
