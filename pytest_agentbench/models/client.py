"""One model behind one endpoint: building each request, reading its answer, and saying who is to blame."""

import contextlib
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.core.clock import now, timed
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.ledger import Ledger
from pytest_agentbench.core.link import Run
from pytest_agentbench.core.records import Flag, Usage
from pytest_agentbench.core.sections import EXTRA_HEADERS, ModelOptions, ProtocolName, headers_in
from pytest_agentbench.core.traffic import Health
from pytest_agentbench.models import anthropic, text_tools
from pytest_agentbench.models.call import Call, tiny_question
from pytest_agentbench.models.dropped_images import ImageWatch
from pytest_agentbench.models.endpoint import Endpoint
from pytest_agentbench.models.failures import ContentFiltered, ModelError, ModelRefused, Refusal, Transient
from pytest_agentbench.models.messages import UNPARSED, Json, Message, Part, Reply, Tokens, Tool, User
from pytest_agentbench.models.patience import Control, Note, Patience, unrecorded
from pytest_agentbench.models.prices import Pricing
from pytest_agentbench.models.recording import record
from pytest_agentbench.models.refusals import Referee
from pytest_agentbench.models.request import Request, encode_body, without, without_nulls
from pytest_agentbench.models.served import ServedModels
from pytest_agentbench.models.shape import PROTOCOL, STREAM, STREAM_OPTIONS, TOOLS, Shape
from pytest_agentbench.models.transport import Transport
from pytest_agentbench.models.truncation import TruncationWatch
from pytest_agentbench.models.wires import WIRES, read_reply

SLOW_CALL_SECONDS = 0.5  # a cut that comes sooner is no proxy's limit on silence
MODEL_FLAGS = {
    "truncated": Flag("the output limit cut a reply off", "Raise it: --bench-model-param max_tokens=N.", many=0.1),
    "content_filter": Flag("the service's content filter stopped a request or a reply"),
    UNPARSED: Flag(
        "the server could not parse what the model wrote", "Check that its tool-call parser suits the model.", many=0.1
    ),
}
_OUTPUT_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")


class Model:
    """A model to ask, given as the config file's `model:` section would give it. Threads may share it.

    A `judge` is counted apart from the agent. Models with the same `run` wait for their endpoint as one.
    `observe` is told of each change to the requests.
    """

    def __init__(
        self,
        options: ModelOptions | Mapping[str, Any],
        protocol: ProtocolName = "openai-chat",
        *,
        max_retries: int = 3,
        judge: bool = False,
        run: Run | None = None,
        observe: Callable[[str, str], None] = lambda name, value: None,
    ) -> None:
        options = ModelOptions.parse(options, "Bad model")
        if not options.name:
            raise SetupError("No model is set. Give --bench-model or set MODEL_NAME; or try --bench-demo without one.")
        self.name = options.name
        self.options = options
        self.protocol = options.protocol or protocol
        self.endpoint = Endpoint(options, self.protocol)
        self.pricing = Pricing(self.name, self.endpoint.base_url, options.prices)
        self.ignored_params = sorted(options.params.keys() & WIRES[self.protocol].RESERVED)
        self._judge, self._run, self._observe = judge, run or Ledger(lambda _: None).run, observe
        self._patience = Patience(self._run, f"{self.name} at {self.endpoint.base_url}", options.patience, max_retries)
        self._transport = Transport(self.endpoint, options)
        self._referee = Referee(self._patience, self.endpoint.key_variable)
        self._truncation, self._images = TruncationWatch(), ImageWatch()
        self._served = ServedModels(self._run, self.name)
        self._shape, self._reshaping = Shape(self.protocol), threading.Lock()
        self._accepted: set[str] = set()

    def ask(self, attempt: Attempt | None, *parts: Part, system: str = "") -> str:
        """One question and its answer, without any thinking. Both are added to the attempt's trajectory."""
        reply = self.complete(attempt, [User(*parts)], system=system)
        if attempt and not self._judge:
            attempt.trajectory.user("\n".join(part for part in parts if isinstance(part, str)))
            attempt.trajectory.agent_step(reply.text, reasoning=reply.reasoning, usage=reply.usage)
        return reply.answer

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
        """The next reply, charged to `attempt` and recorded in its trajectory with the request.

        Raises `ModelError`, or `RequestRefused` if the agent is to blame.
        """
        call = Call(attempt, messages, system, tools, defaults or {}, overrides or {})
        if attempt:
            attempt.clock.follow()  # this may be a thread of the agent's own
        if attempt is None or self._judge:
            return self._answer(call)
        try:
            with attempt.clock.serving_agent():
                used = attempt.clock.used
                try:
                    reply = self._answer(call)
                finally:
                    attempt.clock.rewind(used + call.seconds)  # only the try that was answered is the agent's time
        except ModelError as problem:
            attempt.fault = problem
            raise
        except ContentFiltered:
            attempt.flags.add("content_filter")
            raise
        if isinstance(attempt.fault, ModelError):  # the agent has tried again, and got its answer
            attempt.fault = None
        attempt.flags |= flags_of(reply)
        if request := call.request:
            are_calls_in_text = call.tools and not request.tools and "<tool_call>" in reply.text
            record(attempt, request, replace(reply, tool_calls=()) if are_calls_in_text else reply)
        return reply

    def params(self, defaults: Mapping[str, Any] | None = None, overrides: Mapping[str, Any] | None = None) -> Json:
        """Merge `defaults`, then the user's parameters (null removes one), then the `overrides` that are set."""
        users = without(self.options.params, self.ignored_params)
        merged: Json = {}
        for layer in (defaults or {}, users, without_nulls(overrides or {})):
            if any(name in layer for name in _OUTPUT_LIMITS):  # three names for one setting
                merged = without(merged, _OUTPUT_LIMITS)
            merged |= without(layer, {EXTRA_HEADERS})
        if self.protocol == "openai-chat" and "max_tokens" in merged:
            usual = "max_completion_tokens" if self.endpoint.is_providers_own else "max_tokens"
            merged[self.options.max_tokens_field or usual] = merged.pop("max_tokens")
        return without_nulls(merged)

    def check_images_arrive(self, attempt: Attempt | None = None) -> None:
        """Raise `ModelRefused` if a few small requests show that images are dropped on their way to the model."""
        self._images.probe(partial(self._ask_aside, attempt))

    def close(self) -> None:
        self._transport.close()

    def _answer(self, call: Call) -> Reply:
        try:
            reply = self._get_through(call)
        except Refusal as refusal:
            reply = self._after_refusal(call, refusal)
        if call.attempt:
            self._served.note(call.attempt, reply)
        if self._images.is_in_doubt(call, reply):
            self.check_images_arrive(call.attempt)
        may_truncate = "truncation" in self.params(call.defaults, call.overrides)
        if call.attempt and call.messages and (tokens := reply.usage.input_tokens) and not may_truncate:
            self._truncation.check(call.attempt, call.messages, tokens, partial(self._count_tokens, call))
        return reply

    def _count_tokens(self, call: Call, message: Message) -> int | None:
        with contextlib.suppress(Refusal, ContentFiltered):
            return self._get_through(call.control(message)).usage.input_tokens
        return None

    def _ask_aside(self, attempt: Attempt | None, message: Message) -> Reply:
        """Ask a question of the harness's own, without the agent's prompt or tools. If it fails, the reply is empty."""
        try:
            return self._get_through(Call(attempt, [message], "", (), {}, {}, is_control=True))
        except ModelRefused:
            raise
        except (Refusal, ContentFiltered, ModelError):
            return Reply()

    def _get_through(self, call: Call) -> Reply:
        def send_control(health: Health, with_image: bool) -> Reply:
            return self._send(call.control(tiny_question(with_image)), health)

        control, note = Control(send_control, call.has_image), self._note_of(call)
        while True:
            try:
                return self._patience.call(partial(self._send, call), control, note, call.is_control)
            except Refusal as refusal:
                if not self._reshaped(call, refusal):
                    raise
                note("wait", str(refusal))

    def _note_of(self, call: Call) -> Note:
        return call.attempt.note_retry if call.attempt and not (self._judge or call.is_control) else unrecorded

    def _reshaped(self, call: Call, refusal: Refusal) -> bool:
        """Adapt later requests to a refusal. Returns whether their shape now differs from the one refused."""
        with self._reshaping:
            if call.shape == self._shape and (change := self._shape.after(refusal, call.choices - self._accepted)):
                self._shape, name, note = change
                self._observe(f"{'judge' if self._judge else 'model'} request's {name}", note)
            return call.shape != self._shape

    def _after_refusal(self, call: Call, refusal: Refusal) -> Reply:
        control = partial(self._get_through, call.control(tiny_question(call.has_image)))
        return self._referee.settle(
            refusal,
            self._note_of(call),
            is_first=call.attempt is None or self._judge or not call.attempt.usage.calls,
            control=control if call.attempt else None,
            again=partial(self._get_through, call),
        )

    def _send(self, call: Call, health: Health) -> Reply:
        shape = call.shape = self._shape
        may_stream = self.options.stream == "auto" and STREAM not in shape.left_out
        should_stream = self.endpoint.is_providers_own or health.cuts_silent_calls
        streaming, started = self.options.stream is True or (may_stream and should_stream), now()
        wire, fields = WIRES[shape.protocol], self._body(call, shape, streaming)
        version = self.options.anthropic_version or anthropic.version_for(fields)
        headers = {"anthropic-version": version} if shape.protocol == "anthropic" else {}
        headers |= without(headers_in(call.defaults), self.options.all_headers)
        body = encode_body(fields)
        try:
            with timed("model"):
                exchange = self._transport.post(wire.PATH, body, headers, streaming=streaming)
            failure = partial(self._transport.failure, exchange.response, bool(health.last_answered))
            reply = read_reply(wire, exchange, partial(self._spend, call), failure)
        except Transient as problem:
            was_slow = now() - started >= SLOW_CALL_SECONDS
            problem.was_silent = problem.cut and was_slow and may_stream and not streaming
            raise
        if (limit := fields.get("max_output_tokens")) and reply.usage.output_tokens == limit:
            reply = replace(reply, truncated=True)  # llama-server and LiteLLM call such a response "completed"
        call.seconds = now() - started
        self._accepted |= call.choices if call.tools else call.choices - {PROTOCOL}
        return text_tools.with_calls(reply) if call.tools and TOOLS in shape.left_out else reply

    def _body(self, call: Call, shape: Shape, streaming: bool) -> Json:
        """Build the request's body, and note in `call.choices` what it holds that the user did not ask for."""
        defaults = without(call.defaults, shape.left_out)
        if shape.protocol != self.protocol:
            defaults["store"] = False  # as it is on Chat Completions
        params = self.params(defaults, call.overrides)
        request = Request(self.name, call.messages, call.system, call.tools, params, streaming)
        if call.tools and TOOLS in shape.left_out:
            request = text_tools.in_text(request)
        call.request, fields = request, WIRES[shape.protocol].body(request)
        if STREAM_OPTIONS in shape.left_out:
            fields.pop(STREAM_OPTIONS, None)
        ours = {
            PROTOCOL: not (self.options.protocol or any(isinstance(message, Reply) for message in call.messages)),
            TOOLS: bool(request.tools),
            STREAM: streaming and self.options.stream == "auto",
            STREAM_OPTIONS: STREAM_OPTIONS in fields,
        }
        our_defaults = defaults.keys() - self.params(None, call.overrides).keys() - shape.left_out
        call.choices = {name for name, is_ours in ours.items() if is_ours} | our_defaults
        return fields

    def _spend(self, call: Call, tokens: Tokens, is_usable: bool) -> Usage:
        usage = self.pricing.usage(tokens)
        if call.attempt:
            call.attempt.spend(usage, judge=self._judge, wasted=call.is_control or not is_usable)
        return usage


def flags_of(reply: Reply) -> set[str]:
    flags = {"truncated": reply.truncated, "content_filter": reply.filtered, UNPARSED: reply.stop_reason == UNPARSED}
    return {name for name, holds in flags.items() if holds}
