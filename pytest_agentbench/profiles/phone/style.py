"""`Style`: how a model is asked for its next action on a phone, and the styles that keep no conversation."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.core.settings import Settings
from pytest_agentbench.core.text import one_line
from pytest_agentbench.devices.actions import Size
from pytest_agentbench.devices.apps import Apps, own_apps
from pytest_agentbench.devices.screenshot import Screenshot
from pytest_agentbench.models.client import Model
from pytest_agentbench.models.messages import Image, Message, Reply, User
from pytest_agentbench.profiles.markup import without_end_token
from pytest_agentbench.profiles.phone import claude
from pytest_agentbench.profiles.phone.forms import FORMS
from pytest_agentbench.profiles.phone.profile import PLAIN_DRAGS, REAL_DRAGS, PhoneProfile
from pytest_agentbench.profiles.phone.replies import Decision, from_last_slot, misplaced_answer
from pytest_agentbench.profiles.phone.vocabulary import Grid
from pytest_agentbench.profiles.section import sizes
from pytest_agentbench.profiles.templates import fill, render

Values = dict[str, object]  # of a template's placeholders

MAX_NOTE_CHARS = 1000


class StyleSettings(Settings):
    """Parameters of a phone style's requests."""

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
    """All that a model is told of its episode."""

    goal: str
    step: int
    max_steps: int
    attempt: Attempt | None
    is_extended: bool = False


@dataclass(frozen=True)
class Step:
    reply: Reply
    decision: Decision
    result: str
    line: str  # all of that in one line


class Style(ABC):
    """Asks for an action and reads it. There is one instance for each episode, and creating it sends nothing."""

    def __init__(self, profile: PhoneProfile, model: Model, settings: StyleSettings) -> None:
        self.profile, self.model = profile, model
        self.defaults = dict(profile.params)
        self.overrides = settings.request_overrides
        self.apps = Apps(settings.apps)
        self.steps: list[Step] = []
        self._images: list[Image] = []
        if profile.protocol == "anthropic":
            self.defaults |= claude.thinking_for(model.name, model.params(self.defaults, self.overrides))

    @abstractmethod
    def ask(self, now: Situation, screen: Screenshot) -> Reply: ...

    def read(self, reply: Reply, screen: Size) -> Decision:
        form, profile = FORMS[self.profile.reply], self.profile
        grid = Grid(screen, self.extent(screen), profile.fractions, profile.enter_after_typing)
        if (misplaced := misplaced_answer(reply)) and (last := form(Reply(from_last_slot(misplaced)), grid)).actions:
            return replace(last, remarks=tuple(grid.remarks), note=form(Reply(misplaced), grid).note)
        decision = form(replace(reply, text=without_end_token(reply.text)), grid)
        return replace(decision, remarks=tuple(grid.remarks) if decision.actions else ())

    def remember(self, reply: Reply, decision: Decision, result: str) -> None:
        parts = [one_line(part, MAX_NOTE_CHARS) for part in (decision.note, decision.source) if part.strip()]
        self.steps.append(Step(reply, decision, result, f"Step {len(self.steps) + 1}: {' | '.join([*parts, result])}"))

    def sent_size(self, screen: Size) -> Size:
        if self.profile.resize == "claude":
            return claude.size_for(self.model.name, screen)
        return self.profile.sent_size(screen, self.profile.limits)

    def extent(self, screen: Size) -> Size:
        """What the model takes the screen's size to be."""
        seen = self.sent_size(screen) if self.profile.resize == "claude" else screen
        return self.profile.space.extent(seen, self.profile.limits)

    def image(self, screen: Screenshot) -> Image:
        shown = screen.marked() if self.profile.marks else screen
        data = shown.resized_png(self.sent_size(screen.size))
        return Image(data, detail=self.profile.detail, is_screen=shown is screen)

    def latest_images(self, screen: Screenshot) -> list[Image]:
        """The screenshots of one request, ending with this one."""
        self._images = [*self._images, self.image(screen)][-(self.profile.history.images or 1) :]
        return self._images

    @property
    def recent(self) -> list[Step]:
        """The steps that the model is told of."""
        most = self.profile.history.steps
        return self.steps if most is None else self.steps[max(len(self.steps) - most, 0) :]

    def values(self, now: Situation, screen: Screenshot) -> Values:
        elements = screen.elements if self.profile.lists_elements else ()
        lines = "\n".join(["Your steps so far:", *(step.line for step in self.recent)])
        return sizes(self.extent(screen.size), self.sent_size(screen.size)) | {
            "instruction": now.goal,
            "apps": ", ".join(self.apps.names),
            "elements": "\n".join(str(one) for one in elements if one.box_on(screen.size)),
            "drags": REAL_DRAGS if now.is_extended else PLAIN_DRAGS,
            "step": now.step,
            "max_steps": now.max_steps,
            "history": lines if self.steps else "You have taken no step yet.",
            "result": self.steps[-1].result if self.steps else "",
        }

    def opening(self, template: Sequence[str], values: Values, images: Sequence[Image]) -> list[Message]:
        """The messages that come before the model's first reply."""
        if not self.profile.sends_goal_alone:
            return [User(*render(template, values, images))]
        contents = render(template, values, []), render(self.profile.next, values | {"result": ""}, images)
        return [User(*parts) for parts in contents if parts]

    def complete(self, now: Situation, messages: Sequence[Message], values: Values | None, **extra: Any) -> Reply:
        """Send the messages, after the system prompt if there are `values` for it."""
        return self.model.complete(
            now.attempt,
            messages,
            system=fill(self.profile.system, values) if values else "",
            tools=self.profile.offered(self.apps),
            defaults=self.defaults,
            overrides=self.overrides | extra,
        )


class Lines(Style):
    """Each request is one message, with the last steps as lines of text."""

    def ask(self, now: Situation, screen: Screenshot) -> Reply:
        values = self.values(now, screen)
        return self.complete(now, self.opening(self.profile.user, values, self.latest_images(screen)), values)


class Turns(Style):
    """Each request has the last replies as the model's own turns. Only the newest turns keep their screenshots."""

    def ask(self, now: Situation, screen: Screenshot) -> Reply:
        steps, images = self.recent, self.latest_images(screen)
        values = self.values(now, screen) | {"history": "", "step": now.step - len(steps)}
        shown = [images[-age:][:1] if age <= len(images) else [] for age in range(len(steps) + 1, 0, -1)]
        told = [values | {"elements": ""}] * len(steps) + [values]  # only the newest turn shows this screen
        # Some servers insist that roles alternate, so a turn is left out only where the profile already breaks that.
        alternates = not self.profile.sends_goal_alone
        messages = self.opening(self.profile.user, told[0], shown[0])
        for number, (step, image, its) in enumerate(
            zip(steps, shown[1:], told[1:], strict=True), now.step - len(steps) + 1
        ):
            parts = render(self.profile.next, its | {"result": step.result, "step": number}, image)
            messages.append(Reply(step.reply.text.strip() or step.decision.source))
            if parts or alternates:
                messages.append(User(*parts or [step.result]))
        return self.complete(now, messages, values | {"step": now.step})
