"""An attempt at a task with [[steps]]: they follow each other in one environment, and each is verified as it ends."""

import contextlib
import json
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NotRequired, TypedDict, cast

from pytest_agentbench.benchmarks.agent import Agent, Solver
from pytest_agentbench.benchmarks.coding.agents.workspace import Ending
from pytest_agentbench.benchmarks.coding.harbor import transfer
from pytest_agentbench.benchmarks.coding.harbor.checks import NoVerdict, Rewards, read_rewards
from pytest_agentbench.benchmarks.coding.harbor.config import Step
from pytest_agentbench.benchmarks.coding.harbor.stack import ENVIRONMENT_ERROR, Stack
from pytest_agentbench.benchmarks.coding.harbor.stages import HarborTrial, Work
from pytest_agentbench.benchmarks.coding.harbor.verifier import VERIFIER_TIMEOUT, by_reward
from pytest_agentbench.benchmarks.coding.passes import PROGRAM_REPLACED, TAMPERED
from pytest_agentbench.benchmarks.coding.trial import Assignment, if_possible
from pytest_agentbench.benchmarks.coding.verdict import Verdict
from pytest_agentbench.core.errors import AgentError, FatalError, InfraError
from pytest_agentbench.core.interrupts import DeferredSignals
from pytest_agentbench.core.records import FAILED, Usage, to_json
from pytest_agentbench.core.text import one_line
from pytest_agentbench.runtime.containers import ContainerGone, EngineCut, Sandbox

SETUP_SECONDS = 3600


class Turn(TypedDict):
    """One step, as far as it has come."""

    work: NotRequired[Work]  # absent if its set-up failed
    ending: NotRequired[str]
    rewards: NotRequired[dict[str, float]]  # once it is verified; empty if it gave none
    planted: NotRequired[bool]
    failure: NotRequired[tuple[str, str]]  # why it gave none: a message and a status


class Progress(TypedDict):
    turns: list[Turn]
    images: list[str]  # of the work so far; the last holds that of the last step that was saved
    legs: int  # how many checkpoints lead here
    usage: dict[str, Any]  # so far, since the limits on calls and cost are for the whole attempt
    is_over: bool


class StepTrial(HarborTrial):
    """One step, in the environment of the whole task."""

    def enter(self, stack: Stack, earlier: str) -> None:
        self._stack, self._earlier = stack, earlier

    def set_up(self) -> None:
        """Raises `NoVerdict` if it fails, which may be the doing of the agent's earlier work."""
        stack, step, files = cast(Stack, self._stack), cast(Step, self.task.step), self.task.home / "workdir"
        stack.set_network(None)
        transfer.put_back(stack.main, {"/logs/agent": None, "/logs/artifacts": None})
        transfer.make_folders(stack.main, stack.workdir)
        if files.is_dir():
            transfer.copy_scripts(stack.main, files, stack.workdir)
        if not ((files / "setup.sh").is_file() or step.healthcheck):
            return
        try:
            with stack.adopting_processes(), stack.way_out() as env:
                options: dict[str, Any] = {"user": self.task.config.agent.user, "env": env}
                if (files / "setup.sh").is_file():
                    self._run_setup(stack, options)
                if step.healthcheck:
                    stack.await_check(step.healthcheck, **options)
        except (FatalError, EngineCut, ContainerGone):
            raise
        except InfraError as problem:
            raise NoVerdict(f"The step {step.name} could not be set up. {problem}", ENVIRONMENT_ERROR, None) from None

    def take_turn(self, agent: Solver, reprieve: DeferredSignals) -> Turn:
        self.attempt.given = self.task
        try:
            work = self._work(agent, cast(Stack, self._stack).main, reprieve)
        finally:
            self.attempt.given = self.task.whole
        return {"work": work, "ending": self.attempt.details["ending"]}

    def assign(self, container: Sandbox) -> Assignment:
        assignment = replace(super().assign(container), earlier=self._earlier)
        self._later_verifier = self._shared_verifier or self._verifier(cast(Stack, self._stack))
        return assignment

    def take_change(self, container: Sandbox, assignment: Assignment, ending: Ending, *, is_paid: bool) -> Work:
        work = self._collect(assignment, ending)
        self._later_verifier.clear()  # or a later step would take what the agent put in /tests for the image's own
        image = self._saved_image() if is_paid and cast(Stack, self._stack).is_only_files else None
        return work | {"image": image} if image else work

    def score(self, turn: Turn) -> None:
        """Verify the step, and leave nothing of its tests for the next one's agent."""
        stack, work = cast(Stack, self._stack), turn["work"]
        if self._recipe.verifier:
            work["verified"] = self._verify_anew(work, ())
        else:
            verifier = self._shared_verifier or self._verifier(stack)
            work["verified"] = verifier.run(None, [])
            if not self._settings.keep_agent_processes:
                stack.end_new_processes()
            verifier.clear()
        try:
            self._require_in_time(work["verified"])
            rewards = read_rewards(self._files(work["verified"]), *self.task.test_folders)
            turn["rewards"], turn["planted"] = rewards.values, rewards.planted
        except NoVerdict as problem:
            turn["rewards"], turn["failure"] = {}, (f"Step {self.task.home.name}: {problem}", str(problem.status))

    def _run_setup(self, stack: Stack, options: dict[str, Any]) -> None:
        command = ["bash", f"{stack.workdir.rstrip('/')}/setup.sh"]
        done = stack.main.run(command, timeout=SETUP_SECONDS, workdir=stack.workdir, **options)
        self.attempt.save("setup.txt", done.text)
        if not done.ok:
            raise InfraError(f"setup.sh ended with {done.code}: {one_line(done.text[-300:])}")


class StepsTrial(HarborTrial):
    """Works in legs. Each is stored, and ends where the work is saved as an image or the last step is verified."""

    _control_step: int | None = None  # set in a control: the number of the step that it tries, from 0

    def obtain_work(self, agent: Solver, container: Sandbox) -> Progress:
        self._steps = [StepTrial(self.bench, part, self.attempt, None, self._judge) for part in self.task.parts]
        self._progress: Progress = {"turns": [], "images": [], "legs": 0, "usage": {}, "is_over": False}
        self._is_current = True  # the environment, if it runs, is where `_progress` left it
        with self._keeping_images(), self.running:
            while not self._progress["is_over"]:
                self._has_worked, self._before_last_leg = False, self._progress["turns"]
                with contextlib.closing(DeferredSignals(self.bench.say)) as reprieve:
                    leg = partial(self._leg, agent, container, reprieve)
                    self._progress = self._once(_checkpoint(self._progress["legs"]), leg)
                self._is_current = self._has_worked
                if self._has_worked:
                    self._remove_images(self._progress["images"][-2:-1])
        return self._progress

    def verify(self, work: Any) -> Verdict:
        with self._keeping_images():
            verdict = super().verify(work)
        self._remove_images(work["images"])
        self.attempt.details.pop("work_kept_in_image", None)
        return verdict

    def judge(self, work: Any, without: Collection[str] = ()) -> Verdict:
        turns: list[Turn] = work["turns"]
        self.attempt.details["steps"] = {
            step.name: {key: value for key, value in turn.items() if key in ("ending", "rewards")}
            for step, turn in zip(self.task.config.steps, turns, strict=False)
        }
        try:
            verdict = by_reward(self._combined(turns), self._settings, self.attempt)
        except NoVerdict as problem:
            # The reward that was asked for may be that of a step that the agent did not reach.
            self._failure, is_unreached = problem, self._is_cut(turns) and self._settings.reward_key
            verdict = Verdict(False, problem.status or FAILED, str(problem), 0, is_unclear=not is_unreached)
        if failure := turns[-1].get("failure"):
            self._failure = NoVerdict(*failure, None)
            verdict.passed, (verdict.reason, verdict.status) = False, failure
            verdict.is_unclear = not (
                verdict.status == VERIFIER_TIMEOUT and self._settings.on_verifier_timeout == "zero"
            )
        elif self._is_cut(turns):
            verdict.passed, verdict.status = False, FAILED
            step = self.task.config.steps[len(turns) - 1]
            verdict.reason += f", and the step {step.name} missed its min_reward of {to_json(step.min_reward)}"
            verdict.reason += f" with {to_json(turns[-1]['rewards'])}"
        verdict.is_graded &= all(any(turn["rewards"].values()) for turn in turns)
        self._note_evidence(verdict, turns)
        return verdict

    def forget_verification(self, work: Any) -> None:
        """Only the last leg can be repeated by itself, because the later steps have built on the earlier ones."""
        earlier, last_leg = self._before_last_leg, _checkpoint(work["legs"] - 1)
        rewards = [value for turn in earlier for value in turn.get("rewards", {}).values()]
        if any(value < self._settings.pass_reward for value in rewards):  # the same fault may have caused that
            self._discard_legs()
        elif any("work" in turn for turn in work["turns"][len(earlier) :]):
            self._discard_work(last_leg)
        else:
            self.attempt.forget(last_leg)

    def _leg(self, agent: Solver, container: Sandbox, reprieve: DeferredSignals) -> Progress:
        progress: Progress = json.loads(to_json(self._progress))  # a leg that fails must leave no trace in it
        turns, self._has_worked = progress["turns"], True
        stack = self._stack_of(container) if not turns else self._stack_at(progress)
        while not progress["is_over"]:
            number = len(turns) - bool(turns and "rewards" not in turns[-1])
            step = self._steps[number]
            step.enter(stack, " ".join(recipe.instruction for recipe in self._recipe.steps[:number]))
            with self.attempt.saving_in(f"steps/{step.task.home.name}"):
                if number < len(turns):
                    step.score(turns[-1])
                else:
                    reprieve.close()
                    turns.append(self._turn(step, self._solver(agent, number), reprieve, is_first=not turns))
            progress["is_over"] = self._ends_with(turns)
            if "work" in turns[-1] and (image := turns[-1]["work"].pop("image", None)):
                progress["images"].append(image)
                break
        if self.purpose == "attempt":
            self.attempt.details["instruction"] = "\n\n".join(
                one.instruction for one in self._recipe.steps[: len(turns)]
            )
        progress["legs"], progress["usage"] = progress["legs"] + 1, json.loads(to_json(self.attempt.usage))
        return progress

    def _turn(self, step: StepTrial, agent: Solver, reprieve: DeferredSignals, *, is_first: bool) -> Turn:
        step.purpose = self.purpose
        try:
            step.set_up()
        except NoVerdict as problem:
            if is_first:  # no agent has been at work
                raise InfraError(str(problem), status=ENVIRONMENT_ERROR) from None
            return {"rewards": {}, "failure": (str(problem), ENVIRONMENT_ERROR)}
        return step.take_turn(agent, reprieve)

    def _stack_at(self, progress: Progress) -> Stack:
        """The environment as the last leg left it, which after a rerun or a resume is made from its image."""
        if not self._is_current:
            if not self.bench.engine.has_image(image := progress["images"][-1]):
                self._discard_legs()
                message = f"The image of the agent's earlier steps, {image}, is not on this engine."
                raise InfraError(message, confirmed=self.bench.config.options.resume)
            self.running.close()
            self.start_environment(saved=image)
            self.attempt.usage = Usage(**progress["usage"])
        return cast(Stack, self._stack)

    def _discard_legs(self) -> None:
        self._discard_work(*map(_checkpoint, reversed(range(self._progress["legs"]))))
        self._remove_images(self._progress["images"])
        self._progress["images"] = []

    def _ends_with(self, turns: list[Turn]) -> bool:
        if "rewards" not in (last := turns[-1]):
            return False
        if self._control_step is not None:
            return len(turns) > self._control_step
        steps = self.task.config.steps
        return "failure" in last or len(turns) == len(steps) or not steps[len(turns) - 1].allows_more(last["rewards"])

    def _is_cut(self, turns: list[Turn]) -> bool:
        return len(turns) < len(self.task.config.steps)

    def _combined(self, turns: list[Turn]) -> Rewards:
        """As in Harbor, a key that a step lacks counts as 0, and steps that did not run do not count."""
        counted = [
            turn["rewards"] for turn in turns[-1 if self.task.config.multi_step_reward_strategy == "final" else 0 :]
        ]
        means = {key: sum(one.get(key, 0) for one in counted) / len(counted) for each in counted for key in each}
        return Rewards(means or {self._settings.reward_key or "reward": 0}, any(one.get("planted") for one in turns))

    def _note_evidence(self, verdict: Verdict, turns: list[Turn]) -> None:
        works = [(turn["work"], any(turn["rewards"].values())) for turn in turns if "work" in turn]
        tampered = [text for work, earned in works for text in self._tampering(work["verified"], earned)]
        verdict.note(TAMPERED, list(dict.fromkeys(tampered)))
        verdict.note(PROGRAM_REPLACED, sorted({text for work, _ in works for text in work.get("programs", ())}))

    def _solver(self, agent: Solver, number: int) -> Solver:
        """A control comes to its step by the task's own solutions, since that step may need the earlier ones done."""
        is_earlier = self._control_step is not None and number < self._control_step
        return self.bench.control_agent("oracle") if is_earlier and self._steps[number].has_solution() else agent

    def _control_works(self) -> bool:
        """Try the step that failed, with no work of the agent's in that or any before it."""
        noop: Agent = self.bench.control_agent("noop")

        def rehearse(trial: Any) -> Verdict:
            trial._control_step = len(self._progress["turns"]) - 1
            last = trial.solve(noop, trial.container)["turns"][-1]
            if "failure" in last:
                raise InfraError(last["failure"][0])
            if "failure" not in self._progress["turns"][-1]:  # so the reward that counts was not among its rewards
                Rewards(last["rewards"]).main(self._settings.reward_key)
            return Verdict()

        verdict = if_possible(lambda: self._second_trial("control", rehearse))
        return bool(verdict and verdict.built)

    @contextlib.contextmanager
    def _keeping_images(self) -> Iterator[None]:
        """On a failure, keep the work for a rerun, unless the failure is the agent's and so is scored."""
        try:
            yield
        except AgentError:
            self._remove_images(self._progress["images"])
            raise
        except BaseException:
            if self._progress["images"]:
                self.attempt.details["work_kept_in_image"] = self._progress["images"][-1]
            raise

    def _remove_images(self, images: list[str]) -> None:
        for image in reversed(images):
            with contextlib.suppress(InfraError):  # it is in use, and is removed at the end
                self.bench.engine.remove("image", image)


def _checkpoint(leg: int) -> str:
    return f"steps, leg {leg + 1}"
