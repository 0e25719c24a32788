"""Asking an agent where to click, which every grounding benchmark does in the same way.

An attempt starts in `Grounding.predict`, which gives the agent a `Screen`. The default agent, `ModelAgent`, sends the
screenshot to the model. `replies.py` then finds the points in the reply, and `scoring.py` gives the verdict.
"""

import contextlib
import hashlib
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from itertools import count
from pathlib import Path
from typing import Annotated, Any, ClassVar, Generic, TypeVar, cast

from pydantic import AfterValidator, Field

from pytest_agentbench.benchmarks.agent import Agent, crashed, take_turn
from pytest_agentbench.benchmarks.base import AnyBenchmark, Benchmark, Checks
from pytest_agentbench.benchmarks.grounding.datasets import (
    PRACTICE,
    RESTORE_ADVICE,
    annotations_digest,
    checksum,
    read_dataset,
)
from pytest_agentbench.benchmarks.grounding.replies import read_points
from pytest_agentbench.benchmarks.grounding.scoring import (
    FLAGS,
    READINGS,
    Answer,
    GroundingTask,
    Prediction,
    as_points,
    read_prediction,
    reply_as_data,
    reply_from_data,
)
from pytest_agentbench.core import pictures
from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.core.config import Config
from pytest_agentbench.core.digests import digest
from pytest_agentbench.core.errors import InfraError, SetupError, TurnOver
from pytest_agentbench.core.files import from_folder, read_text
from pytest_agentbench.core.link import Run
from pytest_agentbench.core.pictures import Picture, Size
from pytest_agentbench.core.settings import DEFAULT_TIME_LIMIT, OPERATIONAL, SuiteSettings, TimeLimit
from pytest_agentbench.core.text import one_line
from pytest_agentbench.models.client import Model
from pytest_agentbench.models.failures import ContentFiltered
from pytest_agentbench.models.messages import Image, Reply, User
from pytest_agentbench.profiles.registry import PROFILES, is_file, located, name_or_file, profiles_in
from pytest_agentbench.profiles.schema import (
    GUESSES,
    IMAGE,
    PIXELS,
    REFUSAL_HINT,
    SPACES,
    STRETCHED,
    Point,
    Profile,
    Resize,
    fill,
    placeholders,
    render,
    sizes,
    text_of,
    with_paragraph,
)

RESIZE_SETTINGS = {"resize_factor", "min_pixels", "max_pixels"}  # a profile may have its own defaults for these
PROFILE_FILE = "profile_file"  # the key under which a run records the path of the user's profile, for `rescore`
PROBES = 6


class GroundingSettings(SuiteSettings):
    """Parameters of every grounding suite."""

    agent_profile: Annotated[str, AfterValidator(name_or_file)] = "base"
    """A model family or a YAML profile, which says how the model is asked and its numbers are read; it is never
    guessed."""
    prompt_file: Annotated[Path | None, OPERATIONAL] = None
    """A file that replaces the profile's system prompt, or its user text if it has none; `{instruction}`, `{width}` and
    `{height}` are filled in, and a resume needs the same content."""
    refusal_hint: bool = False
    """Tell the model that it may answer (-1, -1); no prompt mentions refusal otherwise."""
    time_limit: TimeLimit = None
    """Seconds of the agent's own time for a task, 3600 unless set: its code and its answered model calls, but not
    waiting."""
    resize_factor: int = Field(Resize().factor, ge=1, le=1024)
    """For a profile in resized pixels, the number that the server rounds each side to a multiple of."""
    min_pixels: int = Field(Resize().min_pixels, ge=1, le=10**9)
    """For a profile in resized pixels, the smallest area that the server resizes an image to."""
    max_pixels: int = Field(Resize().max_pixels, ge=1, le=10**9)
    """For a profile in resized pixels, the largest area that the server resizes an image to; a profile may have its
    own defaults for these three."""

    @property
    def resize(self) -> Resize:
        return Resize(self.resize_factor, self.min_pixels, self.max_pixels)


S = TypeVar("S", bound=GroundingSettings)


class Grounding(Benchmark[S, GroundingTask], Generic[S]):
    """A benchmark in which an agent clicks on a screenshot. A subclass only loads the tasks."""

    settings_class: ClassVar[type[SuiteSettings]] = GroundingSettings
    agent_homes = (f"{__package__}.agents",)
    agent_method = "locate"
    own_fixtures = ("agent", "prediction")
    readings = READINGS
    flags = FLAGS
    shown: Sequence[str] = ("agent_profile", "refusal_hint")

    def __init__(self, config: Config, link: Run, *, offline: bool = False) -> None:
        super().__init__(config, link, offline=offline)
        where = located(self.settings.agent_profile, config)
        self._profile = PROFILES[where]
        from_profile = (RESIZE_SETTINGS & self._profile.model_fields_set) - self.settings.model_fields_set
        self.settings = self.settings.model_copy(update=self._profile.model_dump(include=from_profile))
        if is_file(where):
            self.environment[PROFILE_FILE] = where

    def predict(self, task: GroundingTask, attempt: Attempt) -> Prediction:
        """Get the agent's answer. It is stored, so a resume neither pays for it again nor gives a second chance."""
        checkpoint = "reply" if self.choice.agent_kind.calls_model else "points"
        return self.read_answer(task, attempt.once(checkpoint, lambda: self._ask_agent(task, attempt)))

    def _ask_agent(self, task: GroundingTask, attempt: Attempt) -> Answer:
        image = task.screenshot
        attempt.trajectory.screen = str(image.path)
        attempt.details["instruction"] = task.instruction
        screen = Screen(task.instruction, image.path, image.size, attempt, lambda: self.model, task.id, self._asker)
        attempt.clock.start(self.settings.time_limit or DEFAULT_TIME_LIMIT)
        try:
            answer = take_turn(attempt, self.agent, screen, self.agent_method)
        except TurnOver as reason:
            attempt.cut_short(reason)
            return []
        if isinstance(answer, Reply):
            return reply_as_data(answer)
        if (points := as_points(answer)) is None:
            forms = "Return (x, y) in pixels, a list of such, or None."
            message = f"The agent returned {one_line(repr(answer), 80)}. {forms}"
            attempt.cut_short(crashed(attempt, message, message))
        return points or []

    def read_answer(self, task: GroundingTask, answer: Answer) -> Prediction:
        if isinstance(answer, dict):
            return read_prediction(task, answer, self._asker.profile, self.settings.resize)
        return Prediction(task, [(x, y) for x, y in answer])

    @cached_property
    def _asker(self) -> "ModelAgent":
        """What `Screen.ask` uses, whichever agent the run has."""
        return ModelAgent(self)

    def dataset(self) -> dict[str, Any]:
        return {
            "annotations_sha256": annotations_digest(self.all_tasks),
            "images_sha256": checksum(task.screenshot for task in self.all_tasks),
        }

    def facts(self) -> dict[str, Any]:
        facts = PROFILES.facts(self.settings.agent_profile, self._profile)
        if self.settings.prompt_file and not self.choice.agent_kind.is_control:  # any agent may use `Screen.ask`
            return facts | self._asker.facts()
        return facts

    def diagnoses(self) -> Checks:
        if not isinstance(agent := self.agent, ModelAgent):
            return {}
        return {"coordinates": partial(probe_space, agent, self.settings.resize)}


@dataclass(frozen=True)
class Screen:
    """What a grounding agent is given: the instruction, the screenshot and a way to ask the model."""

    instruction: str
    path: Path
    size: Size
    attempt: Attempt = field(default=cast(Attempt, None), repr=False, compare=False)  # for counting what it spends
    get_model: Callable[[], Model] = field(default=cast(Any, None), repr=False, compare=False)
    id: str = ""  # the task's
    _asker: "ModelAgent" = field(default=cast(Any, None), repr=False, compare=False)
    _calls: Iterator[int] = field(default_factory=count, repr=False, compare=False)

    @property
    def model(self) -> Model:
        """The model that --bench-model names."""
        return self.get_model()

    @cached_property
    def image(self) -> Picture:
        """The screenshot, upright and on white."""
        with _reading(self.path):
            return pictures.open_upright(self.path)

    def ask(self, image: "Picture | None" = None, instruction: str | None = None) -> Point | None:
        """Ask the model in the run's profile. Returns its first point in pixels of `image`, `REFUSAL` or None.

        The reply is stored, so a resume that asks the same again does not pay for it twice.
        """
        text = self.instruction if instruction is None else instruction
        size = self.size if image is None else image.size

        def call() -> dict[str, Any]:
            reply = self._asker.ask_about(image or self.path, size, text, self.attempt)
            self.attempt.trajectory.user(text)
            self.attempt.trajectory.agent_step(
                reply.text, reasoning=reply.reasoning, calls=reply.tool_calls, usage=reply.usage
            )
            self.attempt.details.setdefault("replies", []).append(stored := reply_as_data(reply))
            return stored

        question = digest([text, size, image and hashlib.sha256(image.tobytes()).hexdigest()])
        stored = self.attempt.once(f"reply-{next(self._calls)}-{question[:16]}", call)
        return next(iter(self._asker.points_in_pixels(reply_from_data(stored), size)), None)


class ModelAgent(Agent):
    """Asks the run's model where to click, with the prompt and image size of the run's profile."""

    name = "model"
    calls_model = True

    def __init__(self, bench: AnyBenchmark) -> None:
        super().__init__(bench)
        self.profile = _profile_of(bench.settings, bench.config)
        self._tools = self.profile.offered()
        self._resize: Resize = bench.settings.resize

    def solve(self, screen: Screen) -> Reply:
        if ignored := self.bench.model.ignored_params:
            screen.attempt.details["ignored_params"] = ignored
        return self.ask(screen.attempt.given, screen.attempt)

    def ask(self, task: GroundingTask, attempt: Attempt | None = None) -> Reply:
        return self.ask_about(task.screenshot.path, task.screenshot.size, task.instruction, attempt)

    def ask_about(self, source: "Path | Picture", size: Size, instruction: str, attempt: Attempt | None) -> Reply:
        """Send the model an instruction, with a screenshot's file or an agent's own picture of this `size`."""
        profile = self.profile
        sent_size = profile.sent_size(size, self._resize)
        values = sizes(profile.space.extent(size, self._resize), sent_size) | {"instruction": instruction}
        image = image_to_send(source, None if profile.resize == "none" else sent_size)
        image = replace(image, detail=profile.detail) if profile.detail else image
        turn, system = User(*render(profile.user, values, [image])), fill(profile.system, values)
        try:
            return self.bench.model.complete(attempt, [turn], system=system, tools=self._tools)
        except ContentFiltered as problem:  # stored like a reply that the filter stopped, so `rescore` can read it
            return Reply(refusal=str(problem), stop_reason="content_filter")

    def points_in_pixels(self, reply: Reply, size: Size) -> list[Point]:
        given = read_points(reply, self.profile)
        return self.profile.space_of(given).to_pixels(given, size, self._resize)

    def facts(self) -> dict[str, Any]:
        profile = self.profile
        prompt = [profile.system, text_of(profile.user), self._tools]
        # Earlier releases put the image's size in such a prompt, and now it is the size of the coordinate space.
        # Hashing the space's name keeps their runs from being resumed under the new prompt.
        names_size = placeholders(profile.system + text_of(profile.user)) & {"width", "height"}
        if names_size and profile.space not in (PIXELS, STRETCHED):
            prompt.append(profile.space.name)
        return {"prompt_sha256": digest(prompt)}

    def sample_request(self) -> Reply:
        return self.ask(read_dataset(PRACTICE, "refined").tasks[0])


def _profile_of(settings: GroundingSettings, config: Config) -> Profile:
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
    """Put the prompt in place of the profile's system prompt, or of its user text if it has no system prompt."""
    if not prompt:
        raise SetupError(f"{file} is empty. Write the prompt in it.")
    user = [IMAGE, prompt] if profile.user[0] == IMAGE else [prompt, IMAGE]
    change = {"system": prompt} if profile.system else {"user": prompt if IMAGE in prompt else user}
    return Profile.parse(profile.model_dump() | change, str(file))


def image_to_send(source: "Path | Picture", size: Size | None) -> Image:
    """The image for a request: upright, on white, and stretched to any `size`."""
    if not isinstance(source, Path):
        return Image(pictures.redraw(source, size))
    with _lock_of(source):  # so that tasks with the same screenshot wait for one result
        return _prepared_screenshot(source, size)


@lru_cache(maxsize=256)
def _lock_of(_: Path) -> threading.Lock:
    return threading.Lock()


@lru_cache(maxsize=8)
def _prepared_screenshot(path: Path, size: Size | None) -> Image:
    with _reading(path):
        header = pictures.read_header(path, pictures.SCREENSHOT_FORMATS)
        if size or header.orientation != 1 or (header.may_be_transparent and pictures.is_transparent(path)):
            return Image(pictures.redraw(path, size), is_screen=True)
        return Image(path.read_bytes(), header.media_type, is_screen=True)


@contextlib.contextmanager
def _reading(screenshot: Path) -> Iterator[None]:
    """Report a screenshot that cannot be read as an infra error, since that is not the agent's fault."""
    try:
        yield
    except (OSError, pictures.BadPicture) as problem:
        raise InfraError(f"Cannot prepare {screenshot}: {problem}. {RESTORE_ADVICE}", rerun=False) from None


def probe_space(agent: ModelAgent, resize: Resize) -> str:
    """Find the coordinate space that the model answers in, from a few practice tasks, for `agentbench doctor`.

    Raises `SetupError` if the run's profile reads replies in another space.
    """
    profile, practice = agent.profile, read_dataset(PRACTICE, "refined").tasks
    tasks = sorted(practice, key=lambda task: _confusions(task, resize))[:PROBES]
    with ThreadPoolExecutor(PROBES) as pool:
        replies = list(pool.map(agent.ask, tasks))
    answers = [read_points(reply, profile)[:1] for reply in replies]
    spaces = (profile.space, *GUESSES)  # the first wins a tie
    hits = {s: sum(task.is_hit(points, s, resize) for task, points in zip(tasks, answers, strict=True)) for s in spaces}
    best = max(spaces, key=hits.__getitem__)
    if hits[best] < PROBES / 2:
        raise SetupError(
            f"no coordinate space fits: of {PROBES} replies, {sum(map(bool, answers))} had a point and at most "
            f"{hits[best]} hit. The first was {one_line(repr(replies[0].text), 80)}. "
            "Try another agent_profile, or a prompt_file."
        )
    fitting = profiles_in(best) or [agent.bench.settings.agent_profile]  # a space that only this profile has
    found = f"{best.description} ({hits[best]} of {PROBES} hit); profiles that fit: {', '.join(fitting)}"
    if best is not profile.space:
        limit = f" --bench-param max_pixels={best.max_pixels}" if best.max_pixels else ""
        raise SetupError(f"{found}. Give --bench-param agent_profile={fitting[0]}{limit}.")
    return found


def _confusions(task: GroundingTask, resize: Resize) -> int:
    """Count the pairs of coordinate spaces for which a right answer in one also hits when it is read in the other.

    The fewer there are, the better a probe the task is. Near the origin, or for a refusal, every pair hits.
    """
    (x, y), size = task.target.inner_point(), task.screenshot.size
    extents = [space.extent(size, resize) for space in SPACES]
    answers = [(x / size[0] * across, y / size[1] * down) for across, down in extents]
    return sum(task.is_hit([answer], space, resize) for answer in answers for space in SPACES)
