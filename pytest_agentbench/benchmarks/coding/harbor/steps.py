"""The stages of a task with [[steps]]: they follow each other in one environment, and each is verified as it ends."""

import contextlib
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

from pytest_agentbench.benchmarks.agent import Solver
from pytest_agentbench.benchmarks.coding.harbor import transfer
from pytest_agentbench.benchmarks.coding.harbor.checks import NoVerdict, Rewards, read_rewards
from pytest_agentbench.benchmarks.coding.harbor.stack import ENVIRONMENT_ERROR, Stack
from pytest_agentbench.benchmarks.coding.harbor.stages import HarborStages, Work
from pytest_agentbench.benchmarks.coding.harbor.tasks import HarborTask
from pytest_agentbench.benchmarks.coding.harbor.verifier import Verifier, by_reward
from pytest_agentbench.benchmarks.coding.verdict import PROGRAM_REPLACED, TAMPERED, Scope, Verdict
from pytest_agentbench.core.errors import FatalError, InfraError
from pytest_agentbench.core.interrupts import DeferredSignals
from pytest_agentbench.core.records import FAILED, Usage, to_json
from pytest_agentbench.core.text import one_line
from pytest_agentbench.runtime.containers import ContainerGone, EngineCut, Sandbox

SETUP_SECONDS = 3600


@dataclass(frozen=True)
class StepResult:
    """The result of one step of a task, which may not have been verified yet."""

    work: Work | None = None  # None if its set-up failed
    ending: str | None = None
    rewards: dict[str, float] | None = None  # once it is verified; empty if it gave none
    planted: bool = False
    failure: tuple[str, str] | None = None  # why it gave none: a message and a status


@dataclass(frozen=True)
class Progress:
    turns: tuple[StepResult, ...] = ()
    images: tuple[str, ...] = ()  # of the work so far; the last holds that of the last step that was saved
    legs: int = 0  # how many checkpoints lead here
    usage: dict[str, Any] = field(default_factory=dict)  # so far: the limits on calls and cost are the attempt's
    is_over: bool = False


class StepsStages(HarborStages):
    """Runs a task's steps in order, with checkpoints from which a rerun or a resume can continue.

    The work between two checkpoints is called a leg. Each leg's result is stored. A leg ends when the agent's work is
    saved as an image, or when the last step has been verified.
    """

    _shared: Verifier | None = None  # of the latest step, unless that has a separate one or has run in another try
    _is_current = True  # the environment, if it runs, is where the last leg left it

    def work(self, agent: Solver, container: Sandbox, *, tried_step: int | None = None) -> Progress:
        """Run the agent on the steps in order, verify each step, and return the results.

        With `tried_step`, stop after the step with that index. The task's own solutions, where it has them, do the
        earlier steps, since that step may need them done.
        """
        progress = Progress()
        with self.running:
            while not progress.is_over:
                self._before_last_leg, self._has_worked = progress, False
                with contextlib.closing(DeferredSignals(self.bench.say)) as reprieve:
                    leg = partial(self._leg, progress, agent, container, reprieve, tried_step)
                    progress = self.stored(_checkpoint(progress.legs), Progress, leg)
                self._is_current, self.saved_images = self._has_worked, list(progress.images)
                for outdated in progress.images[-2:-1] if self._has_worked else ():
                    with contextlib.suppress(InfraError):  # it is in use, and is removed at the end
                        self.bench.engine.remove("image", outdated)
        return progress

    def work_again(self) -> None:
        """Return None: the work cannot be verified again, as each step was verified in the agent's own container."""

    def verify(self, work: Progress, scope: Scope) -> Verdict:
        turns, steps, given = work.turns, self.task.config.steps, self.bench.settings
        is_cut = len(turns) < len(steps)
        try:
            verdict = by_reward(self._combined(turns), given)
        except NoVerdict as problem:  # the reward that was asked for may be that of a step that was not reached
            verdict = problem.verdict(is_unclear=not (is_cut and given.reward_key))
        if failure := turns[-1].failure:
            reason, status = failure
            verdict = replace(
                verdict, passed=False, reason=reason, status=status, is_unclear=not self.is_excused(status)
            )
        elif is_cut:
            step, rewards = steps[len(turns) - 1], to_json(turns[-1].rewards)
            missed = f"and the step {step.name} missed its min_reward of {to_json(step.min_reward)} with {rewards}"
            verdict = replace(verdict, passed=False, status=FAILED, reason=f"{verdict.reason}, {missed}")
        earned = [any((turn.rewards or {}).values()) for turn in turns]
        shown: list[object] = [
            {"ending": turn.ending, "rewards": turn.rewards} if turn.work else {"rewards": {}} for turn in turns
        ]
        details = {**verdict.details, "steps": dict(zip((step.name for step in steps), shown, strict=False))}
        verdict = replace(verdict, details=details, is_graded=verdict.is_graded and all(earned))
        works = [(turn.work, has_credit) for turn, has_credit in zip(turns, earned, strict=True) if turn.work]
        tampered = (one.verified.tampering(has_credit=has_credit) for one, has_credit in works if one.verified)
        verdict = verdict.noting(TAMPERED, dict.fromkeys(text for found in tampered for text in found))
        return verdict.noting(PROGRAM_REPLACED, sorted({text for one, _ in works for text in one.programs}))

    def patch_of(self, work: Progress) -> str | None:
        patches = [HarborStages.patch_of(self, turn.work) for turn in work.turns if turn.work]
        return None if None in patches else "".join(map(str, patches))

    def forget_verification(self, work: Progress, verdict: Verdict) -> None:
        """Drop the last checkpoint so that its steps run again, or all checkpoints if an earlier reward was too low.

        Only the last checkpoint can be redone by itself, because later steps have built on earlier ones.
        """
        earlier, last_leg = self._before_last_leg.turns, _checkpoint(work.legs - 1)
        rewards = [value for turn in earlier for value in (turn.rewards or {}).values()]
        if any(value < self.bench.settings.pass_reward for value in rewards):  # the same fault may have caused that
            self._discard_legs(work)
        elif any(turn.work for turn in work.turns[len(earlier) :]):
            self.discard_work(last_leg)
        else:
            self.attempt.forget(last_leg)

    def try_verifier(self, work: Progress) -> Verdict:
        """Test the verifier by rerunning the step that failed, without the agent's work in it or any earlier step."""
        with self.within("control") as stages:
            noop = self.bench.reference_agent("noop")
            last = stages.work(noop, stages.container, tried_step=len(work.turns) - 1).turns[-1]
        if not (last.failure or work.turns[-1].failure):  # so the reward that counts was not among its rewards
            Rewards(last.rewards).main(self.bench.settings.reward_key)
        self.attempt.details["control"] = {"status": last.failure[1] if last.failure else FAILED}
        return Verdict(is_unclear=bool(last.failure))

    def _leg(
        self, before: Progress, agent: Solver, container: Sandbox, reprieve: DeferredSignals, tried_step: int | None
    ) -> Progress:
        turns, image, self._has_worked = list(before.turns), None, True
        if turns:
            self._restore(before)
        else:
            self.enter(container)
        while not (image or self._ends_with(turns, tried_step)):
            number = len(turns) - bool(turns and turns[-1].rewards is None)
            step = HarborStages(self.bench, self.task.parts[number], self.attempt, self.scope.purpose)
            step.stack, is_led = self.stack, number < (tried_step or 0) and step.task.has_solution
            with self.attempt.saving_in(f"steps/{step.task.home.name}"):
                if number < len(turns):
                    turns[-1] = self._score(step, turns[-1])
                    continue
                reprieve.close()
                turn, image = self._turn(
                    step, self.bench.reference_agent("oracle") if is_led else agent, reprieve, number
                )
                turns.append(turn)
        if self.scope.is_attempt:
            self.attempt.details["instruction"] = "\n\n".join(
                one.instruction for one in self.recipe.steps[: len(turns)]
            )
        images = (*before.images, image) if image else before.images
        return Progress(tuple(turns), images, before.legs + 1, asdict(self.attempt.usage), is_over=not image)

    def _turn(
        self, step: HarborStages, agent: Solver, reprieve: DeferredSignals, number: int
    ) -> tuple[StepResult, str | None]:
        """Set up a step and run the agent on it. Return the unverified result, and an image of the work if saved."""
        try:
            self._set_up(step.task, self.stack)
        except (FatalError, EngineCut, ContainerGone):
            raise
        except InfraError as problem:
            message = f"The step {step.task.home.name} could not be set up. {problem}"
            if not number:  # no agent has been at work, so none can have caused it
                raise InfraError(message, status=ENVIRONMENT_ERROR) from None
            return StepResult(rewards={}, failure=(message, ENVIRONMENT_ERROR)), None
        earlier = " ".join(recipe.instruction for recipe in self.recipe.steps[:number])
        assignment = replace(step.prepare(self.stack.main), earlier=earlier)
        shared = self._shared = assignment.shared_verifier
        later = shared or step.new_verifier(self.stack)
        self.attempt.given = step.task
        try:
            turn = step.act(agent, assignment, reprieve)
        finally:
            self.attempt.given = self.task
        work = step.capture(assignment, turn)
        later.clear()  # or a later step would take what the agent put in /tests for the image's own
        image = step.save_image(shared) if turn.is_paid and self.stack.is_only_files else None
        return StepResult(work, turn.ending.value), image

    def _set_up(self, task: HarborTask, stack: Stack) -> None:
        files, check = task.home / "workdir", task.step and task.step.healthcheck
        stack.set_network(None)
        transfer.put_back(stack.main, {"/logs/agent": None, "/logs/artifacts": None})
        transfer.make_folders(stack.main, stack.workdir)
        if files.is_dir():
            transfer.copy_scripts(stack.main, files, stack.workdir)
        if not ((files / "setup.sh").is_file() or check):
            return
        with stack.adopting_processes(), stack.way_out() as env:
            options: dict[str, Any] = {"user": task.config.agent.user, "env": env}
            if (files / "setup.sh").is_file():
                command = ["bash", f"{stack.workdir.rstrip('/')}/setup.sh"]
                done = stack.main.run(command, timeout=SETUP_SECONDS, workdir=stack.workdir, **options)
                self.attempt.save("setup.txt", done.text)
                if not done.ok:
                    raise InfraError(f"setup.sh ended with {done.code}: {one_line(done.text[-300:])}")
            if check:
                stack.await_check(check, **options)

    def _score(self, step: HarborStages, turn: StepResult) -> StepResult:
        """Verify the step, and leave nothing of its tests for the next one's agent."""
        assert turn.work
        if step.recipe.verifier:
            verified = step.verify_anew(turn.work, Scope("step"))
        else:
            verifier = self._shared or step.new_verifier(self.stack)
            verified = verifier.run(None, [])
            if not self.bench.settings.keep_agent_processes:
                self.stack.end_new_processes()
            verifier.clear()
        turn = replace(turn, work=replace(turn.work, verified=verified))
        try:
            rewards = read_rewards(step.files_of(verified), *step.task.test_folders)
        except NoVerdict as problem:
            return replace(turn, rewards={}, failure=(f"Step {step.task.home.name}: {problem}", str(problem.status)))
        return replace(turn, rewards=rewards.values, planted=rewards.planted)

    def _restore(self, progress: Progress) -> None:
        """Restart the environment from the last checkpoint's image, if a rerun or a resume has left it out of date."""
        if self._is_current:
            return
        if not self.bench.engine.has_image(image := progress.images[-1]):
            self._discard_legs(progress)
            message = f"The image of the agent's earlier steps, {image}, is not on this engine."
            raise InfraError(message, confirmed=self.bench.config.options.resume)
        self.running.close()
        self.start_environment(saved=image)
        self.attempt.usage = Usage(**progress.usage)

    def _discard_legs(self, progress: Progress) -> None:
        self.discard_work(*map(_checkpoint, reversed(range(progress.legs))))
        self.remove_images()

    def _ends_with(self, turns: list[StepResult], tried_step: int | None) -> bool:
        if not turns or (rewards := turns[-1].rewards) is None:
            return False
        if tried_step is not None:
            return len(turns) > tried_step
        steps = self.task.config.steps
        return bool(turns[-1].failure) or len(turns) == len(steps) or not steps[len(turns) - 1].allows_more(rewards)

    def _combined(self, turns: tuple[StepResult, ...]) -> Rewards:
        """Combine the steps' rewards into the mean of each key, or take the last step's for the `final` strategy.

        As in Harbor, a key that a step lacks counts as 0, and steps that did not run do not count.
        """
        is_final = self.task.config.multi_step_reward_strategy == "final"
        counted = [turn.rewards or {} for turn in (turns[-1:] if is_final else turns)]
        means = {key: sum(one.get(key, 0) for one in counted) / len(counted) for each in counted for key in each}
        return Rewards(means or {self.bench.settings.reward_key or "reward": 0}, any(turn.planted for turn in turns))


def _checkpoint(leg: int) -> str:
    return f"steps, leg {leg + 1}"
