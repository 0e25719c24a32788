"""Telling apart the failures of a model service: wait and retry, lose one attempt, or stop the run."""

import json
import math
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any, Literal

from pytest_agentbench.errors import AgentError, FatalError, InfraError
from pytest_agentbench.text import one_line

Cause = Literal["key", "permission", "quota", "not_found", "unreachable", "request", "service"]

_QUOTA_CODES = frozenset(
    {
        "insufficient_quota",
        "credit_balance_exhausted",
        "billing_not_active",
        "organization_spend_limit_exceeded",
        "project_spend_limit_exceeded",
        "api_key_spend_limit_exceeded",
        "organization_usage_limit_exceeded",
        "enforced_spend_limit_reached",
        "contract_spend_limit_reached",
    }
)
_OVERFLOW_PHRASES = (
    "prompt is too long",
    "input is too long",
    "maximum context length",
    "exceed context limit",
    "longer than the model's context length",
    "exceeds the available context size",
    "exceeds the maximum number of tokens allowed",
)
# Services that answer 400 where others answer 401 or 404.
_BAD_KEY_PHRASES = ("api key not valid", "incorrect api key", "invalid api key")
_UNKNOWN_MODEL_PHRASES = ("is not a valid model", "invalid model", "unknown model", "model not found")


class ModelError(InfraError):
    """The service gave no answer to this call."""

    cause: Cause = "service"


class ModelRefused(ModelError, FatalError):
    """The service will give no answer to any call."""


class ContextOverflow(AgentError):
    """The conversation no longer fits the model."""


class Transient(Exception):
    def __init__(self, message: str, wait: float | None = None) -> None:
        super().__init__(message)
        self.wait = wait


def failed(kind: type[ModelError], cause: Cause, message: str) -> ModelError:
    error = kind(message)
    error.cause = cause
    return error


def classify(status: int, headers: Mapping[str, str], payload: Any, key_variable: str) -> Exception:
    """`payload` is the error body as JSON if it is JSON, else as text."""
    message, codes = _read_error(payload)
    said, lowered, wait = f"HTTP {status}: {one_line(message, 200)}", message.lower(), retry_after(headers)
    if codes & _QUOTA_CODES or "credit balance is too low" in lowered or (status == 402 and wait is None):
        return failed(ModelRefused, "quota", f"The model service's quota is spent ({said}). Add credit, then resume.")
    if status == 401 or (status == 400 and any(phrase in lowered for phrase in _BAD_KEY_PHRASES)):
        return failed(ModelRefused, "key", f"The model service refused the key ({said}). Check {key_variable}.")
    if status == 403 and not any(word in lowered for word in ("moderation", "flagged")):
        advice = f"Check that the key in {key_variable} may use this model."
        return failed(ModelRefused, "permission", f"The model service denied access ({said}). {advice}")
    unknown = "model_not_found" in codes or any(phrase in lowered for phrase in _UNKNOWN_MODEL_PHRASES)
    if status in (404, 405) or 300 <= status < 400 or (status == 400 and unknown):
        advice = "Check --bench-model, --bench-base-url and --bench-protocol."
        return failed(ModelRefused, "not_found", f"The model or its endpoint was not found ({said}). {advice}")
    overflow = "context_length_exceeded" in codes or any(phrase in lowered for phrase in _OVERFLOW_PHRASES)
    if status == 413 or (status == 400 and overflow):
        return ContextOverflow(f"The request is too large for the model ({said})")
    should_retry = headers.get("x-should-retry")
    if should_retry == "true" or (should_retry != "false" and (status in (402, 408, 409, 429) or status >= 500)):
        return Transient(said, wait)
    return failed(ModelError, "request", f"The model service refused the request ({said})")


def status_within(error: Any) -> int:
    """The status that an error inside a 200 stands for."""
    code = error.get("code") if isinstance(error, dict) else None
    if isinstance(code, int) and 400 <= code < 600:
        return code
    return 400 if code in ("context_length_exceeded", "invalid_prompt") else 502


def _read_error(payload: Any) -> tuple[str, set[str]]:
    if isinstance(payload, list) and payload:  # Gemini
        payload = payload[0]
    if isinstance(payload, dict):
        payload = payload.get("error") or payload.get("detail") or payload
    if not isinstance(payload, dict):
        return payload if isinstance(payload, str) else json.dumps(payload), set()
    details = payload.get("details")
    codes = (payload.get("type"), payload.get("code"), details.get("error_code") if isinstance(details, dict) else None)
    return str(payload.get("message") or json.dumps(payload)), {code for code in codes if isinstance(code, str)}


def retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        try:
            if math.isfinite(seconds := float(headers[name]) * unit):
                return max(seconds, 0.0)
        except (KeyError, ValueError):
            continue
    try:
        return max(parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time(), 0.0)
    except (KeyError, ValueError, OverflowError):
        return None
