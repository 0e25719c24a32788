"""One attempt at a task. Each phase that has ended is kept, so that a later failure does not repeat it."""

import contextlib
import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, NotRequired, TypedDict

from pytest_agentbench.attempt import Attempt
from pytest_agentbench.benchmarks.coding.agents import Ending
from pytest_agentbench.benchmarks.coding.harbor.checks.base import SourceCheck
from pytest_agentbench.benchmarks.coding.harbor.running import repository
from pytest_agentbench.benchmarks.coding.harbor.running.stack import Stack
from pytest_agentbench.benchmarks.coding.harbor.running.transfer import pack, replace_with
from pytest_agentbench.benchmarks.coding.harbor.running.verifier import Verified, Verifier
from pytest_agentbench.benchmarks.coding.harbor.scoring.verdicts import Verdict, by_reward, by_rubric, finding_of
from pytest_agentbench.benchmarks.coding.harbor.tasks.compose import MAIN
from pytest_agentbench.benchmarks.coding.harbor.tasks.config import Artifact
from pytest_agentbench.benchmarks.coding.harbor.tasks.folders import HarborTask
from pytest_agentbench.benchmarks.coding.harbor.tasks.recipe import Layout
from pytest_agentbench.errors import AgentError, InfraError
from pytest_agentbench.runtime.containers import TooLarge

if TYPE_CHECKING:
    from pytest_agentbench.benchmarks.coding.harbor.benchmark import Harbor

AGENT_LIMIT = "AGENT_LIMIT"
_SPARE_SECONDS = 4 * 3600  # of a container's life, for starting up and for copying


class Work(TypedDict):
    findings: dict[str, dict[str, Any]]  # of the checks on the source
    artifacts: list[tuple[str, str | None]]  # each path, and where in the attempt's folder it is unless absent
    hosts: list[str]  # that the agent's changes name
    verified: NotRequired[Verified]  # by a shared verifier


class Trial:
    """Making one builds the task's images. With `unsolved`, no agent runs."""

    def __init__(self, bench: "Harbor", task: HarborTask, attempt: Attempt, *, unsolved: bool = False) -> None:
        self._bench, self._task, self._attempt, self._unsolved = bench, task, attempt, unsolved
        self._recipe, self._rubric = bench.recipe(task), bench.rubric(task)
        self._images = bench.images_of(task, self._recipe.agent)
        self._verifier_images = self._recipe.verifier and bench.images_of(task, self._recipe.verifier)

    def solve(self) -> Work:
        """A shared verifier needs the agent's container, so it runs here too."""
        return self._attempt.once("agent", self._solve)

    def verify(self, work: Work) -> Verdict:
        attempt, bench = self._attempt, self._bench
        verified = work.get("verified") or attempt.once("verifier", lambda: self._verify_apart(work))
        files = {name: attempt.load(path) for name, path in verified["files"].items()}
        if self._rubric is None:
            return by_reward(files, self._task, bench.settings, attempt)
        return by_rubric(self._rubric, work["findings"], verified, files, self._task, bench, attempt)

    def _solve(self) -> Work:
        config, is_shared = self._task.config, self._recipe.verifier is None
        modes = [self._bench.settings.agents_network(config), config.verifier.network_mode if is_shared else None]
        with self._started(self._recipe.agent, self._images, modes) as stack:
            verifier = self._verifier(stack) if is_shared else None
            watched = self._rubric and repository.Repository(stack.main, stack.workdir, self._rubric)
            baseline = repository.record_baseline(
                stack.main, watched.path if watched else stack.workdir, always=bool(watched)
            )
            ending = self._run_agent(stack)
            with _without_a_second_try():
                self._run_collect_hooks(stack, of_main=True)
                if not (is_shared and self._bench.settings.keep_agent_processes):
                    stack.end_new_processes()
                if baseline:
                    repository.save_patch(baseline, self._attempt)
                self._apply_limit_rule(ending)
                findings, hosts = self._inspect(watched) if watched else ({}, [])
                work: Work = {"findings": findings, "hosts": hosts, "artifacts": self._collect(stack, not is_shared)}
                if verifier:
                    work["verified"] = verifier.run(self._rubric, hosts)
                return work

    def _run_agent(self, stack: Stack) -> Ending:
        config, settings = self._task.config, self._bench.settings
        stack.set_network(settings.agents_network(config))
        if self._unsolved:
            return Ending.SUBMITTED
        instruction, seconds = self._recipe.instruction, settings.agents_seconds(config)
        workspace = self._bench.workspace(
            self._attempt, stack.main, stack.workdir, instruction, seconds=seconds, user=config.agent.user
        )
        return self._bench.run_agent(self._task, workspace)

    def _apply_limit_rule(self, ending: Ending) -> None:
        if self._bench.settings.on_agent_limit == "zero" and ending is not Ending.SUBMITTED:
            raise AgentError(f"The agent did not finish ({ending.value}).", status=AGENT_LIMIT)

    def _inspect(self, watched: repository.Repository) -> tuple[dict[str, dict[str, Any]], list[str]]:
        source = watched.source(self._task, self._recipe.instruction)
        self._attempt.details["change"] = repository.change_size(source)
        if hooks := repository.forgery_hints(source):
            self._attempt.flags.add("test_hooks")
            self._attempt.details["test_hooks"] = hooks
        checks = [check for check in source.checks if isinstance(check, SourceCheck)]
        findings = {check.name: asdict(finding_of(check, source)) for check in checks}
        watched.restore()
        return findings, repository.named_hosts(source)

    def _run_collect_hooks(self, stack: Stack, *, of_main: bool) -> None:
        """As in Harbor, one that fails does not stop the attempt."""
        for hook in self._task.config.verifier.collect:
            if (hook.service == MAIN) == of_main:
                shell, workdir = ("bash", stack.workdir) if of_main else ("sh", None)
                done = stack.containers[hook.service].run(
                    [shell, "-c", hook.command], timeout=hook.timeout_sec, user=hook.user, workdir=workdir, limit=400
                )
                if not done.ok:
                    self._attempt.details.setdefault("failed_collect_hooks", []).append(f"{hook.command}: {done.text}")

    def _collect(self, stack: Stack, needed: bool) -> list[tuple[str, str | None]]:
        self._run_collect_hooks(stack, of_main=False)
        artifacts = list(self._task.config.artifacts)
        if needed or stack.main.run('test "$(ls -A /logs/artifacts)"', timeout=60, workdir="/").ok:
            artifacts.insert(0, Artifact(source="/logs/artifacts"))
        located = [(posixpath.normpath(posixpath.join(stack.workdir, item.source)), item) for item in artifacts]
        # Each replaces what came before it: the agent's come before other services' evidence, and outer ones first.
        located.sort(key=lambda pair: (pair[1].service != MAIN, pair[0].count("/")))
        saved: list[tuple[str, str | None]] = []
        for number, (path, artifact) in enumerate(located, 1):
            try:
                packed = pack(stack.containers[artifact.service], path, artifact.exclude)
            except TooLarge as problem:
                if needed:
                    raise InfraError(f"{problem} Add `exclude` to the artifact in task.toml.") from None
                packed = None
                self._attempt.details.setdefault("artifacts_not_kept", []).append(str(problem))
            name = (artifact.destination or path).strip("/").replace("/", "-")
            saved.append((path, self._attempt.save(f"collected/{number}-{name}.tar.gz", packed) if packed else None))
        return saved

    def _verify_apart(self, work: Work) -> Verified:
        assert self._recipe.verifier and self._verifier_images
        with self._started(
            self._recipe.verifier, self._verifier_images, [self._task.config.verifier.network_mode]
        ) as stack:
            verifier = self._verifier(stack)
            for path, saved in work["artifacts"]:
                replace_with(stack.main, path, self._attempt.load(saved) if saved else None)
            return verifier.run(self._rubric, work["hosts"])

    def _verifier(self, stack: Stack) -> Verifier:
        timeout_is_zero = self._bench.settings.on_verifier_timeout == "zero"
        return Verifier(stack, self._task, self._recipe, self._attempt, timeout_is_zero)

    @contextlib.contextmanager
    def _started(self, layout: Layout, images: Mapping[str, str], modes: list[str | None]) -> Iterator[Stack]:
        config, settings = self._task.config, self._bench.settings
        with Stack(self._bench.engine, layout, images, set(filter(None, modes)), settings) as stack:
            stack.start(self._task.id, settings.agents_seconds(config) + config.verifier.timeout_sec + _SPARE_SECONDS)
            yield stack


@contextlib.contextmanager
def _without_a_second_try() -> Iterator[None]:
    """A rerun from here would pay for the agent again, and let it earn a new attempt by breaking the verifier."""
    try:
        yield
    except InfraError as problem:
        problem.rerun = False
        raise
