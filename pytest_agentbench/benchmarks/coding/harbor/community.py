"""Google's community tasks: Harbor folders whose own evaluator is not published, scored by Android Bench's verifier."""

import re
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import Field

from pytest_agentbench.benchmarks.coding.agents.workspace import Ending
from pytest_agentbench.benchmarks.coding.android_bench.lint import lint_criteria, lint_patches
from pytest_agentbench.benchmarks.coding.android_bench.scoring import FLAGS
from pytest_agentbench.benchmarks.coding.android_bench.settings import AndroidBenchSettings
from pytest_agentbench.benchmarks.coding.android_bench.stages import ListedTrial
from pytest_agentbench.benchmarks.coding.android_bench.tasks import (
    AndroidTask,
    Commands,
    Criteria,
    Repository,
    TaskFile,
    Texts,
    Word,
)
from pytest_agentbench.benchmarks.coding.android_bench.verifier import CHORE_SECONDS, Save, Verification
from pytest_agentbench.benchmarks.coding.base import AGENT_FLAGS
from pytest_agentbench.benchmarks.coding.harbor.compose import MAIN
from pytest_agentbench.benchmarks.coding.harbor.config import TaskConfig, read_toml
from pytest_agentbench.benchmarks.coding.harbor.stages import HarborTrial
from pytest_agentbench.benchmarks.coding.harbor.tasks import HarborTask
from pytest_agentbench.benchmarks.coding.harbor.transfer import as_root, copy_scripts
from pytest_agentbench.benchmarks.coding.harbor.verifier import LOGS, TESTS
from pytest_agentbench.benchmarks.coding.linting import Remark, key_fault
from pytest_agentbench.benchmarks.coding.settings import DAY
from pytest_agentbench.benchmarks.coding.trial import Assignment
from pytest_agentbench.benchmarks.coding.verdict import Verdict
from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.core.errors import InfraError, SetupError
from pytest_agentbench.core.files import MAX_TEXT_BYTES, read_bytes, read_text
from pytest_agentbench.core.settings import validated
from pytest_agentbench.core.text import some, tidy_keys
from pytest_agentbench.models.client import Model
from pytest_agentbench.runtime.containers import EngineCut, Sandbox

if TYPE_CHECKING:
    from pytest_agentbench.benchmarks.coding.base import AnyCodingBenchmark

EVALUATOR, HELPERS = "verifier/evaluator.py", "verifier/validate_utils.sh"
LISTED_FLAGS = {name: flag for name, flag in FLAGS.items() if name not in AGENT_FLAGS}
_VERIFIERS_FILE = re.compile(r"^[^#\n]*?/tests/(verifier/[\w/-]+\.(?:py|sh))", re.MULTILINE)
_TABLES = ("before_commit", "after_commit", "commands", "acceptance_criteria")


class SpecCommands(Commands):
    unused = ("test",)

    docker_setup: Texts = ()  # which the Dockerfile has already
    after_agent: Texts = ()


class SpecCriteria(Criteria):
    test_files: Texts = ()


class Spec(TaskFile):
    unused = ("after_agent",)  # where Google's tool also looks for it

    description: Word = ""
    repository: Repository = Field(default_factory=lambda: Repository(url="in the image"))
    commands: SpecCommands
    acceptance_criteria: SpecCriteria = Field(default_factory=SpecCriteria)


@dataclass(frozen=True, kw_only=True)
class CommunityTask(AndroidTask):
    golden_file: ClassVar[str] = "solution/solution.patch"
    spec: Spec

    @property
    def lists_file(self) -> Path:
        own, manifest = self.folder / "tests/spec.toml", self.folder / "task.toml"
        has_them = own.is_file() and "acceptance_criteria" in _tables(own)
        return own if has_them or (own.is_file() and "acceptance_criteria" not in _tables(manifest)) else manifest

    @property
    def test_patch(self) -> bytes | None:
        return self.patch("tests/test.patch")

    @property
    def launch_script(self) -> None:
        return None


def community_task(task: HarborTask) -> CommunityTask | None:
    """None if the task has a verifier that can run. Raises `SetupError` if ours could not score it either."""
    script = task.tests / "test.sh"
    calls_evaluator = script.is_file() and EVALUATOR.encode() in read_bytes(script, MAX_TEXT_BYTES)
    if not calls_evaluator or (task.tests / EVALUATOR).exists():
        return None
    own = task.tests / "spec.toml"
    tables = _tables(task.folder / "task.toml") | (_tables(own) if own.is_file() else {})
    if "commands" not in tables:
        if "before_commit" not in tables:
            return None  # some other set's evaluator, which its image may have
        raise SetupError(f"{script} calls {EVALUATOR}, which is absent, and {own} has no [commands]. Add them.")
    spec = validated(Spec, tables, str(own))
    files = {"test_files": spec.acceptance_criteria.test_files, "validation_script": "tests/validate.sh"}
    made = CommunityTask(id=task.id, folder=task.folder, spec=spec.model_copy(update=files))
    _refuse_unscorable(made, task)
    return made


def lint(task: HarborTask) -> Iterator[Remark]:
    if rules := community_task(task):
        yield from lint_criteria(rules)
        try:
            yield from lint_patches(rules)
        except SetupError as problem:
            yield Remark("error", str(problem))


def _tables(path: Path) -> dict[str, Any]:
    """Those that are read, and the keys that neither format knows, since one may be a misspelt table."""
    known = {*Spec.model_fields, *TaskConfig.model_fields, *TaskConfig.unused} - {*_TABLES}
    return {key: value for key, value in tidy_keys(read_toml(path)).items() if key not in known}


def _refuse_unscorable(rules: CommunityTask, task: HarborTask) -> None:
    if fault := key_fault(rules.spec):
        raise SetupError(f"{rules.lists_file}: {fault}")
    script = task.tests / "validate.sh"
    named = _VERIFIERS_FILE.findall(read_text(script)) if script.is_file() else []
    if absent := sorted(name for name in set(named) - {HELPERS} if not (task.tests / name).exists()):
        raise SetupError(f"{script} calls {some(absent)}, which is not published. Remove that, or leave the task out.")
    if not (rules.test_commands or script.is_file()):
        raise SetupError(f"{rules.lists_file} has no test command, and there is no {script}. Add one of them.")
    if task.has_scoring_file or task.config.steps:
        raise SetupError(
            f"{task.folder} has steps or a scoring file, which need a tests/test.sh of its own. Write one."
        )


# Android Bench's verifier, with what a community task expects around it.

_OUR_HELPERS = Path(__file__).with_name("validate_utils.sh")
# The validate.sh that Google's tool starts a task with looks for the checkout at /app.
_MAKE_ROOM = f'rm -rf {TESTS} && mkdir -p {LOGS} && {{ [ -e /app ] || ln -sfn "$1" /app; }}'


class CommunityVerification(Verification):
    _task: CommunityTask

    def __init__(
        self,
        container: Sandbox,
        task: CommunityTask,
        settings: AndroidBenchSettings,
        save: Save,
        env: Mapping[str, str],
    ) -> None:
        super().__init__(container, task, settings, save)
        self._deadline = time.monotonic() + settings.test_timeout * (task.measured_rounds or 1)
        if not container.run(["test", "-d", self._env["JAVA_HOME"]], timeout=CHORE_SECONDS).ok:
            del self._env["JAVA_HOME"]  # a Dockerfile written by hand has its JDK elsewhere
        self._env |= env
        named = self._shell("printenv EMULATOR_NAME", CHORE_SECONDS) if task.needs_emulator else None
        self._avd = (named and named.ok and named.text.strip()) or self._avd

    def _build_commands(self) -> list[str]:
        return [*self._task.spec.commands.after_agent, *super()._build_commands()]

    def _validate(self) -> None:
        """The tests folder arrives only now, when the code under test has ended."""
        if self._task.validation_script is not None:
            tests = self._task.folder / "tests"
            as_root(self._container, _MAKE_ROOM, self._task.workdir, purpose="make room for validate.sh")
            copy_scripts(self._container, tests, TESTS)
            if not (tests / HELPERS).exists():
                self._container.write(f"{TESTS}/{HELPERS}", _OUR_HELPERS.read_bytes())
            super()._validate()


# An attempt at a community task: the agent works as in Harbor, and its patch is judged as in Android Bench.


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
