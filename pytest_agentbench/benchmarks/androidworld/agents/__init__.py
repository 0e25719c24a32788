"""The phone agents: a model, the practice phone's oracle, `noop`, and the user's own. Any file here adds more."""

import inspect
from typing import Any

from pytest_agentbench.benchmarks.agent import Agent, Noop, UsersAgent
from pytest_agentbench.benchmarks.androidworld.benchmark import AndroidWorld
from pytest_agentbench.benchmarks.androidworld.episode import Episode
from pytest_agentbench.core.digests import digest
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.devices.phone import Action
from pytest_agentbench.devices.screenshot import Screenshot
from pytest_agentbench.models.messages import Reply
from pytest_agentbench.profiles.registry import STYLES
from pytest_agentbench.profiles.styles import Situation, Style, new_style

EMULATOR_SCREEN = (1080, 2400)
_UPSTREAM_BASE = ("android_world.agents.base_agent", "EnvironmentInteractingAgent")


class PhoneModelAgent(Agent):
    """The default agent. At each step it shows a model the screen, and performs the action in the reply."""

    name = "model"
    calls_model = True

    def __init__(self, bench: AndroidWorld) -> None:
        super().__init__(bench)
        self._profile = bench.profile
        self.needs_extension = bench.profile.needs_extension

    def solve(self, episode: Episode) -> None:
        style = self._new_style()
        while not episode.over:
            screen = episode.screenshot()
            situation = Situation(episode.goal, episode.step, episode.max_steps, episode.attempt, episode.is_extended)
            reply = style.ask(situation, screen)
            decision = style.read(reply, screen.size)
            problem = "the reply was cut off at the token limit" if reply.truncated else decision.problem
            episode.open_step.remarks += decision.remarks
            style.remember(reply, decision, episode.act(*decision.actions, reply=reply, problem=problem))

    def check(self) -> str:
        if self.bench.choice.needs_model and self.bench.config.options.model.name:
            self._new_style()  # making a style checks the model's parameters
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


class PhoneOracle(Agent):
    """Solves a practice task. It works the steps out on a private phone, then repeats them on the scored one."""

    name = "oracle"
    is_control = True

    def __init__(self, bench: AndroidWorld) -> None:
        super().__init__(bench)
        if not bench.config.options.demo:
            raise SetupError("The oracle knows only the practice tasks. Add --bench-demo, or name another agent.")

    def solve(self, episode: Episode) -> None:
        from pytest_agentbench.benchmarks.androidworld.practice.tasks import instance

        task = episode.attempt.given
        for words, body in instance(task.type, task.index, self.bench.settings.suite_seed).rehearse():
            episode.screenshot()
            episode.act(Action(**body), reply=words)


class PhoneNoop(Noop):
    """The `noop` agent of a phone. It takes one screenshot, so that the report shows the untouched task."""

    def solve(self, episode: Episode) -> None:
        episode.screenshot()


class UsersPhoneAgent(UsersAgent):
    """The user's own agent, which may be a class that was written for AndroidWorld's own runner."""

    needs_extension = _asks_our_model = False

    def made_from(self, found: Any) -> object:
        if not _is_upstream_agent(found):
            agent = super().made_from(found)
            self.needs_extension = getattr(agent, "needs_extension", False)
            return agent
        from pytest_agentbench.benchmarks.androidworld.upstream import UpstreamRunner

        signature = _constructor_of(found)
        self.needs_extension, self._asks_our_model = True, "llm" in signature.parameters
        try:
            signature.bind(None, **{"llm": None} if self._asks_our_model else {})
        except TypeError as problem:
            raise SetupError(
                f"{self.name} can be given only env and llm: {problem}. Name a subclass that supplies the rest."
            ) from None
        return UpstreamRunner(found, self.bench.settings, takes_llm=self._asks_our_model)

    def solve(self, work: Any) -> object:
        if _is_upstream_agent(type(super().solve(work))):
            raise SetupError(f"{self.name} makes an agent and does not run it. Name its class, or a subclass of that.")
        return None

    __call__ = solve

    def check(self) -> str:
        if self._asks_our_model and not self.bench.choice.is_replaced("model"):
            return f"with the model {self.bench.model.name}"
        return super().check()


def _is_upstream_agent(kind: object) -> bool:
    return _UPSTREAM_BASE in ((base.__module__, base.__name__) for base in getattr(kind, "__mro__", ()))


def _constructor_of(kind: type) -> inspect.Signature:
    """Find the class's real signature, skipping constructors that only pass on `*args` and `**kwargs`."""
    passing = {inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD}
    signatures = map(inspect.signature, kind.__mro__)
    return next(one for one in signatures if {given.kind for given in one.parameters.values()} != passing)
