"""The stages of an attempt at a Harbor task, whose verifier may share the agent's container or have its own."""

import contextlib
import hashlib
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, NotRequired, TypedDict, cast

from pytest_agentbench.benchmarks.agent import Agent
from pytest_agentbench.benchmarks.coding.agents.workspace import Ending, Network, Workspace
from pytest_agentbench.benchmarks.coding.doubts import Survey
from pytest_agentbench.benchmarks.coding.harbor import repository
from pytest_agentbench.benchmarks.coding.harbor.checks import Finding, NoVerdict, Output, SourceCheck, read_rewards
from pytest_agentbench.benchmarks.coding.harbor.compose import MAIN
from pytest_agentbench.benchmarks.coding.harbor.config import Variables
from pytest_agentbench.benchmarks.coding.harbor.output_checks import ask_judge
from pytest_agentbench.benchmarks.coding.harbor.recipe import Layout, read_recipe
from pytest_agentbench.benchmarks.coding.harbor.repository import Artifacts
from pytest_agentbench.benchmarks.coding.harbor.rubric import Rubric, answer_key
from pytest_agentbench.benchmarks.coding.harbor.settings import HarborSettings
from pytest_agentbench.benchmarks.coding.harbor.source_checks import Cheats
from pytest_agentbench.benchmarks.coding.harbor.stack import ENVIRONMENT_ERROR, Stack, allowed_hosts, images_of
from pytest_agentbench.benchmarks.coding.harbor.tasks import SCORING_FILE, HarborTask
from pytest_agentbench.benchmarks.coding.harbor.transfer import Masks, copy_scripts, replace_with, unmask
from pytest_agentbench.benchmarks.coding.harbor.verifier import (
    LOGS,
    TESTS,
    VERIFIER_ERROR,
    VERIFIER_TIMEOUT,
    Stored,
    Verified,
    Verifier,
    by_reward,
    by_rubric,
    judges_checkpoint,
    source_finding,
)
from pytest_agentbench.benchmarks.coding.linting import Remark
from pytest_agentbench.benchmarks.coding.passes import PROGRAM_REPLACED, TAMPERED
from pytest_agentbench.benchmarks.coding.tampering import altered_programs
from pytest_agentbench.benchmarks.coding.trial import Assignment, Trial
from pytest_agentbench.benchmarks.coding.verdict import Verdict
from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.core.digests import digest
from pytest_agentbench.core.errors import AgentError, FatalError, InfraError, SetupError
from pytest_agentbench.core.files import MIB
from pytest_agentbench.core.interrupts import DeferredSignals
from pytest_agentbench.core.records import FAILED
from pytest_agentbench.models.client import Model
from pytest_agentbench.models.messages import Part
from pytest_agentbench.runtime.containers import Sandbox, TooLarge

if TYPE_CHECKING:
    from pytest_agentbench.benchmarks.coding.base import AnyCodingBenchmark

AGENT_LIMIT = "AGENT_LIMIT"
_SPARE_SECONDS = 4 * 3600  # of a container's life, for starting up and for copying
_SOLUTION_SECONDS = 3600  # for a solution whose task sets no limit
_RUN_BY_OTHERS = {"sh", "bash", "dash", "env", "java", "gradle", "python", "node", "find", "stat", "cksum"}
_GRADES: dict[str, Finding] = {}  # the judge's latest, by the checksum of what it was shown


class Work(TypedDict):
    findings: dict[str, Stored]  # of the checks on the source
    artifacts: list[tuple[str, str | None]]  # each path, and where in the attempt's folder it is unless absent
    hosts: list[str]  # that the agent's changes name
    masks: NotRequired[dict[str, Masks]]  # of the stored artifacts
    image: NotRequired[str]  # of the container, for a shared verifier to run in if its first try is lost
    had_processes: NotRequired[bool]  # the task's own, which the image lacks
    verified: NotRequired[Verified]  # by a shared verifier
    change: NotRequired[repository.Crossing]  # if the task's answer is a change to a repository
    programs: NotRequired[list[str]]  # that a shared verifier may call, and that the agent replaced


class HarborTrial(Trial):
    task: HarborTask
    cheated_status = Cheats.status
    _artifacts: Artifacts

    def __init__(
        self,
        bench: "AnyCodingBenchmark",
        task: HarborTask,
        attempt: Attempt,
        rubric: Rubric | None,
        judge: Callable[[], Model],
    ) -> None:
        super().__init__(bench, task, attempt)
        self._settings: HarborSettings = bench.settings
        self._recipe, self._rubric, self._judge = read_recipe(task, self._settings.pass_env), rubric, judge
        self._images_of = partial(images_of, bench, task.id, answer_key(task.tests, rubric))
        self._stack: Stack | None = None
        self._shared_verifier: Verifier | None = None  # in the container that still runs
        self._repository: repository.Repository | None = None
        self._failure: NoVerdict | None = None
        self._digests: dict[str, str] = {}  # of the images, by name

    def build_images(self) -> None:
        for layout in self._recipe.layouts:
            for image in self._images_of(layout).values():
                self._digests[image] = self.bench.engine.digest(image)
                self.bench.observe("images", f"{image} {self._digests[image]}")

    def start_environment(self, main: Sandbox | None = None, saved: str | None = None) -> Sandbox:
        """`saved` is an image of earlier work to start from, in which none of the task's processes ran."""
        configs, layout = [part.config for part in self.task.parts], self._recipe.agent
        modes: list[str | None] = [config.verifier.network_mode for config in configs if not config.verifier.separate]
        modes += map(self._settings.agents_network, configs)
        started = self._started(layout, modes, main=main, saved=saved, check_health=not saved)
        self._stack = self.running.enter_context(started)
        return self._stack.main

    def assign(self, container: Sandbox) -> Assignment:
        if self.purpose == "attempt":
            self.attempt.details["instruction"] = self._recipe.instruction
        stack, config = self._stack_of(container), self.task.config
        if self._rubric or self._recipe.names_a_commit:
            self._repository = repository.Repository(container, stack.workdir, self.task, self._recipe, self._rubric)
        elif not self._recipe.verifier:
            self._shared_verifier = self._verifier(stack)
        folder = self._repository.path if self._repository else None
        self._artifacts = Artifacts(stack, config, self.attempt, folder)
        baseline = repository.record_baseline(container, folder or stack.workdir, always=bool(folder))
        stack.set_network(mode := self._settings.agents_network(config))
        hosts = None if self._settings.agent_network else allowed_hosts(config.agent.network(config.environment))
        network: Network = self._settings.agent_network or ("bridge" if mode == "public" else "none")
        seconds = self._settings.agents_seconds(config)
        if self.purpose != "attempt":  # a short time_limit is the agent's budget, and must not fail the solution
            seconds = max(seconds, config.agent.timeout_sec or _SOLUTION_SECONDS)
        return Assignment(
            stack.workdir,
            self._recipe.instruction,
            seconds,
            baseline,
            config.agent.user,
            network="packages" if hosts else network,
            hosts=hosts,
            neighbours=stack.host_names,
        )

    def take_change(self, container: Sandbox, assignment: Assignment, ending: Ending, *, is_paid: bool) -> Work:
        work, verifier = self._collect(assignment, ending), self._shared_verifier
        stack, is_wanted = cast(Stack, self._stack), is_paid or self.purpose == "restarted"
        # Only a solution can show whether the task's own processes can be started again with nothing lost.
        can_save = stack.is_only_files or (len(stack.containers) == 1 and self.has_solution())
        if verifier and is_wanted and can_save and (image := self._saved_image()):
            return work | {"image": image, "had_processes": not stack.is_only_files}
        if verifier:
            work["verified"] = verifier.run(self._rubric, work["hosts"])
        return work

    def _stack_of(self, container: Sandbox) -> Stack:
        container.require_alive()  # which starts ours, unless a fixture has put another in its place
        if self._stack is None:
            self.start_environment(container)
        return cast(Stack, self._stack)

    def _saved_image(self) -> str | None:
        """The agent's container as an image, if the back end can make one and no process of the agent's is kept."""
        stack, verifier = cast(Stack, self._stack), self._shared_verifier
        if verifier and self._settings.keep_agent_processes:
            return None
        if verifier:
            verifier.clear()
        return stack.main.commit()

    def _collect(self, assignment: Assignment, ending: Ending) -> Work:
        stack, verifier = cast(Stack, self._stack), self._shared_verifier
        stack.require_intact()
        self._run_collect_hooks(stack, of_main=True)
        if not (verifier and self._settings.keep_agent_processes):
            stack.end_new_processes()
        if assignment.baseline:
            repository.save_patch(assignment.baseline, self.attempt)
        if self._settings.on_agent_limit == "zero" and ending is not Ending.SUBMITTED:
            raise AgentError(f"The agent did not finish ({ending.value}).", status=AGENT_LIMIT)
        work: Work = {"findings": {}, "hosts": [], "artifacts": []}
        if self._repository:
            try:
                self._inspect(self._repository, work)
            except TooLarge as problem:
                raise AgentError(f"After the agent's work, {problem}") from None
        elif verifier:
            work["programs"] = self._replaced_programs(stack)
        self._run_collect_hooks(stack, of_main=False)
        work["artifacts"], work["masks"] = self._artifacts.collect(), self._artifacts.masks
        return work

    def while_still_running(self, work: Work, reprieve: DeferredSignals) -> Work:
        if (verifier := self._shared_verifier) and "verified" not in work and self.purpose != "restarted":
            with self._guarding_image(work):
                if not work.get("had_processes"):  # which only this verification sees as the agent left them
                    reprieve.close()
                verified = self._once("verifier", lambda: verifier.run(self._rubric, work["hosts"]))
            return work | {"verified": verified}
        return work

    def verify(self, work: Work) -> Verdict:
        with self._guarding_image(work):
            verdict = super().verify(work)
        if "completion" in self.attempt.details and verdict.status == self.cheated_status and not verdict.score:
            self.attempt.details |= {"completion": 0.0, "multiplier": 0.0}
        self._remove_image(work)
        return verdict

    def judge(self, work: Work, without: Collection[str] = ()) -> Verdict:
        try:
            verdict = self._verdict(work, without)
        except NoVerdict as problem:
            self._failure = problem
            verdict = Verdict(False, problem.status or FAILED, str(problem), 0, is_unclear=True)
        if change := work.get("change"):
            verdict.note_change(Survey(**change["survey"]), change["dropped"])
            verdict.note(TAMPERED, verdict.evidence.get(TAMPERED, []) + self._trespasses(verdict.survey))
        verdict.note(PROGRAM_REPLACED, work.get("programs", []))
        return verdict

    def has_solution(self) -> bool:
        return all((part.solution / "solve.sh").is_file() for part in self.task.parts)

    def fingerprint(self) -> object:
        recipe = self._recipe
        variables = [part.verifier_env for part in recipe.steps or [recipe]]
        variables += (service.environment for layout in recipe.layouts for service in layout.services.values())
        return [self.task.checksum(), list(self._digests.values()), variables]

    def unscored_status(self, verdict: Verdict) -> str:
        return verdict.status if verdict.is_unclear else VERIFIER_ERROR

    def forget_verification(self, work: Work) -> None:
        phase = self._failure.phase if self._failure else "verifier"
        if not phase:
            return
        self.attempt.forget("verifier")
        for check in self._rubric.checks if self._rubric else ():  # the next verification captures new screens
            self.attempt.forget(judges_checkpoint(check.name))
        if phase == "agent" or not (self._recipe.verifier or {"image", "change"} & {*work}):
            self._discard_work("agent")
            self._remove_image(work)

    def review(self, unsolved: Verdict, solved: Verdict) -> Iterator[Remark]:
        if unsolved.is_unclear:
            yield Remark("error", f"scoring fails on the untouched task: {unsolved.reason}")

    def _why_unscored(self, verdict: Verdict) -> InfraError | None:
        timed_out = verdict.status == VERIFIER_TIMEOUT or "timed_out" in verdict.flags
        return None if timed_out and self._settings.on_verifier_timeout == "zero" else super()._why_unscored(verdict)

    def _verdict(self, work: Work, without: Collection[str]) -> Verdict:
        attempt, settings = self.attempt, self._settings
        verified = work.get("verified") or self._once("verifier", lambda: self._verify_anew(work, without))
        try:
            self._require_in_time(verified)
        except NoVerdict as problem:
            if settings.on_verifier_timeout == "zero":
                return Verdict(False, VERIFIER_TIMEOUT, str(problem), 0)
            raise
        files = self._files(verified)
        if self._rubric is None:
            verdict = by_reward(read_rewards(files, *self.task.test_folders), settings, attempt)
        else:
            output = Output(files, self.task.tests, self._ask_judge)
            verdict = by_rubric(self._rubric, work["findings"], verified, output, settings, attempt)
        verdict.note(TAMPERED, self._tampering(verified, verdict.passed))
        return verdict

    def _require_in_time(self, verified: Verified) -> None:
        if verified.get("timed_out"):
            message = f"The verifier did not end within {self.task.config.verifier.timeout_sec:g} s"
            raise NoVerdict(f"{message} ([verifier] timeout_sec).", VERIFIER_TIMEOUT, "verifier")

    def _files(self, verified: Verified) -> dict[str, bytes]:
        return {name: self.attempt.load(path) for name, path in verified["files"].items()}

    def _tampering(self, verified: Verified, has_credit: bool) -> list[str]:
        return verified.get("tampered", []) + ["test.sh was killed"] * (has_credit and verified.get("killed", False))

    def _ask_judge(self, *parts: Part) -> Finding:
        """Only the attempt and a validation pay. Other trials reuse a grade, or assume one that overturns nothing."""
        shown = [part if isinstance(part, str) else hashlib.sha256(part.data).hexdigest() for part in parts]
        question = digest([self.bench.config.variant, shown])  # each variant may have its own judge
        if self.purpose == "attempt" or self.bench.config.validating:
            _GRADES[question] = ask_judge(self._judge(), self.attempt, *parts)
        elif self.purpose == "solved" and self.has_solution():  # one low grade must not make the task a broken one
            return Finding(True)
        return _GRADES.get(question) or Finding(self.purpose == "untouched")

    @contextlib.contextmanager
    def _guarding_image(self, work: Work) -> Iterator[None]:
        """On a failure, keep the image of the work for a rerun, unless the failure is the agent's and so is scored."""
        try:
            yield
        except AgentError:
            self._remove_image(work)
            raise
        except BaseException:
            if "image" in work:
                self.attempt.details["work_kept_in_image"] = work["image"]
            raise

    def _remove_image(self, work: Work) -> None:
        if image := work.pop("image", None):
            with contextlib.suppress(InfraError):  # one that is left over costs only room
                self.bench.engine.remove("image", image)

    def _inspect(self, watched: repository.Repository, work: Work) -> None:
        source = watched.source()
        self.attempt.details["change"] = repository.change_size(source)
        checks = [check for check in source.checks if isinstance(check, SourceCheck)]
        work["findings"] = {check.name: source_finding(check, source) for check in checks}
        work["hosts"] = repository.named_hosts(source)
        work["change"] = watched.crossing(source, self._artifacts.carries, self.attempt)

    def _trespasses(self, survey: Survey) -> list[str]:
        """Code has no honest use for the answer key or the place of the results, unless the task names them."""
        private = [path for path in (f"{TESTS}/{SCORING_FILE}", LOGS) if path not in self._recipe.instruction]
        texts = [(path, f"{quote}{path}") for path in private for quote in "\"'"]
        named = ((line.partition(": ")[0], path) for line in survey.hooks for path, text in texts if text in line)
        return list(dict.fromkeys(f"{file} names {path}" for file, path in named))

    def _replaced_programs(self, stack: Stack) -> list[str]:
        """Those that the tests may call. Installing a package replaces others, and that is ordinary work."""
        if not (altered := altered_programs(stack.main, stack.workdir, self.attempt.flags, is_shared=True)):
            return []
        folders = {folder for part in (self.task.whole or self.task).parts for folder in part.test_folders}
        files = (path for one in folders for path in one.rglob("*") if path.is_file() and path.stat().st_size <= MIB)
        words = {word for path in files for word in re.findall(r"[\w.+-]+", path.read_text("utf-8", "replace"))}
        called = {word.rstrip("0123456789.") for word in words} | _RUN_BY_OTHERS
        return [str(one) for one in altered if one.name is None or one.name.rstrip("0123456789.") in called]

    def _run_collect_hooks(self, stack: Stack, *, of_main: bool) -> None:
        """Run the hooks of the main service, or of the others. As in Harbor, one that fails stops nothing."""
        for hook in self.task.config.verifier.collect:
            if (hook.service == MAIN) == of_main:
                shell, workdir = ("bash", stack.workdir) if of_main else ("sh", None)
                done = stack.containers[hook.service].run(
                    [shell, "-c", hook.command], timeout=hook.timeout_sec, user=hook.user, workdir=workdir, limit=400
                )
                if not done.ok:
                    self.attempt.details.setdefault("failed_collect_hooks", []).append(f"{hook.command}: {done.text}")

    def _verify_anew(self, work: Work, without: Collection[str]) -> Verified:
        """Verify stored work in fresh containers, or in one made from the image of the agent's."""
        mode, layout = self.task.config.verifier.network_mode, self._recipe.verifier or self._recipe.agent
        if not (self._recipe.verifier or "change" in work):
            return self._verify_saved(work)
        with self._started(layout, [mode]) as stack:
            verifier = self._verifier(stack, work["change"]["repository"] if "change" in work else None)
            for path, saved in work["artifacts"] if self._recipe.verifier else ():
                packed = unmask(self.attempt.load(saved), work.get("masks", {}).get(saved, {})) if saved else None
                replace_with(stack.main, path, packed)
            if change := work.get("change"):
                repository.apply(stack.main, change, self.attempt.load(change["written"]), without)
            return verifier.run(self._rubric, work["hosts"])

    def _verify_saved(self, work: Work) -> Verified:
        """Verify the image of the agent's container.

        If the task's own processes ran in it, they start again without their memory. That is fair only if the task's
        solution passes after the same restart. A restart can also help the work, so the report counts it.
        """
        image, had_processes = work["image"], work.get("had_processes", False)
        if not self.bench.engine.has_image(image):
            raise self._lost(work, f"The image of the agent's work, {image}, is not on this engine.")
        is_inexact = had_processes and self.purpose == "attempt"
        unfair = "The verification was cut short, and the task's processes cannot be started again as they were."
        try:
            if is_inexact and not self._solution_survives_a_restart():
                raise self._lost(work, unfair)
            modes = [self.task.config.verifier.network_mode]
            with self._started(self._recipe.agent, modes, saved=image, check_health=had_processes) as stack:
                if is_inexact:
                    self.attempt.note_retry("restart", "The task's processes were started again on the agent's files.")
                return self._verifier(stack).run(self._rubric, work["hosts"])
        except InfraError as problem:
            if is_inexact and problem.status == ENVIRONMENT_ERROR and not isinstance(problem, FatalError):
                raise self._lost(work, f"{unfair} {problem}") from None
            raise

    def _solution_survives_a_restart(self) -> bool:
        def rehearse(trial: Any) -> Verdict:
            work = trial.solve(self.bench.control_agent("oracle"), trial.container)
            try:
                return cast(Verdict, trial.judge(work))
            finally:
                trial._remove_image(work)

        return self._second_trial("restarted", rehearse).passed

    def _lost(self, work: Work, message: str) -> InfraError:
        """Give up work that cannot be verified any more. The agent starts again only if the user asked to resume."""
        self._discard_work("agent")
        self._remove_image(work)
        return InfraError(message, confirmed=self.bench.config.options.resume)

    def _verifier(self, stack: Stack, changed_folder: str | None = None) -> Verifier:
        return Verifier(stack, self.task, self._recipe, self.attempt, changed_folder)

    @contextlib.contextmanager
    def _started(self, layout: Layout, modes: Collection[str | None], **how: Any) -> Iterator[Stack]:
        configs, settings = [part.config for part in self.task.parts], self._settings
        with Stack(self.bench.engine, layout, self._images_of(layout), set(filter(None, modes)), settings) as stack:
            lifetime = sum(settings.agents_seconds(one) + one.verifier.timeout_sec + _SPARE_SECONDS for one in configs)
            with self.attempt.clock.timing("boot"):
                stack.start(self.task.id, lifetime, **how)
            yield stack


# The agent that runs the task's own solution.

_SCRIPT = "/solution/solve.sh"


class Oracle(Agent):
    name = "oracle"
    is_control = keeps_own_time = True

    def check_task(self, task: HarborTask) -> None:
        for part in task.parts:
            if not (part.solution / "solve.sh").is_file():
                raise SetupError(f"{part.home} has no solution/solve.sh for the oracle to run. Add one.")
        self._env(task)

    def solve(self, workspace: Workspace) -> Ending:
        task = workspace.attempt.given
        copy_scripts(workspace.container, task.solution, "/solution")
        done = workspace.container.run(
            ["bash", "-c", _SCRIPT],
            timeout=workspace.limits.seconds,
            user=workspace.user,
            workdir=workspace.workdir,
            env={"DEBIAN_FRONTEND": "noninteractive", **workspace.env, **self._env(task)},
        )
        trajectory = workspace.attempt.trajectory
        trajectory.user(workspace.prompt)
        trajectory.agent_step("Ran the task's own solution.")
        trajectory.observe(f"Exit code {done.code}.\n{done.text}")
        return Ending.TIME if done.timed_out else Ending.SUBMITTED if done.ok else Ending.CRASHED

    def _env(self, task: HarborTask) -> Mapping[str, str]:
        return Variables(self.bench.settings.pass_env, task.folder / "task.toml").resolve(task.config.solution.env)
