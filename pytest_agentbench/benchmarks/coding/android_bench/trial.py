"""An attempt at an Android Bench task: the agent's patch, judged in a fresh container."""

import contextlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, cast

from pytest_agentbench.benchmarks.agent import Solver
from pytest_agentbench.benchmarks.coding.agents.workspace import Ending
from pytest_agentbench.benchmarks.coding.android_bench.agents import ReadyPatch
from pytest_agentbench.benchmarks.coding.android_bench.images import ImageBuilder
from pytest_agentbench.benchmarks.coding.android_bench.pictures import fetch_picture
from pytest_agentbench.benchmarks.coding.android_bench.scoring import stable
from pytest_agentbench.benchmarks.coding.android_bench.settings import AndroidBenchSettings
from pytest_agentbench.benchmarks.coding.android_bench.statuses import MODEL_FAILURES, WITHOUT_A_PATCH, Status
from pytest_agentbench.benchmarks.coding.android_bench.tasks import WORKDIR, AndroidTask
from pytest_agentbench.benchmarks.coding.android_bench.verifier import Verification, longest_verification
from pytest_agentbench.benchmarks.coding.trials.diff import Baseline
from pytest_agentbench.benchmarks.coding.trials.remarks import Remark
from pytest_agentbench.benchmarks.coding.trials.trial import Assignment, Trial
from pytest_agentbench.benchmarks.coding.trials.verdict import OUT_OF_MEMORY, Verdict
from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.core.clock import timed
from pytest_agentbench.core.errors import AgentError, InfraError
from pytest_agentbench.core.text import some
from pytest_agentbench.models.failures import ModelError
from pytest_agentbench.runtime.containers import EngineCut, Sandbox, Spec

if TYPE_CHECKING:
    from pytest_agentbench.benchmarks.coding.base import AnyCodingBenchmark

AGENT_SECONDS = 7200
_GRACE_SECONDS = 7200  # for a model call that is under way at the time limit, and for taking the patch
GUIDANCE = """\
Make this change in the repository. Change the product's code: hidden tests judge it, and changes to tests are \
dropped. Check that the project still builds. There is no emulator."""


class ListedTrial(Trial):
    """A trial that Android Bench's verifier judges by acceptance lists, in whatever format the task is written."""

    cheated_status: ClassVar[str] = Status.FAILED_VALIDATION
    rules: AndroidTask  # the task as that verifier sees it
    validated: tuple[Verdict, Verdict] | None = None  # untouched and solved, once `validate` has ended

    def control_name(self) -> str:
        """The base alone may hang on the task's own bug."""
        return "oracle" if self.has_solution() else "noop"

    def unscored_status(self, verdict: Verdict) -> str:
        return Status.INFRA

    def forget_verification(self, work: Any) -> None:
        """Only the patch is stored."""

    def review(self, unsolved: Verdict, solved: Verdict) -> Iterator[Remark]:
        self.validated = unsolved, solved
        criteria = self.rules.spec.acceptance_criteria
        if not unsolved.passed and (early := [n for n in criteria.fail_to_pass if stable(n) in unsolved.passed_tests]):
            yield Remark("error", f"fail_to_pass tests pass with no change: {some(early, 3)}")
        if not unsolved.built:
            if self.rules.base_builds:
                yield Remark("warning", "the hidden tests do not compile on the base, so an agent must guess their API")
        elif broken := [name for name in criteria.pass_to_pass if stable(name) not in unsolved.passed_tests]:
            yield Remark("error", f"pass_to_pass tests do not pass with no change: {some(broken, 3)}")
        if solved.status is Status.PASSED_FLAKY:
            yield Remark("error", f"{self.rules.golden_file} passes, but not every required test passed the first time")

    def test_rounds(self, usual: int) -> int:
        return usual if self.purpose in ("attempt", "solved") else 1


class AndroidTrial(ListedTrial):
    task: AndroidTask
    time_limits = "build_timeout and test_timeout"

    def __init__(self, bench: "AnyCodingBenchmark", task: AndroidTask, attempt: Attempt) -> None:
        super().__init__(bench, task, attempt)
        self._settings: AndroidBenchSettings = bench.settings
        self.rules = task
        self._builder, self._seconds = ImageBuilder(bench), self._settings.time_limit or AGENT_SECONDS

    def build_images(self) -> None:
        digests = self.attempt.details["images"] = self._builder.digests_of(self.task)
        self.bench.observe("base image", digests["base"])
        self.bench.observe("task images", f"{self.task.id} {digests['task']}")

    def start_environment(self) -> Sandbox:
        network = "bridge" if self._settings.agent_network == "bridge" else "none"
        return self.running.enter_context(self._start(network, self._seconds + _GRACE_SECONDS))

    def obtain_work(self, agent: Solver, container: Sandbox) -> bytes:
        if isinstance(agent, ReadyPatch):
            patch = agent.patch(self.task) or b""
            self.attempt.trajectory.user(self.task.instruction)
        else:
            with _named_failures():
                patch = super().obtain_work(agent, container).encode(errors="surrogateescape")
        if patch.strip():
            self.attempt.save("patch.diff", patch)
        elif type(agent) is not ReadyPatch:  # which has to show that the tests fail
            ending = Ending(self.attempt.details.get("ending", Ending.SUBMITTED))
            raise AgentError(f"There is no patch (ending: {ending}).", status=WITHOUT_A_PATCH.get(ending))
        return patch

    def assign(self, container: Sandbox) -> Assignment:
        given, cache = self._settings, self.bench.config.data / "android_bench_images"
        found = [fetch_picture(url, cache, self.bench.say) for url in self.task.spec.image_urls * given.task_images]
        self.attempt.flags |= {"image_missing"} if None in found else set()
        assignment = Assignment(WORKDIR, self.task.instruction, self._seconds, Baseline.record(container, WORKDIR))
        return replace(assignment, guidance=GUIDANCE, images=list(filter(None, found)), network=given.agent_network)

    def take_change(self, container: Sandbox, assignment: Assignment, ending: Ending, *, is_paid: bool) -> str:
        with contextlib.suppress(InfraError):  # a container that can start no command still has the work
            if container.memory_kills():
                self.attempt.flags.add(OUT_OF_MEMORY)
        container.kill_all()
        return cast(Baseline, assignment.baseline).diff().decode(errors="surrogateescape")

    def judge(self, work: bytes, without: Collection[str] = ()) -> Verdict:
        given = self._settings.model_copy(update={"test_attempts": self.test_rounds(self._settings.test_attempts)})
        devices = [given.kvm_device] if given.kvm_device and self.rules.needs_emulator else []

        def once() -> Verdict:
            with self._start(given.verifier_network, longest_verification(self.rules, given), devices) as container:
                verdict = Verification(container, self.rules, given, self.attempt.save).run(work, without)
            if container.cuts and not verdict.passed:  # the lost part of a log may have excused it
                raise EngineCut("The connection to the engine kept breaking during the verification.")
            return verdict

        with _named_failures():
            return self.bench.engine.patiently(once)

    def has_solution(self) -> bool:
        return bool(self.task.patch("golden.patch"))

    def fingerprint(self) -> object:
        return [self.task.checksum(), (self.task.golden_patch or b"").hex(), self._builder.digests_of(self.task)]

    @contextlib.contextmanager
    def _start(self, network: str, lifetime: float, devices: Sequence[str] = ()) -> Iterator[Sandbox]:
        image, given = self._builder.digests_of(self.task)["task"], self._settings
        memory_mb = given.memory_limit(self.bench.engine.total_memory_mb, self.bench.link.workers)
        self.attempt.details["memory_mb"] = memory_mb
        spec = Spec(image, entrypoint=(), memory_mb=memory_mb, cpus=given.cpus, purpose=self.task.id)
        spec = replace(spec, network=network, devices=devices, lifetime=lifetime)
        with contextlib.ExitStack() as running:
            with timed("boot"):
                container = running.enter_context(self.bench.engine.start(spec))
            yield container


@contextlib.contextmanager
def _named_failures() -> Iterator[None]:
    """Give each failure upstream's name for it."""
    try:
        yield
    except ModelError as problem:
        problem.status = MODEL_FAILURES.get(problem.cause, Status.API_ERROR).value
        raise
    except InfraError as problem:
        problem.status = problem.status or Status.INFRA
        raise
    except AgentError as problem:
        problem.status = problem.status or Status.FAILED_TO_APPLY
        raise
