"""The agents that need no model of ours: none at all, and the user's own."""

import traceback
from collections.abc import Callable

from pytest_agentbench.benchmarks.coding.agents.workspace import Ending, LimitReached, Workspace
from pytest_agentbench.errors import AgentbenchError, AgentError, InfraError
from pytest_agentbench.models.failures import ContextOverflow


class AgentBroke(InfraError):
    """The user's agent raised. That says nothing about its skill, so the attempt is not scored."""


class Noop:
    def solve(self, workspace: Workspace) -> Ending:
        return Ending.SUBMITTED


class OwnAgent:
    """`solve` may return an `Ending`. Anything else means that it has submitted."""

    def __init__(self, solve: Callable[[Workspace], object]) -> None:
        self._solve = solve

    def solve(self, workspace: Workspace) -> Ending:
        try:
            ending = self._solve(workspace)
        except ContextOverflow:
            return Ending.CONTEXT
        except AgentError as problem:
            workspace.attempt.details["agent_error"] = str(problem)
            return Ending.CRASHED
        except (AgentbenchError, LimitReached):
            raise
        except (Exception, SystemExit) as problem:
            path = workspace.attempt.save("agent-traceback.txt", traceback.format_exc())
            raise AgentBroke(
                f"The agent raised {type(problem).__name__}: {problem}. See {path}.", rerun=False
            ) from None
        return ending if isinstance(ending, Ending) else Ending.SUBMITTED
