"""One run of a program in one workspace: its events, its limits and its logs."""

import time
from collections.abc import Callable, Mapping

from pytest_agentbench.benchmarks.coding.agents import Ending, LimitReached, Workspace
from pytest_agentbench.benchmarks.coding.agents.shell import shortened
from pytest_agentbench.benchmarks.coding.agents.workspace import LOGIN_SHELL
from pytest_agentbench.benchmarks.coding.cli_agents import endings
from pytest_agentbench.benchmarks.coding.cli_agents.meter import Meter
from pytest_agentbench.benchmarks.coding.cli_agents.program import FOLDER, HOME, Program, parse
from pytest_agentbench.benchmarks.coding.cli_agents.transcript import MAX_OBSERVATION, Transcript
from pytest_agentbench.models.prices import Pricing
from pytest_agentbench.runtime.containers import ContainerGone, Output
from pytest_agentbench.runtime.containers.output import HeadAndTail
from pytest_agentbench.runtime.containers.process import Options
from pytest_agentbench.secret import scrub

PROMPT_FILE = f"{HOME}/prompt.md"
MAX_LOG = 32 * 1024 * 1024
MAX_EVENT_CHARACTERS = 256 * 1024 * 1024
_SAVE_SECONDS = 10


class Run:
    def __init__(self, workspace: Workspace, env: Mapping[str, str]) -> None:
        self._workspace, self._log = workspace, HeadAndTail(MAX_LOG)
        env = {**workspace.env, **env, "AGENTBENCH_PROMPT_FILE": PROMPT_FILE}
        self._options = Options(user=workspace.user, workdir=workspace.workdir, env=env)

    def aside(self, command: str, timeout: float) -> Output:
        """Run it as the agent would be run, outside its time and its logs."""
        return self._workspace.container.capture(_in_a_shell(command), timeout=timeout, **self._options)

    def plain(self, command: str) -> Ending:
        """Its output is all that is known of it."""
        attempt = self._workspace.attempt
        if self._workspace.limits.cost_usd is not None:
            attempt.flags.add("cost_unknown")
        try:
            return endings.command_ending(self._execute(command, lambda line: None))
        finally:
            attempt.trajectory.agent_step(shortened(self._log.text, MAX_OBSERVATION))

    def followed(self, command: str, program: Program, pricing: Callable[[str], Pricing], key_variable: str) -> Ending:
        attempt = self._workspace.attempt
        meter = Meter(attempt, program, self._workspace.container, pricing)
        follower = _Follower(self._workspace, program, meter, key_variable)
        try:
            output = self._execute(command, follower.read)
        finally:
            meter.finish(follower.transcript.totals, follower.transcript.replies)
            attempt.trajectory.total = meter.total if meter.total.calls else None
        return endings.program_ending(output, follower.transcript, key_variable)

    def _execute(self, command: str, on_line: Callable[[str], None]) -> Output:
        def take(line: str) -> None:
            line = scrub(line)
            self._log.add(line.encode(errors="replace") + b"\n")
            on_line(line)

        workspace, attempt = self._workspace, self._workspace.attempt
        words = _in_a_shell(f"exec <{PROMPT_FILE}\n{command}")
        try:
            output = workspace.container.stream(words, take, timeout=workspace.seconds_left, **self._options)
        except ContainerGone:
            # A command such as `pkill sleep` must cost neither the work so far nor earn a second attempt.
            workspace.container.kill_all()
            raise LimitReached(Ending.CRASHED) from None
        finally:
            attempt.save("agent-output.txt", self._log.text)
        attempt.details["agent_exit_status"] = output.code
        if output.text:
            attempt.save("agent-errors.txt", output.text)
        return output


def _in_a_shell(command: str) -> list[str]:
    return ["sh", "-c", LOGIN_SHELL, f"PATH=$PATH:{FOLDER}/bin\n{command}"]


class _Follower:
    def __init__(self, workspace: Workspace, program: Program, meter: Meter, key_variable: str) -> None:
        self.transcript = Transcript(workspace.attempt.trajectory)
        self._workspace, self._program, self._meter, self._key_variable = workspace, program, meter, key_variable
        self._characters, self._saved = 0, 0.0

    def read(self, line: str) -> None:
        """Raising from here kills the program."""
        transcript = self.transcript
        self._characters += len(line)
        if self._characters > MAX_EVENT_CHARACTERS:
            raise LimitReached(Ending.CRASHED)
        self._program.read_event(parse(line), transcript)
        if transcript.trouble and endings.outage(transcript) > endings.MAX_OUTAGE_SECONDS:
            raise LimitReached(endings.service_ending(transcript.trouble, self._key_variable))
        if transcript.between_steps:
            transcript.between_steps = False
            self._after_step()

    def _after_step(self) -> None:
        if time.monotonic() - self._saved > _SAVE_SECONDS:
            self._workspace.attempt.trajectory.save()
            self._saved = time.monotonic()
        self._meter.update()
        self._workspace.check_limits()
        if not self._meter.total.calls and self.transcript.replies >= self._workspace.limits.steps:
            raise LimitReached(Ending.STEPS)
