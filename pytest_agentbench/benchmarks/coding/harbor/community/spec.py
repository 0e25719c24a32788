"""tests/spec.toml, read as an Android Bench task."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field

from pytest_agentbench.benchmarks.coding.android_bench import checking, reporting
from pytest_agentbench.benchmarks.coding.android_bench.tasks import (
    AndroidTask,
    Commands,
    Criteria,
    Repository,
    TaskFile,
    Texts,
    Word,
)
from pytest_agentbench.benchmarks.coding.base import AGENT_FLAGS
from pytest_agentbench.benchmarks.coding.harbor.tasks.config import TaskConfig
from pytest_agentbench.benchmarks.coding.harbor.tasks.folders import HarborTask
from pytest_agentbench.benchmarks.coding.harbor.tasks.toml import read_toml
from pytest_agentbench.benchmarks.coding.trials.remarks import Remark
from pytest_agentbench.benchmarks.coding.trials.tables import key_fault
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.files import MAX_TEXT_BYTES, read_bytes, read_text
from pytest_agentbench.core.settings import validated
from pytest_agentbench.core.text import some, tidy_keys

EVALUATOR, HELPERS = "verifier/evaluator.py", "verifier/validate_utils.sh"
FLAGS = {name: flag for name, flag in reporting.FLAGS.items() if name not in AGENT_FLAGS}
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
        yield from checking.lint_criteria(rules)
        try:
            yield from checking.lint_patches(rules)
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
