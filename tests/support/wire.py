"""Checking request bodies against the providers' own types."""

import functools
from collections.abc import Iterable, Mapping
from pkgutil import resolve_name

from pydantic import TypeAdapter

_TYPES = {
    "openai-chat": "openai.types.chat.completion_create_params:CompletionCreateParamsNonStreaming",
    "openai-responses": "openai.types.responses.response_create_params:ResponseCreateParamsNonStreaming",
    "anthropic": "anthropic.types.message_create_params:MessageCreateParamsNonStreaming",
}


@functools.cache
def _adapter(protocol):
    return TypeAdapter(resolve_name(_TYPES[protocol]))


def check_body(protocol, body):
    """Raises pydantic's ValidationError unless the provider's SDK types allow `body`."""
    _exhaust(_adapter(protocol).validate_python(body, extra="forbid"))


def _exhaust(value):
    """`Iterable` fields are only validated as they are read."""
    if isinstance(value, Iterable) and not isinstance(value, str):
        for item in value.values() if isinstance(value, Mapping) else value:
            _exhaust(item)
