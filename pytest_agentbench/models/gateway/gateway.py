"""`Gateway`: one attempt's model calls from inside its container. It screens, meters, limits and gives the blame."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from functools import partial

from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.core.errors import AgentbenchError, FatalError, InfraError, TurnOver
from pytest_agentbench.core.files import MIB
from pytest_agentbench.core.http import Client, Incoming, Peer
from pytest_agentbench.core.records import Usage
from pytest_agentbench.core.text import one_line
from pytest_agentbench.models.failures import ContentFiltered, ModelError, Refusal, Transient
from pytest_agentbench.models.gateway.outlet import Outlet
from pytest_agentbench.models.gateway.request import ProgramsRequest
from pytest_agentbench.models.gateway.routes import route_of
from pytest_agentbench.models.gateway.screening import Forbidden, screen
from pytest_agentbench.models.gateway.upstream import Upstream
from pytest_agentbench.models.gateway.waits import Waits
from pytest_agentbench.models.messages import UNPARSED, Reply, Tokens
from pytest_agentbench.models.patience import MAX_FAILURES_IN_A_ROW, Control, unrecorded

MAX_REQUEST_BYTES = 64 * MIB
MAX_CALLS_AT_ONCE = 16  # more wait their turn
_MAX_NOTED = 20
_CLOSING_SECONDS = 1.0


class _Unwanted(Exception):
    """The program has stopped waiting for this call."""


class Gateway:
    """Serves a program's connections until it is closed.

    A failed call's error goes to the program, which may get past it, as by shortening its conversation. So its blame
    stays `pending` until a later call is answered. A `stop` is final, and the program should then be ended.

    `check_budget` is given the number of calls under way, and raises `TurnOver` if there is no room for another.
    """

    def __init__(
        self,
        upstream: Upstream,
        attempt: Attempt,
        check_budget: Callable[[int], None],
        *,
        is_online: bool,
        may_call: Callable[[str], bool] = lambda model: False,
    ) -> None:
        self.stop: AgentbenchError | None = None
        self.pending: AgentbenchError | None = None
        self.models: set[str] = set()  # that have answered
        self.refused: list[str] = []  # why, by the gateway itself
        self.waits = Waits(attempt.clock)
        self._upstream, self._attempt, self._check_budget = upstream, attempt, check_budget
        self._is_online, self._may_call = is_online, may_call
        self._known_good: ProgramsRequest | None = None  # a control, made of a request that was answered
        self._broken_in_a_row = 0
        self._changed, self._under_way, self._is_closed = threading.Condition(), 0, False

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
        """Leave the calls under way a moment to end, and then one to say what they have cost."""
        with self._changed:
            for _ in range(2):
                self._changed.wait_for(lambda: not self._under_way, _CLOSING_SECONDS)
                self._is_closed = True
                self._changed.notify_all()

    def _screened(self, incoming: Incoming) -> ProgramsRequest:
        if incoming.method != "POST" or not (route := route_of(incoming.target)):
            raise Forbidden(f"{one_line(incoming.target.partition('?')[0], 80)} is not an inference call")
        request = ProgramsRequest.read(route, incoming)
        screen(request.fields, is_online=self._is_online)
        if not (self._is_online or self._upstream.is_the_model(request.model) or self._may_call(request.model)):
            raise Forbidden(f"the model {one_line(request.model, 80)} is not the run's, nor in agent_models")
        return request

    def _note_refusal(self, incoming: Incoming, reason: Forbidden) -> str:
        message = f"The harness's gateway does not forward this request: {reason}."
        if incoming.method == "POST":  # programs probe an address with the others
            if len(self.refused) < _MAX_NOTED and str(reason) not in self.refused:
                self.refused.append(str(reason))
            if not self.models:
                self.pending = InfraError(f"{message} Change the agent's settings or agent_network.", rerun=False)
        return message

    def _handle(self, request: ProgramsRequest, outlet: Outlet, peer: Peer) -> None:
        if request.route.is_free:
            self._count_tokens(request, outlet)
            return
        with self._admitted(outlet):
            try:
                reply = self._answer(request, outlet, peer)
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
                self._upstream.served.note(self._attempt, reply)
        except AgentbenchError as problem:  # the program has its answer already
            self.stop = self.stop or problem

    def _count_tokens(self, request: ProgramsRequest, outlet: Outlet) -> None:
        try:
            self._upstream.count_tokens(request, outlet)
        except (Transient, ModelError) as problem:
            outlet.refuse(502, str(problem))
        else:
            outlet.finish()

    @contextlib.contextmanager
    def _admitted(self, call: Outlet) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: self._is_closed or self._has_room() or self.stop)
            if self._is_closed or self.stop:
                raise _Unwanted
            self._under_way += 1
        self.waits.begin(call)
        try:
            yield
        finally:
            self.waits.end(call)
            with self._changed:
                self._under_way -= 1
                self._changed.notify_all()

    def _has_room(self) -> bool:
        try:
            self._check_budget(self._under_way)
        except TurnOver as limit:
            if not self._under_way:  # or else one of those may yet fail, and leave room
                self.stop = self.stop or limit
            return False
        return self._under_way < MAX_CALLS_AT_ONCE

    def _answer(self, request: ProgramsRequest, outlet: Outlet, peer: Peer) -> Reply:
        control = self._known_good or request.control()
        send = partial(self._get_through, request, outlet, peer, control)
        try:
            return send()
        except Refusal as refusal:
            is_new = self._upstream.is_the_model(request.model) and request.model not in self.models
            return self._upstream.referee.settle(
                refusal,
                self._attempt.note_retry,
                is_first=is_new or not self.models,
                control=partial(self._get_through, control, Outlet(), None, control),
                again=None if outlet.has_begun else send,
            )

    def _get_through(
        self, request: ProgramsRequest, outlet: Outlet, peer: Peer | None, control: ProgramsRequest
    ) -> Reply:
        """Wait out an outage. Without a `peer` the request is itself a control."""
        has_image = request.has_image and control.model == request.model  # another model may take none
        tiny = Control(lambda _, with_image: self._try(control.control(with_image), Outlet(), None), has_image)
        note = self._attempt.note_retry if peer else unrecorded
        answer = self._upstream.patience.call(lambda _: self._try(request, outlet, peer), tiny, note, peer is None)
        if isinstance(answer, Transient):
            note("wait" if answer.is_blameless else "call", str(answer))
            raise answer
        return answer

    def _try(self, request: ProgramsRequest, outlet: Outlet, peer: Peer | None) -> Reply | Transient:
        """Send it once. The failure of a stream that has begun is returned, since only the program can try again."""
        if peer:
            self.waits.begin(outlet)
        if self._is_closed or (peer and peer.has_left):
            raise _Unwanted
        try:
            return self._send(request, outlet, is_control=peer is None)
        except Transient as problem:
            if self._is_closed:
                raise _Unwanted from None
            if peer:
                self.pending = ModelError(f"The agent gave up while its model service was failing ({problem})")
            if outlet.has_begun:
                return problem
            raise
        except Refusal as refusal:
            if peer and self._is_the_programs_choice(request):
                refusal.cause = "request"
            raise

    def _send(self, request: ProgramsRequest, outlet: Outlet, *, is_control: bool) -> Reply:
        upstream, spend = self._upstream, partial(self._spend, request, is_control)
        sent = request.with_usage() if upstream.streams_usage else request
        try:
            # A stream is read to its end even if the program leaves, since only the end says what it cost.
            with self._attempt.clock.timing("model"):
                return upstream.send(sent, outlet, spend, lambda: not self._is_closed)
        except Refusal as refusal:
            if not (sent.adds_usage and "stream_options" in refusal.words) or outlet.has_begun:
                raise
            if not is_control:
                self._attempt.note_retry("wait", str(refusal))
        upstream.streams_usage = False
        return self._send(request, outlet, is_control=is_control)

    def _is_the_programs_choice(self, request: ProgramsRequest) -> bool:
        """Whether it has left a model or a protocol that works. The account may lack the other, and yet be sound."""
        good = self._known_good
        return good is not None and (good.route.api, good.model) != (request.route.api, request.model)

    def _spend(self, request: ProgramsRequest, is_control: bool, tokens: Tokens, is_usable: bool) -> Usage:
        usage = self._upstream.usage(request.model, tokens)
        with self._changed:
            self._attempt.spend(usage, wasted=is_control or not is_usable)
            if is_usable and not is_control:  # now, before the program can act on it
                self.pending, self._broken_in_a_row = None, 0
                self.models.add(request.model)
                if not request.route.path.endswith("/compact"):
                    self._known_good = request.control()
        return usage

    def _fail(self, request: ProgramsRequest, outlet: Outlet, problem: AgentbenchError | Transient) -> None:
        if isinstance(problem, ContentFiltered):
            self._attempt.flags.add("content_filter")
        cause = problem.cause if isinstance(problem, ModelError) else None
        # Until a call is answered, the control is made of the refused request, which the program may yet change.
        is_plain = self._upstream.is_the_model(request.model) and cause not in ("request", "permission")
        if isinstance(problem, FatalError) and (self.models or is_plain):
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
