"""Google's community tasks: Harbor folders whose own evaluator is not published, scored by Android Bench's verifier."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self, cast

from pydantic import Field

from pytest_agentbench.benchmarks.coding.android_bench import tasks as listed
from pytest_agentbench.benchmarks.coding.android_bench.lint import check_lists, lint_criteria, lint_patches
from pytest_agentbench.benchmarks.coding.android_bench.scoring import Status
from pytest_agentbench.benchmarks.coding.android_bench.settings import AndroidBenchSettings
from pytest_agentbench.benchmarks.coding.android_bench.tasks import Texts
from pytest_agentbench.benchmarks.coding.android_bench.verifier import CHORE_SECONDS, Verification
from pytest_agentbench.benchmarks.coding.changes import Baseline, readable
from pytest_agentbench.benchmarks.coding.harbor.compose import MAIN
from pytest_agentbench.benchmarks.coding.harbor.config import TaskConfig, read_toml
from pytest_agentbench.benchmarks.coding.harbor.stages import HarborAssignment, HarborStages, Work
from pytest_agentbench.benchmarks.coding.harbor.tasks import HarborTask
from pytest_agentbench.benchmarks.coding.harbor.transfer import as_root, copy_scripts
from pytest_agentbench.benchmarks.coding.harbor.verifier import LOGS, TESTS
from pytest_agentbench.benchmarks.coding.linting import Remark, key_fault
from pytest_agentbench.benchmarks.coding.settings import DAY
from pytest_agentbench.benchmarks.coding.stages import Turn
from pytest_agentbench.benchmarks.coding.verdict import Scope, Stage, Verdict
from pytest_agentbench.core.clock import now
from pytest_agentbench.core.errors import InfraError, SetupError
from pytest_agentbench.core.files import MAX_TEXT_BYTES, read_bytes, read_text
from pytest_agentbench.core.settings import validated
from pytest_agentbench.core.text import some, tidy_keys
from pytest_agentbench.runtime.containers import Sandbox

EVALUATOR, HELPERS = "verifier/evaluator.py", "verifier/validate_utils.sh"
_VERIFIERS_FILE = re.compile(r"^[^#\n]*?/tests/(verifier/[\w/-]+\.(?:py|sh))", re.MULTILINE)
_TABLES = ("before_commit", "after_commit", "commands", "acceptance_criteria")


class SpecCommands(listed.Commands):
    unused = ("test",)

    docker_setup: Texts = ()  # which the Dockerfile has already
    after_agent: Texts = ()


class SpecCriteria(listed.Criteria):
    test_files: Texts = ()


class Spec(listed.TaskFile):
    unused = ("after_agent",)  # where Google's tool also looks for it

    description: listed.Word = ""
    repository: listed.Repository = Field(default_factory=lambda: listed.Repository(url="in the image"))
    commands: SpecCommands
    acceptance_criteria: SpecCriteria = Field(default_factory=SpecCriteria)


@dataclass(frozen=True, kw_only=True)
class CommunityTask(listed.AndroidTask):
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
    """Read a Google community task as an Android Bench task. Return None if it has a verifier of its own.

    Raises `SetupError` if its evaluator is absent and Android Bench's verifier could not score it either.
    """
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
    """Read from a TOML file the tables that a community task uses.

    Keys that neither Harbor nor Android Bench knows are kept too, since one may be a misspelt table.
    """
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

    def in_harbor(self, env: Mapping[str, str]) -> Self:
        """Adapt this verification to a Harbor task's container, add `env` to its variables, and return it.

        One time limit covers the whole verification. A hand-written Dockerfile may have put Java elsewhere or given the
        emulator another name, so both are checked in the container.
        """
        container, task = self._container, self._task
        self._deadline = now() + self._settings.test_timeout * (self._scope.measured_rounds or 1)
        if not container.run(["test", "-d", self._env["JAVA_HOME"]], timeout=CHORE_SECONDS).ok:
            del self._env["JAVA_HOME"]
        self._env |= env
        named = self._shell("printenv EMULATOR_NAME", CHORE_SECONDS) if task.needs_emulator else None
        self._avd = (named and named.ok and named.text.strip()) or self._avd
        return self

    def _build_commands(self) -> list[str]:
        return [*self._task.spec.commands.after_agent, *super()._build_commands()]

    def _validate(self) -> None:
        """Copy the tests folder in and run validate.sh. The folder is withheld until the code under test has ended."""
        if self._task.validation_script is not None:
            tests = self._task.folder / "tests"
            as_root(self._container, _MAKE_ROOM, self._task.workdir, purpose="make room for validate.sh")
            copy_scripts(self._container, tests, TESTS)
            if not (tests / HELPERS).exists():
                self._container.write(f"{TESTS}/{HELPERS}", _OUR_HELPERS.read_bytes())
            super()._validate()


class CommunityStages(HarborStages):
    """The stages of a community task: the agent works as in Harbor, and Android Bench verifies its patch."""

    cheated_status = Status.FAILED_VALIDATION

    @cached_property
    def rules(self) -> CommunityTask:
        return cast(CommunityTask, community_task(self.task))

    def prepare(self, container: Sandbox) -> HarborAssignment:
        self.recipe = replace(self.recipe, names_a_commit=True)
        if not (assignment := super().prepare(container)).baseline:
            message = f"The files in {assignment.workdir} cannot be recorded. Check that the image has git."
            raise InfraError(message, rerun=False)
        return replace(assignment, watched=None)  # the patch crosses instead, and the verifier inspects it

    def capture(self, assignment: HarborAssignment, turn: Turn) -> Work:
        work = super().capture(replace(assignment, baseline=None), turn)
        self.attempt.save("patch.diff", patch := cast(Baseline, assignment.baseline).diff())
        return replace(work, patch=patch.decode(errors="surrogateescape"))

    def patch_of(self, work: Work) -> str:
        return readable(work.patch.encode(errors="surrogateescape"))

    def work_again(self) -> Work:
        return self.stored(Stage.AGENT, Work, Work)

    def verify(self, work: Work, scope: Scope) -> Verdict:
        verdict = self.bench.engine.patiently(lambda: self._verify(work.patch.encode(errors="surrogateescape"), scope))
        is_unclear = verdict.is_unclear and not self.always_stands(verdict)
        return replace(verdict, readings={"reward": float(verdict.passed)}, is_unclear=is_unclear, failed_in=None)

    def unscored_status(self, verdict: Verdict) -> str:
        return Status.INFRA

    def remarks(self, unsolved: Verdict, solved: Verdict) -> Iterator[Remark]:
        return check_lists(self.rules, unsolved, solved)

    def _verify(self, patch: bytes, scope: Scope) -> Verdict:
        # As root: only that user can delete the key with which the listener signs its results.
        layout, config = self.recipe.agent, self.task.config.verifier
        layout = replace(
            layout, services=layout.services | {MAIN: layout.services[MAIN].model_copy(update={"user": "0"})}
        )
        with self.started(layout, [config.network_mode], "verifier" if scope.is_attempt else None) as stack:
            stack.set_network(config.network_mode)
            proxy, seconds = stack.enter_context(stack.way_out(config)), min(config.timeout_sec, 7 * DAY)
            network: Any = "bridge" if stack.online or proxy else "none"
            settings = AndroidBenchSettings(build_timeout=seconds, test_timeout=seconds, verifier_network=network)
            rules = replace(self.rules.without_lists() if scope.measured_rounds else self.rules, workdir=stack.workdir)
            verification = CommunityVerification(stack.main, rules, settings, scope, self.attempt)
            return verification.in_harbor(proxy | self.recipe.verifier_env).run(patch)
