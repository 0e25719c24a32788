"""What a coding agent is given, and how it says that it has ended."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.core.errors import InfraError, TurnOver
from pytest_agentbench.core.interrupts import DeferredSignals
from pytest_agentbench.models.client import Model
from pytest_agentbench.models.messages import Image, ToolCall
from pytest_agentbench.runtime.containers import ContainerGone, NeverStarted, Output, Sandbox

Network = Literal["none", "packages", "bridge"]
LOGIN_SHELL = (
    # Debian's /etc/profile replaces PATH, which would lose what the image put there.
    'command -v bash >/dev/null || exec sh -c "$0"; '
    """exec bash -lc 'PATH=$1:$PATH; exec bash -c "$0"' "$0" "$PATH\""""
)


class Ending(StrEnum):
    """Why the agent's turn ended. The work is always verified. A failed model service is an `InfraError` instead."""

    SUBMITTED = "submitted"
    STEPS = "step_limit"
    COST = "cost_limit"
    TIME = "time_limit"
    CONTEXT = "context_limit"
    FORMAT = "unusable_replies"
    REFUSED = "request_refused"
    CRASHED = "crashed"


class LimitReached(TurnOver):
    """Ends the agent's work. An agent need not catch it."""

    def __init__(self, ending: Ending) -> None:
        super().__init__(ending.value)
        self.ending = ending


@dataclass(frozen=True)
class Limits:
    steps: int
    cost_usd: float | None
    seconds: float | None
    command_seconds: float
    observation: int  # characters


@dataclass(kw_only=True)
class Workspace:
    """A task in a sandbox, with the limits on working at it. Its clock starts when it is made."""

    container: Sandbox
    workdir: str
    instruction: str
    limits: Limits
    attempt: Attempt
    get_model: Callable[[], Model] = field(repr=False)
    reprieve: DeferredSignals = field(repr=False)  # once begun, it lasts until the work is stored
    user: str | None = None  # default: the container's
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    guidance: str = ""  # the benchmark's own words, the same for every task
    images: Sequence[Image] = ()
    network: Network = "none"
    _lost_steps: int = 0  # whose output the engine lost

    def __post_init__(self) -> None:
        self._first_step, self._last_call, self._recording = len(self.attempt.trajectory.steps), "", threading.Lock()
        self.attempt.clock.start(self.limits.seconds)

    @property
    def prompt(self) -> str:
        return "\n\n".join(part.strip() for part in (self.instruction, self.guidance) if part)

    @property
    def image_files(self) -> dict[str, bytes]:
        """The images, by the names under which they are stored."""
        numbered = enumerate(self.images, 1)
        return {f"image-{number}.{image.media_type.rpartition('/')[2]}": image.data for number, image in numbered}

    @property
    def model(self) -> Model:
        """The model that --bench-model names."""
        return self.get_model()

    @property
    def seconds_left(self) -> float:
        return self.attempt.clock.left

    def check_limits(self) -> None:
        """Raise `LimitReached` if the step, cost or time limit is reached. Call this before each model call."""
        self.check_budget()
        if self.seconds_left <= 0:
            raise LimitReached(Ending.TIME)

    def check_budget(self, calls_under_way: int = 0) -> None:
        """Raise `LimitReached` if the limits on steps and cost leave no room for another model call."""
        usage, cost_limit = self.attempt.usage, self.limits.cost_usd
        if usage.calls + calls_under_way >= self.limits.steps + self._lost_steps:
            raise LimitReached(Ending.STEPS)
        if cost_limit is not None and (usage.cost_usd or 0) >= cost_limit:
            raise LimitReached(Ending.COST)

    def run(self, command: str, *, stdin: bytes | None = None) -> Output:
        """Run a command in a new login shell, as a step of the trajectory. Raises `LimitReached` once time is up."""
        output, trajectory = self.run_unrecorded(command, stdin=stdin), self.attempt.trajectory
        with self._recording:
            calls = trajectory.steps[-1].get("tool_calls", ()) if trajectory.steps else ()
            if any(command in call["arguments"].values() and call["tool_call_id"] != self._last_call for call in calls):
                return output  # the agent keeps its own steps
            if not any(step["source"] == "user" for step in trajectory.steps[self._first_step :]):
                trajectory.user(self.prompt)
            self._last_call = f"command-{len(trajectory.steps) + 1}"
            trajectory.agent_step("", calls=[ToolCall(self._last_call, "bash", {"command": command})], is_command=True)
            trajectory.observe(self.describe(output), call_id=self._last_call)
            trajectory.save()
        return output

    def describe(self, output: Output) -> str:
        """How a command ended and what it printed, within `observation_limit`."""
        head = f"Killed after {self.limits.command_seconds:g} s." if output.timed_out else f"Exit code {output.code}."
        return f"{head}\n{shortened(output.text, self.limits.observation)}"

    def run_unrecorded(self, command: str, *, stdin: bytes | None = None) -> Output:
        if self.seconds_left <= 0:
            raise LimitReached(Ending.TIME)
        before = self.container.revivals, self.container.outages
        with self.attempt.clock.serving_agent():
            try:
                output = self._run_or_revive(command, stdin)
            except InfraError as problem:
                self.attempt.fault = problem
                raise
        was_restarted = self.container.revivals > before[0] and self.container.outages > before[1]
        self._lost_steps += output.cut or (was_restarted and not output.ok)
        return output

    def _run_or_revive(self, command: str, stdin: bytes | None) -> Output:
        """Run a command, restarting the container if it has stopped, and retrying once if the command never started.

        So a command such as `pkill sleep`, or a restart of the engine, costs no work and earns no second attempt.
        """
        for _ in range(2):
            try:
                return self.container.run(
                    ["sh", "-c", LOGIN_SHELL, command.encode(errors="replace").decode()],
                    timeout=max(min(self.seconds_left, self.limits.command_seconds), 0),
                    user=self.user,
                    workdir=self.workdir,
                    env=self.env,
                    stdin=stdin,
                )
            except ContainerGone as problem:
                self.container.revive()
                if not isinstance(problem, NeverStarted):
                    break
        return Output(137, "The container stopped, and was started again. Its files are as they were.")


def shortened(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]}\n[The middle is left out. Ask for less output.]\n{text[-(limit // 2) :]}"
