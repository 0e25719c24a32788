"""Noticing a server that drops part of a long request in silence, as Ollama does, by the tokens that it counts.

A count can stall for harmless reasons, such as old thinking being left out, so a control has the last word.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary, ref

from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.models.call import TINY_QUESTION
from pytest_agentbench.models.failures import ModelRefused
from pytest_agentbench.models.messages import Message, Reply, User

SMALLEST_CONTEXT = 2048
_TELLING_GROWTH = 200  # characters
_IMAGE_CHARACTERS = 1000


@dataclass(frozen=True)
class _Seen:
    messages: int
    last: ref[Message]  # weak, since it may hold a screenshot
    tokens: int
    fewest: int
    most: int


class TruncationWatch:
    def __init__(self) -> None:
        self._seen: WeakKeyDictionary[Attempt, _Seen] = WeakKeyDictionary()
        self._known_to_fit = 0.0  # tokens

    def check(
        self, attempt: Attempt, messages: Sequence[Message], tokens: int, count: Callable[[Message], int | None]
    ) -> None:
        """Note a call's input tokens, and send a control if they suggest that part of the request was dropped.

        `count` sends a message and gives its input tokens, or None if the server says that it is too long.
        """
        before = self._seen.get(attempt)
        if not (before and len(messages) > before.messages and messages[before.messages - 1] is before.last()):
            before = None
        fewest, most = (min(tokens, before.fewest), max(tokens, before.most)) if before else (tokens, tokens)
        self._seen[attempt] = _Seen(len(messages), ref(messages[-1]), tokens, fewest, most)
        added = sum(map(_size, messages[before.messages :])) if before else 0
        stalled = before and fewest < most and tokens <= before.tokens and added >= _TELLING_GROWTH
        needed = most + added // 2  # about as many as the whole conversation can have
        if (stalled or _is_a_context_size(tokens)) and needed >= self._known_to_fit:
            self._control(needed + most // 2 + 500, count)

    def _control(self, words: int, count: Callable[[Message], int | None]) -> None:
        """Send this many words, and stop the run if the server counts fewer tokens. A word is at least one token."""
        counted = count(User("word " * words + f"\n{TINY_QUESTION}"))
        if counted is not None and counted < 0.9 * words:
            raise ModelRefused(
                f"The server silently drops part of long requests: of over {words:,} tokens it kept {counted:,}. "
                "Raise its context length (for Ollama, OLLAMA_CONTEXT_LENGTH), then resume.",
                "request",
            )
        self._known_to_fit = math.inf if counted is None else words


def _is_a_context_size(tokens: int) -> bool:
    """Whether a count is a usual context length or one less, as that of a request that was cut to fit is."""
    return any(size >= SMALLEST_CONTEXT and size.bit_count() == 1 for size in (tokens, tokens + 1))


def _size(message: Message) -> int:
    if isinstance(message, Reply):
        return len(message.answer) + sum(len(call.source) for call in message.tool_calls)
    return sum(len(part) if isinstance(part, str) else _IMAGE_CHARACTERS for part in message.parts)
