"""A vendor's program as a coding agent."""

import functools
import re
import shlex
from collections.abc import Mapping
from typing import Any, ClassVar

from pytest_agentbench.benchmarks.agent import Agent
from pytest_agentbench.benchmarks.base import AnyBenchmark
from pytest_agentbench.benchmarks.coding.agents import Ending, Workspace
from pytest_agentbench.benchmarks.coding.agents.programs import access, install
from pytest_agentbench.benchmarks.coding.agents.programs.program import FOLDER, HOME, Connection, Program
from pytest_agentbench.benchmarks.coding.agents.programs.running import PROMPT_FILE, ProgramRun
from pytest_agentbench.benchmarks.coding.settings import CodingSettings
from pytest_agentbench.core.errors import InfraError, SetupError
from pytest_agentbench.core.text import one_line

IN_THE_IMAGE = "image"
_SETUP_SECONDS = 300
# Runs a script on the Node beside it, so that neither that Node nor the task's own hides the other.
_INSTALLED = """program={folder}/bin/{executable}; set -- "$program"
if [ -x {folder}/bin/node ] && head -c 40 "$program" | grep -qa '^#!.*node'; then set -- {folder}/bin/node "$@"; fi
exec "$@\""""


class VendorAgent(Agent):
    """A subclass has a `name`, and the `program` that it installs, starts and follows."""

    program: ClassVar[Program]
    keeps_own_time = True
    own_settings = frozenset(f"agent_{name}" for name in ("args", "env", "folder", "models", "node_image", "version"))

    def __init__(self, bench: AnyBenchmark) -> None:
        super().__init__(bench)
        settings: CodingSettings = bench.settings
        self._settings, program, options = settings, self.program, bench.config.options.model
        if not options.name:
            raise SetupError(f"{program.name} needs a model, so that the report can name it. Give --bench-model.")
        access.refuse_unsendable(program.name, options, takes_effort=program.takes_effort)
        self._access = access.Access(bench, program.provider, program.helpers)
        self._env = access.passed_env(settings.agent_env, self._access)
        self._version = None if settings.agent_folder else settings.agent_version or program.version
        if settings.agent_folder and settings.agent_version:
            raise SetupError("agent_folder and agent_version each say where the program comes from. Keep one.")
        if settings.agent_folder and not (settings.agent_folder / "bin" / program.executable).is_file():
            raise SetupError(
                f"agent_folder: {settings.agent_folder} has no bin/{program.executable}. "
                f"Put it there with `npm install --global --prefix FOLDER {program.package}`."
            )

    def check(self) -> str:
        """Installs it, so that neither a failure nor the wait falls on a task."""
        if self._version is None:
            return f"from {self._settings.agent_folder}"
        return f"from {'each task image' if self._version == IN_THE_IMAGE else self._image}"

    def facts(self) -> dict[str, Any]:
        """The default version changes with our releases, and a resume must not."""
        return {"agent_version": self._version}

    def solve(self, workspace: Workspace) -> Ending:
        with self._access.line(workspace) as line:
            launch = self.program.launch(self._connection(line.url))
            set_up(workspace, self._settings, launch.files)
            if self._version not in (None, IN_THE_IMAGE):
                install.copy_from_image(self.bench.engine, self._image, workspace.container)
            run = ProgramRun(workspace, {**launch.env, **self._env}, line)
            self._record_version(workspace, run)
            arguments = shlex.join([*launch.arguments, *self._settings.agent_args])
            return run.follow(f"{self._start} {arguments}", self.program)

    def _connection(self, url: str) -> Connection:
        upstream, effort = self._access.upstream, self.bench.config.options.model.params.get(access.EFFORT)
        variable = upstream.endpoint.key_variable
        return Connection(upstream.model, url, access.STAND_IN, variable, None if effort is None else str(effort))

    @functools.cached_property
    def _image(self) -> str:
        return install.build(self.bench.engine, self.program, str(self._version), self._settings.agent_node_image)

    @property
    def _start(self) -> str:
        executable = self.program.executable
        return executable if self._version == IN_THE_IMAGE else _INSTALLED.format(folder=FOLDER, executable=executable)

    def _record_version(self, workspace: Workspace, run: ProgramRun) -> None:
        output = run.query(f"{self._start} --version", _SETUP_SECONDS)
        if not (output.ok and (found := re.search(r"\b\d+\.\d+\.\d+[\w.+-]*", output.data[:1000].decode("latin-1")))):
            raise InfraError(
                f"{self.program.name} does not run in this task's image ({one_line(output.text[-300:])}). "
                "The image needs glibc and libstdc++, or its own copy and agent_version=image.",
                rerun=False,
            )
        workspace.attempt.trajectory.agent["version"] = workspace.attempt.details["agent_version"] = found[0]
        self.bench.observe(self.program.name, found[0])


def set_up(workspace: Workspace, settings: CodingSettings, files: Mapping[str, str]) -> None:
    attempt, container, images = workspace.attempt, workspace.container, workspace.image_files
    prompt = _prompt(workspace.prompt, [f"{HOME}/{name}" for name in images])
    contents = images | {name: text.encode() for name, text in files.items()}
    container.write_files({f"{HOME}/{name}": data for name, data in contents.items()})
    container.write(PROMPT_FILE, prompt)
    container.run(["chmod", "-R", "a+rwX", HOME], timeout=_SETUP_SECONDS, user="0").check("prepare the agent's folder")
    if settings.agent_folder:
        container.copy_in(settings.agent_folder, FOLDER)
    attempt.trajectory.user(prompt, *(attempt.save(name, data) for name, data in images.items()))


def _prompt(task: str, images: list[str]) -> str:
    # The programs take a leading "/" as the name of one of their own commands.
    parts = ["The task:"] * task.startswith(("/", "!")) + [task]
    return "\n\n".join(parts + [f"The task's images are the files {', '.join(images)}."] * bool(images))
