"""The ways in which a model call can fail, and working out from an error response which one it is.

A server may echo the request in its error, so the error's wording is used only for what no probe can show. Wording
alone never stops a run: that takes a `Refusal`, and a probe that is refused too.
"""

import contextlib
import json
import re
from collections.abc import Mapping
from typing import Any, Literal

from pytest_agentbench.core.errors import FatalError, InfraError, TurnOver
from pytest_agentbench.core.http import wait_asked_for
from pytest_agentbench.core.text import one_line
from pytest_agentbench.models.messages import FILTERED

Cause = Literal["key", "permission", "quota", "not_found", "unreachable", "request", "service"]
CONTEXT_OVERFLOW, REQUEST_REFUSED, CONTENT_FILTER = "CONTEXT_OVERFLOW", "REQUEST_REFUSED", "CONTENT_FILTER"

_MONEY = re.compile(
    r"(?<!load )balance\b|credit|billing|budget|spend|usage.limit|insufficient.(funds|quota)|_quota|quota_"
    r"|arrear|overdue|unpaid|recharge|余额|欠费"
)
_BY_THE_MINUTE = re.compile(r"rate.?limit|token.limit|per.?(min|sec)|\b[tr]p[ms]\b|too many requests|throttl")
_BUSY = re.compile(r"rate.?(limit|exceeded)|too many requests|throttl|overloaded")
_FILTER = re.compile(
    r"content.?(filter|policy|management|moderation|exists risk)|data.?inspection|responsible.?ai|inappropriate"
    r"|flagged (as|by|for)|was flagged|safety (system|filter|polic)|prohibited.content"
)
# The server could not parse what the model wrote.
_UNPARSED = re.compile(
    r"malformed.(function.call|tool.use|model.output)|malformed_response|(unexpected|too_many)_tool_call"  # endings
    r"|tool_use_failed|output_parse_failed|failed_generation|invalid_tool_generation"  # Groq and Cohere
    r"|harmonyerror|remaining in message header|while expecting start token"  # vLLM and SGLang, with gpt-oss
    r"|model (produced|generated) (an? )?(invalid|malformed|output that does not match)"  # Bedrock, Azure, llama-server
)
# The same, but in a 4xx these words are about the request.
_UNPARSED_IF_5XX = re.compile(
    r"(pars(e|ing)|malformed|invalid) (the |a )?((tool|function).?call(?!.(parser|template))|model('s)? output)"
    r"|(tool|function).?call pars(e|ing) (fail|error)|failed to parse input at pos"
    r"|xml syntax error|expected element type <|^failed to parse (xml|json): "  # Ollama quotes its parsers
)
_SIZE = re.compile(r"context|token|length|prompt|input|conversation|messages")
_EXCESS = re.compile(r"too (long|large|many tokens)|longer|exceed|maximum|overflow|range of|not fit")
_CONTEXT = re.compile(r"context.(size|length|window)")
_NAMES_A_MODEL = re.compile(r"\bmodel(?!s?/)|response.not.found")
_FINISHED = re.compile(
    r"stop|end_|^end|eos|complete|finish|tool|function|length|token|context|repetit|schema|normal|pause_turn|compaction"
)
_ABORTED = re.compile(
    r"abort|error|cancel|interrupt|resource|time.?out|overload|preempt|shutdown|unavailable|disconn|malformed"
)


class ModelError(InfraError):
    """The service gave no answer to this call. All waiting has been done, so a rerun would not help."""

    def __init__(self, message: str, cause: Cause = "service") -> None:
        InfraError.__init__(self, message, rerun=False)
        self.cause = cause


class ModelRefused(ModelError, FatalError):
    """The service will answer no call, so the run stops."""


class RequestRefused(TurnOver):
    """The service refuses this conversation though it answers others, so the agent's turn ends."""

    status = REQUEST_REFUSED


class ContextOverflow(RequestRefused):
    status = CONTEXT_OVERFLOW


class ContentFiltered(RequestRefused):
    status = CONTENT_FILTER


class Transient(Exception):
    """A failure that another try may not have. `wait` is the delay in seconds that the server asks for."""

    def __init__(
        self, message: str, wait: float | None = None, *, status: int = 0, reached: bool = True, was_cut: bool = False
    ) -> None:
        super().__init__(message)
        self.wait, self.status = wait, status
        self.reached = reached  # a model service, or a proxy in front of one, is at the address
        self.was_cut = was_cut  # something between us and the model ended the exchange
        self.needs_stream = False  # and did so while the model worked in silence, which streaming would prevent
        self.timed_out = False
        self.is_blameless = False  # it cannot be the model's doing, so another try is no second chance


class Throttled(Transient):
    """The service says that it is too busy, so the request is not at fault."""

    def __init__(self, message: str, wait: float | None) -> None:
        super().__init__(message, wait)
        self.is_blameless = True


class Unparsed(Exception):
    """The model has answered, but the server could not parse what it wrote. Asking again would be a second chance."""


class Refusal(Exception):
    """Asking again will not work, and it is not known whether the request or the service is at fault."""

    def __init__(self, said: str, status: int, words: str, cause: Cause = "request") -> None:
        super().__init__(said)
        self.status, self.words = status, words  # the server's own, in lower case
        self.cause = cause

    @property
    def may_be_the_agents(self) -> bool:
        """Whether the conversation's content may have caused the refusal, and not the account, the URL or a proxy."""
        return self.cause in ("request", "permission") and self.status != 413

    @property
    def is_final(self) -> bool:
        """Whether the server says that this very request is invalid, so that it would only refuse it again."""
        return self.is_overflow or "invalid_request" in self.words

    @property
    def is_overflow(self) -> bool:
        """Whether the server says that the request is too long. The attempt's status is then `CONTEXT_OVERFLOW`."""
        return bool(_SIZE.search(self.words) and _EXCESS.search(self.words))

    def as_the_agents(self) -> RequestRefused:
        if self.is_overflow:
            return ContextOverflow(f"The conversation outgrew the model ({self}).")
        return RequestRefused(f"The model service refused the conversation ({self}).")

    def explain(self, what_it_did: str, key_variable: str) -> str:
        """The message for the user, with advice."""
        match self.cause:
            case "key":
                return f"The model service refused the key ({self}). Check {key_variable}."
            case "quota":
                return f"The model service's quota is spent ({self}). Add credit or raise the limit, then resume."
            case "not_found":
                advice = "Check --bench-model, --bench-base-url and --bench-protocol."
                return f"The model or its endpoint was not found ({self}). {advice}"
        return f"The model service {what_it_did} ({self}). {self._remedy(key_variable)}"

    def _remedy(self, key_variable: str) -> str:
        if self.status == 413:
            return "Raise the limit on a request's size (in nginx, client_max_body_size), then resume."
        if self.status == 403:
            return f"Check that the key in {key_variable} may use this model, and has credit."
        if self.is_overflow:
            return "Raise the server's context length, then resume."
        return "Check the key, its credit, and the model's name and parameters; `agentbench doctor` tries them."


def classify(status: int, headers: Mapping[str, str], payload: Any, has_answered: bool) -> Exception:
    """Turn an error answer into the exception that says what to do next.

    `payload` is its body, parsed if it is JSON. `has_answered` says whether this endpoint has ever answered.
    """
    message, codes = _read_error(payload)
    said, words = f"HTTP {status}: {one_line(message, 240)}", f"{message[:4000]} {codes}".lower()
    codes, wait = codes.lower(), wait_asked_for(headers, json.dumps(payload))
    if status == 401:
        return Refusal(said, status, words, "key")
    if status in (404, 405) or 300 <= status < 400:
        if has_answered and not _NAMES_A_MODEL.search(words):
            return Transient(said, wait)  # the address was right, so this is a proxy whose server is away
        return Refusal(said, status, words, "not_found")
    if is_unparsed(words, status):
        return Unparsed(said)
    if (status == 413 and wait is None) or (status in (413, 429) and "request too large" in words):  # for any quota
        return Refusal(said, 413, words)
    if status < 500 and _FILTER.search(words):
        return ContentFiltered(f"The service's content filter stopped the request ({said}).")
    if _is_out_of_money(status, message.lower(), codes, wait):
        return Refusal(said, status, words, "quota")
    if status in (402, 413, 429, 529) or _BUSY.search(words if status >= 500 else codes):
        return Throttled(said, wait)
    if _BUSY.search(words):  # a throttle, or an echo of the request: neither is the agent's fault
        return Transient(said, wait)
    refusal = Refusal(said, status, words, "permission" if status == 403 else "request")
    if status == 500 and _CONTEXT.search(words) and refusal.is_overflow:  # as llama.cpp has sent it
        return refusal
    should_retry = headers.get("x-should-retry")
    if should_retry == "false" and status >= 500:
        return ModelError(f"The model service failed, and says not to try again ({said})")
    if should_retry == "true" or status in (408, 409, 424, 425, 498, 499) or status >= 500:
        return Transient(said, wait, status=status, was_cut=status in (408, 499, 502, 503, 504, 520, 522, 524))
    return refusal


def is_unparsed(words: str, status: int = 500) -> bool:
    """Whether an error, or a generation's ending, says that the server could not parse what the model wrote."""
    return bool(_UNPARSED.search(words.lower()) or (status >= 500 and _UNPARSED_IF_5XX.search(words.lower())))


def _is_out_of_money(status: int, message: str, codes: str, wait: float | None) -> bool:
    """Tell spent credit from a limit by the minute, which is also called a quota but names its period or a wait.

    A probe cannot tell them apart, since both refuse it with a 429.
    """
    if re.search(r"spend|usage_limit|budget", codes):
        return True
    if wait is not None or _BY_THE_MINUTE.search(message) or status >= 500:
        return False
    return status == 402 or bool(_MONEY.search(f"{message} {codes}" if status == 429 else codes))


def abort_reason(finish_reason: object, providers_own: object = None) -> str | None:
    """Say why the server aborted a generation, if it did. An unknown finish reason counts as an abort."""
    given = str(finish_reason or "").lower()
    is_unknown = given and not (_FINISHED.search(given) or FILTERED.search(given))
    if is_unknown or _ABORTED.search(f"{given} {providers_own or ''}".lower()):
        return f"the server ended the generation with {providers_own or finish_reason!r}"
    return None


def status_within(error: Any) -> int:
    """The HTTP status that an error would have had, had it not come inside a 200 response."""
    code = error.get("code") if isinstance(error, dict) else None
    if isinstance(code, int | str) and re.fullmatch(r"[45]\d\d", str(code)):
        return int(code)
    codes = _read_error({"error": error})[1].lower()
    if re.search(r"invalid|context_length|bad_?request", codes) or _FILTER.search(codes):
        return 400
    return 429 if _MONEY.search(codes) else 500


def _read_error(payload: Any, depth: int = 0) -> tuple[str, str]:
    """Find an error's message and codes. Nothing else is read, since servers echo the request there."""
    if isinstance(payload, list) and payload:  # Gemini's error, or FastAPI's list of faults
        payload = payload[0]
    if not isinstance(payload, dict):
        return payload if isinstance(payload, str) else json.dumps(payload), ""
    inner = [payload.get(name) for name in ("error", "detail", "innererror", "details", "metadata", "raw")]
    if isinstance(inner[-1], str):  # OpenRouter passes on the provider's own error as text
        with contextlib.suppress(ValueError, RecursionError):
            inner[-1] = json.loads(inner[-1])
    nested = [_read_error(part, depth + 1) for part in inner if part and depth < 6]
    own = [payload.get("message"), payload.get("msg"), payload.get("loc") and str(payload["loc"])]
    messages = [text for text in (*own, *(message for message, _ in nested)) if text and isinstance(text, str)]
    codes = [
        code for name in ("type", "code", "error_code", "error_type") if isinstance(code := payload.get(name), str)
    ]
    message = ": ".join(dict.fromkeys(messages)) or ("" if depth else json.dumps(payload))
    return message, " ".join([*codes, *(code for _, code in nested)])
