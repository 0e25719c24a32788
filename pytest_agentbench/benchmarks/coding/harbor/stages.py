"""The stages of an attempt at a Harbor task, whose verifier may share the agent's container or have its own."""

import contextlib
import hashlib
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from pytest_agentbench.benchmarks.agent import Agent, Solver
from pytest_agentbench.benchmarks.coding.agents.workspace import Ending, Network, Workspace
from pytest_agentbench.benchmarks.coding.audit import holds_other_commits
from pytest_agentbench.benchmarks.coding.doubts import Survey
from pytest_agentbench.benchmarks.coding.harbor import repository, transfer, verifier
from pytest_agentbench.benchmarks.coding.harbor.checks import Finding, NoVerdict, Output, SourceCheck, read_rewards
from pytest_agentbench.benchmarks.coding.harbor.compose import MAIN
from pytest_agentbench.benchmarks.coding.harbor.config import Variables
from pytest_agentbench.benchmarks.coding.harbor.output_checks import grade_screen
from pytest_agentbench.benchmarks.coding.harbor.recipe import Layout, read_recipe
from pytest_agentbench.benchmarks.coding.harbor.rubric import Rubric, answer_key
from pytest_agentbench.benchmarks.coding.harbor.source_checks import Cheats
from pytest_agentbench.benchmarks.coding.harbor.stack import ENVIRONMENT_ERROR, Stack, allowed_hosts, images_of
from pytest_agentbench.benchmarks.coding.harbor.tasks import SCORING_FILE, HarborTask
from pytest_agentbench.benchmarks.coding.harbor.verifier import LOGS, TESTS, VERIFIER_TIMEOUT, Verified, Verifier
from pytest_agentbench.benchmarks.coding.linting import Remark
from pytest_agentbench.benchmarks.coding.stages import Assignment, Stages, Turn
from pytest_agentbench.benchmarks.coding.tampering import altered_programs
from pytest_agentbench.benchmarks.coding.verdict import PROGRAM_REPLACED, TAMPERED, Scope, Stage, Verdict
from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.core.digests import digest
from pytest_agentbench.core.errors import AgentError, FatalError, InfraError, SetupError
from pytest_agentbench.core.files import MIB
from pytest_agentbench.core.interrupts import DeferredSignals
from pytest_agentbench.models.messages import Part
from pytest_agentbench.runtime.containers import Sandbox, TooLarge

if TYPE_CHECKING:
    from pytest_agentbench.benchmarks.coding.base import AnyCodingBenchmark

AGENT_LIMIT = "AGENT_LIMIT"
_SPARE_SECONDS = 4 * 3600  # of a container's life, for starting up and for copying
_SOLUTION_SECONDS = 3600  # for a solution whose task sets no limit
_RUN_BY_OTHERS = {"sh", "bash", "dash", "env", "java", "gradle", "python", "node", "find", "stat", "cksum"}


@dataclass(frozen=True)
class Work:
    """What is stored of the agent's work. Its files are named by their paths in the attempt's folder."""

    findings: dict[str, verifier.Stored] = field(default_factory=dict)  # of the checks on the source
    artifacts: Sequence[tuple[str, str | None]] = ()  # each path, and its file unless it is absent
    hosts: Sequence[str] = ()  # that the agent's changes name
    masks: Mapping[str, Any] = field(default_factory=dict)  # of the stored artifacts
    image: str | None = None  # of the container, for a shared verifier to run in if its first try is lost
    had_processes: bool = False  # the task's own, which the image lacks
    verified: Verified | None = None  # by a shared verifier
    change: repository.Crossing | None = None  # if the task's answer is a change to a repository
    programs: Sequence[str] = ()  # that a shared verifier may call, and that the agent replaced
    diff: str | None = None  # the file that shows the change
    patch: str = ""  # itself, for a task that Android Bench's verifier scores


@dataclass(frozen=True, kw_only=True)
class HarborAssignment(Assignment):
    """The agent's assignment, plus the objects that recorded the environment before the agent started."""

    artifacts: repository.Artifacts
    watched: repository.Repository | None
    shared_verifier: Verifier | None


class HarborStages(Stages[Any]):
    task: HarborTask
    cheated_status = Cheats.status

    def __init__(
        self,
        bench: "AnyCodingBenchmark",
        task: HarborTask,
        attempt: Attempt,
        purpose: str,
        rubric: Rubric | None = None,
    ) -> None:
        super().__init__(bench, task, attempt, purpose)
        self.recipe, self.rubric = read_recipe(task, bench.settings.pass_env), rubric
        self.stack: Stack = cast(Stack, None)  # the agent's, once it has started
        self._images_of = partial(images_of, bench, task.id, answer_key(task.tests, rubric))
        self._grades: dict[str, Finding] = {}  # the judge's, by the checksum of what it was shown

    def build_images(self) -> object:
        recipe, digests = self.recipe, {}
        for image in (image for layout in recipe.layouts for image in self._images_of(layout).values()):
            digests[image] = self.bench.engine.digest(image)
            self.bench.observe("images", f"{image} {digests[image]}")
        variables = [part.verifier_env for part in recipe.steps or [recipe]]
        variables += (service.environment for layout in recipe.layouts for service in layout.services.values())
        return [self.task.checksum(), list(digests.values()), variables]

    def start_environment(self, main: Sandbox | None = None, saved: str | None = None) -> Sandbox:
        """Start the agent's environment, and return its main container.

        `saved` is an image of earlier work to start from, in which none of the task's processes ran.
        """
        configs, layout = [part.config for part in self.task.parts], self.recipe.agent
        modes: list[str | None] = [config.verifier.network_mode for config in configs if not config.verifier.separate]
        modes += map(self.bench.settings.agents_network, configs)
        started = self.started(layout, modes, "agent", main=main, saved=saved, check_health=not saved)
        self.stack = self.running.enter_context(started)
        return self.stack.main

    def enter(self, container: Sandbox) -> None:
        container.require_alive()  # which starts ours, unless a fixture has put another in its place
        if self.stack is None:
            self.start_environment(container)

    @contextlib.contextmanager
    def started(self, layout: Layout, modes: Collection[str | None], role: str | None, **how: Any) -> Iterator[Stack]:
        configs, settings = [part.config for part in self.task.parts], self.bench.settings
        with Stack(self.bench.engine, layout, self._images_of(layout), set(filter(None, modes)), settings) as stack:
            lifetime = sum(settings.agents_seconds(one) + one.verifier.timeout_sec + _SPARE_SECONDS for one in configs)
            with self.attempt.clock.timing("boot"):
                stack.start(self.task.id, lifetime, partial(self.start, role=role), **how)
            yield stack

    # The agent's stages

    def work(self, agent: Solver, container: Sandbox) -> Any:
        shared: Verifier | None = None  # in the container that still runs

        def agents_stages() -> Work:
            nonlocal shared
            assignment = self.prepare(container)
            shared, turn = assignment.shared_verifier, self.act(agent, assignment, reprieve)
            return self._saved_or_verified(self.capture(assignment, turn), turn, shared)

        with self.running, contextlib.closing(DeferredSignals(self.bench.say)) as reprieve:
            work = self.stored(Stage.AGENT, Work, agents_stages)
            self.saved_images = [work.image] if work.image else []
            if not shared or work.verified or self.scope.purpose == "restarted":
                return work
            if not work.had_processes:  # which only this verification sees as the agent left them
                reprieve.close()
            verify = partial(shared.run, self.rubric, work.hosts)
            return replace(work, verified=self.stored(Stage.VERIFIER, Verified, verify))

    def work_again(self) -> Work | None:
        """Return the stored work for verifying again, or None if it cannot be verified without the agent's containers.

        A change to a repository is applied and inspected again in a new environment, since the checks on the source may
        have been fixed.
        """
        work, config = self.stored(Stage.AGENT, Work, Work), self.task.config
        if not work.change:
            return work if self.recipe.verifier and work.artifacts else None
        if config.verifier.collect or any(artifact.service != MAIN for artifact in config.artifacts):
            return None
        own = [(path, file) for path, file in work.artifacts if not (file or "").endswith(repository.BASE_SUFFIX)]
        with self.running:
            assignment = self.prepare(self.container)
            self._put_in(self.stack.main, replace(work, artifacts=own), Scope())
            return self.capture(assignment, Turn(Ending.SUBMITTED, is_paid=False))

    def prepare(self, container: Sandbox) -> HarborAssignment:
        self.enter(container)
        stack, config, given = self.stack, self.task.config, self.bench.settings
        is_a_change = self.rubric or self.recipe.names_a_commit
        watched = repository.Repository(stack, self.task, self.recipe, self.rubric) if is_a_change else None
        folder, seconds = watched.path if watched else None, given.agents_seconds(config)
        if self.scope.is_attempt:
            self.attempt.details["instruction"] = self.recipe.instruction
        else:  # a short time_limit is the agent's budget, and must not fail the solution
            seconds = max(seconds, config.agent.timeout_sec or _SOLUTION_SECONDS)
        stack.set_network(mode := given.agents_network(config))
        hosts = None if given.agent_network else allowed_hosts(config.agent.network(config.environment))
        network: Network = given.agent_network or ("bridge" if mode == "public" else "none")
        return HarborAssignment(
            container,
            stack.workdir,
            self.recipe.instruction,
            seconds,
            shared_verifier=None if watched or self.recipe.verifier else self.new_verifier(stack),
            artifacts=repository.Artifacts(stack, config, self.attempt, folder),
            baseline=repository.record_baseline(container, folder or stack.workdir, always=bool(folder)),
            user=config.agent.user,
            network="packages" if hosts else network,
            hosts=hosts,
            neighbours=stack.host_names,
            has_other_commits=self.scope.is_attempt and holds_other_commits(container),
            watched=watched,
        )

    def capture(self, assignment: HarborAssignment, turn: Turn) -> Work:
        """End what the agent left running, and store its work."""
        given, is_shared = self.bench.settings, bool(assignment.shared_verifier)
        self.stack.require_intact()
        self._run_collect_hooks(of_main=True)
        if not (is_shared and given.keep_agent_processes):
            self.stack.end_new_processes()
        work = Work(diff=repository.save_patch(assignment.baseline, self.attempt) if assignment.baseline else None)
        if given.on_agent_limit == "zero" and turn.ending is not Ending.SUBMITTED:
            raise AgentError(f"The agent did not finish ({turn.ending.value}).", status=AGENT_LIMIT)
        if assignment.watched:
            work = self._inspect(assignment.watched, assignment.artifacts)
        elif is_shared:
            work = replace(work, programs=self._replaced_programs())
        self._run_collect_hooks(of_main=False)
        return replace(work, artifacts=assignment.artifacts.collect(), masks=assignment.artifacts.masks)

    def save_image(self, shared: Verifier | None) -> str | None:
        """Save the agent's container as an image, and return the image's name.

        Returns None if the back end cannot make one, or if the agent's processes are kept for a shared verifier.
        """
        if shared and self.bench.settings.keep_agent_processes:
            return None
        if shared:
            shared.clear()
        return self.stack.main.commit()

    def _saved_or_verified(self, work: Work, turn: Turn, shared: Verifier | None) -> Work:
        """For a shared verifier, add an image of the container to `work`, or else verify now and add the result.

        A shared verifier's input is the container itself, so without an image only the verification can be stored.
        """
        stack, is_wanted = self.stack, turn.is_paid or self.scope.purpose == "restarted"
        # Only a solution can show whether the task's own processes can be started again with nothing lost.
        can_save = stack.is_only_files or (len(stack.containers) == 1 and self.task.has_solution)
        if shared and is_wanted and can_save and (image := self.save_image(shared)):
            return replace(work, image=image, had_processes=not stack.is_only_files)
        return replace(work, verified=shared.run(self.rubric, work.hosts)) if shared else work

    def _inspect(self, watched: repository.Repository, artifacts: repository.Artifacts) -> Work:
        try:
            source = watched.source()
            crossing, diff = watched.crossing(source, artifacts.carries, self.attempt)
        except TooLarge as problem:
            raise AgentError(f"After the agent's work, {problem}") from None
        self.attempt.details["change"] = repository.change_size(source)
        checks = [check for check in source.checks if isinstance(check, SourceCheck)]
        findings = {check.name: verifier.source_finding(check, source) for check in checks}
        return Work(findings, hosts=repository.named_hosts(source), change=crossing, diff=diff)

    def _replaced_programs(self) -> list[str]:
        """List the programs that the agent replaced and that the tests may call.

        Others are ignored: installing a package replaces programs, and that is ordinary work.
        """
        if not (altered := altered_programs(self.stack.main, self.stack.workdir, self.attempt.flags, is_shared=True)):
            return []
        folders = {folder for part in (self.task.whole or self.task).parts for folder in part.test_folders}
        files = (path for one in folders for path in one.rglob("*") if path.is_file() and path.stat().st_size <= MIB)
        words = {word for path in files for word in re.findall(r"[\w.+-]+", path.read_text("utf-8", "replace"))}
        called = {word.rstrip("0123456789.") for word in words} | _RUN_BY_OTHERS
        return [str(one) for one in altered if one.name is None or one.name.rstrip("0123456789.") in called]

    def _run_collect_hooks(self, *, of_main: bool) -> None:
        """Run the hooks of the main service, or of the others. As in Harbor, one that fails stops nothing."""
        for hook in self.task.config.verifier.collect:
            if (hook.service == MAIN) == of_main:
                shell, workdir = ("bash", self.stack.workdir) if of_main else ("sh", None)
                done = self.stack.containers[hook.service].run(
                    [shell, "-c", hook.command], timeout=hook.timeout_sec, user=hook.user, workdir=workdir, limit=400
                )
                if not done.ok:
                    self.attempt.details.setdefault("failed_collect_hooks", []).append(f"{hook.command}: {done.text}")

    # Verification

    def verify(self, work: Any, scope: Scope) -> Verdict:
        try:
            verdict = self._verdict(work, scope)
        except NoVerdict as problem:
            verdict = problem.verdict(is_unclear=not self.is_excused(problem.status))
        if change := work.change:
            tampered = verdict.evidence.get(TAMPERED, []) + self._trespasses(change.survey)
            verdict = verdict.with_change(change.survey, change.dropped).noting(TAMPERED, tampered)
        return verdict.noting(PROGRAM_REPLACED, work.programs)

    def patch_of(self, work: Any) -> str | None:
        return self.attempt.load(work.diff).decode(errors="replace") if work.diff else None

    def unscored_status(self, verdict: Verdict) -> str:
        return verdict.status if verdict.is_unclear else verifier.VERIFIER_ERROR

    def remarks(self, unsolved: Verdict, solved: Verdict) -> Iterator[Remark]:
        if unsolved.is_unclear:
            yield Remark("error", f"scoring fails on the untouched task: {unsolved.reason}")

    def always_stands(self, verdict: Verdict) -> bool:
        return self.is_excused(VERIFIER_TIMEOUT if "timed_out" in verdict.flags else verdict.status)

    def is_excused(self, status: str | None) -> bool:
        """Whether `status` is a verifier timeout that the user chose to score as 0, rather than blame the verifier."""
        return status == VERIFIER_TIMEOUT and self.bench.settings.on_verifier_timeout == "zero"

    def forget_verification(self, work: Any, verdict: Verdict) -> None:
        if not verdict.failed_in:
            return
        self.attempt.forget(Stage.VERIFIER.value)
        for check in self.rubric.checks if self.rubric else ():  # the next verification captures new screens
            self.attempt.forget(verifier.judges_checkpoint(check.name))
        if verdict.failed_in is Stage.AGENT or not (self.recipe.verifier or work.image or work.change):
            self.discard_work(Stage.AGENT)
            self.remove_images()

    def new_verifier(self, stack: Stack, changed_folder: str | None = None) -> Verifier:
        return Verifier(stack, self.task, self.recipe, self.attempt, changed_folder)

    def files_of(self, verified: Verified) -> dict[str, bytes]:
        """What the verifier left in /logs/verifier."""
        if verified.timed_out:
            message = f"The verifier did not end within {self.task.config.verifier.timeout_sec:g} s"
            raise NoVerdict(f"{message} ([verifier] timeout_sec).", VERIFIER_TIMEOUT, Stage.VERIFIER)
        return {name: self.attempt.load(path) for name, path in verified.files.items()}

    def verify_anew(self, work: Work, scope: Scope) -> Verified:
        """Verify stored work in fresh containers, or in one made from the image of the agent's."""
        if not (self.recipe.verifier or work.change):
            return self._verify_saved(work)
        layout, modes = self.recipe.verifier or self.recipe.agent, [self.task.config.verifier.network_mode]
        with self.started(layout, modes, "verifier" if scope.is_attempt else None) as stack:
            fresh = self.new_verifier(stack, work.change.repository if work.change else None)
            self._put_in(stack.main, work, scope)
            return fresh.run(self.rubric, work.hosts)

    def _put_in(self, container: Sandbox, work: Work, scope: Scope) -> None:
        for path, file in work.artifacts if self.recipe.verifier else ():
            packed = transfer.unmask(self.attempt.load(file), work.masks.get(file, {})) if file else None
            transfer.replace_with(container, path, packed)
        if work.change:
            repository.apply(container, work.change, self.attempt.load(work.change.written), scope.without)

    def _verdict(self, work: Work, scope: Scope) -> Verdict:
        anew, given = partial(self.verify_anew, work, scope), self.bench.settings
        verified = work.verified or (self.stored(Stage.VERIFIER, Verified, anew) if scope.is_attempt else anew())
        output = Output(self.files_of(verified), self.task.tests, partial(self._grade, scope))
        if self.rubric:
            verdict = verifier.by_rubric(self.rubric, work.findings, verified, output, given, self.attempt, scope)
        else:
            verdict = verifier.by_reward(read_rewards(output.files, *self.task.test_folders), given)
        return verdict.noting(TAMPERED, verified.tampering(has_credit=verdict.passed))

    def _grade(self, scope: Scope, *parts: Part) -> Finding:
        """Grade a screen, calling the judge model only for the attempt itself or during a validation.

        Other verifications avoid that cost: they reuse a grade, or assume one that cannot overturn the result.
        """
        shown = digest([part if isinstance(part, str) else hashlib.sha256(part.data).hexdigest() for part in parts])
        if scope.is_attempt or self.bench.config.validating:
            self._grades[shown] = grade_screen(self.bench.judge, self.attempt, *parts)
        elif scope.purpose == "solved" and self.task.has_solution:  # one low grade must not make the task a broken one
            return Finding(True)
        return self._grades.get(shown) or Finding(scope.purpose == "untouched")

    def _trespasses(self, survey: Survey) -> list[str]:
        """Report code in the agent's change that names the scoring file or the verifier's results folder.

        Code has no honest use for either path, unless the task's instruction names it.
        """
        private = [path for path in (f"{TESTS}/{SCORING_FILE}", LOGS) if path not in self.recipe.instruction]
        texts = [(path, f"{quote}{path}") for path in private for quote in "\"'"]
        named = ((line.partition(": ")[0], path) for line in survey.hooks for path, text in texts if text in line)
        return list(dict.fromkeys(f"{file} names {path}" for file, path in named))

    def _verify_saved(self, work: Work) -> Verified:
        """Verify the image of the agent's container.

        If the task's own processes ran in it, they start again without their memory. That is fair only if the task's
        solution passes after the same restart. A restart can also help the work, so the report counts it.
        """
        if not (work.image and self.bench.engine.has_image(work.image)):
            raise self._lost(f"The image of the agent's work, {work.image}, is not on this engine.")
        is_inexact, modes = work.had_processes and self.scope.is_attempt, [self.task.config.verifier.network_mode]
        unfair = "The verification was cut short, and the task's processes cannot be started again as they were."
        try:
            if is_inexact and not self.verify_reference("restarted", "oracle").passed:
                raise self._lost(unfair)
            with self.started(
                self.recipe.agent, modes, None, saved=work.image, check_health=work.had_processes
            ) as stack:
                if is_inexact:
                    self.attempt.note_retry("restart", "The task's processes were started again on the agent's files.")
                return self.new_verifier(stack).run(self.rubric, work.hosts)
        except InfraError as problem:
            if is_inexact and problem.status == ENVIRONMENT_ERROR and not isinstance(problem, FatalError):
                raise self._lost(f"{unfair} {problem}") from None
            raise

    def _lost(self, message: str) -> InfraError:
        """Discard work that can no longer be verified, and return the error to raise.

        The agent starts again only if the user asked to resume.
        """
        self.discard_work(Stage.AGENT)
        self.remove_images()
        return InfraError(message, confirmed=self.bench.config.options.resume)


class Oracle(Agent):
    """Runs the task's own solution."""

    name = "oracle"
    is_control = keeps_own_time = True

    def check_task(self, task: HarborTask) -> None:
        for part in task.parts:
            if not (part.solution / "solve.sh").is_file():
                raise SetupError(f"{part.home} has no solution/solve.sh for the oracle to run. Add one.")
        self._env(task)

    def solve(self, workspace: Workspace) -> Ending:
        task = workspace.attempt.given
        transfer.copy_scripts(workspace.container, task.solution, "/solution")
        done = workspace.container.run(
            ["bash", "-c", "/solution/solve.sh"],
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
