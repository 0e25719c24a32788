"""The style that holds one conversation, to which it only ever adds; and choosing a profile's style."""

from uuid import uuid4

from pytest_agentbench.devices.screenshot import Screenshot
from pytest_agentbench.models.client import Model
from pytest_agentbench.models.messages import Image, Message, Part, Reply, ToolResult, User
from pytest_agentbench.profiles.phone.profile import MAX_IMAGES, PhoneProfile
from pytest_agentbench.profiles.phone.style import Lines, Situation, Step, Style, StyleSettings, Turns, Values
from pytest_agentbench.profiles.templates import placeholders, render, text_of, with_paragraph

NOT_EXECUTED = "Not executed: a step runs only its first usable call."
MAX_IMAGE_BYTES = 24_000_000  # Anthropic takes 32 MB in one request


class Conversation(Style):
    def __init__(self, profile: PhoneProfile, model: Model, settings: StyleSettings) -> None:
        super().__init__(profile, model, settings)
        self._messages: list[Message] = []
        self._image_bytes: list[int] = []  # of each screenshot in `_messages`
        self._window = settings.screenshot_window or profile.history.images
        self._is_kept_by_provider = False
        if profile.protocol == "openai-responses":
            self.defaults.setdefault("prompt_cache_key", uuid4().hex)
            self._is_kept_by_provider = model.params(self.defaults).get("store") is not False and not self._window

    def ask(self, now: Situation, screen: Screenshot) -> Reply:
        """A full conversation starts again with its steps as text: newer models refuse one whose past was edited."""
        image, values = self.image(screen), self.values(now, screen)
        if self.steps and self._is_kept_by_provider and self.steps[-1].reply.id:  # an unparsed reply is not kept
            answers = self._answers(values, image)
            return self.complete(now, answers, None, previous_response_id=self.steps[-1].reply.id)
        self._image_bytes.append(len(image.base64))
        window = min(self._window or MAX_IMAGES, MAX_IMAGES)
        is_full = len(self._image_bytes) > window or sum(self._image_bytes) > MAX_IMAGE_BYTES
        if not self.steps or is_full or self._is_kept_by_provider:
            self._messages, self._image_bytes = self._start(values, image), self._image_bytes[-1:]
        else:
            self._messages += [self.steps[-1].reply, *self._answers(values, image)]
        return self.complete(now, self._messages, values)

    def _start(self, values: Values, image: Image) -> list[Message]:
        template = self.profile.user
        if self.steps and "history" not in placeholders(text_of(template)):
            template = with_paragraph(template, "{history}")
        return self.opening(template, values, [image])

    def _answers(self, values: Values, image: Image) -> list[Message]:
        return _answers_to(self.steps[-1], render(self.profile.next, values, [image]))


def _answers_to(step: Step, parts: list[Part]) -> list[Message]:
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
    kinds: dict[str, type[Style]] = {"lines": Lines, "turns": Turns, "conversation": Conversation}
    return kinds[profile.history.form](profile, model, settings)
