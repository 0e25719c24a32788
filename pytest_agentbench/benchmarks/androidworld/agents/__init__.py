"""The phone agents: a model in its style, the practice phone's oracle, and one that only looks."""

from typing import Any

from pytest_agentbench.benchmarks.agent import Agent, Noop
from pytest_agentbench.benchmarks.androidworld.episode import Episode
from pytest_agentbench.benchmarks.base import AnyBenchmark
from pytest_agentbench.core.digests import digest
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.devices.actions import Action
from pytest_agentbench.devices.screenshot import Screenshot
from pytest_agentbench.models.messages import Reply
from pytest_agentbench.profiles.registry import STYLES, located
from pytest_agentbench.profiles.styles import Situation, Style, new_style

EMULATOR_SCREEN = (1080, 2400)


class ModelAgent(Agent):
    name = "model"
    calls_model = True

    def __init__(self, bench: AnyBenchmark) -> None:
        super().__init__(bench)
        self._profile = STYLES[located(bench.settings.agent_style, bench.config)]

    @property
    def needs_extension(self) -> bool:
        return self._profile.needs_extension

    def solve(self, episode: Episode) -> None:
        style = self._new_style()
        while not episode.over:
            screen = episode.screenshot()
            now = Situation(episode.goal, episode.step, episode.max_steps, episode.attempt, episode.is_extended)
            reply = style.ask(now, screen)
            decision = style.read(reply, screen.size)
            problem = "the reply was cut off at the token limit" if reply.truncated else decision.problem
            episode.open_step.remarks += decision.remarks
            style.remember(reply, decision, episode.act(*decision.actions, reply=reply, problem=problem))

    def check(self) -> str:
        if self.bench.choice.needs_model and self.bench.config.options.model.name:
            self._new_style()  # which checks the model's parameters
        return f"{self.bench.settings.agent_style} over {self._profile.protocol}"

    def facts(self) -> dict[str, Any]:
        of_file = STYLES.facts(self.bench.settings.agent_style, self._profile)
        return {"prompt_sha256": digest([self._profile.prompt, self._profile.offered()])} | of_file

    def sample_request(self) -> Reply:
        from pytest_agentbench.benchmarks.androidworld.practice import drawing
        from pytest_agentbench.benchmarks.androidworld.practice.tasks import KINDS, instance

        screen = drawing.picture(instance(next(iter(KINDS)), 0, 0).new_phone()).resize(EMULATOR_SCREEN)
        return self._new_style().ask(Situation("Open the Clock app.", 1, 30, None), Screenshot(screen, ()))

    def _new_style(self) -> Style:
        settings, model = self.bench.settings, self.bench.model
        if model.protocol != self._profile.protocol:
            fitting = ", ".join(name for name in STYLES.names() if STYLES[name].protocol == model.protocol)
            raise SetupError(
                f"The style {settings.agent_style} speaks {self._profile.protocol}, not {model.protocol}. "
                f"Leave the protocol out, or set agent_style to one that speaks it: {fitting}."
            )
        return new_style(self._profile, model, settings)


class Oracle(Agent):
    """Solves a practice task. It rehearses on a phone of its own, then repeats that on the one that is scored."""

    name = "oracle"
    is_control = True

    def __init__(self, bench: AnyBenchmark) -> None:
        super().__init__(bench)
        if not bench.config.options.demo:
            raise SetupError("The oracle knows only the practice tasks. Add --bench-demo, or name another agent.")

    def solve(self, episode: Episode) -> None:
        from pytest_agentbench.benchmarks.androidworld.practice.tasks import instance

        task = episode.attempt.given
        for words, body in instance(task.type, task.index, self.bench.settings.suite_seed).rehearse():
            episode.screenshot()
            episode.act(Action(**body), reply=words)


class Onlooker(Noop):
    """The `noop` agent of a phone. It takes one screenshot, so that the report shows the untouched task."""

    def solve(self, episode: Episode) -> None:
        episode.screenshot()
