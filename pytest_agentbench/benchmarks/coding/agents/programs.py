"""Running an agent that is a program inside the task's container: its way to the model, its events and its ending.

The program calls a gateway on the container's own 127.0.0.1, so the key stays with the harness.
"""

import contextlib
import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping

from pytest_agentbench.benchmarks.base import AnyBenchmark
from pytest_agentbench.benchmarks.coding.agents.workspace import LOGIN_SHELL, Ending, LimitReached, Workspace, shortened
from pytest_agentbench.benchmarks.coding.loose_json import parse
from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.core.errors import InfraError, SetupError
from pytest_agentbench.core.files import MIB
from pytest_agentbench.core.http import Peer
from pytest_agentbench.core.records import Usage
from pytest_agentbench.core.secrets import SHORTEST_SCRUBBED, remember_named, scrub
from pytest_agentbench.core.sections import DEFAULT_KEY_VARIABLE, EXTRA_HEADERS, ModelOptions
from pytest_agentbench.core.text import one_line, some
from pytest_agentbench.core.trajectory import Trajectory
from pytest_agentbench.models.endpoint import ANTHROPIC, GOOGLE, OPENAI, Provider
from pytest_agentbench.models.gateway import Gateway, Upstream
from pytest_agentbench.models.messages import Json
from pytest_agentbench.runtime.containers import ContainerGone, EngineCut, Output, Sandbox
from pytest_agentbench.runtime.containers.process import CommandOptions, HeadAndTail
from pytest_agentbench.runtime.containers.relay import Relay

MAX_OBSERVATION = 30_000  # characters; the whole event is in the log


class Transcript:
    def __init__(self, trajectory: Trajectory) -> None:
        self.replies = 0
        self.ending: Ending | None = None
        self._trajectory = trajectory
        self._reply: str | None = None
        self._waiting: dict[str, Json] = {}  # calls without a result, and their steps

    def begin(self, reply: str) -> None:
        """Assign the events that follow to the model's reply with this ID, opening a new step if the ID has changed."""
        if reply != self._reply:
            self._new_step()
            self._reply = reply

    def say(self, words: str, *, thought: bool = False, joiner: str = "\n\n") -> None:
        step, name = self._step(), "reasoning_content" if thought else "message"
        if words:
            step[name] = joiner.join(filter(None, [step.get(name), words]))

    def call(self, call_id: str, name: str, arguments: Json) -> None:
        if call_id not in self._waiting:
            step = self._waiting[call_id] = self._step()
            call = {"tool_call_id": call_id, "function_name": name, "arguments": arguments}
            step.setdefault("tool_calls", []).append(call)

    def result(self, call_id: str, content: str) -> None:
        if (step := self._waiting.pop(call_id, None)) is not None:
            results = step.setdefault("observation", {"results": []})["results"]
            results.append({"source_call_id": call_id, "content": shortened(content, MAX_OBSERVATION)})

    def _step(self) -> Json:
        """The trajectory step to add to. If replies have no IDs, whatever follows a tool result opens a new step."""
        if not self.replies or (self._reply is None and "observation" in self._trajectory.steps[-1]):
            self._new_step()
        return self._trajectory.steps[-1]

    def _new_step(self) -> None:
        self.replies += 1
        self._trajectory.agent_step("")


FOLDER = "/opt/agentbench-program"  # the installed program, with bin/ in it
HOME = "/opt/agentbench-home"  # its settings and sessions; Codex refuses a folder under /tmp
LONGEST_WAIT_MS = 7 * 86_400_000  # the gateway has the time limits, and may be waiting out an outage


Reader = Callable[[Json, Transcript], None]  # takes one event, which is a line of the program's standard output


# A program's way to its model

EFFORT = "reasoning_effort"
STAND_IN = "added-by-the-gateway"  # programs will not start without one
PROVIDERS = (OPENAI, ANTHROPIC, GOOGLE)
URL_VARIABLES = ("MODEL_BASE_URL", *(provider.url_variable for provider in PROVIDERS))
KEY_VARIABLES = (DEFAULT_KEY_VARIABLE, *(name for provider in PROVIDERS for name in provider.key_variables))


class Line:
    """A program's connection to its model in one attempt: the gateway, and the relay to it from the container."""

    def __init__(self, gateway: Gateway, container: Sandbox) -> None:
        self.gateway, self.relay = gateway, Relay(container, self._serve)
        self._breaks_when_heard = 0

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.relay.port}"

    @property
    def was_dropped(self) -> bool:
        """Whether the program has not been heard from since the relay broke."""
        return self.relay.breaks > self._breaks_when_heard

    def _serve(self, peer: Peer) -> None:
        self._breaks_when_heard = self.relay.breaks
        self.gateway.serve(peer)


class Access:
    """Connects one agent's programs to the run's model service. `helpers` matches other models they may call."""

    def __init__(self, bench: AnyBenchmark, provider: Provider, helpers: str = "") -> None:
        settings = bench.settings
        upstream = Upstream(bench.config.options.model, provider, bench.link, settings.max_retries, bench.observe)
        self.upstream = bench.close_later(upstream)
        self.key_variables = (*KEY_VARIABLES, *provider.key_variables)  # a program may read more than its provider's
        self._observe = bench.observe
        self._other_models = re.compile("|".join([helpers, *map(re.escape, settings.agent_models or ())]))

    @contextlib.contextmanager
    def line(self, workspace: Workspace) -> Iterator[Line]:
        self._observe("base_url", self.upstream.endpoint.base_url)
        gateway = Gateway(
            self.upstream,
            workspace.attempt,
            workspace.check_budget,
            is_online=workspace.network == "bridge",
            may_call=lambda model: bool(model and self._other_models.fullmatch(model)),
        )
        line = Line(gateway, workspace.container)
        with contextlib.closing(gateway), line.relay:
            yield line


def gateway_env(url: str, model: str) -> dict[str, str]:
    """The variables that lead a user's command to the gateway, whichever provider's client it has."""
    urls = {provider.url_variable: f"{url}/v1" if provider is OPENAI else url for provider in PROVIDERS}
    keys = dict.fromkeys((DEFAULT_KEY_VARIABLE, *(provider.key_variables[0] for provider in PROVIDERS)), STAND_IN)
    return {"MODEL_NAME": model, "MODEL_BASE_URL": f"{url}/v1", **urls, **keys}


def passed_env(names: Iterable[str], access: Access | None) -> dict[str, str]:
    """The variables that `agent_env` names. A model's key among them is replaced by the stand-in."""
    env, key = {}, access.upstream.endpoint.key if access else None
    for name in names:
        if name not in os.environ:
            # Someone may have put a key itself there.
            shown = name if name.isidentifier() and name.isupper() else "an entry"
            raise SetupError(f"agent_env: {shown} is not set. List the names of variables that you have exported.")
        is_a_key = name in (access.key_variables if access else KEY_VARIABLES)
        if is_a_key and not access:
            raise SetupError(
                f"agent_env: {name} would put a model's key in the container. "
                "Give --bench-model, and the harness adds the key to the command's calls."
            )
        if access and name in URL_VARIABLES:  # it says where the gateway is to send the calls
            continue
        env[name] = STAND_IN if is_a_key else os.environ[name]
        if key and key.reveal() in env[name] and len(key.reveal()) >= SHORTEST_SCRUBBED:
            env[name] = env[name].replace(key.reveal(), STAND_IN)
        if env[name] != STAND_IN:
            remember_named(name, env[name], is_handed_over=True)
    return env


def refuse_unsendable(name: str, options: ModelOptions, *, takes_effort: bool = False) -> None:
    """Refuse request parameters, which would be recorded with the run and have had no effect on it."""
    if unsendable := [key for key in options.params if key != EXTRA_HEADERS and not (takes_effort and key == EFFORT)]:
        takes = f" It takes only {EFFORT}." if takes_effort else ""
        raise SetupError(
            f"{name} makes its own requests, so {some(unsendable)} cannot be put in them.{takes} "
            "Pass its own options through agent_args or agent_env."
        )


# One run of a program in one workspace: its events, its limits and its logs.

PROMPT_FILE = f"{HOME}/prompt.md"
# The program's output is also kept in the container, so that a broken connection to the engine loses none of it.
_OUTPUT_FILE = f"{HOME}/output"
_REDIRECT = f"exec <{PROMPT_FILE}; mkfifo {HOME}/pipe && {{ tee {_OUTPUT_FILE} <{HOME}/pipe & exec >{HOME}/pipe; }}"
MAX_LOG = 32 * MIB
MAX_EVENT_CHARACTERS = 256 * MIB


class ProgramRun:
    def __init__(self, workspace: Workspace, env: Mapping[str, str], line: Line | None) -> None:
        self._workspace, self._line, self._log = workspace, line, HeadAndTail(MAX_LOG)
        self._lines = 0
        env = {**workspace.env, **env, "AGENTBENCH_PROMPT_FILE": PROMPT_FILE}
        self._options = CommandOptions(user=workspace.user, workdir=workspace.workdir, env=env)

    def query(self, command: str, timeout: float) -> Output:
        """Run a command as the agent's program would be run, but outside the agent's time and logs."""
        return self._workspace.container.query(_in_a_shell(command), timeout=timeout, **self._options)

    def follow(self, command: str, read_event: Reader | None) -> Ending:
        """Run the program until it ends or reaches a limit, record its events in the trajectory, and return the ending.

        Without `read_event`, its output is all that is known, and becomes a single step.
        """
        attempt = self._workspace.attempt
        follower = _Follower(attempt, read_event) if read_event else None
        attempt.clock.start(self._workspace.limits.seconds)  # setting up is not the agent's time
        try:
            output = self._execute(command, follower)
        finally:
            if not follower:
                attempt.trajectory.agent_step(shortened(self._log.text, MAX_OBSERVATION))
            self._record_calls(follower.transcript.replies if follower else 0)
        return ending_of(output, follower.transcript if follower else None, self._line)

    def _record_calls(self, replies: int) -> None:
        attempt = self._workspace.attempt
        if self._line:
            self._line.gateway.close()
            attempt.details["agent_models"] = sorted(name[:200] for name in self._line.gateway.models)
            if refused := self._line.gateway.refused:
                attempt.flags.add("gateway_refused")
                attempt.details["gateway_refused"] = refused
        if replies and not attempt.usage.calls:  # it has reached a model in some other way
            attempt.spend(Usage(replies, unpriced_calls=replies))
        attempt.trajectory.total = attempt.usage if attempt.usage.calls else None

    def _must_end(self) -> bool:
        if self._line and self._line.gateway.stop:
            return True
        # Asking after the container waits for an engine that is away, and that wait is excused.
        return self._is_out_of_time() and self._workspace.container.alive and self._is_out_of_time()

    def _is_out_of_time(self) -> bool:
        return (self._line.gateway if self._line else self._workspace).seconds_left <= 0

    def _execute(self, command: str, follower: "_Follower | None") -> Output:
        def take(line: str) -> None:
            self._lines += 1
            line = scrub(line)
            self._log.add(line.encode(errors="replace") + b"\n")
            if follower:
                follower.read(line)

        def watch() -> bool:
            if follower:
                follower.save()
            return self._must_end()

        workspace, attempt = self._workspace, self._workspace.attempt
        words, outages = _in_a_shell(f"{_REDIRECT}\n{command}"), workspace.container.outages
        try:
            output = workspace.container.stream(words, take, timeout=None, watch=watch, **self._options)
            for line in self._missed_lines() if output.cut else ():
                take(line)
        except ContainerGone:
            if workspace.container.outages > outages:
                raise EngineCut("The engine restarted, which ended the agent's program.") from None
            # A command such as `pkill sleep` must cost neither the work so far nor earn a second attempt.
            workspace.container.revive()
            raise LimitReached(Ending.CRASHED) from None
        finally:
            attempt.details["agent_seconds"] = round(attempt.clock.used, 1)
            attempt.save("agent-output.txt", self._log.text)
        attempt.details["agent_exit_status"] = output.code
        if output.text:
            attempt.save("agent-errors.txt", output.text)
        return output

    def _missed_lines(self) -> list[str]:
        if (kept := self._workspace.container.read(_OUTPUT_FILE, limit=MAX_EVENT_CHARACTERS)) is None:
            raise EngineCut("The connection to the engine broke, and part of the agent's output was lost.")
        return kept.decode(errors="replace").removesuffix("\n").split("\n")[self._lines :]


def _in_a_shell(command: str) -> list[str]:
    return ["sh", "-c", LOGIN_SHELL, f"PATH=$PATH:{FOLDER}/bin\n{command}"]


class _Follower:
    """Reads a program's events into the trajectory, which another thread saves."""

    def __init__(self, attempt: Attempt, read_event: Reader) -> None:
        self.transcript = Transcript(attempt.trajectory)
        self._trajectory, self._read_event = attempt.trajectory, read_event
        self._characters = self._saved = 0
        self._lock = threading.Lock()

    def read(self, line: str) -> None:
        if self._characters + len(line) > MAX_EVENT_CHARACTERS:
            raise LimitReached(Ending.CRASHED)
        with self._lock:
            self._characters += len(line)
            self._read_event(parse(line), self.transcript)

    def save(self) -> None:
        with self._lock:
            if self._saved < self._characters:
                self._trajectory.save()
                self._saved = self._characters


# Whose fault it is that a program ended as it did.

_NOT_STARTED = (126, 127)


def ending_of(output: Output, transcript: Transcript | None, line: Line | None) -> Ending:
    """How the program's turn ended. Raises the gateway's reason for ending it, or an error if the program never began.

    A program's own report that it has finished outweighs a failed model call, which may have been a side matter.
    """
    has_finished = transcript and transcript.replies and transcript.ending is Ending.SUBMITTED
    if line and not has_finished:
        if cause := line.gateway.stop or line.gateway.pending:
            raise cause
        if output.cut and line.was_dropped and not output.timed_out:
            raise EngineCut("The connection to the engine broke, and the agent's program gave up on its model.")
    if output.code in _NOT_STARTED if transcript is None else not (transcript.replies or transcript.ending):
        raise _not_started(output)
    if transcript and transcript.ending:
        return transcript.ending
    return Ending.TIME if output.timed_out else Ending.SUBMITTED if output.ok and not transcript else Ending.CRASHED


def _not_started(output: Output) -> InfraError:
    said = one_line(output.text[-300:]) or "it printed no error"
    advice = "Check the agent_* settings, and that it can run in the task's image."
    return InfraError(f"The agent did not start (exit status {output.code}): {said}. {advice}", rerun=False)
