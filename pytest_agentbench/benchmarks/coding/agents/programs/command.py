"""The user's own command as a coding agent."""

import contextlib

from pytest_agentbench.benchmarks.agent import Agent
from pytest_agentbench.benchmarks.base import AnyBenchmark
from pytest_agentbench.benchmarks.coding.agents.programs import access
from pytest_agentbench.benchmarks.coding.agents.programs.running import ProgramRun
from pytest_agentbench.benchmarks.coding.agents.programs.vendor import VendorAgent, set_up
from pytest_agentbench.benchmarks.coding.agents.workspace import Ending, Workspace
from pytest_agentbench.benchmarks.coding.settings import CodingSettings
from pytest_agentbench.core.errors import InfraError, SetupError
from pytest_agentbench.core.secrets import is_secret_name
from pytest_agentbench.core.text import some
from pytest_agentbench.models.endpoint import ANTHROPIC, OPENAI, NoKey, Provider


class CommandAgent(Agent):
    name = "command"
    keeps_own_time = True
    own_settings = frozenset({"agent_command", "agent_env", "agent_events", "agent_folder", "agent_models"})

    def __init__(self, bench: AnyBenchmark) -> None:
        super().__init__(bench)
        settings: CodingSettings = bench.settings
        if not settings.agent_command:
            raise SetupError("--bench-agent command needs the command. Give --bench-param agent_command='...'.")
        if settings.agent_folder and not settings.agent_folder.is_dir():
            raise SetupError(f"agent_folder: {settings.agent_folder} is not a folder. Check the path.")
        access.refuse_unsendable("a command", bench.config.options.model)
        self._settings, self._command = settings, settings.agent_command
        programs = {kind.name: kind.program for kind in VendorAgent.__subclasses__()}
        self._program = programs[settings.agent_events] if settings.agent_events else None
        self._access = self._find_access()
        self._env = access.passed_env(settings.agent_env, self._access)
        self.is_metered = self._access is not None
        unkept = settings.model_dump(include={"step_limit", "cost_limit"}, exclude_defaults=True, exclude_none=True)
        if unkept and not self.is_metered:
            raise SetupError(
                f"{some(unkept)} cannot be kept for a command whose calls are not seen. "
                "Use time_limit, or give --bench-model with its key or --bench-base-url."
            )

    def solve(self, workspace: Workspace) -> Ending:
        set_up(workspace, self._settings, {})
        workspace.attempt.trajectory.agent["version"] = "unknown"
        model = self.bench.config.options.model.name or ""
        with self._access.line(workspace) if self._access else contextlib.nullcontext() as line:
            env = access.gateway_env(line.url, model) if line else {"MODEL_NAME": model} if model else {}
            ending = ProgramRun(workspace, self._env | env, line).follow(self._command, self._program)
        if line and not (workspace.attempt.usage.calls or self._has_own_credentials):
            raise InfraError(
                "The command ended with no answer from the model. It must call the address in MODEL_BASE_URL, or in "
                "its provider's variable. See the attempt's agent-output.txt and agent-errors.txt.",
                rerun=False,
            )
        return ending

    @property
    def _has_own_credentials(self) -> bool:
        return any(is_secret_name(name) and value != access.STAND_IN for name, value in self._env.items())

    def _find_access(self) -> access.Access | None:
        """None if there is no service to call, as when --bench-model only names a model that the command brings."""
        with contextlib.suppress(NoKey):
            if self.bench.config.options.model.name:
                return access.Access(self.bench, self._provider(), self._program.helpers if self._program else "")
        return None

    def _provider(self) -> Provider:
        """Whose key variables and default address apply."""
        options = self.bench.config.options.model
        if options.protocol:
            return ANTHROPIC if options.protocol == "anthropic" else OPENAI
        named = {options.api_key_env, *self._settings.agent_env}
        by_key = (provider for provider in access.PROVIDERS if named.intersection(provider.key_variables))
        return self._program.provider if self._program else next(by_key, OPENAI)
