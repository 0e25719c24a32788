"""The agent that runs the task's own solution."""

from collections.abc import Mapping

from pytest_agentbench.benchmarks.agent import Agent
from pytest_agentbench.benchmarks.coding.agents import Ending, Workspace
from pytest_agentbench.benchmarks.coding.harbor.running.transfer import copy_scripts
from pytest_agentbench.benchmarks.coding.harbor.tasks.folders import HarborTask
from pytest_agentbench.benchmarks.coding.harbor.tasks.variables import Variables
from pytest_agentbench.core.errors import SetupError

_SCRIPT = "/solution/solve.sh"


class Oracle(Agent):
    name = "oracle"
    is_control = keeps_own_time = True

    def check_task(self, task: HarborTask) -> None:
        for part in task.parts:
            if not (part.solution / "solve.sh").is_file():
                raise SetupError(f"{part.home} has no solution/solve.sh for the oracle to run. Add one.")
        self._env(task)

    def solve(self, workspace: Workspace) -> Ending:
        task = workspace.attempt.given
        copy_scripts(workspace.container, task.solution, "/solution")
        done = workspace.container.run(
            ["bash", "-c", _SCRIPT],
            timeout=workspace.limits.seconds,
            user=workspace.user,
            workdir=workspace.workdir,
            env={"DEBIAN_FRONTEND": "noninteractive", **workspace.env, **self._env(task)},
        )
        trajectory = workspace.attempt.trajectory
        trajectory.user(workspace.prompt)
        trajectory.agent_step("Ran the task's own solution.")
        trajectory.observe(f"Exit code {done.code}.\n{done.text}")
        return Ending.TIME if done.timed_out else Ending.SUBMITTED if done.ok else Ending.CRASHED

    def _env(self, task: HarborTask) -> Mapping[str, str]:
        return Variables(self.bench.settings.pass_env, task.folder / "task.toml").resolve(task.config.solution.env)
