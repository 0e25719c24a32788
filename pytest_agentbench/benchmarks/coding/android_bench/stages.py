"""The stages of an attempt at an Android Bench task: the agent's patch, verified in a fresh container."""

import contextlib
import hashlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, cast

from filelock import FileLock

from pytest_agentbench.benchmarks.agent import Noop, Solver
from pytest_agentbench.benchmarks.base import AnyBenchmark
from pytest_agentbench.benchmarks.coding.agents.workspace import Ending, Workspace
from pytest_agentbench.benchmarks.coding.android_bench.images import ImageBuilder
from pytest_agentbench.benchmarks.coding.android_bench.scoring import MODEL_FAILURES, WITHOUT_A_PATCH, Status, stable
from pytest_agentbench.benchmarks.coding.android_bench.settings import AndroidBenchSettings
from pytest_agentbench.benchmarks.coding.android_bench.tasks import WORKDIR, AndroidTask, read_patch
from pytest_agentbench.benchmarks.coding.android_bench.verifier import Verification, longest_verification
from pytest_agentbench.benchmarks.coding.changes import Baseline
from pytest_agentbench.benchmarks.coding.linting import Remark
from pytest_agentbench.benchmarks.coding.trial import Assignment, Trial
from pytest_agentbench.benchmarks.coding.verdict import OUT_OF_MEMORY, Verdict
from pytest_agentbench.core import pictures
from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.core.clock import Say, timed
from pytest_agentbench.core.digests import digest
from pytest_agentbench.core.errors import AgentError, InfraError, SetupError
from pytest_agentbench.core.files import MIB, from_folder
from pytest_agentbench.core.text import count, some
from pytest_agentbench.models.failures import ModelError
from pytest_agentbench.models.messages import Image
from pytest_agentbench.runtime.containers import EngineCut, Sandbox, Spec
from pytest_agentbench.runtime.download import Downloader, Unobtainable

if TYPE_CHECKING:
    from pytest_agentbench.benchmarks.coding.base import AnyCodingBenchmark


class ReadyPatch(Noop):
    """The `noop` agent, whose patch is empty."""

    def patch(self, task: AndroidTask) -> bytes | None:
        return None

    def solve(self, workspace: Workspace) -> Ending:
        """For a fixture that has wrapped it."""
        patch = self.patch(workspace.attempt.given)
        return Ending.CRASHED if patch and not workspace.run("git apply", stdin=patch).ok else Ending.SUBMITTED

    def facts(self) -> dict[str, Any]:
        return {
            "patches_sha256": digest([hashlib.sha256(self.patch(t) or b"").hexdigest() for t in self.bench.all_tasks])
        }


class Oracle(ReadyPatch):
    name = "oracle"

    def patch(self, task: AndroidTask) -> bytes | None:
        return task.patch("golden.patch")

    def check_task(self, task: AndroidTask) -> None:
        if not (task.folder / "golden.patch").exists():
            advice = "Add it, or select other tasks; a copy of the published tasks must be whole."
            raise SetupError(f"There is no golden.patch for {task.id}. {advice}")


class Patches(ReadyPatch):
    """A folder of patches named after their tasks, or one of upstream's runs."""

    name = "patches"

    def __init__(self, bench: AnyBenchmark) -> None:
        super().__init__(bench)
        root = from_folder(bench.config.cwd, bench.settings.patches)
        files = sorted([*root.glob("patches/*"), *root.glob("*")])
        self._files = {path.stem.lower(): path for path in files if path.suffix.lower() in (".patch", ".diff")}
        ids = {task.id.lower() for task in bench.all_tasks}
        # A misspelt name would otherwise look like a task that nobody solved.
        if stray := [path.name for name, path in self._files.items() if name not in ids]:
            bench.notes.append(f"These patches are named after no task, and are not used: {some(stray, 3)}.")

    def patch(self, task: AndroidTask) -> bytes | None:
        path = self._files.get(task.id.lower())
        return read_patch(path) if path else None

    def check(self) -> str:
        if not any(task.id.lower() in self._files for task in self.bench.tasks):
            raise SetupError(f"{self.bench.settings.patches} has no patch for any selected task. Name each <ID>.patch.")
        return count(len(self._files), "patch file")


# An attempt at an Android Bench task: the agent's patch, judged in a fresh container.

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


# The pictures that a task's description refers to, downloaded once and made fit for any model.

MAX_PICTURE_BYTES = 32 * MIB
# The strictest provider takes 5 MB of base64 and 8,000 pixels a side.
_SENT_BYTES, _SENT_SIDE, _SHRUNK_SIDE = 3_700_000, 8000, 2000


def fetch_picture(url: str, cache: Path, say: Say) -> Image | None:
    """None if the address fails for good, or holds no usable picture."""
    path = cache / hashlib.sha256(url.encode(errors="replace")).hexdigest()
    cache.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(path.with_suffix(".lock")), Downloader(url, say, limit=MAX_PICTURE_BYTES) as site:
            site.fetch(url, path)
    except Unobtainable:
        return None
    except SetupError as problem:
        cause = str(problem).partition(". ")[0]
        raise InfraError(f"{cause}. Check the network, or set task_images=false.") from None
    return as_image(path.read_bytes())


def as_image(data: bytes) -> Image | None:
    """The type comes from the bytes: most addresses have no extension. An animation becomes its first frame."""

    def fit_for_sending(picture: pictures.Picture) -> Image:
        if picture.format in ("PNG", "JPEG") and len(data) <= _SENT_BYTES and max(picture.size) <= _SENT_SIDE:
            return Image(data, pictures.media_type(picture))
        smaller = picture.convert("RGB")
        smaller.thumbnail((_SHRUNK_SIDE, _SHRUNK_SIDE))
        return Image(pictures.encode(smaller, "JPEG", quality=90), "image/jpeg")

    try:
        return pictures.decode(data, pictures.WEB_FORMATS, fit_for_sending)
    except pictures.BadPicture:
        return None
