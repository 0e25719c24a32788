"""What every grounding benchmark shares: asking for a click, and scoring it. A subclass only loads tasks."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any, ClassVar, Generic, TypeVar

from pytest_agentbench.benchmarks.agent import take_turn
from pytest_agentbench.benchmarks.base import Benchmark, Checks
from pytest_agentbench.benchmarks.grounding import screenshots
from pytest_agentbench.benchmarks.grounding.agents import Asker, ModelAgent, Screen
from pytest_agentbench.benchmarks.grounding.probe import probe_space
from pytest_agentbench.benchmarks.grounding.scoring import (
    FLAGS,
    READINGS,
    Answer,
    Prediction,
    as_points,
    read_prediction,
    reply_as_data,
)
from pytest_agentbench.benchmarks.grounding.settings import LIMITS, GroundingSettings
from pytest_agentbench.benchmarks.grounding.tasks import GroundingTask
from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.core.config import Config
from pytest_agentbench.core.digests import digest
from pytest_agentbench.core.errors import SetupError, TurnOver
from pytest_agentbench.core.link import Run
from pytest_agentbench.core.settings import DEFAULT_TIME_LIMIT, SuiteSettings
from pytest_agentbench.core.text import one_line
from pytest_agentbench.models.messages import Reply
from pytest_agentbench.profiles.registry import PROFILES, is_file, located
from pytest_agentbench.profiles.schema import Point

S = TypeVar("S", bound=GroundingSettings)
PROFILE_FILE = "profile_file"  # where a run's own profile lay, so that its replies can be read again


class Grounding(Benchmark[S, GroundingTask], Generic[S]):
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
        its_own = (LIMITS & self._profile.model_fields_set) - self.settings.model_fields_set
        self.settings = self.settings.model_copy(update=self._profile.model_dump(include=its_own))
        if is_file(where):
            self.environment[PROFILE_FILE] = where

    def dataset(self) -> dict[str, Any]:
        return {
            "annotations_sha256": annotations_digest(self.all_tasks),
            "images_sha256": screenshots.checksum(task.screenshot for task in self.all_tasks),
        }

    def facts(self) -> dict[str, Any]:
        has_prompt = (
            self.settings.prompt_file and not self.choice.agent_kind.is_control
        )  # any agent may use `Screen.ask`
        return PROFILES.facts(self.settings.agent_profile, self._profile) | (self.asker.facts() if has_prompt else {})

    @cached_property
    def asker(self) -> Asker:
        return Asker(self)

    def diagnoses(self) -> Checks:
        if not isinstance(agent := self.agent, ModelAgent):
            return {}
        return {"coordinates": partial(probe_space, agent, self.settings.resize)}

    def predict(self, task: GroundingTask, attempt: Attempt) -> Prediction:
        def locate() -> Answer:
            image = task.screenshot
            attempt.trajectory.screen = str(image.path)
            screen = Screen(task.instruction, image.path, image.size, attempt, lambda: self.model, task.id, self.asker)
            attempt.details["instruction"] = task.instruction
            attempt.clock.start(self.settings.time_limit or DEFAULT_TIME_LIMIT)
            try:
                answer = take_turn(attempt, self.agent, screen, self.agent_method)
            except TurnOver as reason:  # stored as any answer is, so that a resume gives no second chance
                attempt.cut_short(reason)
                return []
            return reply_as_data(answer) if isinstance(answer, Reply) else _as_points(answer)

        return self.read_answer(task, attempt.once("reply" if self.choice.agent_kind.calls_model else "points", locate))

    def read_answer(self, task: GroundingTask, answer: Answer) -> Prediction:
        if isinstance(answer, dict):
            return read_prediction(task, answer, self.asker.profile, self.settings.resize)
        return Prediction(task, [(x, y) for x, y in answer])


def annotations_digest(tasks: Sequence[GroundingTask]) -> str:
    """A checksum of the annotations' content, so that other line ends or indentation make no other dataset."""
    return digest([[t.id, t.instruction, t.screenshot.path.name, t.target.kind, t.target.coordinates] for t in tasks])


def _as_points(answer: Any) -> list[Point]:
    if (points := as_points(answer)) is not None:
        return points
    raise SetupError(
        f"The agent returned {one_line(repr(answer), 80)}. Return (x, y) in pixels, a list of such, or None."
    )
