"""`Trial`: the phases of one attempt at a coding task, which are the same in every task format.

environment -> agent -> change -> verification -> control. The agent's phase is stored once it has ended, so that no
later failure repeats it.
"""

import contextlib
import functools
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, MutableMapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Protocol, cast

from pytest_agentbench.agents.base import Agent, Host, Solver
from pytest_agentbench.agents.turn import OUT_OF_TIME, out_of_time, take_turn
from pytest_agentbench.benchmarks.coding.agents.workspace import Ending, LimitReached, Limits, Network, Workspace
from pytest_agentbench.benchmarks.coding.packages import agents_proxy, package_hosts
from pytest_agentbench.benchmarks.coding.trials.audit import audit
from pytest_agentbench.benchmarks.coding.trials.diff import Baseline
from pytest_agentbench.benchmarks.coding.trials.images import ImageCache
from pytest_agentbench.benchmarks.coding.trials.remarks import Remark
from pytest_agentbench.benchmarks.coding.trials.scrutiny import Part, Reference, Scrutiny
from pytest_agentbench.benchmarks.coding.trials.verdict import MEMORY_ADVICE, OUT_OF_MEMORY, Verdict
from pytest_agentbench.errors import AgentError, FatalError, InfraError, SetupError, TurnOver
from pytest_agentbench.models.failures import CONTEXT_OVERFLOW, RequestRefused
from pytest_agentbench.models.messages import Image
from pytest_agentbench.run.attempt import Attempt
from pytest_agentbench.run.interrupts import Reprieve
from pytest_agentbench.run.records import FAILED
from pytest_agentbench.run.sharing import once_per_run
from pytest_agentbench.runtime.containers import Sandbox
from pytest_agentbench.runtime.proxy.address import Address

Purpose = Literal["attempt", "control", "unsolved", "solved"] | Part
_FAILS_UNTOUCHED = "Its control failed too. If a resume does not help, check the task with `agentbench validate`."
_ENDINGS = {OUT_OF_TIME: Ending.TIME, CONTEXT_OVERFLOW: Ending.CONTEXT}


class Workshop(Host, Protocol):
    """A coding benchmark, as its trials see it."""

    worker_count: int

    @property
    def agent_name(self) -> str: ...
    @property
    def images(self) -> ImageCache: ...
    @property
    def tasks_under_way(self) -> MutableMapping[Attempt, Any]: ...
    def new_trial(self, task: Any, attempt: Attempt) -> "Trial": ...
    def control_agent(self, name: str) -> Agent: ...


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


class Trial(ABC):
    """A suite calls `solve` and then `verify`. A task format supplies the abstract methods."""

    cheated_status: ClassVar[str]
    unscored_status: ClassVar[str | None] = None  # of an attempt at a task that cannot be passed here

    def __init__(self, bench: Workshop, task: Any, attempt: Attempt) -> None:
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
    def give_up(self, work: Any, verdict: Verdict) -> InfraError:
        """The error for an unclear verdict whose control has failed too."""

    @abstractmethod
    def review(self, unsolved: Verdict, solved: Verdict) -> Iterator[Remark]:
        """What else is wrong with a task that gives these two verdicts."""

    def while_still_running(self, work: Any) -> Any:
        """The work has been stored, and the environment is about to end."""
        return work

    def control_name(self) -> str:
        """The agent whose work a sound verifier can judge."""
        return "noop"

    def solve(self, agent: Solver, container: Sandbox) -> Any:
        """The agent's work. Its containers end here, so that the verifier has the machine."""
        with self.running:
            with contextlib.closing(Reprieve(self.bench.say)) as reprieve:
                work = self.attempt.once("agent", lambda: self._work(agent, container, reprieve))
            return self.while_still_running(work)

    def verify(self, work: Any) -> Verdict:
        """Raises `InfraError` if the work cannot be judged."""
        verdict = self.judge(work)
        if OUT_OF_MEMORY in verdict.flags and not verdict.passed:
            self._require_passable(verdict, MEMORY_ADVICE)
        elif verdict.is_unclear and not self._control_works():
            problem = self.give_up(work, verdict)
            problem.args = (f"{problem} {_FAILS_UNTOUCHED}",)
            raise problem
        Scrutiny(verdict, self.cheated_status, functools.partial(self._judge_part, work), self._reference).run()
        verdict.record(self.attempt)
        return verdict

    def validate(self) -> Iterator[Remark]:
        unsolved, solved = self._rehearse("unsolved", "noop"), self._rehearse("solved", "oracle")
        if unsolved.passed:
            yield Remark("error", "the task passes with no change")
        if not solved.passed:
            yield Remark("error", f"the task's own solution gives {solved.status}: {solved.reason}")
        yield from self.review(unsolved, solved)

    def close(self) -> None:
        self.running.close()

    def _work(self, agent: Solver, container: Sandbox, reprieve: Reprieve) -> Any:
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

    def _workspace(self, container: Sandbox, assignment: Assignment, reprieve: Reprieve) -> Workspace:
        given = self.bench.settings
        limits = Limits(
            given.step_limit, given.cost_limit, assignment.seconds, given.command_timeout, given.observation_limit
        )
        told = {name: value for name, value in vars(assignment).items() if name in Workspace.__dataclass_fields__}
        told |= {"container": container, "limits": limits, "attempt": self.attempt, "reprieve": reprieve}
        return Workspace(get_model=lambda: self.bench.model, **told)

    def _take_turn(self, agent: Solver, workspace: Workspace) -> Ending:
        attempt = self.attempt
        self.bench.engine.clock = attempt.clock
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

    def _require_passable(self, verdict: Verdict, advice: str) -> None:
        """Let a failure stand only if the task's own solution passes here. The oracle's own failure always stands."""
        if self.bench.agent_name == "oracle" or not (failure := self._reference().failure):
            return
        self.attempt.flags |= verdict.flags
        checked = "its own solution" if self.has_solution() else "the untouched task"
        raise InfraError(
            f"{self.task.id} cannot be scored here. {verdict.reason.rstrip('.')}. "
            f"The check of {checked} failed too: {failure.rstrip('.')}. {advice}, then resume.",
            status=self.unscored_status,
            rerun=False,
        )

    def _control_works(self) -> bool:
        verdict = if_possible(lambda: self._rehearse("control", self.control_name()))
        return bool(verdict and verdict.built and not verdict.is_unclear)

    def _reference(self) -> Reference:
        """It is verified once in a run, by the first attempt at the task that needs it."""

        def verify() -> str | None:
            verdict = if_possible(lambda: self._rehearse("solved", "oracle" if self.has_solution() else "noop"))
            if verdict is None:
                return None
            failure = None
            if OUT_OF_MEMORY in verdict.flags:  # even if another round of tests then passed
                failure = "it ran out of memory"
            elif self.has_solution() and not verdict.passed:
                failure = verdict.reason or verdict.status
            reference = Reference(verdict.passed, bool(verdict.survey.rigging), verdict.evidence, failure)
            return json.dumps([reference, {"status": verdict.status, "files_in_attempt": self.attempt.number}])

        where = f"{self.attempt.suite} {self.bench.config.variant}".strip()
        shared = once_per_run(self.bench.link, f"verify the solution of {self.task.id} in {where}", verify)
        if shared is None:
            return Reference()
        fields, details = json.loads(shared)
        self.attempt.details.setdefault("solved", details)
        return Reference(*fields)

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
