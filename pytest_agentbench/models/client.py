"""`Model`: the client through which agents and judges call a model, and how it adapts requests to a server."""

import contextlib
import json
import re
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.core.clock import now
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.ledger import Ledger
from pytest_agentbench.core.link import Run
from pytest_agentbench.core.records import Flag, Usage
from pytest_agentbench.core.sections import EXTRA_HEADERS, ModelOptions, ProtocolName, headers_in
from pytest_agentbench.core.traffic import Health
from pytest_agentbench.models import anthropic, openai_chat, openai_responses
from pytest_agentbench.models.checks import ImageWatch, TruncationWatch
from pytest_agentbench.models.endpoint import Endpoint, Transport, read_chunks
from pytest_agentbench.models.failures import ContentFiltered, ModelError, ModelRefused, Refusal, Transient
from pytest_agentbench.models.messages import (
    UNPARSED,
    Json,
    Message,
    Part,
    Reply,
    Tokens,
    Tool,
    ToolCall,
    ToolResult,
    User,
    has_image,
    tiny_question,
)
from pytest_agentbench.models.recording import Pricing, record
from pytest_agentbench.models.service import Call, Service
from pytest_agentbench.models.wires import Request, Wire, encode_body, read_reply, without, without_nulls

WIRES: dict[ProtocolName, Wire] = {
    "openai-chat": openai_chat,
    "openai-responses": openai_responses,
    "anthropic": anthropic,
}
SLOW_CALL_SECONDS = 0.5  # a connection that is cut sooner has not hit a proxy's idle timeout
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

    A `judge` is counted apart from the agent. Models with the same `run` wait for their endpoint together.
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
            raise SetupError(
                "No model is set. Give --bench-model or set MODEL_NAME; or try --bench-demo with the oracle."
            )
        self.name = options.name
        self.options = options
        self.protocol = options.protocol or protocol
        self.endpoint = Endpoint(options, self.protocol)
        self.pricing = Pricing(self.name, self.endpoint.base_url, options.prices)
        self.ignored_params = sorted(options.params.keys() & WIRES[self.protocol].RESERVED)
        self._judge = judge
        self._service = Service(
            run or Ledger(lambda _: None).run, self.name, self.endpoint, options.patience, max_retries
        )
        self._transport = Transport(self.endpoint, options, self._service.note_silence)
        self._adapter = _Adapter(_Shape(self.protocol), "judge" if judge else "model", observe)
        self._truncation, self._images = TruncationWatch(), ImageWatch()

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
        call = _ModelCall(
            self, messages, system, tools, defaults or {}, overrides or {}, attempt=attempt, is_judge=self._judge
        )
        if attempt:
            attempt.clock.follow()  # this may be a thread of the agent's own
        if attempt is None or self._judge:
            return self._answer(call)
        try:
            with attempt.clock.serving_agent():
                reply = self._answer(call)
        except ModelError as problem:
            attempt.fault = problem
            raise
        except ContentFiltered:
            attempt.flags.add("content_filter")
            raise
        if isinstance(attempt.fault, ModelError):  # the agent has tried again, and got its answer
            attempt.fault = None
        attempt.flags |= flags_of(reply)
        call.record(attempt, reply)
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
        self._images.probe(partial(self._ask_probe, attempt))

    def close(self) -> None:
        self._transport.close()

    def _answer(self, call: "_ModelCall") -> Reply:
        """Get the reply, and check that the server has passed the whole request on to the model."""
        reply = self._service.answer(call)
        if call.attempt:
            self._service.note_served_model(call.attempt, reply)
        if self._images.is_suspicious(call.request, reply):
            self.check_images_arrive(call.attempt)
        may_truncate = "truncation" in call.request.params
        if call.attempt and call.messages and (tokens := reply.usage.input_tokens) and not may_truncate:
            self._truncation.check(call.attempt, call.messages, tokens, partial(self._count_tokens, call))
        return reply

    def _count_tokens(self, call: "_ModelCall", message: Message) -> int | None:
        with contextlib.suppress(Refusal, ContentFiltered):
            return self._service.send_with_retries(call.probe_with(message)).usage.input_tokens
        return None

    def _ask_probe(self, attempt: Attempt | None, message: Message) -> Reply:
        """Ask a question without the agent's prompt or tools. If that fails, the reply is empty."""
        probe = _ModelCall(self, [message], "", (), {}, {}, attempt=attempt, is_probe=True, is_judge=self._judge)
        try:
            return self._service.send_with_retries(probe)
        except ModelRefused:
            raise
        except (Refusal, ContentFiltered, ModelError):
            return Reply()


def flags_of(reply: Reply) -> set[str]:
    flags = {"truncated": reply.truncated, "content_filter": reply.filtered, UNPARSED: reply.stop_reason == UNPARSED}
    return {name for name, holds in flags.items() if holds}


@dataclass(eq=False)
class _ModelCall(Call):
    """A call that a `Model` makes. Its body is built once, and again only if the form of requests changes."""

    model: Model
    messages: Sequence[Message]
    system: str
    tools: Sequence[Tool]
    defaults: Mapping[str, Any]
    overrides: Mapping[str, Any]
    _shape: "_Shape" = field(init=False)  # of the latest try, as are the fields below
    _choices: set[str] = field(init=False)
    _body: Json = field(init=False, default_factory=dict)
    request: Request = field(init=False)

    @property
    def has_image(self) -> bool:
        return has_image(self.messages)

    @property
    def is_first(self) -> bool:
        return self.attempt is None or self.is_judge or not self.attempt.usage.calls

    def probe(self, with_image: bool) -> Call:
        return self.probe_with(tiny_question(with_image))

    def probe_with(self, message: Message) -> Call:
        overrides = without(self.overrides, {"previous_response_id"})
        return replace(self, messages=[message], overrides=overrides, is_probe=True)

    def adapt(self, refusal: Refusal) -> bool:
        return self.model._adapter.adapt(self._shape, self._choices, refusal)

    def send(self, health: Health) -> Reply:
        shape, options, started = self.model._adapter.shape, self.model.options, now()
        may_stream = options.stream == "auto" and STREAM not in shape.left_out
        should_stream = self.model.endpoint.is_providers_own or health.cuts_silent_calls
        streams = options.stream is True or (may_stream and should_stream)
        if not self._body or (shape, streams) != (self._shape, self.request.stream):
            self._build(shape, streams)
        try:
            reply = self._post(health)
        except Transient as problem:
            was_slow = now() - started >= SLOW_CALL_SECONDS
            problem.needs_stream = problem.was_cut and was_slow and may_stream and not streams
            raise
        if (limit := self._body.get("max_output_tokens")) and reply.usage.output_tokens == limit:
            reply = replace(reply, truncated=True)  # llama-server and LiteLLM call such a response "completed"
        self.model._adapter.accepted |= self._choices if self.tools else self._choices - {PROTOCOL}
        return _with_calls_from_text(reply) if self.tools and not self.request.tools else reply

    def record(self, attempt: Attempt, reply: Reply) -> None:
        if self.tools and not self.request.tools and "<tool_call>" in reply.text:
            reply = replace(reply, tool_calls=())  # its text has them
        record(attempt, self.request, self._body if self._shape.protocol == "openai-chat" else None, reply)

    def _build(self, shape: "_Shape", streams: bool) -> None:
        """Build the body, and list the choices in it that are the harness's own and so may be adapted."""
        model, defaults = self.model, without(self.defaults, shape.left_out)
        if shape.protocol != model.protocol:
            defaults["store"] = False  # as it is on Chat Completions
        params = model.params(defaults, self.overrides)
        request = Request(model.name, self.messages, self.system, self.tools, params, streams)
        if self.tools and TOOLS in shape.left_out:
            request = _with_tools_in_prompt(request)
        self._shape, self.request, self._body = shape, request, WIRES[shape.protocol].body(request)
        if STREAM_OPTIONS in shape.left_out:
            self._body.pop(STREAM_OPTIONS, None)
        ours = {
            PROTOCOL: not (model.options.protocol or any(isinstance(message, Reply) for message in self.messages)),
            TOOLS: bool(request.tools),
            STREAM: streams and model.options.stream == "auto",
            STREAM_OPTIONS: STREAM_OPTIONS in self._body,
        }
        our_defaults = defaults.keys() - model.params(None, self.overrides).keys() - shape.left_out
        self._choices = {name for name, is_ours in ours.items() if is_ours} | our_defaults

    def _post(self, health: Health) -> Reply:
        options, transport, wire = self.model.options, self.model._transport, WIRES[self._shape.protocol]
        headers = without(headers_in(self.defaults), options.all_headers)
        if self._shape.protocol == "anthropic":
            headers.setdefault("anthropic-version", options.anthropic_version or anthropic.version_for(self._body))
        body = encode_body(self._body)
        with transport.post(wire.PATH, body, headers, streaming=self.request.stream) as (response, chunks):
            data, broken = read_chunks(chunks)
        failure = partial(transport.failure, response, bool(health.last_answered))
        return read_reply(wire, response.status_code, data, self._spend, failure, broken)

    def _spend(self, tokens: Tokens, is_usable: bool) -> Usage:
        usage = self.model.pricing.usage(tokens)
        if self.attempt:
            self.attempt.spend(usage, judge=self.is_judge, wasted=self.is_probe or not is_usable)
        return usage


# Adapting requests to a server that refuses one of the harness's own choices

PROTOCOL, TOOLS, STREAM, STREAM_OPTIONS = "protocol", "tools", "stream", "stream_options"
_NO_TOOLS = re.compile(r"\btools\b|tool.?(choice|call|use)|function.?call")
_UNSUPPORTED = re.compile(r"support|requires|enable|not (allowed|permitted|available)|unrecognized|unknown|unexpected")


@dataclass(frozen=True)
class _Shape:
    """The form that a model's requests take."""

    protocol: ProtocolName
    left_out: frozenset[str] = frozenset()  # `TOOLS`, `STREAM`, `STREAM_OPTIONS`, or the name of a default parameter

    def after(self, refusal: Refusal, choices: Collection[str]) -> "tuple[_Shape, str, str] | None":
        """Drop the choice that a refusal names. Returns the new shape, that choice, and a note for the user."""
        words = refusal.words
        if not refusal.may_be_the_agents:
            return None
        if self.protocol == "openai-chat" and re.search(r"/responses|responses (api|endpoint)", words):
            note = "openai-responses, as the server asked"
            return (replace(self, protocol="openai-responses"), PROTOCOL, note) if PROTOCOL in choices else None
        named = [
            name
            for name in sorted(choices, key=len, reverse=True)
            if name not in (PROTOCOL, TOOLS) and re.search(rf"(?<![a-z]){re.escape(name).replace('_', '.')}", words)
        ]
        if TOOLS in choices and _NO_TOOLS.search(words) and _UNSUPPORTED.search(words):
            named.append(TOOLS)
        if not named:
            return None
        note = "described in the prompt" if named[0] == TOOLS else "left out"
        return replace(self, left_out=self.left_out | {named[0]}), named[0], f"{note}, since the server refused that"


@dataclass
class _Adapter:
    """Holds a model's current `_Shape`. It never drops a setting of the user's, or one that the server has accepted."""

    shape: _Shape
    role: str
    observe: Callable[[str, str], None]
    accepted: set[str] = field(default_factory=set)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def adapt(self, refused: _Shape, choices: set[str], refusal: Refusal) -> bool:
        """Change the shape if the refusal names one of `choices`. Returns whether it now differs from `refused`."""
        with self.lock:
            if refused == self.shape and (change := self.shape.after(refusal, choices - self.accepted)):
                self.shape, name, note = change
                self.observe(f"{self.role} request's {name}", note)
            return refused != self.shape


# Tools for a server that takes none: they are described in the prompt, and calls are read from the reply's text

_MAX_CALLS = 20
_HOW_TO_CALL = (
    "You have the tools below. To call one, write <tool_call>, then a JSON object with its "
    '"name" and its "arguments", then </tool_call>.'
)
_CALL = re.compile(r"<tool_call>(.*?)(?:</tool_call>|(?=<tool_call>)|\Z)", re.DOTALL)


def _with_tools_in_prompt(request: Request) -> Request:
    listed = "\n".join(json.dumps({"type": "function", "function": vars(tool)}) for tool in request.tools)
    system = f"{request.system}\n\n{_HOW_TO_CALL}\n<tools>\n{listed}\n</tools>".lstrip()
    params = without(request.params, {"parallel_tool_calls"})
    return replace(request, system=system, tools=(), messages=_as_text(request.messages), params=params)


def _as_text(messages: Sequence[Message]) -> list[Message]:
    plain: list[Message] = []
    for message in messages:
        if isinstance(message, Reply):
            plain.append(Reply(message.text))
        elif isinstance(message, ToolResult) and plain and isinstance(plain[-1], User):  # roles must alternate
            plain[-1] = User(*plain[-1].parts, *message.parts)
        else:
            plain.append(User(*message.parts))
    return plain


def _with_calls_from_text(reply: Reply) -> Reply:
    calls = [_read_call(block) for block in _CALL.findall(reply.answer)[:_MAX_CALLS]]
    return replace(reply, tool_calls=reply.tool_calls or tuple(calls))


def _read_call(block: str) -> ToolCall:
    whole = ToolCall.read("", "", block.strip() or "null")
    if whole.arguments is None:
        name = re.search(r'"name"\s*:\s*"([^"]{1,64})"', block)
        return replace(whole, name=name[1] if name else "")
    return ToolCall.read("", whole.arguments.get("name"), whole.arguments.get("arguments"))
