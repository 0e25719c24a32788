"""The `phone` section of a profile: how a model is asked for its next action."""

from functools import partial
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from pytest_agentbench.core.sections import Params, ProtocolName
from pytest_agentbench.core.settings import Settings
from pytest_agentbench.core.text import canonical, suggest
from pytest_agentbench.models.wires import WIRES
from pytest_agentbench.profiles.phone.forms import FORMS
from pytest_agentbench.profiles.section import Section
from pytest_agentbench.profiles.templates import IMAGE, Template, fill, placeholders, split, text_of

MAX_IMAGES = 100  # what Anthropic takes in one request
PLAIN_DRAGS = "Nothing can be dragged to an exact place, and no duration can be set."
REAL_DRAGS = "A swipe between two points moves the finger exactly so, and can drag a slider."


def _form(name: str) -> str:
    if canonical(name) not in FORMS:
        raise ValueError(f"there is no reply form {name!r}. {suggest(name, FORMS)}")
    return canonical(name)


class History(Settings):
    form: Literal["lines", "turns", "conversation"] = "lines"
    steps: int | None = Field(None, ge=0, le=1000)
    images: int | None = Field(None, ge=1, le=MAX_IMAGES)  # in one request, with the current one


class PhoneProfile(Section):
    user: Annotated[tuple[str, ...], BeforeValidator(partial(split, needs_image=False))] = (IMAGE, "{instruction}")
    protocol: ProtocolName = "openai-chat"
    params: Params = Field({})  # the request's fields, unless the user gives others
    reply: Annotated[str, AfterValidator(_form)] = "action_tags"
    fractions: bool = False  # a point with both values from 0 to 1 is a share of the screen
    marks: bool = False  # the screenshot has each element outlined and numbered
    enter_after_typing: bool = True
    history: History = Field(default_factory=History)
    next: Template = ("{result}", IMAGE)  # each user message after the first

    @model_validator(mode="after")
    def _can_be_answered(self) -> Self:
        if self.reply == "tool_calls" and not self.tools:
            raise ValueError("reply: tool_calls needs tools. Add them, or name another reply form.")
        if self.tools and self.reply not in ("tool_calls", "mobile_use"):
            raise ValueError(f"reply: {self.reply} reads no tool calls. Leave out tools, or name tool_calls.")
        has_history = "history" in placeholders(self.system + text_of(self.user))
        if self.history.form == "lines" and self.history.steps != 0 and not has_history:
            raise ValueError("earlier steps would never be sent. Put {history} in user, or set history.steps to 0.")
        if (
            self.history.form != "lines"
            and self.lists_elements
            and "elements" not in placeholders(self.system + text_of(self.next))
        ):
            raise ValueError("only the first screen's elements would be sent. Put {elements} in next too.")
        return self

    @model_validator(mode="after")
    def _leaves_our_fields(self) -> Self:
        """As under `model.params`, these cannot be set. Only a profile has tools, so it may say how they are chosen."""
        if ours := sorted(self.params.keys() & WIRES[self.protocol].RESERVED - {"tool_choice"}):
            raise ValueError(f"params cannot set {ours[0]}, which the harness writes itself. Leave it out.")
        return self

    @property
    def sends_goal_alone(self) -> bool:
        """Whether `user` is a message of its own, so that even the first screenshot goes in `next`."""
        return IMAGE not in self.user

    @property
    def lists_elements(self) -> bool:
        return "elements" in placeholders(self.system + text_of(self.user) + text_of(self.next))

    @property
    def needs_extension(self) -> bool:
        return self.marks or self.lists_elements or not self.enter_after_typing

    @property
    def prompt(self) -> str:
        """The system prompt, or else the paragraphs of the user's message that never change, on a plain server."""
        system, user = (fill(text, {"drags": PLAIN_DRAGS}) for text in (self.system, text_of(self.user)))
        return system or "\n\n".join(text for text in user.split("\n\n") if not placeholders(text))
