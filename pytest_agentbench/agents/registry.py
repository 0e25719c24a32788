"""Finding the agent that --bench-agent names: one of a benchmark's own, or the user's `module:object`."""

import functools
import inspect
from pathlib import Path
from typing import Any

from pytest_agentbench.agents.base import Agent, Host
from pytest_agentbench.agents.modules import users_module
from pytest_agentbench.agents.turn import entry_point, finished
from pytest_agentbench.bundled import modules_of
from pytest_agentbench.errors import SetupError
from pytest_agentbench.text import canonical, suggest


@functools.cache
def agents_in(homes: tuple[str, ...]) -> dict[str, type[Agent]]:
    """The agents that these modules hold, by name. One in a later home replaces an earlier one."""
    found = (kind for home in homes for module in modules_of(home) for kind in vars(module).values())
    agents = [kind for kind in found if isinstance(kind, type) and issubclass(kind, Agent) and hasattr(kind, "name")]
    # A module also holds the classes that it imports, and a subclass must win over those.
    return {kind.name: kind for kind in sorted(agents, key=lambda kind: len(kind.__mro__))}


@functools.cache
def choose_agent(name: str, homes: tuple[str, ...], benchmark: str) -> type[Agent]:
    agents = {UsersAgent.name: UsersAgent} | agents_in(homes)
    if ":" in name:
        return type("UsersAgent", (agents[UsersAgent.name],), {"name": name})
    known = {canonical(kind.name): kind for kind in agents.values()}
    if canonical(name) not in known:
        raise SetupError(
            f"{benchmark} has no agent {name!r}. {suggest(name, sorted(agents, key=lambda known: ':' in known))}"
        )
    return known[canonical(name)]


class UsersAgent(Agent):
    """A function, an object or a class of the user's, named as `module:object` or `file.py:object`.

    A benchmark that takes other kinds has a subclass among its agents.
    """

    name = "module:object"
    is_users = True

    def __init__(self, bench: Host) -> None:
        super().__init__(bench)
        where, _, name = self.name.rpartition(":")
        try:
            module = users_module(where, bench.config.cwd)
            self.file, found = Path(inspect.getfile(module)), getattr(module, name)
            agent = self.made_from(found)
        except SetupError:
            raise
        except (Exception, SystemExit) as problem:
            raise SetupError(
                f"Cannot load the agent {self.name!r}: {type(problem).__name__}: {problem}. "
                "Give module:object or file.py:object; a class must take no arguments."
            ) from None
        if not (act := entry_point(agent, bench.agent_method)):
            raise SetupError(
                f"The agent {self.name!r} is not callable and has no {bench.agent_method}() method. Add one."
            )
        self._act = act

    def made_from(self, found: Any) -> object:
        return found() if isinstance(found, type) else found

    def solve(self, work: Any) -> object:
        return finished(self._act(work))

    __call__ = solve
