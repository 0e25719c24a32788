"""An attempt at a community task: the agent works as in Harbor, and its patch is judged as in Android Bench."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from pytest_agentbench.benchmarks.coding.agents.workspace import Ending
from pytest_agentbench.benchmarks.coding.android_bench.settings import AndroidBenchSettings
from pytest_agentbench.benchmarks.coding.android_bench.trial import ListedTrial
from pytest_agentbench.benchmarks.coding.harbor.community.spec import CommunityTask
from pytest_agentbench.benchmarks.coding.harbor.community.verifier import CommunityVerification
from pytest_agentbench.benchmarks.coding.harbor.running.trial import HarborTrial
from pytest_agentbench.benchmarks.coding.harbor.tasks.compose import MAIN
from pytest_agentbench.benchmarks.coding.harbor.tasks.folders import HarborTask
from pytest_agentbench.benchmarks.coding.settings import DAY
from pytest_agentbench.benchmarks.coding.trials.trial import Assignment
from pytest_agentbench.benchmarks.coding.trials.verdict import Verdict
from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.core.errors import InfraError
from pytest_agentbench.models.client import Model
from pytest_agentbench.runtime.containers import EngineCut, Sandbox

if TYPE_CHECKING:
    from pytest_agentbench.benchmarks.coding.base import AnyCodingBenchmark


class CommunityTrial(ListedTrial, HarborTrial):
    rules: CommunityTask

    def __init__(
        self,
        bench: "AnyCodingBenchmark",
        task: HarborTask,
        attempt: Attempt,
        rules: CommunityTask,
        judge: Callable[[], Model],
    ) -> None:
        super().__init__(bench, task, attempt, None, judge)
        self.rules, self._recipe = rules, replace(self._recipe, names_a_commit=True)

    def assign(self, container: Sandbox) -> Assignment:
        assignment = super().assign(container)
        if assignment.baseline is None:
            message = f"The files in {assignment.workdir} cannot be recorded. Check that the image has git."
            raise InfraError(message, rerun=False)
        self._repository = None  # the patch crosses instead, and the verifier inspects it
        return assignment

    def take_change(self, container: Sandbox, assignment: Assignment, ending: Ending, *, is_paid: bool) -> Any:
        work = super().take_change(container, replace(assignment, baseline=None), ending, is_paid=is_paid)
        patch = assignment.baseline.diff() if assignment.baseline else b""
        self.attempt.save("patch.diff", patch)
        return {**work, "patch": patch.decode(errors="surrogateescape")}

    def judge(self, work: Any, without: Collection[str] = ()) -> Verdict:
        patch = work["patch"].encode(errors="surrogateescape")
        verdict = self.bench.engine.patiently(lambda: self._verify_patch(patch, without))
        verdict.readings = {"reward": float(verdict.passed)}
        verdict.is_unclear &= not ("timed_out" in verdict.flags and self._settings.on_verifier_timeout == "zero")
        return verdict

    def _verify_patch(self, patch: bytes, without: Collection[str]) -> Verdict:
        # As root: only that user can delete the key with which the listener signs its results.
        layout, config = self._recipe.agent, self.task.config.verifier
        main = layout.services[MAIN].model_copy(update={"user": "0"})
        layout = replace(layout, services=layout.services | {MAIN: main})
        with self._started(layout, [config.network_mode]) as stack:
            stack.set_network(config.network_mode)
            proxy = stack.enter_context(stack.way_out(config))
            settings = AndroidBenchSettings(
                build_timeout=(seconds := min(config.timeout_sec, 7 * DAY)),
                test_timeout=seconds,
                test_attempts=self.test_rounds(AndroidBenchSettings().test_attempts),
                verifier_network="bridge" if stack.online or proxy else "none",
            )
            rules, env = replace(self.rules, workdir=stack.workdir), proxy | self._recipe.verifier_env
            verdict = CommunityVerification(stack.main, rules, settings, self.attempt.save, env).run(patch, without)
            if stack.main.cuts and not verdict.passed:  # the lost part of a log may have excused it
                raise EngineCut("The connection to the engine kept breaking during the verification.")
        return verdict
