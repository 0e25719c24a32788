"""`Trial`: one attempt at a coding task, in any format. It runs the format's stages, and then checks their verdict.

A pass must have been earned. A failure stands only if the task can be passed here, which its own solution shows.
"""

import contextlib
import functools
import json
import time
from collections.abc import Callable, Iterator
from typing import Any, Literal

from platformdirs import user_cache_path

from pytest_agentbench.benchmarks.agent import Solver
from pytest_agentbench.benchmarks.coding import verdict as flags
from pytest_agentbench.benchmarks.coding.linting import Remark
from pytest_agentbench.benchmarks.coding.passes import PassCheck, SolutionCheck, as_read
from pytest_agentbench.benchmarks.coding.settings import DAY, CodingSettings
from pytest_agentbench.benchmarks.coding.stages import Stages
from pytest_agentbench.benchmarks.coding.verdict import MEMORY_ADVICE, OUT_OF_MEMORY, Scope, Verdict
from pytest_agentbench.core.digests import digest
from pytest_agentbench.core.errors import AgentError, FatalError, InfraError, SetupError
from pytest_agentbench.core.link import once_per_run
from pytest_agentbench.core.records import release
from pytest_agentbench.core.settings import OPERATIONAL
from pytest_agentbench.runtime.containers import Sandbox

PASS_KEPT_SECONDS = 7 * DAY  # what a verifier downloads may vanish, while the task and its image stay the same
_LIMITS_OF_A_VERIFIER = {"memory_mb", "kvm_device"}  # free to differ on a resume, so that they can be mended


class Trial:
    """One attempt at a coding task: a suite calls `solve` and then `verify`. Creating it builds the task's images."""

    def __init__(self, stages: Stages[Any]) -> None:
        self.stages, self.container, self.close = stages, stages.container, stages.running.close
        self.bench, self.task, self.attempt = stages.bench, stages.task, stages.attempt
        with self.attempt.clock.timing("boot"):
            self._fingerprint = stages.build_images()

    def solve(self, agent: Solver, container: Sandbox) -> Any:
        """Run the agent on the task and return its work.

        A task that was broken before is checked first, so that no agent is paid until the task is fixed.
        """
        if self._history.was_broken:
            self._standing(Verdict())
        with self.scoring_errors():
            return self.stages.work(agent, container)

    def verify(self, work: Any) -> Verdict:
        """Verify the work, check that its pass or failure is deserved, and record and return the verdict.

        Raises `InfraError` if the work cannot be judged.
        """
        with self.scoring_errors():
            verdict = self.stages.verify(work, Scope())
            again, solution = functools.partial(self._verify_again, work), functools.cache(self._solution_check)
            verdict = PassCheck(self.stages.cheated_status, again, solution).checked(verdict)
            verdict = self._read(work, verdict) if verdict.passed else self._checked_failure(work, verdict)
        if verdict.passed and not any(flag.serious for name, flag in self.bench.flags.items() if name in verdict.flags):
            self._history.note("passed")
        verdict.record(self.attempt)
        self.stages.remove_images()
        return verdict

    def validate(self) -> Iterator[Remark]:
        unsolved = self.stages.verify_reference("unsolved", "noop")
        solved = self.stages.verify_reference("solved", "oracle")
        if unsolved.passed:
            yield Remark("error", "the task passes with no change")
        if solved.passed:
            self._history.note("passed")
        else:
            yield Remark("error", f"the task's own solution gives {solved.status}: {solved.reason}")
        yield from self.stages.remarks(unsolved, solved)

    @contextlib.contextmanager
    def scoring_errors(self) -> Iterator[None]:
        """If the block raises `AgentError`, check that the failure can be blamed on the agent before re-raising it.

        So a score of 0 without a verification, as for no patch, is checked like any other failure.
        """
        with self.stages.keeping_images():
            try:
                yield
            except AgentError:
                self.attempt.flags |= self._standing(Verdict()).flags
                raise

    def _verify_again(self, work: Any, scope: Scope) -> Verdict | None:
        with self.attempt.saving_in(scope.purpose):
            verdict = _if_possible(lambda: self.stages.verify(work, scope))
        self.attempt.details |= {scope.purpose: {"status": verdict.status, **verdict.details}} if verdict else {}
        return verdict

    def _read(self, work: Any, verdict: Verdict) -> Verdict:
        judge = self.bench.judge if self.bench.reads_passes else None
        if (patch := self.stages.patch_of(work)) is None:
            return verdict.flagged(flags.NOT_READ) if judge else verdict
        task = "\n\n".join(part.instruction for part in self.task.parts)
        return as_read(verdict, judge, self.attempt, task, patch)

    def _checked_failure(self, work: Any, verdict: Verdict) -> Verdict:
        try:
            return self._standing(verdict, lambda: self.stages.try_verifier(work))
        except _Unscored:
            self.attempt.flags |= verdict.flags & {OUT_OF_MEMORY}
            self.attempt.details |= verdict.details
            self.stages.forget_verification(work, verdict)
            raise

    def _standing(self, failure: Verdict, try_verifier: Callable[[], Verdict] = Verdict) -> Verdict:
        """Check that a failure can be blamed on the agent, and return it, perhaps with a flag. Else raise `InfraError`.

        The task's own solution must pass, unless something has passed in this environment before. That earlier pass
        does not cover an out-of-memory kill or an unclear verdict, which today's conditions may have caused.
        """
        if self.stages.always_stands(failure):
            return failure
        can_check = self.task.has_solution and "container" not in self.bench.overrides  # it would get our container
        lacked_memory = OUT_OF_MEMORY in failure.flags
        failure = failure if can_check else failure.flagged(flags.NOT_CHECKED)
        if self.bench.choice.agent_name != "oracle" and (lacked_memory or (can_check and not self._history.has_pass)):
            solution = self._solution_check()
            if not solution.failure:
                return failure.flagged(flags.FALLS_SHORT) if can_check and not solution.passed else failure
            if lacked_memory or not (solution.passed or self._history.has_pass):  # another worker may have passed
                raise self._unscored(failure, solution.failure, rerun=not solution.verified)
        if failure.is_unclear and not lacked_memory:
            tried = _if_possible(try_verifier)
            if not (tried and tried.built) or tried.is_unclear:
                raise self._unscored(failure, f"It fails without the agent's work too: {self._cause(failure)}")
        return failure

    def _unscored(self, verdict: Verdict, cause: str, *, rerun: bool = False) -> InfraError:
        """The error for a task that cannot be scored here. The remedy comes first, as long messages are truncated."""
        leave_out = f"resume with {self.bench.how_to_leave_out(self.task)} to leave it out"
        remedy = f"mend its set-up and resume, edit it and use `agentbench rescore`, or {leave_out}"
        message = f"{self.task.id} cannot be scored here: {remedy}. {cause}"
        return _Unscored(message, status=self.stages.unscored_status(verdict), rerun=rerun)

    def _cause(self, verdict: Verdict) -> str:
        if OUT_OF_MEMORY in verdict.flags:
            return f"it ran out of memory. {MEMORY_ADVICE}."
        advice = f" Check {self.stages.time_limits}." if "timed_out" in verdict.flags else ""
        return f"{(verdict.reason or verdict.status).rstrip('.')}.{advice}"

    def _solution_check(self) -> SolutionCheck:
        """The outcome of verifying the task's own solution, which the first attempt that needs it does once per run."""
        where = f"{self.attempt.suite} {self.bench.config.variant}".strip()
        name = f"verify the solution of {self.task.id} in {where}"
        try:
            fields, details = json.loads(once_per_run(self.bench.link, name, self._verify_solution))
        except FatalError:
            raise
        except (InfraError, SetupError) as problem:
            return SolutionCheck(failure=f"{self._what_is_checked} could not be verified. {problem}")
        self.attempt.details.setdefault("solved", details)
        return SolutionCheck(*fields)

    def _verify_solution(self) -> str:
        """Verify the task's solution. Returns JSON: the `SolutionCheck`, and the details that other attempts show."""
        has_solution, failure = self.task.has_solution, None
        verdict = self.stages.verify_reference("solved", "oracle" if has_solution else "noop")
        is_broken = has_solution and not (verdict.passed or verdict.is_graded)
        if is_broken or OUT_OF_MEMORY in verdict.flags:  # even if another round of tests then passed
            logs = f"The logs are in artifacts/solved of attempt {self.attempt.number}."
            failure = f"{self._what_is_checked} fails: {self._cause(verdict)} {logs}"
        if has_solution and (verdict.passed or is_broken):
            self._history.note("broken" if is_broken else "passed")
        check = SolutionCheck(verdict.passed, bool(verdict.survey.rigging), verdict.evidence, failure, verified=True)
        return json.dumps([check, {"status": verdict.status, "files_in_attempt": self.attempt.number}])

    @property
    def _what_is_checked(self) -> str:
        return "Its own solution" if self.task.has_solution else "The untouched task"

    @functools.cached_property
    def _history(self) -> "TaskHistory":
        """This machine's record of whether the task has passed or been broken in the current environment.

        Settings that only concern the agent or the selection of tasks are no part of the environment.
        """
        settings, own_container = self.bench.settings, "container" in self.bench.overrides
        unrelated = (CodingSettings.model_fields.keys() | settings.fields_with(OPERATIONAL)) - _LIMITS_OF_A_VERIFIER
        harness = [release(), self.bench.engine.check(), settings.model_dump(exclude=unrelated), own_container]
        return TaskHistory([self.task.id, self._fingerprint, *harness])


class _Unscored(InfraError):
    """A failure that cannot be blamed on the agent, so the attempt gets no score."""


def _if_possible(verify: Callable[[], Verdict]) -> Verdict | None:
    try:
        return verify()
    except AgentError as problem:
        return Verdict.of_error(problem)
    except FatalError:
        raise
    except (InfraError, SetupError):
        return None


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
        """The time at which `outcome` was last noted, or 0 if it never was."""
        with contextlib.suppress(OSError):
            return self._stem.with_suffix(f".{outcome}").stat().st_mtime
        return 0
