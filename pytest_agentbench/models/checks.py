"""Checks for a server that answers, but silently drops a request's images or part of its text; and `doctor`'s calls.

The token counts of ordinary calls can only raise a suspicion. Servers count in many ways, so a probe decides.
"""

import json
import math
import re
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING
from uuid import uuid4
from weakref import WeakKeyDictionary, ref

from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.models.failures import ModelError, ModelRefused, RequestRefused
from pytest_agentbench.models.messages import TINY_QUESTION, Message, Part, Reply, User, has_image, small_picture
from pytest_agentbench.models.wires import Request

if TYPE_CHECKING:
    from pytest_agentbench.models.client import Model

SMALLEST_CONTEXT = 2048
_NOTICEABLE_GROWTH = 200  # characters that must add to the token count
_IMAGE_CHARACTERS = 1000
COLOUR_QUESTION = "Name the colour of the picture in one word. If there is no picture, say none."
FEWEST_IMAGE_TOKENS = 48  # more than a note such as "[image left out]" has, and fewer than the probe's picture
_TEMPLATE_TOKENS = 200  # what a chat template may add to the text

Ask = Callable[[Message], Reply]


class ImageWatch:
    """Notices dropped images. It probes at most once, and threads wait for that, so that no blind reply is scored."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._are_dropped: bool | None = None

    def is_suspicious(self, request: Request, reply: Reply) -> bool:
        """Whether a request had an image, though its text alone could account for the tokens that were counted."""
        if self._are_dropped is False or not (tokens := reply.usage.input_tokens) or not has_image(request.messages):
            return False
        if self._are_dropped or self._lock.locked():
            return True
        if tokens % 100 == 0:  # probably a made-up count; if it is real, the next call raises the suspicion
            return False
        size = _text_bytes(request)
        return size // 8 <= tokens <= size // 2 + _TEMPLATE_TOKENS  # a token is 2 to 8 bytes of text

    def probe(self, ask: Ask) -> None:
        with self._lock:
            if self._are_dropped is None:
                self._are_dropped = _are_dropped(ask)
        if self._are_dropped:
            raise ModelRefused(
                "Images do not reach the model: a test picture was not counted as input, and the model could not name "
                "its colour. Choose a model that takes images, or have the proxy before it pass them on, then resume.",
                "request",
            )


def names_colour(reply: Reply, colour: str) -> bool:
    return bool(re.search(rf"\b{colour}\b", reply.answer, re.IGNORECASE))


def _are_dropped(ask: Ask) -> bool:
    """Whether a picture counts for less than a few words do, and the model cannot see it.

    A server that gives no count, or always the same, shows nothing. Some models see an image that counts as one token.
    """
    red = ask(_about_picture("red"))
    words = ask(User(_uncached("word " * FEWEST_IMAGE_TOKENS + COLOUR_QUESTION)))
    if not 0 < (red.usage.input_tokens or 0) < (words.usage.input_tokens or 0):
        return False
    return not (names_colour(red, "red") and names_colour(ask(_about_picture("green")), "green"))  # one may be a guess


def _about_picture(colour: str) -> User:
    return User(_uncached(COLOUR_QUESTION), small_picture(colour, 512))


def _uncached(text: str) -> str:
    """Start a text in a new way, since some servers leave the part that they have cached out of their count."""
    return f"Question {uuid4().hex[:8]}. {text}"


def _text_bytes(request: Request) -> int:
    texts = [request.system, *(json.dumps(vars(tool)) for tool in request.tools)]
    for message in request.messages:
        if isinstance(message, Reply):
            texts += [message.text, *(one.source for one in message.tool_calls)]
        else:
            texts += [part for part in message.parts if isinstance(part, str)]
    return sum(len(text.encode(errors="replace")) for text in texts)


@dataclass(frozen=True)
class _Seen:
    """An attempt's latest request, and the range of input tokens that its conversation has had."""

    messages: int
    last: ref[Message]  # weak, since it may hold a screenshot
    tokens: int
    fewest: int
    most: int


class TruncationWatch:
    """Notices a server that cuts long requests, as Ollama does: the token count stalls as a conversation grows."""

    def __init__(self) -> None:
        self._seen: WeakKeyDictionary[Attempt, _Seen] = WeakKeyDictionary()
        self._known_to_fit = 0.0  # tokens

    def check(
        self, attempt: Attempt, messages: Sequence[Message], tokens: int, count: Callable[[Message], int | None]
    ) -> None:
        """Note a call's input tokens. If the server may have cut the request, test that, and stop the run if it does.

        `count` sends a message and gives its input tokens, or None if the server says that it is too long.
        """
        before = self._seen.get(attempt)
        if not (before and len(messages) > before.messages and messages[before.messages - 1] is before.last()):
            before = None
        fewest, most = (min(tokens, before.fewest), max(tokens, before.most)) if before else (tokens, tokens)
        self._seen[attempt] = _Seen(len(messages), ref(messages[-1]), tokens, fewest, most)
        added = sum(map(_size, messages[before.messages :])) if before else 0
        stalled = before and fewest < most and tokens <= before.tokens and added >= _NOTICEABLE_GROWTH
        needed = most + added // 2  # about as many as the whole conversation can have
        if (stalled or _is_a_context_size(tokens)) and needed >= self._known_to_fit:
            self._probe(needed + most // 2 + 500, count)

    def _probe(self, words: int, count: Callable[[Message], int | None]) -> None:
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


class Diagnosis:
    """Small real calls that show whether a model can be used. Each returns what it found, or raises."""

    def __init__(self, model: "Model") -> None:
        self._model = model
        self._text_tokens = 0
        self.served_model = ""  # known once the endpoint has answered

    def key(self) -> str:
        endpoint = self._model.endpoint
        return f"set in {endpoint.key_variable}" if endpoint.key else "none is set, which suits a local server"

    def endpoint(self) -> str:
        model = self._model
        reply = self._ask(COLOUR_QUESTION)
        self._text_tokens, self.served_model = reply.usage.input_tokens or 0, reply.model
        served = f" as {reply.model}" if reply.model not in ("", model.name) else ""
        price = f"priced by {model.pricing.source}" if model.pricing.source else "cost unknown without model.prices"
        return f"{model.name} answers{served} at {model.endpoint.base_url} ({model.protocol}); {price}"

    def image_input(self) -> str:
        try:
            reply = self._ask(small_picture("red", 512), COLOUR_QUESTION)
        except (ModelError, RequestRefused) as problem:
            remedy = "" if "takes images" in str(problem) else " Choose a model that takes images."
            raise SetupError(f"{str(problem).rstrip('.')}.{remedy}") from None
        is_counted = (reply.usage.input_tokens or 0) >= self._text_tokens + FEWEST_IMAGE_TOKENS
        if not is_counted:
            self._model.check_images_arrive()
        if names_colour(reply, "red"):
            return "the model named the colour of a picture"
        if is_counted:
            return "a picture was accepted and counted as input, though the model did not name its colour"
        return "a picture was accepted, but nothing shows that the model saw it"

    def _ask(self, *parts: Part) -> Reply:
        return self._model.complete(None, [User(*parts)], defaults={"max_tokens": 64})
