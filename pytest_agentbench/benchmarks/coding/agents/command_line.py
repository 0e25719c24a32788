"""The command-line agents: Claude Code, Codex, Gemini CLI, and a command of the user's own."""

import contextlib
import functools
import json
import re
import shlex
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import IO, Any, ClassVar, NamedTuple

from pytest_agentbench.benchmarks.agent import Agent
from pytest_agentbench.benchmarks.base import AnyBenchmark
from pytest_agentbench.benchmarks.coding.agents import programs
from pytest_agentbench.benchmarks.coding.agents.programs import FOLDER, HOME, STAND_IN, Access, ProgramRun, Transcript
from pytest_agentbench.benchmarks.coding.agents.workspace import Ending, Workspace
from pytest_agentbench.benchmarks.coding.loose_json import mapping, mappings, text
from pytest_agentbench.benchmarks.coding.settings import CodingSettings
from pytest_agentbench.core.errors import InfraError, SetupError
from pytest_agentbench.core.secrets import is_secret_name
from pytest_agentbench.core.text import one_line, some
from pytest_agentbench.models.endpoint import ANTHROPIC, GOOGLE, OPENAI, NoKey, Provider
from pytest_agentbench.models.messages import Json
from pytest_agentbench.runtime.containers import Backend, Sandbox, Spec, archives

IN_THE_IMAGE = "image"
_SETUP_SECONDS = 300
# Runs a script on the Node beside it, so that neither that Node nor the task's own hides the other.
_INSTALLED = """program={folder}/bin/{executable}; set -- "$program"
if [ -x {folder}/bin/node ] && head -c 40 "$program" | grep -qa '^#!.*node'; then set -- {folder}/bin/node "$@"; fi
exec "$@\""""
_DOCKERFILE = f"""\
ARG NODE_IMAGE
FROM $NODE_IMAGE
ARG PACKAGE
RUN npm install --global --prefix {FOLDER} "$PACKAGE" && cp "$(command -v node)" {FOLDER}/bin/node
"""
_BUILD_SECONDS = 1800


class Launch(NamedTuple):
    """How a vendor's program is started. The prompt goes to its standard input."""

    arguments: Sequence[str]
    env: Mapping[str, str]
    files: Mapping[str, str] = {}  # below HOME


class VendorAgent(Agent, ABC):
    """An agent that installs and runs a vendor's program. A subclass says how to start it and read its events."""

    executable: ClassVar[str]
    package: ClassVar[str]
    version: ClassVar[str]  # the one that the tests have run
    provider: ClassVar[Provider]
    helpers: ClassVar[str] = ""  # a pattern for the models that it chooses by itself, for side tasks or an alias
    takes_effort: ClassVar[bool] = False
    keeps_own_time = True
    own_settings = frozenset(f"agent_{name}" for name in ("args", "env", "folder", "models", "node_image", "version"))

    def __init__(self, bench: AnyBenchmark) -> None:
        super().__init__(bench)
        settings: CodingSettings = bench.settings
        self._settings, options = settings, bench.config.options.model
        if not options.name:
            raise SetupError(f"{self.name} needs a model, so that the report can name it. Give --bench-model.")
        programs.refuse_unsendable(self.name, options, takes_effort=self.takes_effort)
        self._access = Access(bench, self.provider, self.helpers)
        self._env = programs.passed_env(settings.agent_env, self._access)
        self._version = None if settings.agent_folder else settings.agent_version or self.version
        if settings.agent_folder and settings.agent_version:
            raise SetupError("agent_folder and agent_version each say where the program comes from. Keep one.")
        if settings.agent_folder and not (settings.agent_folder / "bin" / self.executable).is_file():
            raise SetupError(
                f"agent_folder: {settings.agent_folder} has no bin/{self.executable}. "
                f"Put it there with `npm install --global --prefix FOLDER {self.package}`."
            )

    @abstractmethod
    def launch(self, url: str, model: str, effort: str | None) -> Launch:
        """The arguments, variables and files that start the program. `url` is the gateway's, with no API version."""

    @staticmethod
    @abstractmethod
    def read_event(event: Json, transcript: Transcript) -> None: ...

    def check(self) -> str:
        """Say where the program comes from, installing it now if needed, so no task bears a failure or the wait."""
        if self._version is None:
            return f"from {self._settings.agent_folder}"
        return f"from {'each task image' if self._version == IN_THE_IMAGE else self._image}"

    def facts(self) -> dict[str, Any]:
        """The program's version, to record. The default changes with our releases, and must not on a resume."""
        return {"agent_version": self._version}

    def solve(self, workspace: Workspace) -> Ending:
        with self._access.line(workspace) as line:
            effort = self.bench.config.options.model.params.get(programs.EFFORT)
            launch = self.launch(line.url, self._access.upstream.model, None if effort is None else str(effort))
            set_up(workspace, self._settings, launch.files)
            if self._version not in (None, IN_THE_IMAGE):
                copy_from_image(self.bench.engine, self._image, workspace.container)
            run = ProgramRun(workspace, {**launch.env, **self._env}, line)
            self._record_version(workspace, run)
            arguments = shlex.join([*launch.arguments, *self._settings.agent_args])
            return run.follow(f"{self._start} {arguments}", self.read_event)

    @functools.cached_property
    def _image(self) -> str:
        """An image that holds the maker's package, with the Node that it runs on."""
        tag, node_image = f"agentbench-{self.name}:{self._version}", self._settings.agent_node_image
        args = {"NODE_IMAGE": node_image, "PACKAGE": f"{self.package}@{self._version}"}
        try:
            self.bench.engine.build(tag, _DOCKERFILE, parents=[node_image], args=args, timeout=_BUILD_SECONDS)
        except InfraError as problem:
            advice = "Check agent_version and the network, or install it yourself and set agent_folder."
            raise SetupError(f"Could not install {self.name}. {advice} {problem}") from None
        return tag

    @property
    def _start(self) -> str:
        executable = self.executable
        return executable if self._version == IN_THE_IMAGE else _INSTALLED.format(folder=FOLDER, executable=executable)

    def _record_version(self, workspace: Workspace, run: ProgramRun) -> None:
        output = run.query(f"{self._start} --version", _SETUP_SECONDS)
        if not (output.ok and (found := re.search(r"\b\d+\.\d+\.\d+[\w.+-]*", output.data[:1000].decode("latin-1")))):
            raise InfraError(
                f"{self.name} does not run in this task's image ({one_line(output.text[-300:])}). "
                "The image needs glibc and libstdc++, or its own copy and agent_version=image.",
                rerun=False,
            )
        workspace.attempt.trajectory.agent["version"] = workspace.attempt.details["agent_version"] = found[0]
        self.bench.observe(self.name, found[0])


def set_up(workspace: Workspace, settings: CodingSettings, files: Mapping[str, str]) -> None:
    attempt, container, images = workspace.attempt, workspace.container, workspace.image_files
    prompt = _prompt(workspace.prompt, [f"{HOME}/{name}" for name in images])
    contents = images | {name: text.encode() for name, text in files.items()}
    container.write_files({f"{HOME}/{name}": data for name, data in contents.items()})
    container.write(programs.PROMPT_FILE, prompt)
    container.run(["chmod", "-R", "a+rwX", HOME], timeout=_SETUP_SECONDS, user="0").check("prepare the agent's folder")
    if settings.agent_folder:
        container.copy_in(settings.agent_folder, FOLDER)
    attempt.trajectory.user(prompt, *(attempt.save(name, data) for name, data in images.items()))


def _prompt(task: str, images: list[str]) -> str:
    # The programs take a leading "/" as the name of one of their own commands.
    text = f"The task:\n\n{task}" if task.startswith(("/", "!")) else task
    return f"{text}\n\nThe task's images are the files {', '.join(images)}." if images else text


def copy_from_image(engine: Backend, image: str, container: Sandbox) -> None:
    """Put the program into a task's container, whose own image and network need know nothing of it."""

    def copy(stream: IO[bytes]) -> bool:
        container.put_tar(archives.blocks(stream), FOLDER.rpartition("/")[0])
        return True

    with engine.start(Spec(image, purpose="agent program")) as source:
        if not source.read_archive(FOLDER, copy):
            raise InfraError(f"The image {image} has no {FOLDER}. Remove it, and it will be built again.", rerun=False)


_NOT_A_MODEL = "<synthetic>"  # the program's own notices come as replies of this model
_LIMITS = {"error_max_turns": Ending.STEPS, "error_max_budget_usd": Ending.COST}
_FULL_CONTEXT = ("prompt_too_long", "blocking_limit")


class ClaudeCode(VendorAgent):
    name = "claude-code"
    executable = "claude"
    package = "@anthropic-ai/claude-code"
    version = "2.1.358"
    provider = replace(ANTHROPIC, key_variables=(*ANTHROPIC.key_variables, "CLAUDE_CODE_OAUTH_TOKEN"))
    helpers = r"claude-[\w.-]+"
    takes_effort = True

    def launch(self, url: str, model: str, effort: str | None) -> Launch:
        arguments = ["--print", "--verbose", "--output-format=stream-json", "--permission-mode=bypassPermissions"]
        arguments += [f"--model={model}", "--disallowedTools=WebSearch,WebFetch"]
        arguments += [f"--effort={effort}"] if effort else []
        variable = self._access.upstream.endpoint.key_variable  # which may say what kind of key it is
        env = {
            variable if variable in self.provider.key_variables else "ANTHROPIC_API_KEY": STAND_IN,
            "ANTHROPIC_BASE_URL": url,
            "API_TIMEOUT_MS": str(programs.LONGEST_WAIT_MS),
            "CLAUDE_CONFIG_DIR": HOME,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "IS_SANDBOX": "1",  # or it will not skip its questions as root
        }
        return Launch(arguments, env)

    @staticmethod
    def read_event(event: Json, transcript: Transcript) -> None:
        message = mapping(event.get("message"))
        match event.get("type"):
            case "assistant" if message.get("model") != _NOT_A_MODEL:
                _read_reply(message, transcript)
            case "user":
                for block in mappings(message.get("content")):
                    transcript.result(text(block.get("tool_use_id")), text(block.get("content")))
            case "result":
                _read_result(event, transcript)


def _read_reply(message: Json, transcript: Transcript) -> None:
    """Add a Claude Code reply's text, thinking and tool calls to the transcript. Each block comes as its own event."""
    transcript.begin(text(message.get("id")))
    for block in mappings(message.get("content")):
        if block.get("type") == "tool_use":
            transcript.call(text(block.get("id")), text(block.get("name")), mapping(block.get("input")))
        else:
            transcript.say(text(block.get("text") or block.get("thinking")), thought="thinking" in block)


def _read_result(event: Json, transcript: Transcript) -> None:
    if limit := _LIMITS.get(text(event.get("subtype"))):
        transcript.ending = limit
    elif event.get("terminal_reason") in _FULL_CONTEXT:
        transcript.ending = Ending.CONTEXT
    elif not event.get("is_error"):
        transcript.ending = Ending.SUBMITTED


_RESULT_FIELDS = ("id", "type", "status", "aggregated_output", "exit_code", "result", "error")


class Codex(VendorAgent):
    name = "codex"
    executable = "codex"
    package = "@openai/codex"
    version = "0.177.4"
    provider = replace(OPENAI, key_variables=("CODEX_API_KEY", *OPENAI.key_variables))
    takes_effort = True

    def launch(self, url: str, model: str, effort: str | None) -> Launch:
        # Debian's /etc/profile would drop the image's PATH from a login shell.
        config = ['web_search = "disabled"', "allow_login_shell = false", 'model_provider = "given"']
        config += [f"model_reasoning_effort = {json.dumps(effort)}"] if effort else []
        config += ["[model_providers.given]", 'name = "given"', f'base_url = "{url}/v1"']
        config += ['env_key = "CODEX_API_KEY"', f"stream_idle_timeout_ms = {programs.LONGEST_WAIT_MS}"]
        arguments = ["exec", "--json", "--dangerously-bypass-approvals-and-sandbox", "--skip-git-repo-check"]
        env = {"CODEX_API_KEY": STAND_IN, "CODEX_HOME": HOME}
        return Launch([*arguments, f"--model={model}"], env, {"config.toml": "\n".join(config)})

    @staticmethod
    def read_event(event: Json, transcript: Transcript) -> None:
        match event.get("type"):
            case "item.started" | "item.completed" as stage:
                _read_item(mapping(event.get("item")), transcript, completed=stage == "item.completed")
            case "turn.completed":
                transcript.ending = Ending.SUBMITTED


def _read_item(item: Json, transcript: Transcript, *, completed: bool) -> None:
    kind, item_id = text(item.get("type")), text(item.get("id"))
    if kind in ("agent_message", "reasoning"):
        if completed:
            transcript.say(text(item.get("text")), thought=kind == "reasoning")
    elif kind not in ("error", "todo_list"):  # a warning, and a plan that stays open to the end
        transcript.call(item_id, kind, {name: value for name, value in item.items() if name not in _RESULT_FIELDS})
        if completed:
            transcript.result(item_id, _outcome(item))


def _outcome(item: Json) -> str:
    if isinstance(code := item.get("exit_code"), int):
        return f"Exit code {code}.\n{text(item.get('aggregated_output'))}"
    content = mapping(item.get("result")).get("content") or mapping(item.get("error")).get("message")
    return text(content or item.get("aggregated_output") or item.get("status"))


# With a base URL it does not work out by itself that it has a key.
_SETTINGS = {"security": {"auth": {"selectedType": "gemini-api-key"}}, "privacy": {"usageStatisticsEnabled": False}}
_NO_WEB = '[[rule]]\ntoolName = ["google_web_search", "web_fetch"]\ndecision = "deny"\npriority = 999\n'


class GeminiCli(VendorAgent):
    name = "gemini-cli"
    executable = "gemini"
    package = "@google/gemini-cli"
    version = "0.72.0"
    provider = GOOGLE
    helpers = r"gemini-[\w.-]+"

    def launch(self, url: str, model: str, effort: str | None) -> Launch:
        env = {"GEMINI_API_KEY": STAND_IN, GOOGLE.url_variable: url}
        env |= {"GEMINI_CLI_HOME": HOME, "GEMINI_CLI_TRUST_WORKSPACE": "true"}
        arguments = ["--yolo", f"--model={model}", "--output-format=stream-json"]
        files = {".gemini/settings.json": json.dumps(_SETTINGS), ".gemini/policies/no-web.toml": _NO_WEB}
        return Launch(arguments, env, files)

    @staticmethod
    def read_event(event: Json, transcript: Transcript) -> None:
        call_id, error = text(event.get("tool_id")), mapping(event.get("error"))
        match event.get("type"):
            case "message" if event.get("role") == "assistant":
                transcript.say(text(event.get("content")), joiner="")
            case "tool_use":
                transcript.call(call_id, text(event.get("tool_name")), mapping(event.get("parameters")))
            case "tool_result":
                transcript.result(call_id, text(event.get("output") or error.get("message") or event.get("status")))
            case "result":
                _read_ending(event, error, transcript)


def _read_ending(event: Json, error: Json, transcript: Transcript) -> None:
    if event.get("status") == "success":
        transcript.ending = Ending.SUBMITTED
    elif not error:  # the model's reply was empty, malformed or blocked
        transcript.ending = Ending.FORMAT
    elif error.get("type") == "FatalTurnLimitedError":
        transcript.ending = Ending.STEPS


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
        programs.refuse_unsendable("a command", bench.config.options.model)
        self._settings, self._command = settings, settings.agent_command
        self._vendor = {kind.name: kind for kind in VendorAgent.__subclasses__()}.get(settings.agent_events or "")
        self._access = self._find_access()
        self._env = programs.passed_env(settings.agent_env, self._access)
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
        read_event = self._vendor.read_event if self._vendor else None
        with self._access.line(workspace) if self._access else contextlib.nullcontext() as line:
            env = programs.gateway_env(line.url, model) if line else {"MODEL_NAME": model} if model else {}
            ending = ProgramRun(workspace, self._env | env, line).follow(self._command, read_event)
        if line and not (workspace.attempt.usage.calls or self._has_own_credentials):
            raise InfraError(
                "The command ended with no answer from the model. It must call the address in MODEL_BASE_URL, or in "
                "its provider's variable. See the attempt's agent-output.txt and agent-errors.txt.",
                rerun=False,
            )
        return ending

    @property
    def _has_own_credentials(self) -> bool:
        return any(is_secret_name(name) and value != STAND_IN for name, value in self._env.items())

    def _find_access(self) -> Access | None:
        """The command's access to the model service.

        None if there is no service to call, as when --bench-model only names a model that the command brings.
        """
        with contextlib.suppress(NoKey):
            if self.bench.config.options.model.name:
                return Access(self.bench, self._provider(), self._vendor.helpers if self._vendor else "")
        return None

    def _provider(self) -> Provider:
        """The model provider whose key variables and default address apply to the command."""
        options = self.bench.config.options.model
        if options.protocol:
            return ANTHROPIC if options.protocol == "anthropic" else OPENAI
        named = {options.api_key_env, *self._settings.agent_env}
        by_key = (provider for provider in programs.PROVIDERS if named.intersection(provider.key_variables))
        return self._vendor.provider if self._vendor else next(by_key, OPENAI)
