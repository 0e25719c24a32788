"""The user's own phone agent, which may be one that was written for AndroidWorld's own runner."""

import inspect
from typing import Any

from pytest_agentbench.benchmarks.agent import UsersAgent
from pytest_agentbench.core.errors import SetupError

_UPSTREAMS_BASE = ("android_world.agents.base_agent", "EnvironmentInteractingAgent")


class OwnAgent(UsersAgent):
    needs_extension = _asks_our_model = False

    def made_from(self, found: Any) -> object:
        if not _is_upstreams(found):
            agent = super().made_from(found)
            self.needs_extension = getattr(agent, "needs_extension", False)
            return agent
        from pytest_agentbench.benchmarks.androidworld.upstream import Runner

        signature = _constructor_of(found)
        self.needs_extension, self._asks_our_model = True, "llm" in signature.parameters
        try:
            signature.bind(None, **{"llm": None} if self._asks_our_model else {})
        except TypeError as problem:
            raise SetupError(
                f"{self.name} can be given only env and llm: {problem}. Name a subclass that supplies the rest."
            ) from None
        return Runner(found, self.bench.settings, takes_llm=self._asks_our_model)

    def solve(self, work: Any) -> object:
        if _is_upstreams(type(super().solve(work))):
            raise SetupError(f"{self.name} makes an agent and does not run it. Name its class, or a subclass of that.")
        return None

    __call__ = solve

    def check(self) -> str:
        if self._asks_our_model and not self.bench.choice.is_replaced("model"):
            return f"with the model {self.bench.model.name}"
        return super().check()


def _is_upstreams(kind: object) -> bool:
    return _UPSTREAMS_BASE in ((base.__module__, base.__name__) for base in getattr(kind, "__mro__", ()))


def _constructor_of(kind: type) -> inspect.Signature:
    """The first that names an argument. One that has only `*args` and `**kwargs` passes them on."""
    passing = {inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD}
    signatures = map(inspect.signature, kind.__mro__)
    return next(one for one in signatures if {given.kind for given in one.parameters.values()} != passing)
