"""`Style`: asks a model for its next action on a phone, as a profile prescribes, and remembers the earlier steps.

Its three subclasses differ in how a request presents those steps: `Lines`, `Turns` and `Conversation`.
"""

import functools
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any
from uuid import uuid4

from pydantic import AfterValidator, Field

from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.pictures import Size
from pytest_agentbench.core.settings import Settings
from pytest_agentbench.core.text import one_line
from pytest_agentbench.devices.phone import Apps, own_apps
from pytest_agentbench.devices.screenshot import Screenshot
from pytest_agentbench.models.client import Model
from pytest_agentbench.models.messages import Image, Message, Part, Reply, ToolResult, User
from pytest_agentbench.profiles.reply_forms import Decision, read_reply
from pytest_agentbench.profiles.schema import (
    MAX_IMAGES,
    PLAIN_DRAGS,
    REAL_DRAGS,
    PhoneProfile,
    fill,
    placeholders,
    render,
    sizes,
    text_of,
    with_paragraph,
)
from pytest_agentbench.profiles.vocabulary import Grid

Values = dict[str, object]  # of a template's placeholders

MAX_NOTE_CHARS = 1000
NOT_EXECUTED = "Not executed: a step runs only its first usable call."
MAX_IMAGE_BYTES = 24_000_000  # Anthropic takes 32 MB in one request
CLAUDE_PATCH_PIXELS = 28
CLAUDE_MAX_TOKENS = 4096
MIN_THINKING_BUDGET = 1024
_CLAUDE_VERSION = re.compile(r"claude-[a-z]+-(\d{1,2})(?!\d)(?:[-.](\d)(?!\d))?")


class StyleSettings(Settings):
    """Parameters of the requests to a phone's model."""

    max_tokens: int | None = Field(None, ge=1)
    """The output limit; it outranks `--bench-model-param`, which outranks the style's default."""
    temperature: float | None = Field(None, ge=0, le=1)
    """The sampling temperature, from 0 to 1; it outranks `--bench-model-param`."""
    top_p: float | None = Field(None, ge=0, le=1)
    """The nucleus sampling share, from 0 to 1; it outranks `--bench-model-param`."""
    screenshot_window: int | None = Field(None, ge=1)
    """For a style that keeps a conversation, the number of screenshots after which it starts again with the earlier
    steps as text; one that is resent always does so at 100 images or 24 MB."""
    apps: Annotated[dict[str, str] | None, AfterValidator(own_apps)] = None
    """Apps of your own that agents are told of and can open, as `{name: package}`."""

    @property
    def request_overrides(self) -> dict[str, Any]:
        return self.model_dump(include={"max_tokens", "temperature", "top_p"})


@dataclass(frozen=True)
class Situation:
    """The facts about the episode that go into a prompt, and the attempt that pays for the request."""

    goal: str
    step: int
    max_steps: int
    attempt: Attempt | None
    is_extended: bool = False


@dataclass(frozen=True)
class PastStep:
    """An earlier step: the model's reply, what was read from it, and what the agent was told of the outcome."""

    reply: Reply
    decision: Decision
    result: str
    line: str  # a one-line summary, for {history}


class Style(ABC):
    """Asks a model for an action and reads the reply. Each episode has its own, and creating one sends nothing."""

    def __init__(self, profile: PhoneProfile, model: Model, settings: StyleSettings) -> None:
        self.profile, self.model = profile, model
        self.defaults = dict(profile.params)
        self.overrides = settings.request_overrides
        self.apps = Apps(settings.apps)
        self.steps: list[PastStep] = []
        self._images: list[Image] = []
        if profile.protocol == "anthropic":
            self.defaults |= _thinking_defaults(model.name, model.params(self.defaults, self.overrides))

    @abstractmethod
    def ask(self, situation: Situation, screen: Screenshot) -> Reply:
        """Send the screenshot to the model, and return its reply."""

    def read(self, reply: Reply, screen: Size) -> Decision:
        """Read the reply's action, with its points converted to pixels of the screen."""
        grid = Grid(screen, self.extent(screen), self.profile.fractions, self.profile.enter_after_typing)
        return read_reply(self.profile.reply, reply, grid)

    def remember(self, reply: Reply, decision: Decision, result: str) -> None:
        parts = [one_line(part, MAX_NOTE_CHARS) for part in (decision.note, decision.source) if part.strip()]
        self.steps.append(
            PastStep(reply, decision, result, f"Step {len(self.steps) + 1}: {' | '.join([*parts, result])}")
        )

    def sent_size(self, screen: Size) -> Size:
        if self.profile.resize == "claude":
            return _size_for_claude(self.model.name, screen)
        return self.profile.sent_size(screen, self.profile.limits)

    def extent(self, screen: Size) -> Size:
        """The screen's width and height in the model's own coordinates."""
        seen = self.sent_size(screen) if self.profile.resize == "claude" else screen
        return self.profile.space.extent(seen, self.profile.limits)

    def image(self, screen: Screenshot) -> Image:
        shown = screen.marked() if self.profile.marks else screen
        data = shown.resized_png(self.sent_size(screen.size))
        return Image(data, detail=self.profile.detail, is_screen=shown is screen)

    def latest_images(self, screen: Screenshot) -> list[Image]:
        """Add this screenshot to the history, and return those that the next request shows, oldest first."""
        self._images = [*self._images, self.image(screen)][-(self.profile.history.images or 1) :]
        return self._images

    @property
    def recent(self) -> list[PastStep]:
        """The earlier steps that the next request includes."""
        most = self.profile.history.steps
        return self.steps if most is None else self.steps[max(len(self.steps) - most, 0) :]

    def values(self, situation: Situation, screen: Screenshot) -> Values:
        """The values of the templates' placeholders."""
        elements = screen.elements if self.profile.lists_elements else ()
        lines = "\n".join(["Your steps so far:", *(step.line for step in self.recent)])
        return sizes(self.extent(screen.size), self.sent_size(screen.size)) | {
            "instruction": situation.goal,
            "apps": ", ".join(self.apps.names),
            "elements": "\n".join(str(one) for one in elements if one.box_on(screen.size)),
            "drags": REAL_DRAGS if situation.is_extended else PLAIN_DRAGS,
            "step": situation.step,
            "max_steps": situation.max_steps,
            "history": lines if self.steps else "You have taken no step yet.",
            "result": self.steps[-1].result if self.steps else "",
        }

    def opening(self, template: Sequence[str], values: Values, images: Sequence[Image]) -> list[Message]:
        """The messages that come before the model's first reply."""
        if not self.profile.sends_goal_alone:
            return [User(*render(template, values, images))]
        contents = render(template, values, []), render(self.profile.next, values | {"result": ""}, images)
        return [User(*parts) for parts in contents if parts]

    def complete(self, situation: Situation, messages: Sequence[Message], values: Values | None, **extra: Any) -> Reply:
        """Send the messages, after the system prompt if there are `values` for it."""
        return self.model.complete(
            situation.attempt,
            messages,
            system=fill(self.profile.system, values) if values else "",
            tools=self.profile.offered(self.apps),
            defaults=self.defaults,
            overrides=self.overrides | extra,
        )


class Lines(Style):
    """Each request is one message, with the last steps as lines of text."""

    def ask(self, situation: Situation, screen: Screenshot) -> Reply:
        values = self.values(situation, screen)
        return self.complete(situation, self.opening(self.profile.user, values, self.latest_images(screen)), values)


class Turns(Style):
    """Each request has the last replies as the model's own turns. Only the newest turns keep their screenshots."""

    def ask(self, situation: Situation, screen: Screenshot) -> Reply:
        steps, images = self.recent, self.latest_images(screen)
        current = self.values(situation, screen) | {"history": ""}
        first_step = situation.step - len(steps)

        def turn(number: int) -> tuple[Values, list[Image]]:
            age = situation.step - number
            values = current | {"step": number} | ({"elements": ""} if age else {})  # those of the current screen only
            return values, [images[-1 - age]] if age < len(images) else []

        messages = self.opening(self.profile.user, *turn(first_step))
        for number, step in enumerate(steps, first_step + 1):
            values, shown = turn(number)
            parts = render(self.profile.next, values | {"result": step.result}, shown)
            messages.append(Reply(step.reply.text.strip() or step.decision.source))
            # Some servers insist that roles alternate. An empty turn is dropped only if the profile breaks that anyway.
            if parts or not self.profile.sends_goal_alone:
                messages.append(User(*parts or [step.result]))
        return self.complete(situation, messages, current)


class Conversation(Style):
    """One conversation, to which each step adds the last reply and the new screenshot."""

    def __init__(self, profile: PhoneProfile, model: Model, settings: StyleSettings) -> None:
        super().__init__(profile, model, settings)
        self._messages: list[Message] = []
        self._image_bytes: list[int] = []  # of each screenshot in `_messages`
        self._window = settings.screenshot_window or profile.history.images
        self._is_stored_by_provider = False
        if profile.protocol == "openai-responses":
            self.defaults.setdefault("prompt_cache_key", uuid4().hex)
            self._is_stored_by_provider = model.params(self.defaults).get("store") is not False and not self._window

    def ask(self, situation: Situation, screen: Screenshot) -> Reply:
        """Continue the conversation, or start a new one with the earlier steps as text once it has too many images.

        Dropping old images in place would not work: newer models refuse a conversation whose past was edited.
        """
        image, values = self.image(screen), self.values(situation, screen)
        if self.steps and self._is_stored_by_provider and self.steps[-1].reply.id:  # an unparsed reply has no ID
            answers = self._answers(values, image)
            return self.complete(situation, answers, None, previous_response_id=self.steps[-1].reply.id)
        self._image_bytes.append(len(image.base64))
        window = min(self._window or MAX_IMAGES, MAX_IMAGES)
        is_full = len(self._image_bytes) > window or sum(self._image_bytes) > MAX_IMAGE_BYTES
        if not self.steps or is_full or self._is_stored_by_provider:
            self._messages, self._image_bytes = self._start(values, image), self._image_bytes[-1:]
        else:
            self._messages += [self.steps[-1].reply, *self._answers(values, image)]
        return self.complete(situation, self._messages, values)

    def _start(self, values: Values, image: Image) -> list[Message]:
        template = self.profile.user
        if self.steps and "history" not in placeholders(text_of(template)):
            template = with_paragraph(template, "{history}")
        return self.opening(template, values, [image])

    def _answers(self, values: Values, image: Image) -> list[Message]:
        return _answers_to(self.steps[-1], render(self.profile.next, values, [image]))


def _answers_to(step: PastStep, parts: list[Part]) -> list[Message]:
    """The messages that answer a reply. Each call gets a result, or the APIs would refuse the conversation."""
    if not (calls := step.reply.tool_calls):
        return [User(*parts)]
    used = min(step.decision.slot or 0, len(calls) - 1)
    return [
        ToolResult(call.id, *parts, is_error=not step.decision.actions)
        if number == used
        else ToolResult(call.id, NOT_EXECUTED, is_error=True)
        for number, call in enumerate(calls)
    ]


def new_style(profile: PhoneProfile, model: Model, settings: StyleSettings) -> Style:
    """Make the kind of `Style` that the profile's `history.form` names."""
    kinds: dict[str, type[Style]] = {"lines": Lines, "turns": Turns, "conversation": Conversation}
    return kinds[profile.history.form](profile, model, settings)


# What Anthropic's models need of a request: parameters that agree, and an image that they take unchanged


def _is_4_7_or_later(model: str) -> bool:
    version = _CLAUDE_VERSION.search(model.lower())
    return version is not None and (int(version[1]), int(version[2] or 0)) >= (4, 7)


def _thinking_defaults(model: str, params: dict[str, Any]) -> dict[str, Any]:
    """The default thinking parameters for this Claude model. Raises `SetupError` if it would refuse `params`."""
    budget, limit = params.get("thinking_budget", 0), params.get("max_tokens", CLAUDE_MAX_TOKENS)
    if type(budget) is not int or type(limit) is not int or budget < 0:
        raise SetupError("thinking_budget and max_tokens must be whole numbers, and not negative.")
    if _is_4_7_or_later(model):
        if "temperature" in params:
            raise SetupError(f"{model} takes no temperature. Leave it out.")
        return {"thinking": {"type": "adaptive"}} if budget else {}
    if budget and "thinking" not in params:
        _check_budget(budget, limit, params.get("temperature", 1))
    return {}


def _check_budget(budget: int, limit: int, temperature: object) -> None:
    off = "or turn thinking off with --bench-model-param thinking_budget=0."
    if not MIN_THINKING_BUDGET <= budget < limit:
        raise SetupError(
            f"thinking_budget ({budget}) must be at least {MIN_THINKING_BUDGET} and below max_tokens ({limit}). "
            f"Change one of them, {off}"
        )
    if temperature != 1:
        raise SetupError(f"Claude thinks only at temperature 1. Leave temperature out, {off}")


def _size_for_claude(model: str, screen: Size) -> Size:
    # 2000, not the models' own 2576: a request with over 20 images may have no longer side.
    return claude_size(screen, 2000, 4784) if _is_4_7_or_later(model) else claude_size(screen, 1568, 1568)


@functools.lru_cache(maxsize=8)
def claude_size(screen: Size, long_edge: int, patches: int) -> Size:
    """The largest size at which Anthropic's API takes a screenshot unchanged. It silently shrinks a larger one."""

    def scaled(numerator: int, denominator: int) -> Size:
        return max(screen[0] * numerator // denominator, 1), max(screen[1] * numerator // denominator, 1)

    # The floored size changes only at the scales where one side reaches a whole number.
    sizes = (scaled(length, side) for side in screen for length in range(1, min(side, long_edge) + 1))
    fitting = (size for size in sizes if max(size) <= long_edge and _patches(size) <= patches)
    return max(fitting, default=(1, 1))


def _patches(size: Size) -> int:
    return math.ceil(size[0] / CLAUDE_PATCH_PIXELS) * math.ceil(size[1] / CLAUDE_PATCH_PIXELS)
