"""The grounding agents: a model in its profile, and the oracle."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import count
from pathlib import Path
from typing import Any, cast

from pytest_agentbench.benchmarks.agent import Agent
from pytest_agentbench.benchmarks.agent import Noop as Noop
from pytest_agentbench.benchmarks.base import AnyBenchmark
from pytest_agentbench.benchmarks.grounding import screenshots
from pytest_agentbench.benchmarks.grounding.osworld_format import PRACTICE, read_dataset
from pytest_agentbench.benchmarks.grounding.replies import read_points
from pytest_agentbench.benchmarks.grounding.scoring import reply_as_data, reply_from_data
from pytest_agentbench.benchmarks.grounding.settings import GroundingSettings
from pytest_agentbench.benchmarks.grounding.tasks import GroundingTask
from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.core.config import Config
from pytest_agentbench.core.digests import digest
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.files import from_folder, read_text
from pytest_agentbench.core.pictures import Picture
from pytest_agentbench.devices.actions import Size
from pytest_agentbench.models.client import Model
from pytest_agentbench.models.failures import ContentFiltered
from pytest_agentbench.models.messages import Image, Reply, User
from pytest_agentbench.profiles.registry import PROFILES, located
from pytest_agentbench.profiles.schema import (
    IMAGE,
    PIXELS,
    REFUSAL_HINT,
    STRETCHED,
    Point,
    Profile,
    fill,
    placeholders,
    render,
    sizes,
    text_of,
    with_paragraph,
)

Draw = Callable[[Size | None], Image]  # gives a picture stretched to a size, or as it is


class Asker:
    """Asks the run's model where to click, as the run's profile says."""

    def __init__(self, bench: AnyBenchmark) -> None:
        self._bench = bench
        self.profile = profile_of(bench.settings, bench.config)
        self._tools = self.profile.offered()

    def facts(self) -> dict[str, Any]:
        profile = self.profile
        prompt = [profile.system, text_of(profile.user), self._tools]
        # Runs whose prompt named the image's size, though replies were read in another, must not be continued.
        names_extent = placeholders(profile.system + text_of(profile.user)) & {"width", "height"}
        extent = [profile.space.name] if names_extent and profile.space not in (PIXELS, STRETCHED) else []
        return {"prompt_sha256": digest([*prompt, *extent])}

    def ask(self, attempt: Attempt | None, instruction: str, size: Size, draw: Draw) -> Reply:
        profile, limits = self.profile, self._bench.settings.resize
        sent = profile.sent_size(size, limits)
        values = sizes(profile.space.extent(size, limits), sent) | {"instruction": instruction}
        image = draw(None if profile.resize == "none" else sent)
        image = replace(image, detail=profile.detail) if profile.detail else image
        turn, system = User(*render(profile.user, values, [image])), fill(profile.system, values)
        try:
            return self._bench.model.complete(attempt, [turn], system=system, tools=self._tools)
        except ContentFiltered as problem:  # as when the filter stops the reply, so that it can be read again
            return Reply(refusal=str(problem), stop_reason="content_filter")

    def pixels(self, reply: Reply, size: Size) -> list[Point]:
        given = read_points(reply, self.profile)
        return self.profile.space_of(given).to_pixels(given, size, self._bench.settings.resize)


@dataclass(frozen=True)
class Screen:
    """All that an agent may see of a task."""

    instruction: str
    path: Path
    size: Size
    attempt: Attempt = field(default=cast(Attempt, None), repr=False, compare=False)  # for counting what it spends
    get_model: Callable[[], Model] = field(default=cast(Any, None), repr=False, compare=False)
    id: str = ""  # the task's
    _asker: Asker = field(default=cast(Asker, None), repr=False, compare=False)
    _calls: Iterator[int] = field(default_factory=count, repr=False, compare=False)

    @property
    def model(self) -> Model:
        """The one that --bench-model names."""
        return self.get_model()

    @cached_property
    def image(self) -> Picture:
        """The screenshot, upright and on white."""
        return screenshots.picture(self.path)

    def ask(self, image: "Picture | None" = None, instruction: str | None = None) -> Point | None:
        """Ask the model in the run's profile. Returns its first point in pixels of `image`, `REFUSAL` or None.

        The reply is stored, so a resume that asks the same again does not pay for it twice.
        """
        text = self.instruction if instruction is None else instruction
        size = self.size if image is None else image.size
        file = screenshots.inspect(self.path)
        draw: Draw = partial(screenshots.encoded, image) if image else partial(screenshots.for_request, file)
        question = digest([text, size, image and hashlib.sha256(image.tobytes()).hexdigest()])
        reply = self.attempt.once(f"reply-{next(self._calls)}-{question[:16]}", lambda: self._call(text, size, draw))
        return next(iter(self._asker.pixels(reply_from_data(reply), size)), None)

    def _call(self, text: str, size: Size, draw: Draw) -> dict[str, Any]:
        reply = self._asker.ask(self.attempt, text, size, draw)
        self.attempt.trajectory.user(text)
        self.attempt.trajectory.agent_step(
            reply.text, reasoning=reply.reasoning, calls=reply.tool_calls, usage=reply.usage
        )
        self.attempt.details.setdefault("replies", []).append(stored := reply_as_data(reply))
        return stored


class Oracle(Agent):
    name = "oracle"
    is_control = True

    def solve(self, screen: Screen) -> Point:
        task: GroundingTask = screen.attempt.given
        return task.target.inner_point()


class ModelAgent(Agent):
    name = "model"
    calls_model = True

    def __init__(self, bench: AnyBenchmark) -> None:
        super().__init__(bench)
        self._asker = Asker(bench)
        self.profile = self._asker.profile

    def solve(self, screen: Screen) -> Reply:
        if ignored := self.bench.model.ignored_params:
            screen.attempt.details["ignored_params"] = ignored
        return self.ask(screen.attempt.given, screen.attempt)

    def facts(self) -> dict[str, Any]:
        return self._asker.facts()

    def sample_request(self) -> Reply:
        return self.ask(read_dataset(PRACTICE, "refined").tasks[0])

    def ask(self, task: GroundingTask, attempt: Attempt | None = None) -> Reply:
        draw = partial(screenshots.for_request, task.screenshot)
        return self._asker.ask(attempt, task.instruction, task.screenshot.size, draw)


def profile_of(settings: GroundingSettings, config: Config) -> Profile:
    """The chosen profile, with the user's prompt and the refusal hint in place."""
    profile = PROFILES[located(settings.agent_profile, config)]
    if file := settings.prompt_file:
        profile = _with_prompt(profile, read_text(from_folder(config.cwd, file)).strip(), file)
    if not settings.refusal_hint:
        return profile
    if profile.system:
        return profile.model_copy(update={"system": f"{profile.system}\n\n{REFUSAL_HINT}"})
    return profile.model_copy(update={"user": with_paragraph(profile.user, REFUSAL_HINT)})


def _with_prompt(profile: Profile, prompt: str, file: Path) -> Profile:
    if not prompt:
        raise SetupError(f"{file} is empty. Write the prompt in it.")
    user = [IMAGE, prompt] if profile.user[0] == IMAGE else [prompt, IMAGE]
    change = {"system": prompt} if profile.system else {"user": prompt if IMAGE in prompt else user}
    return Profile.parse(profile.model_dump() | change, str(file))
