"""One run of a program in one workspace: its events, its limits and its logs."""

import threading
from collections.abc import Mapping

from pytest_agentbench.benchmarks.coding.agents import Ending, LimitReached, Workspace
from pytest_agentbench.benchmarks.coding.agents.programs.access import Line
from pytest_agentbench.benchmarks.coding.agents.programs.endings import ending_of
from pytest_agentbench.benchmarks.coding.agents.programs.program import FOLDER, HOME, Program
from pytest_agentbench.benchmarks.coding.agents.programs.transcript import MAX_OBSERVATION, Transcript
from pytest_agentbench.benchmarks.coding.agents.shell import shortened
from pytest_agentbench.benchmarks.coding.agents.workspace import LOGIN_SHELL
from pytest_agentbench.benchmarks.coding.loose_json import parse
from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.core.files import MIB
from pytest_agentbench.core.records import Usage
from pytest_agentbench.core.secrets import scrub
from pytest_agentbench.runtime.containers import ContainerGone, EngineCut, Output
from pytest_agentbench.runtime.containers.process import CommandOptions, HeadAndTail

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
        """Run it as the agent would be run, outside its time and its logs."""
        return self._workspace.container.query(_in_a_shell(command), timeout=timeout, **self._options)

    def follow(self, command: str, program: Program | None) -> Ending:
        """Run it to its end or a limit. Without a `program` whose events it prints, its output is all that is known."""
        attempt = self._workspace.attempt
        follower = _Follower(attempt, program) if program else None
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

    def __init__(self, attempt: Attempt, program: Program) -> None:
        self.transcript = Transcript(attempt.trajectory)
        self._trajectory, self._program = attempt.trajectory, program
        self._characters = self._saved = 0
        self._lock = threading.Lock()

    def read(self, line: str) -> None:
        if self._characters + len(line) > MAX_EVENT_CHARACTERS:
            raise LimitReached(Ending.CRASHED)
        with self._lock:
            self._characters += len(line)
            self._program.read_event(parse(line), self.transcript)

    def save(self) -> None:
        with self._lock:
            if self._saved < self._characters:
                self._trajectory.save()
                self._saved = self._characters
