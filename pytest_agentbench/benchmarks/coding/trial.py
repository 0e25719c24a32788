"""`Trial`: the phases of one attempt at a coding task, which are the same in every task format.

environment -> agent -> change -> verification -> control. The agent's phase is stored once it has ended, so that no
later failure repeats it. The control decides whether a failure stands: it does only if the task can be passed here.
"""

import contextlib
import functools
import json
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeVar, cast

from platformdirs import user_cache_path

from pytest_agentbench.benchmarks.agent import OUT_OF_TIME, Agent, Solver, out_of_time, take_turn
from pytest_agentbench.benchmarks.coding.agents.workspace import Ending, LimitReached, Limits, Network, Workspace
from pytest_agentbench.benchmarks.coding.audit import audit
from pytest_agentbench.benchmarks.coding.changes import Baseline
from pytest_agentbench.benchmarks.coding.linting import Remark
from pytest_agentbench.benchmarks.coding.packages import agents_proxy, package_hosts
from pytest_agentbench.benchmarks.coding.passes import Part, Reference, Scrutiny
from pytest_agentbench.benchmarks.coding.settings import DAY, CodingSettings
from pytest_agentbench.benchmarks.coding.verdict import MEMORY_ADVICE, OUT_OF_MEMORY, Verdict
from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.core.digests import digest
from pytest_agentbench.core.errors import AgentError, FatalError, InfraError, SetupError, TurnOver
from pytest_agentbench.core.interrupts import DeferredSignals
from pytest_agentbench.core.link import once_per_run
from pytest_agentbench.core.records import FAILED, Flag, release
from pytest_agentbench.core.settings import OPERATIONAL
from pytest_agentbench.models.failures import CONTEXT_OVERFLOW, RequestRefused
from pytest_agentbench.models.messages import Image
from pytest_agentbench.runtime.containers import Sandbox
from pytest_agentbench.runtime.proxy import Address

if TYPE_CHECKING:
    from pytest_agentbench.benchmarks.coding.base import AnyCodingBenchmark

T = TypeVar("T")

Purpose = Literal["attempt", "control", "unsolved", "solved", "restarted"] | Part
NOT_CHECKED, FALLS_SHORT = "failure_not_checked", "solution_falls_short"
FAILURE_FLAGS = {
    NOT_CHECKED: Flag("the failure was not checked, since the task has no solution that can be run here"),
    FALLS_SHORT: Flag("the task's own solution earns only part of the reward too", "Check the tasks and pass_reward."),
}
PASS_KEPT_SECONDS = 7 * DAY  # what a verifier downloads may vanish, while the task and its image stay the same
_LIMITS_OF_A_VERIFIER = {"memory_mb", "kvm_device"}  # free to differ on a resume, so that they can be mended
_ENDINGS = {OUT_OF_TIME: Ending.TIME, CONTEXT_OVERFLOW: Ending.CONTEXT}


@dataclass(frozen=True)
class Assignment:
    """What a format gives the agent to do."""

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


class TaskHistory:
    """What this machine remembers of a task in one environment, across runs.

    Each outcome is an empty file, so workers and runs need no lock. A pass outranks a failure of the solution.
    """

    def __init__(self, environment: object) -> None:
        self._stem = user_cache_path("agentbench") / "tasks" / digest(environment)

    @property
    def has_pass(self) -> bool:
        return time.time() - self._noted("passed") < PASS_KEPT_SECONDS

    @property
    def was_broken(self) -> bool:
        return bool(self._noted("broken")) and not self.has_pass

    def note(self, outcome: Literal["passed", "broken"]) -> None:
        with contextlib.suppress(OSError):  # without a cache, each run verifies the solution again
            self._stem.parent.mkdir(parents=True, exist_ok=True)
            self._stem.with_suffix(f".{outcome}").touch()

    def _noted(self, outcome: str) -> float:
        """When it was last noted, or 0."""
        with contextlib.suppress(OSError):
            return self._stem.with_suffix(f".{outcome}").stat().st_mtime
        return 0


class Trial(ABC):
    """A suite calls `solve` and then `verify`. A task format supplies the abstract methods."""

    cheated_status: ClassVar[str]
    time_limits: ClassVar[str] = "[verifier] timeout_sec"  # the settings that limit a verification

    def __init__(self, bench: "AnyCodingBenchmark", task: Any, attempt: Attempt) -> None:
        self.bench, self.task, self.attempt = bench, task, attempt
        self.purpose: Purpose = "attempt"
        self.container = cast(Sandbox, _StartedOnUse(self.start_environment))
        self.running = ExitStack()  # the environment's containers

    @abstractmethod
    def build_images(self) -> None: ...

    @abstractmethod
    def start_environment(self) -> Sandbox:
        """The container in which the agent works, entered into `running`."""

    @abstractmethod
    def assign(self, container: Sandbox) -> Assignment: ...

    @abstractmethod
    def take_change(self, container: Sandbox, assignment: Assignment, ending: Ending, *, is_paid: bool) -> Any:
        """End what the agent left running, and return its work as JSON data."""

    @abstractmethod
    def judge(self, work: Any, without: Collection[str] = ()) -> Verdict:
        """Verify the work, less its changes to the paths in `without`."""

    @abstractmethod
    def has_solution(self) -> bool: ...

    @abstractmethod
    def fingerprint(self) -> object:
        """The task's files, images and variables, which with the settings decide whether it can be passed."""

    @abstractmethod
    def unscored_status(self, verdict: Verdict) -> str:
        """The status of an attempt whose failure does not stand."""

    @abstractmethod
    def forget_verification(self, work: Any) -> None:
        """Drop what is stored of a verification that cannot be trusted, so that a resume repeats it."""

    @abstractmethod
    def review(self, unsolved: Verdict, solved: Verdict) -> Iterator[Remark]:
        """What else is wrong with a task that gives these two verdicts."""

    def while_still_running(self, work: Any, reprieve: DeferredSignals) -> Any:
        """The work has been stored, and the environment is about to end. Until `reprieve` is closed, Ctrl-C waits."""
        return work

    def control_name(self) -> str:
        """The agent whose work a sound verifier can judge."""
        return "noop"

    def solve(self, agent: Solver, container: Sandbox) -> Any:
        """The agent's work. A task that was broken is checked first, so that no agent is paid until it is mended."""
        if self.purpose == "attempt" and self._history.was_broken and (problem := self._why_unscored(Verdict())):
            raise problem
        with self._checking_agent_errors():
            return self.obtain_work(agent, container)

    def obtain_work(self, agent: Solver, container: Sandbox) -> Any:
        """The agent's containers end here, so that the verifier has the machine."""
        with self.running, contextlib.closing(DeferredSignals(self.bench.say)) as reprieve:
            work = self._once("agent", lambda: self._work(agent, container, reprieve))
            return self.while_still_running(work, reprieve)

    def verify(self, work: Any) -> Verdict:
        """Raises `InfraError` if the work cannot be judged."""
        with self._checking_agent_errors():
            verdict = self.judge(work)
        Scrutiny(verdict, self.cheated_status, functools.partial(self._judge_part, work), self._reference).run()
        if not verdict.passed and (problem := self._why_unscored(verdict)):
            self.attempt.flags |= verdict.flags & {OUT_OF_MEMORY}
            self.forget_verification(work)
            raise problem
        may_be_forged = any(flag.serious for name, flag in self.bench.flags.items() if name in verdict.flags)
        if verdict.passed and not may_be_forged:
            self._history.note("passed")
        verdict.record(self.attempt)
        return verdict

    def validate(self) -> Iterator[Remark]:
        unsolved, solved = self._rehearse("unsolved", "noop"), self._rehearse("solved", "oracle")
        if unsolved.passed:
            yield Remark("error", "the task passes with no change")
        if solved.passed:
            self._history.note("passed")
        else:
            yield Remark("error", f"the task's own solution gives {solved.status}: {solved.reason}")
        yield from self.review(unsolved, solved)

    def close(self) -> None:
        self.running.close()

    def _once(self, name: str, work: Callable[[], T]) -> T:
        """Like `Attempt.once`, but it also stores an `AgentError`, whose 0 may have to wait for a resume."""

        def outcome() -> Any:
            try:
                return work()
            except AgentError as problem:
                return {"agent_error": str(problem), "status": problem.status}

        stored = self.attempt.once(name, outcome)
        if isinstance(stored, dict) and "agent_error" in stored:
            raise AgentError(stored["agent_error"], status=stored["status"])
        return cast(T, stored)

    def _discard_work(self, *checkpoints: str) -> None:
        """Drop stored work of the agent's. The next try starts it again, and the report counts that."""
        self.attempt.set_acted(True)
        for name in checkpoints:
            self.attempt.forget(name)

    def _work(self, agent: Solver, container: Sandbox, reprieve: DeferredSignals) -> Any:
        assignment, is_paid = self.assign(container), not (isinstance(agent, Agent) and agent.is_control)
        try:
            workspace = self._workspace(container, assignment, reprieve)
            with self._way_out(workspace, assignment):
                ending = self._take_turn(agent, workspace)
                if is_paid:
                    reprieve.begin()
                audit(self.attempt, f"{assignment.earlier} {workspace.prompt}", workspace.workdir)
        except InfraError:
            with contextlib.suppress(InfraError, AgentError):
                if assignment.baseline:
                    self.attempt.save("unfinished.diff", assignment.baseline.diff())
            raise
        return self.take_change(container, assignment, ending, is_paid=is_paid)

    def _way_out(self, workspace: Workspace, assignment: Assignment) -> contextlib.AbstractContextManager[None]:
        if workspace.network != "packages":
            return contextlib.nullcontext()
        public = package_hosts(workspace) if assignment.hosts is None else assignment.hosts
        return agents_proxy(workspace, self.bench.settings.allowed_hosts or (), public, assignment.neighbours)

    def _workspace(self, container: Sandbox, assignment: Assignment, reprieve: DeferredSignals) -> Workspace:
        given = self.bench.settings
        limits = Limits(
            given.step_limit, given.cost_limit, assignment.seconds, given.command_timeout, given.observation_limit
        )
        told = {name: value for name, value in vars(assignment).items() if name in Workspace.__dataclass_fields__}
        told |= {"container": container, "limits": limits, "attempt": self.attempt, "reprieve": reprieve}
        return Workspace(get_model=lambda: self.bench.model, **told)

    def _take_turn(self, agent: Solver, workspace: Workspace) -> Ending:
        attempt = self.attempt
        try:
            returned = take_turn(attempt, agent, workspace)
            ending = returned if isinstance(returned, Ending) else Ending.SUBMITTED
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

    @functools.cached_property
    def _history(self) -> TaskHistory:
        """Settings that only concern the agent or the selection of tasks are no part of the environment."""
        settings, own_container = self.bench.settings, "container" in self.bench.overrides
        unrelated = (CodingSettings.model_fields.keys() | settings.fields_with(OPERATIONAL)) - _LIMITS_OF_A_VERIFIER
        harness = [release(), self.bench.engine.check(), settings.model_dump(exclude=unrelated), own_container]
        return TaskHistory([self.task.id, self.fingerprint(), *harness])

    @contextlib.contextmanager
    def _checking_agent_errors(self) -> Iterator[None]:
        """A 0 without a verification, as for no patch, is checked like any other."""
        try:
            yield
        except AgentError:
            verdict = Verdict()
            if self.purpose == "attempt" and (problem := self._why_unscored(verdict)):
                raise problem from None
            self.attempt.flags |= verdict.flags
            raise

    def _why_unscored(self, verdict: Verdict) -> InfraError | None:
        """The error to raise if a failure cannot be held against the agent. One that stands may get a flag.

        The task's own solution must pass, unless something has passed in this environment before. That earlier pass
        does not answer for a kill for lack of memory or for an unclear verdict, which may come of today's conditions.
        """
        can_check = self.has_solution() and "container" not in self.bench.overrides  # a check would get our container
        lacked_memory = OUT_OF_MEMORY in verdict.flags
        if not can_check:
            verdict.flags.add(NOT_CHECKED)
        if self.bench.choice.agent_name != "oracle" and (lacked_memory or (can_check and not self._history.has_pass)):
            reference = self._reference()
            if not reference.failure:
                verdict.flags |= {FALLS_SHORT} if can_check and not reference.passed else set()
                return None
            if lacked_memory or not (reference.passed or self._history.has_pass):  # another worker may have passed
                return self._unscored(verdict, reference.failure, rerun=not reference.verified)
        if verdict.is_unclear and not (lacked_memory or self._control_works()):
            return self._unscored(verdict, f"It fails without the agent's work too: {self._cause(verdict)}")
        return None

    def _unscored(self, verdict: Verdict, cause: str, *, rerun: bool = False) -> InfraError:
        """The remedy comes first, because a long message loses its end."""
        remedy = f"mend it and resume, or resume with {self.bench.how_to_leave_out(self.task)} to leave it out"
        message = f"{self.task.id} cannot be scored here: {remedy}. {cause}"
        return InfraError(message, status=self.unscored_status(verdict), rerun=rerun)

    def _cause(self, verdict: Verdict) -> str:
        if OUT_OF_MEMORY in verdict.flags:
            return f"it ran out of memory. {MEMORY_ADVICE}."
        advice = f" Check {self.time_limits}." if "timed_out" in verdict.flags else ""
        return f"{(verdict.reason or verdict.status).rstrip('.')}.{advice}"

    def _control_works(self) -> bool:
        verdict = if_possible(lambda: self._rehearse("control", self.control_name()))
        return bool(verdict and verdict.built and not verdict.is_unclear)

    def _reference(self) -> Reference:
        """It is verified once in a run, by the first attempt at the task that needs it."""
        where = f"{self.attempt.suite} {self.bench.config.variant}".strip()
        name = f"verify the solution of {self.task.id} in {where}"
        try:
            fields, details = json.loads(once_per_run(self.bench.link, name, self._verify_reference))
        except FatalError:
            raise
        except (InfraError, SetupError) as problem:
            return Reference(failure=f"{self._reference_name} could not be verified. {problem}")
        self.attempt.details.setdefault("solved", details)
        return Reference(*fields)

    @property
    def _reference_name(self) -> str:
        return "Its own solution" if self.has_solution() else "The untouched task"

    def _verify_reference(self) -> str:
        """Gives the `Reference`, and the details that other attempts show for it, as JSON."""
        has_solution, failure = self.has_solution(), None
        verdict = self._rehearse("solved", "oracle" if has_solution else "noop")
        is_broken = has_solution and not (verdict.passed or verdict.is_graded)
        if is_broken or OUT_OF_MEMORY in verdict.flags:  # even if another round of tests then passed
            logs = f"The logs are in artifacts/solved of attempt {self.attempt.number}."
            failure = f"{self._reference_name} fails: {self._cause(verdict)} {logs}"
        if has_solution and (verdict.passed or is_broken):
            self._history.note("broken" if is_broken else "passed")
        reference = Reference(verdict.passed, bool(verdict.survey.rigging), verdict.evidence, failure, verified=True)
        return json.dumps([reference, {"status": verdict.status, "files_in_attempt": self.attempt.number}])

    def _judge_part(self, work: Any, purpose: Part, without: Collection[str]) -> Verdict | None:
        return if_possible(lambda: self._second_trial(purpose, lambda trial: trial.judge(work, without)))

    def _rehearse(self, purpose: Purpose, agent: str) -> Verdict:
        """All phases once more, with a control agent."""
        solver = self.bench.control_agent(agent)
        return self._second_trial(purpose, lambda trial: trial.judge(trial.solve(solver, trial.container)))

    def _second_trial(self, purpose: Purpose, judge: Callable[["Trial"], Verdict]) -> Verdict:
        """Its files go in a folder named after its purpose."""
        with contextlib.closing(self.bench.new_trial(self.task, self.attempt.part(purpose))) as trial:
            trial.purpose = purpose
            try:
                verdict = judge(trial)
            except AgentError as problem:
                verdict = Verdict(status=problem.status or FAILED, reason=str(problem), built=False)
        self.attempt.details[purpose] = {"status": verdict.status, **trial.attempt.details}
        return verdict


def if_possible(judge: Callable[[], Verdict]) -> Verdict | None:
    try:
        return judge()
    except FatalError:
        raise
    except (InfraError, SetupError):
        return None


class _StartedOnUse:
    """Stands for a container. Work that is ready made or was stored earlier needs none, and then none starts."""

    def __init__(self, start: Callable[[], Sandbox]) -> None:
        self._start = functools.cache(start)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._start(), name)
