"""What kind of failure a model service's answer is.

Words are read only where they make the blame plain. Any other refusal is a `Refusal`, and a control decides.
"""

import contextlib
import json
import re
from collections.abc import Mapping
from typing import Any, Literal

from pytest_agentbench.errors import FatalError, InfraError, TurnOver
from pytest_agentbench.models.messages import FILTERED
from pytest_agentbench.network import wait_asked_for
from pytest_agentbench.text import one_line

Cause = Literal["key", "permission", "quota", "not_found", "unreachable", "request", "service"]
CONTEXT_OVERFLOW, REQUEST_REFUSED, CONTENT_FILTER = "CONTEXT_OVERFLOW", "REQUEST_REFUSED", "CONTENT_FILTER"

_MONEY_CODE = re.compile(r"quota|billing|balance|credit|budget|spend|arrear|usage_limit")
_MONEY = re.compile(
    r"(?<!load )\bbalance\b|\bcredits?\b|billing|\bspend(ing)? (limit|cap)|usage limit|arrear|overdue|unpaid|recharge"
    r"|budget (has been |is )?(exceeded|exhausted)|exceeded.{0,12}budget|insufficient (funds|quota)|余额|欠费"
)
_BY_THE_MINUTE = re.compile(r"rate.?limit|token.limit|per.?(min|sec)|\b[tr]p[ms]\b|too many requests|throttl")
_BUSY = re.compile(r"rate.?(limit|exceeded)|too many requests|throttl|overloaded")
_FILTER = re.compile(
    r"content.?(filter|policy|management|moderation|exists risk)|data.?inspection|responsible.?ai|inappropriate"
    r"|flagged (as|by|for)|was flagged|safety (system|filter|polic)|prohibited.content"
)
_BAD_KEY = re.compile(r"api.key not valid|(incorrect|invalid|expired).api.key|api.key.(is )?(invalid|expired)")
_UNKNOWN_MODEL = re.compile(r"is not a valid model|(invalid|unknown) model|(model|response).not.found")
_SIZE = re.compile(r"context|token|length|prompt|input|conversation|messages")
_EXCESS = re.compile(r"too (long|large|many tokens)|longer|exceed|maximum|overflow|range of|not fit")
_CONTEXT = re.compile(r"context.(size|length|window)")
_NAMES_A_MODEL = re.compile(r"\bmodel(?!s?/)|response.not.found")
_FINISHED = re.compile(
    r"stop|end_|^end|eos|complete|finish|tool|function|length|token|context|repetit|schema|normal|pause_turn|compaction"
)
_ABORTED = re.compile(r"abort|error|cancel|interrupt|resource|time.?out|overload|preempt|shutdown|unavailable|disconn")


class ModelError(InfraError):
    """The service gave no answer to this call. All waiting has been done, so a rerun would not help."""

    def __init__(self, message: str, cause: Cause = "service") -> None:
        InfraError.__init__(self, message, rerun=False)
        self.cause = cause


class ModelRefused(ModelError, FatalError):
    """The service will give no answer to any call."""


class RequestRefused(TurnOver):
    """The service refuses what the conversation has become, though it answers others."""

    status = REQUEST_REFUSED


class ContextOverflow(RequestRefused):
    status = CONTEXT_OVERFLOW


class ContentFiltered(RequestRefused):
    status = CONTENT_FILTER


class Transient(Exception):
    """Asking again may work. `reached` says that a model service, or the proxy before one, is at the address."""

    def __init__(
        self, message: str, wait: float | None = None, *, status: int = 0, reached: bool = True, cut: bool = False
    ) -> None:
        super().__init__(message)
        self.wait, self.status, self.reached = wait, status, reached
        self.cut = cut  # something between us and the model ended the exchange
        self.was_silent = False  # and did so while the model was at work, which a stream would prevent


class Throttled(Transient):
    """The service says that it is too busy, so the request is not at fault."""


class Refusal(Exception):
    """Asking again will not work, and it is not known whether the request or the service is at fault."""

    def __init__(self, said: str, status: int, words: str) -> None:
        super().__init__(said)
        self.status, self.words = status, words  # the server's own, in lower case
        self.cause: Cause = "permission" if status == 403 else "request"

    @property
    def is_overflow(self) -> bool:
        """Whether the server says the request is too long. One that says so in other words is scored the same."""
        return bool(_SIZE.search(self.words) and _EXCESS.search(self.words))

    def as_the_agents(self) -> RequestRefused:
        if self.is_overflow:
            return ContextOverflow(f"The conversation outgrew the model ({self}).")
        return RequestRefused(f"The model service refused the conversation ({self}).")


def classify(
    status: int, headers: Mapping[str, str], payload: Any, key_variable: str, has_answered: bool = False
) -> Exception:
    """Turn an error answer into the exception that says what to do next.

    `payload` is its body, parsed if it is JSON. `has_answered` says whether this endpoint has ever answered.
    """
    message, codes = _read_error(payload)
    said, words = f"HTTP {status}: {one_line(message, 240)}", f"{message[:4000]} {codes}".lower()
    refusal, wait = Refusal(said, status, words), wait_asked_for(headers, json.dumps(payload))
    if status == 401 or (status in (400, 403) and _BAD_KEY.search(words)):
        return ModelRefused(f"The model service refused the key ({said}). Check {key_variable}.", "key")
    is_misaddressed = status in (404, 405) or 300 <= status < 400
    if is_misaddressed and has_answered and not _NAMES_A_MODEL.search(words):
        return Transient(said, wait)  # the address was right, so this is a proxy whose server is away
    if is_misaddressed or (status < 429 and _UNKNOWN_MODEL.search(words)):
        advice = "Check --bench-model, --bench-base-url and --bench-protocol."
        return ModelRefused(f"The model or its endpoint was not found ({said}). {advice}", "not_found")
    if (status == 413 and wait is None) or (status in (413, 429) and "request too large" in words):  # for any quota
        return Refusal(said, 413, words)
    if status < 500 and _FILTER.search(words):
        return ContentFiltered(f"The service's content filter stopped the request ({said}).")
    if _is_out_of_money(refusal, message.lower(), codes.lower(), wait):
        return ModelRefused(
            f"The model service's quota is spent ({said}). Add credit or raise the limit, then resume.", "quota"
        )
    if status in (402, 413, 429, 529) or _BUSY.search(words):
        return Throttled(said, wait)
    if status == 500 and _CONTEXT.search(words) and refusal.is_overflow:  # as llama.cpp has sent it
        return refusal
    should_retry = headers.get("x-should-retry")
    if should_retry == "false" and status >= 500:
        return ModelError(f"The model service failed, and says not to try again ({said})")
    if should_retry == "true" or status in (408, 409, 424, 425, 498, 499) or status >= 500:
        return Transient(said, wait, status=status, cut=status in (408, 499, 502, 503, 504, 520, 522, 524))
    return refusal


def _is_out_of_money(refusal: Refusal, message: str, codes: str, wait: float | None) -> bool:
    """Tell spent credit from a limit by the minute, which is also called a quota but names its period or a wait."""
    if re.search(r"spend|usage_limit|budget", codes):
        return True
    if wait is not None or _BY_THE_MINUTE.search(message) or refusal.status >= 500:
        return False
    by_words = _MONEY.search(message) and not (refusal.status == 400 and "context" in message)
    return bool(refusal.status == 402 or _MONEY_CODE.search(codes) or by_words)


def abortion(finish_reason: object, providers_own: object = None) -> str | None:
    """Why the server, not the model, ended a generation, if it did. A reason that we do not know is no answer."""
    given = str(finish_reason or "").lower()
    is_unknown = given and not (_FINISHED.search(given) or FILTERED.search(given))
    if is_unknown or _ABORTED.search(f"{given} {providers_own or ''}".lower()):
        return f"the server ended the generation with {providers_own or finish_reason!r}"
    return None


def status_within(error: Any) -> int:
    """The status that an error inside a 200 stands for."""
    code = error.get("code") if isinstance(error, dict) else None
    if isinstance(code, int | str) and re.fullmatch(r"[45]\d\d", str(code)):
        return int(code)
    codes = _read_error({"error": error})[1].lower()
    if re.search(r"invalid|context_length|bad_?request", codes) or _FILTER.search(codes):
        return 400
    return 429 if _MONEY_CODE.search(codes) else 500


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
    codes = [code for name in ("type", "code", "error_code") if isinstance(code := payload.get(name), str)]
    message = ": ".join(dict.fromkeys(messages)) or ("" if depth else json.dumps(payload))
    return message, " ".join([*codes, *(code for _, code in nested)])
