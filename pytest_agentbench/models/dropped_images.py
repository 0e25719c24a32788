"""Noticing a proxy or server that drops a request's images and passes on its text, by the tokens that it counts.

A low count only raises the doubt. A probe has the last word, since servers count images in many ways.
"""

import json
import re
import threading
from collections.abc import Callable
from uuid import uuid4

from pytest_agentbench.models.call import Call, small_picture
from pytest_agentbench.models.failures import ModelRefused
from pytest_agentbench.models.messages import Message, Reply, User

COLOUR_QUESTION = "Name the colour of the picture in one word. If there is no picture, say none."
FEWEST_IMAGE_TOKENS = 48  # more than a note such as "[image left out]" has, and fewer than the probe's picture
_TEMPLATE_TOKENS = 200  # what a chat template may add to the text

Ask = Callable[[Message], Reply]


class ImageWatch:
    """Probes one model at most once. Threads wait for the outcome, so that no blind reply is scored meanwhile."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._are_dropped: bool | None = None

    def is_in_doubt(self, call: Call, reply: Reply) -> bool:
        """Whether a call had an image, though its text alone could account for the tokens that were counted."""
        if self._are_dropped is False or not (tokens := reply.usage.input_tokens) or not call.has_image:
            return False
        if self._are_dropped or self._lock.locked():
            return True
        if tokens % 100 == 0:  # likely a stand-in for a count; if it is real, the next one raises the doubt
            return False
        size = _text_bytes(call)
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


def _text_bytes(call: Call) -> int:
    texts = [call.system, *(json.dumps(vars(tool)) for tool in call.tools)]
    for message in call.messages:
        if isinstance(message, Reply):
            texts += [message.text, *(one.source for one in message.tool_calls)]
        else:
            texts += [part for part in message.parts if isinstance(part, str)]
    return sum(len(text.encode(errors="replace")) for text in texts)
