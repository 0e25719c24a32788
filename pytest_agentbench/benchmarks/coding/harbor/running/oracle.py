"""The agent that runs the task's own solution."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pytest_agentbench.benchmarks.coding.agents import Ending, Workspace
from pytest_agentbench.benchmarks.coding.harbor.running.transfer import copy_scripts

_SCRIPT = "/solution/solve.sh"


@dataclass(frozen=True)
class Oracle:
    solution: Path
    env: Mapping[str, str]

    def solve(self, workspace: Workspace) -> Ending:
        copy_scripts(workspace.container, self.solution, "/solution")
        done = workspace.container.run(
            ["bash", "-c", _SCRIPT],
            timeout=workspace.limits.seconds,
            user=workspace.user,
            workdir=workspace.workdir,
            env={"DEBIAN_FRONTEND": "noninteractive", **self.env},
        )
        trajectory = workspace.attempt.trajectory
        trajectory.user(workspace.prompt)
        trajectory.agent_step("Ran the task's own solution.")
        trajectory.observe(f"Exit code {done.code}.\n{done.text}")
        return Ending.TIME if done.timed_out else Ending.SUBMITTED if done.ok else Ending.CRASHED
