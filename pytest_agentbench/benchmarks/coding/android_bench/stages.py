"""The stages of an attempt at an Android Bench task, whose patch comes from an agent or is ready made."""

import contextlib
import hashlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from filelock import FileLock

from pytest_agentbench.benchmarks.agent import Noop, Solver
from pytest_agentbench.benchmarks.base import AnyBenchmark
from pytest_agentbench.benchmarks.coding.agents.workspace import Ending, Workspace
from pytest_agentbench.benchmarks.coding.android_bench.images import ImageBuilder
from pytest_agentbench.benchmarks.coding.android_bench.lint import check_lists
from pytest_agentbench.benchmarks.coding.android_bench.scoring import MODEL_FAILURES, WITHOUT_A_PATCH, Status
from pytest_agentbench.benchmarks.coding.android_bench.tasks import WORKDIR, AndroidTask, read_patch
from pytest_agentbench.benchmarks.coding.android_bench.verifier import Verification, longest_verification
from pytest_agentbench.benchmarks.coding.changes import Baseline, readable
from pytest_agentbench.benchmarks.coding.linting import Remark
from pytest_agentbench.benchmarks.coding.stages import PATCH_FILE, Assignment, Stages
from pytest_agentbench.benchmarks.coding.verdict import OUT_OF_MEMORY, Scope, Stage, Verdict
from pytest_agentbench.core import pictures
from pytest_agentbench.core.clock import Say
from pytest_agentbench.core.digests import digest
from pytest_agentbench.core.errors import AgentError, InfraError, SetupError
from pytest_agentbench.core.files import MIB, from_folder
from pytest_agentbench.core.interrupts import DeferredSignals
from pytest_agentbench.core.text import count, some
from pytest_agentbench.models.failures import ModelError
from pytest_agentbench.models.messages import Image
from pytest_agentbench.runtime.containers import Sandbox, Spec
from pytest_agentbench.runtime.download import Downloader, Unobtainable


class ReadyPatch(Noop):
    """An agent that submits an existing patch. This base class is the `noop` agent, whose patch is empty."""

    def patch(self, task: AndroidTask) -> bytes | None:
        return None

    def solve(self, workspace: Workspace) -> Ending:
        """Apply the patch in the workspace. Needed only when a fixture has wrapped this agent."""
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
    """An agent that submits `<ID>.patch` files from a folder, which may be a run folder of upstream's harness."""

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


# The stages

AGENT_SECONDS = 7200
_GRACE_SECONDS = 7200  # for a model call that is under way at the time limit, and for taking the patch
GUIDANCE = """\
Make this change in the repository. Change the product's code: hidden tests judge it, and changes to tests are \
dropped. Check that the project still builds. There is no emulator."""


class AndroidStages(Stages[bytes]):
    """The stages of one attempt: build the images, get the agent's work as a patch, and verify that patch."""

    task: AndroidTask
    cheated_status, time_limits = Status.FAILED_VALIDATION, "build_timeout and test_timeout"

    @property
    def rules(self) -> AndroidTask:
        return self.task

    def build_images(self) -> object:
        digests = self.attempt.details["images"] = ImageBuilder(self.bench).digests_of(self.task)
        self.bench.observe("base image", digests["base"])
        self.bench.observe("task images", f"{self.task.id} {digests['task']}")
        return [self.task.checksum(), (self.task.golden_patch or b"").hex(), digests]

    def start_environment(self) -> Sandbox:
        network = "bridge" if self.bench.settings.agent_network == "bridge" else "none"
        spec = self._spec(network=network, lifetime=self._seconds + _GRACE_SECONDS)
        return self.running.enter_context(self.start(spec, "agent"))

    def work(self, agent: Solver, container: Sandbox) -> bytes:
        if isinstance(agent, ReadyPatch):
            self.attempt.trajectory.user(self.task.instruction)
            patch = agent.patch(self.task) or b""
            return patch if type(agent) is ReadyPatch else self._saved(patch)  # noop shows that the tests fail
        with _named_failures(), self.running, contextlib.closing(DeferredSignals(self.bench.say)) as reprieve:
            text = self.stored(Stage.AGENT, str, lambda: self._work(agent, container, reprieve))
        return self._saved(text.encode(errors="surrogateescape"))

    def work_again(self) -> bytes:
        """Load the patch of an earlier run from its checkpoint, or from its saved file if it was ready made."""
        text = self.stored(Stage.AGENT, str, lambda: "").encode(errors="surrogateescape")
        return self._saved(text or (b"" if "ending" in self.attempt.details else self.attempt.load(PATCH_FILE)))

    def verify(self, work: bytes, scope: Scope) -> Verdict:
        given, rules = self.bench.settings, self.task.without_lists() if scope.measured_rounds else self.task
        devices = [given.kvm_device] if given.kvm_device and rules.needs_emulator else []
        lifetime = longest_verification(rules, given, scope)

        def once() -> Verdict:
            spec = self._spec(network=given.verifier_network, lifetime=lifetime, devices=devices)
            with self.start(spec, "verifier" if scope.is_attempt else None) as container:
                return Verification(container, rules, given, scope, self.attempt).run(work)

        with _named_failures():
            return self.bench.engine.patiently(once)

    def patch_of(self, work: bytes) -> str:
        return readable(work)

    def unscored_status(self, verdict: Verdict) -> str:
        return Status.INFRA

    def remarks(self, unsolved: Verdict, solved: Verdict) -> Iterator[Remark]:
        return check_lists(self.task, unsolved, solved)

    @property
    def _seconds(self) -> float:
        return self.bench.settings.time_limit or AGENT_SECONDS

    def _work(self, agent: Solver, container: Sandbox, reprieve: DeferredSignals) -> str:
        baseline = Baseline.record(container, WORKDIR)
        told = Assignment(container, WORKDIR, self.task.instruction, self._seconds, baseline, guidance=GUIDANCE)
        self.act(agent, replace(told, images=self._pictures(), network=self.bench.settings.agent_network), reprieve)
        with contextlib.suppress(InfraError):  # a container that can start no command still has the work
            if container.memory_kills():
                self.attempt.flags.add(OUT_OF_MEMORY)
        container.kill_all()
        return baseline.diff().decode(errors="surrogateescape")

    def _pictures(self) -> list[Image]:
        urls = self.task.spec.image_urls if self.bench.settings.task_images else ()
        found = [fetch_picture(url, self.bench.config.data / "android_bench_images", self.bench.say) for url in urls]
        if None in found:
            self.attempt.flags.add("image_missing")
        return list(filter(None, found))

    def _saved(self, patch: bytes) -> bytes:
        if not patch.strip():
            ending = Ending(self.attempt.details.get("ending", Ending.SUBMITTED))
            raise AgentError(f"There is no patch (ending: {ending}).", status=WITHOUT_A_PATCH.get(ending))
        self.attempt.save("patch.diff", patch)
        return patch

    def _spec(self, **more: Any) -> Spec:
        digests, given = ImageBuilder(self.bench).digests_of(self.task), self.bench.settings
        memory_mb = given.memory_limit(self.bench.engine.total_memory_mb, self.bench.link.workers)
        self.attempt.details |= {"images": digests, "memory_mb": memory_mb}
        return Spec(digests["task"], entrypoint=(), memory_mb=memory_mb, cpus=given.cpus, purpose=self.task.id, **more)


@contextlib.contextmanager
def _named_failures() -> Iterator[None]:
    """Set `status` on model, infrastructure and agent errors raised in the block to the matching `Status`."""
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
    """Download a task's picture into `cache` and return it; None if the URL fails for good or has no usable picture."""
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
    """Convert a picture's bytes to an `Image` that any model provider accepts, or None if they cannot be decoded.

    The type comes from the bytes, since most URLs have no extension. An animation becomes its first frame.
    """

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
