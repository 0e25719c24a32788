"""The stages of an attempt at a coding task: prepare, act, capture the change, and verify it.

A task format supplies all but `act`. Each stage takes and returns frozen values. The first three are stored as one once
they have ended, so that no later failure repeats them, and a resume skips them.
"""

import contextlib
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar, cast

from pydantic import TypeAdapter

from pytest_agentbench.benchmarks.agent import OUT_OF_TIME, Agent, Solver, out_of_time, take_turn
from pytest_agentbench.benchmarks.coding.agents.workspace import Ending, LimitReached, Limits, Network, Workspace
from pytest_agentbench.benchmarks.coding.audit import audit
from pytest_agentbench.benchmarks.coding.changes import Baseline
from pytest_agentbench.benchmarks.coding.linting import Remark
from pytest_agentbench.benchmarks.coding.packages import agents_proxy, package_hosts
from pytest_agentbench.benchmarks.coding.verdict import Scope, Stage, Verdict
from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.core.errors import AgentError, InfraError, TurnOver
from pytest_agentbench.core.interrupts import DeferredSignals
from pytest_agentbench.models.failures import CONTEXT_OVERFLOW, RequestRefused
from pytest_agentbench.models.messages import Image
from pytest_agentbench.runtime.containers import Sandbox, Spec
from pytest_agentbench.runtime.proxy import Address

if TYPE_CHECKING:
    from pytest_agentbench.benchmarks.coding.android_bench.tasks import AndroidTask
    from pytest_agentbench.benchmarks.coding.base import AnyCodingBenchmark

T = TypeVar("T")
W = TypeVar("W")  # a format's record of the agent's work

KEPT_IMAGE, PATCH_FILE = "work_kept_in_image", "artifacts/patch.diff"
_ENDINGS = {OUT_OF_TIME: Ending.TIME, CONTEXT_OVERFLOW: Ending.CONTEXT}


@dataclass(frozen=True)
class Assignment:
    """What the agent is given to do, and where."""

    container: Sandbox
    workdir: str
    instruction: str
    seconds: float
    baseline: Baseline | None  # of the files, if a patch can be taken
    user: str | None = None
    guidance: str = ""
    images: Sequence[Image] = ()
    network: Network = "none"
    hosts: Collection[Address] | None = None  # that the network `packages` leads to, if not the usual ones
    neighbours: Sequence[str] = ()  # the host names of the task's other services
    earlier: str = ""  # what the agent was told in the task's earlier steps
    has_other_commits: bool = False  # git holds commits beyond the task's own, which may have the answer


@dataclass(frozen=True)
class Turn:
    ending: Ending
    is_paid: bool  # it was not a reference agent's, which costs nothing to repeat


class Stages(ABC, Generic[W]):
    """The stages of an attempt at one task, which each task format implements in a subclass.

    They run for the attempt itself or, as `purpose` says, for a reference agent within the attempt.
    """

    cheated_status: ClassVar[str]
    time_limits: ClassVar[str] = "[verifier] timeout_sec"  # the settings that limit a verification

    def __init__(self, bench: "AnyCodingBenchmark", task: Any, attempt: Attempt, purpose: str = "attempt") -> None:
        self.bench, self.task, self.attempt, self.scope = bench, task, attempt, Scope(purpose)
        self.container = cast(Sandbox, _StartedOnUse(self.start_environment))
        self.running = contextlib.ExitStack()  # the environment's containers
        self.saved_images: list[str] = []  # of the agent's work, which are kept until it is scored

    @abstractmethod
    def build_images(self) -> object:
        """Build the task's images, and return a fingerprint of its files, images and variables.

        Together with the settings, these decide whether the task can be passed.
        """

    @abstractmethod
    def start_environment(self) -> Sandbox:
        """Start and return the container in which the agent works, registered for clean-up in `self.running`."""

    @abstractmethod
    def work(self, agent: Solver, container: Sandbox) -> W:
        """Prepare the task, run the agent (`act`) and return its captured change, or return the one already `stored`.

        The agent's containers end here.
        """

    @abstractmethod
    def verify(self, work: W, scope: Scope) -> Verdict: ...

    @abstractmethod
    def patch_of(self, work: W) -> str | None:
        """The change as a diff for the judge to read, if there is one."""

    @abstractmethod
    def unscored_status(self, verdict: Verdict) -> str:
        """The status for an attempt that gets no score because its failure cannot be blamed on the agent."""

    @abstractmethod
    def remarks(self, unsolved: Verdict, solved: Verdict) -> Iterator[Remark]:
        """Yield the format's own validation remarks, from the verdicts on the untouched task and on its solution."""

    @abstractmethod
    def work_again(self) -> W | None:
        """Rebuild the agent's work from an earlier run's checkpoints, for today's task. None if it is incomplete."""

    @property
    def rules(self) -> "AndroidTask | None":
        """The task as Android Bench's verifier sees it, if acceptance lists score it."""
        return None

    def forget_verification(self, work: W, verdict: Verdict) -> None:
        """Drop what is stored of a verification that cannot be trusted, so that a resume repeats it."""

    def always_stands(self, verdict: Verdict) -> bool:
        """Whether the user has asked that this kind of failure scores 0 without any check."""
        return False

    def try_verifier(self, work: W) -> Verdict:
        """Test the verifier by running it on a reference agent's work, after an unclear failure on `work`."""
        # Under acceptance lists, the base alone may hang on the task's own bug.
        return self.verify_reference("control", "oracle" if self.rules and self.task.has_solution else "noop")

    def verify_reference(self, purpose: str, agent: str, scope: Scope | None = None) -> Verdict:
        """Run all stages with a reference agent and return the verdict. Its files go in a folder named `purpose`."""
        with self.within(purpose) as stages:
            try:
                verdict: Verdict = stages.verify(stages.work_of(agent), scope or stages.scope)
            except AgentError as problem:
                verdict = Verdict.of_error(problem)
        self.attempt.details[purpose] = {"status": verdict.status, **stages.attempt.details, **verdict.details}
        return verdict

    @contextlib.contextmanager
    def within(self, purpose: str) -> Iterator[Any]:
        stages = self.bench.stages_of(self.task, self.attempt.part(purpose), purpose)
        stages.attempt.given = self.task
        with stages.running, contextlib.ExitStack() as ending:
            ending.callback(stages.remove_images)
            with self.attempt.clock.timing("boot"):
                stages.build_images()
            yield stages

    def work_of(self, reference_agent: str) -> W:
        return self.work(self.bench.reference_agent(reference_agent), self.container)

    def act(self, agent: Solver, assignment: Assignment, reprieve: DeferredSignals) -> Turn:
        """Run the agent's turn at the assignment, audit its trajectory, and return how the turn ended.

        From the end of a paid turn until `reprieve` is closed, Ctrl-C is deferred, so that the work can be stored.
        """
        is_paid = not (isinstance(agent, Agent) and agent.is_control)
        try:
            workspace = self._workspace(assignment, reprieve)
            with self._way_out(workspace, assignment):
                ending = self._take_turn(agent, workspace)
                if is_paid:
                    reprieve.begin()
        except InfraError:
            with contextlib.suppress(InfraError, AgentError):
                if assignment.baseline:
                    self.attempt.save("unfinished.diff", assignment.baseline.diff())
            raise
        audit(workspace, assignment.earlier, has_other_commits=assignment.has_other_commits)
        return Turn(ending, is_paid)

    def stored(self, stage: Stage | str, kind: type[T], work: Callable[[], T]) -> T:
        """Run `work` and checkpoint its result under `stage`, or return the result that is already stored.

        Unlike `Attempt.once`, it also stores an `AgentError`, whose score of 0 may have to wait for a resume.
        """

        def outcome() -> Any:
            try:
                return work()
            except AgentError as problem:
                return {"agent_error": str(problem), "status": problem.status}

        stored = self.attempt.once(str(stage), outcome)
        if isinstance(stored, dict) and "agent_error" in stored:
            raise AgentError(stored["agent_error"], status=stored["status"])
        return stored if isinstance(stored, kind) else TypeAdapter(kind).validate_python(stored)

    def discard_work(self, *stages: str) -> None:
        """Drop stored work of the agent's. The next try starts it again, and the report counts that."""
        self.attempt.set_acted(True)
        for stage in stages:
            self.attempt.forget(str(stage))

    @contextlib.contextmanager
    def keeping_images(self) -> Iterator[None]:
        """On a failure, keep the images of the work for a rerun, unless the failure is the agent's and so is scored."""
        try:
            yield
        except AgentError:
            self.remove_images()
            raise
        except BaseException:
            self.attempt.details |= {KEPT_IMAGE: self.saved_images[-1]} if self.saved_images else {}
            raise

    def remove_images(self) -> None:
        self.attempt.details.pop(KEPT_IMAGE, None)
        while self.saved_images:
            with contextlib.suppress(InfraError):  # one that is left over costs only room
                self.bench.engine.remove("image", self.saved_images.pop())

    @contextlib.contextmanager
    def start(self, spec: Spec, role: str | None, **options: Any) -> Iterator[Sandbox]:
        """Start a container for the `with` block.

        With `keep_environment`, one that has a `role` in the attempt itself is left running for the user.
        """
        keep = bool(role) and self.scope.is_attempt and self.bench.settings.keep_environment
        with contextlib.ExitStack() as running:
            with self.attempt.clock.timing("boot"):
                spec = replace(spec, keep=True, lifetime=None) if keep else spec
                container = running.enter_context(self.bench.engine.start(spec, **options))
            if keep:
                self.attempt.details.setdefault("kept", {})[role] = container.shell_command
                self.bench.say(f"Keeping the {role}'s container of {self.task.id}. Open it: {container.shell_command}")
            yield container
            if keep and container.alive:  # Gradle's daemons would hold gigabytes
                container.kill_all()

    def _way_out(self, workspace: Workspace, assignment: Assignment) -> contextlib.AbstractContextManager[None]:
        if workspace.network != "packages":
            return contextlib.nullcontext()
        public = package_hosts(workspace) if assignment.hosts is None else assignment.hosts
        return agents_proxy(workspace, self.bench.settings.allowed_hosts or (), public, assignment.neighbours)

    def _workspace(self, assignment: Assignment, reprieve: DeferredSignals) -> Workspace:
        given = self.bench.settings
        limits = Limits(
            given.step_limit, given.cost_limit, assignment.seconds, given.command_timeout, given.observation_limit
        )
        told = {name: value for name, value in vars(assignment).items() if name in Workspace.__dataclass_fields__}
        told |= {"limits": limits, "attempt": self.attempt, "reprieve": reprieve}
        return Workspace(get_model=lambda: self.bench.model, **told)

    def _take_turn(self, agent: Solver, workspace: Workspace) -> Ending:
        attempt = self.attempt
        try:
            returned = take_turn(attempt, agent, workspace)
            otherwise = Ending.SUBMITTED if workspace.seconds_left > 0 else Ending.TIME  # which killed its last command
            ending = returned if isinstance(returned, Ending) else otherwise
        except LimitReached as limit:
            ending = limit.ending
        except TurnOver as reason:
            attempt.cut_short(reason)
            otherwise = Ending.REFUSED if isinstance(reason, RequestRefused) else Ending.CRASHED
            ending = _ENDINGS.get(reason.status or "", otherwise)
        attempt.details["ending"] = ending.value
        if ending in (Ending.STEPS, Ending.COST, Ending.TIME):
            reached = TurnOver(f"The agent reached its {ending.value}.")
            attempt.cut_short(out_of_time(attempt) if ending is Ending.TIME else reached)
            attempt.flags.add("out_of_budget")
        if attempt.usage.unpriced_calls and workspace.limits.cost_usd is not None:
            attempt.flags.add("cost_unknown")
        return ending


class _StartedOnUse:
    """A stand-in that starts its container on first use. Ready-made or stored work needs none, so none starts."""

    def __init__(self, start: Callable[[], Sandbox]) -> None:
        self._start = functools.cache(start)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._start(), name)
