"""The parameters of `--bench harbor`."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from pytest_agentbench.benchmarks.coding.agents.workspace import Network
from pytest_agentbench.benchmarks.coding.harbor.compose import KVM
from pytest_agentbench.benchmarks.coding.harbor.config import TaskConfig
from pytest_agentbench.benchmarks.coding.harbor.rubric import Rules
from pytest_agentbench.benchmarks.coding.settings import DAY, CodingSettings
from pytest_agentbench.core.settings import DEFINING, OPERATIONAL, Names


class HarborSettings(CodingSettings, Rules):
    """Parameters of Harbor."""

    tasks_dir: Annotated[Path | None, OPERATIONAL] = None
    """One task's folder, or a folder with tasks up to 3 levels below; by default `harbor/` under `--bench-data`."""
    exclude_ids: Annotated[Names, OPERATIONAL] = Field([])
    """The tasks to leave out; a resume may add those that have no score."""
    skip_unsupported: Annotated[bool, OPERATIONAL] = False
    """Leave out the tasks that cannot be run, and name them in the report."""
    task_set: str | None = None
    """The name and version that reports give beside the checksum of all task files; by default the folder's name."""
    scoring: Annotated[Literal["auto", "android-bench-2", "reward"], OPERATIONAL] = "auto"
    """`android-bench-2` runs only the tasks with a scoring file, `reward` reads no scoring file, and `auto` refuses a
    mixture; runs that were scored in different ways never resume or compare."""
    check_plugins: Names = Field([])
    """Modules or `.py` files with more kinds of check."""

    base_image: str | None = None
    """The build argument `BASE_IMAGE`, for Dockerfiles that have one."""
    cpus: float | None = Field(None, gt=0)
    """Replaces the task's limit on the CPUs of the service `main`."""
    memory_mb: Annotated[int | None, OPERATIONAL] = Field(None, gt=0)
    """Replaces the task's limit on the memory of the service `main`; with neither, it is 8192."""
    agent_network: Annotated[Network | None, DEFINING] = None
    """`none`, `packages` or `bridge` for the agent's phase; by default the task's."""
    kvm_device: Annotated[str, OPERATIONAL] = KVM
    """The device that a service gets when it asks for KVM, as `HOST[:CONTAINER]`."""
    pass_env: Annotated[Names, OPERATIONAL] = Field([])
    """Variables that tasks may read although their names suggest a credential."""
    keep_agent_processes: Annotated[bool, DEFINING] = False
    """Leave the agent's processes running for a shared verifier, as a task that asks for a server needs; such a process
    can forge the reward."""

    reward_key: Annotated[str | None, DEFINING] = None
    """Which number of `reward.json` counts; by default `reward`, or the only key."""
    pass_reward: Annotated[float, DEFINING] = 1.0
    """The lowest reward that passes."""
    on_agent_limit: Annotated[Literal["verify", "zero"], DEFINING] = "verify"
    """With `verify`, work that a limit or a crash cut short is verified, as in Harbor; with `zero`, it scores 0."""
    on_verifier_timeout: Annotated[Literal["error", "zero"], DEFINING] = "error"
    """With `error`, a verifier that runs out of time is tried without the agent's work; with `zero`, it scores 0."""

    def agents_network(self, config: TaskConfig) -> str:
        """The network of the agent's phase, as a network mode of task.toml."""
        if self.agent_network:
            return "public" if self.agent_network == "bridge" else "no-network"
        return str(config.agent.network(config.environment).network_mode)

    def agents_seconds(self, config: TaskConfig) -> float:
        return self.time_limit or config.agent.timeout_sec or DAY
