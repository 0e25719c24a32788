"""One call of a model, over all its tries."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pytest_agentbench.core import pictures
from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.models.messages import Image, Message, Reply, Tool, User
from pytest_agentbench.models.request import Request, without
from pytest_agentbench.models.shape import Shape

TINY_QUESTION = "Reply with the word ok."


@dataclass
class Call:
    attempt: Attempt | None
    messages: Sequence[Message]
    system: str
    tools: Sequence[Tool]
    defaults: Mapping[str, Any]
    overrides: Mapping[str, Any]
    is_control: bool = False
    # Of its latest try:
    shape: Shape | None = None
    request: Request | None = None
    choices: set[str] = field(default_factory=set)  # what it held that the user did not ask for
    seconds: float = 0.0  # if it was answered

    @property
    def has_image(self) -> bool:
        parts = (part for one in self.messages if not isinstance(one, Reply) for part in one.parts)
        return any(isinstance(part, Image) for part in parts)

    def control(self, message: Message) -> "Call":
        """Make a control: the same request, with this message as its whole conversation."""
        overrides = without(self.overrides, {"previous_response_id"})
        return replace(self, messages=[message], overrides=overrides, is_control=True)


def tiny_question(with_image: bool) -> User:
    return User(TINY_QUESTION, small_picture()) if with_image else User(TINY_QUESTION)


@functools.cache
def small_picture(colour: str = "gray", side: int = 64) -> Image:
    return Image(pictures.encode(pictures.filled((side, side), colour), "PNG"))
