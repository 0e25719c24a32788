"""Finding task folders, and reading what selection and reports need of each."""

import hashlib
import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from pytest_agentbench.benchmarks.base import Task
from pytest_agentbench.benchmarks.coding.harbor.tasks.config import Step, TaskConfig
from pytest_agentbench.benchmarks.coding.harbor.tasks.toml import read_toml
from pytest_agentbench.benchmarks.coding.trials.tables import key_fault
from pytest_agentbench.core.digests import hash_folder
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.files import read_text
from pytest_agentbench.core.settings import validated

SCORING_FILE = "scoring.toml"
MAX_FOLDER_DEPTH = 3
_NOT_THE_TASK = {".git", ".DS_Store", "__pycache__"}


@dataclass(frozen=True, kw_only=True)
class HarborTask(Task):
    folder: Path
    config: TaskConfig = field(repr=False, compare=False)
    step: Step | None = field(default=None, repr=False, compare=False)  # set if this is one step of the task
    whole: "HarborTask | None" = field(default=None, repr=False, compare=False)  # that it is a step of
    fault: str = field(default="", repr=False, compare=False)  # why it cannot be run, if loading showed that

    @property
    def parts(self) -> list["HarborTask"]:
        """Each step as a task of its own, or else just this one."""
        config = self.config
        return [replace(self, config=config.during(step), step=step, whole=self) for step in config.steps] or [self]

    @property
    def home(self) -> Path:
        """The folder of the instruction."""
        return self.folder / "steps" / self.step.name if self.step else self.folder

    @property
    def tests(self) -> Path:
        return self._nearest("tests")

    @property
    def test_folders(self) -> list[Path]:
        """Those that make /tests, each laid over the one before."""
        return list(filter(Path.is_dir, dict.fromkeys([self.folder / "tests", self.tests])))

    @property
    def solution(self) -> Path:
        return self._nearest("solution")

    @property
    def hidden_folders(self) -> list[Path]:
        """Those of the whole task that the agent must not see."""
        homes = [self.folder, *sorted(self.folder.glob("steps/*/"))]
        return [home / name for home in homes for name in ("tests", "solution")]

    @property
    def has_scoring_file(self) -> bool:
        return (self.tests / SCORING_FILE).is_file()

    @property
    def instruction(self) -> str:
        return without_canary(read_text(self.home / "instruction.md")).rstrip()

    def checksum(self) -> str:
        """A hash of every file, so that the tests, the solution and the image's recipe are versioned together."""
        try:
            files = hash_folder(self.folder, lambda path: bool(_NOT_THE_TASK & {*path.relative_to(self.folder).parts}))
        except OSError as problem:
            raise SetupError(f"Cannot read {problem.filename}: {problem.strerror}. Check the task's files.") from None
        listing = "".join(f"{name!a} {checksum}\n" for name, checksum in files.items() if checksum)
        return hashlib.sha256(listing.encode()).hexdigest()

    def _nearest(self, name: str) -> Path:
        return self.home / name if (self.home / name).exists() else self.folder / name


def load_tasks(root: Path) -> list[HarborTask]:
    """Load the task in `root`, or those in the folders below it. Those that share a name get their path as an ID."""
    advice = "Give a folder of Harbor tasks with --bench-param tasks_dir=DIR, or try --bench-demo."
    if not root.is_dir():
        raise SetupError(f"There is no folder {root}. {advice}")
    if not (folders := list(_task_folders(root.resolve(), MAX_FOLDER_DEPTH))):
        raise SetupError(f"There is no task.toml in {root}, or up to {MAX_FOLDER_DEPTH} folders below it. {advice}")
    uses = Counter(folder.name.lower() for folder in folders)
    tasks = list(map(_task_or_fault, folders))
    paths = ["__".join(folder.relative_to(root.resolve()).parts) for folder in folders]
    return [replace(t, id=path) if uses[t.id.lower()] > 1 else t for t, path in zip(tasks, paths, strict=True)]


def _task_or_fault(folder: Path) -> HarborTask:
    """One unreadable task must not hide the others, or their faults."""
    try:
        return load_task(folder)
    except SetupError as problem:
        return HarborTask(id=folder.name, folder=folder, config=TaskConfig(), fault=str(problem))


def load_task(folder: Path) -> HarborTask:
    path = folder / "task.toml"
    config = validated(TaskConfig, read_toml(path), str(path))
    # Not raised: the task keeps its categories, so that a run which selects by them does not pass over it.
    fault = f"{path}: {stray}" if (stray := key_fault(config)) else ""
    labels = [config.metadata.get(key) for key in ("category", "difficulty", "tags")] + [config.task.keywords]
    names = (name for label in labels for name in (label if isinstance(label, list) else [label]))
    categories = dict.fromkeys(name.strip().lower() for name in names if isinstance(name, str) and name.strip())
    return HarborTask(id=folder.name, categories=tuple(categories), folder=folder, config=config, fault=fault)


def _task_folders(folder: Path, depth: int) -> Iterator[Path]:
    if (folder / "task.toml").is_file():
        yield folder
    elif (folder / "instruction.md").is_file():
        raise SetupError(f"{folder} has an instruction.md but no task.toml. Add one, or move the folder away.")
    elif depth:
        for inner in sorted(folder.glob("[!.]*/")):
            yield from _task_folders(inner, depth - 1)


def without_canary(text: str) -> str:
    """Drop the leading comments that mark the file as benchmark data, which are not for the agent."""

    def is_canary(line: str) -> bool:
        is_comment = line.startswith("#") or (line.startswith("<!--") and line.endswith("-->"))
        return is_comment and "canary" in line.lower()

    return "\n".join(itertools.dropwhile(lambda line: not line.strip() or is_canary(line.strip()), text.split("\n")))
