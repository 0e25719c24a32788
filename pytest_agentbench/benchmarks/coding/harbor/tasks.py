"""Finding task folders, also in a git checkout that lacks its submodules or LFS files. Nothing here needs Docker."""

import hashlib
import itertools
import subprocess
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from filelock import FileLock

from pytest_agentbench.benchmarks.base import Task
from pytest_agentbench.benchmarks.coding.harbor.config import Step, TaskConfig, read_toml
from pytest_agentbench.benchmarks.coding.linting import key_fault
from pytest_agentbench.core.digests import hash_folder
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.files import read_text
from pytest_agentbench.core.secrets import scrub
from pytest_agentbench.core.settings import validated
from pytest_agentbench.core.text import one_line
from pytest_agentbench.runtime.containers.images import cache_file
from pytest_agentbench.runtime.git import run_git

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
        """The folders that are copied to /tests, in order: the task's, and then the step's on top of it."""
        return list(filter(Path.is_dir, dict.fromkeys([self.folder / "tests", self.tests])))

    @property
    def solution(self) -> Path:
        return self._nearest("solution")

    @property
    def hidden_folders(self) -> list[Path]:
        """The tests and solution folders of the whole task and all its steps, which the agent must not see."""
        homes = [self.folder, *sorted(self.folder.glob("steps/*/"))]
        return [home / name for home in homes for name in ("tests", "solution")]

    @property
    def has_solution(self) -> bool:
        return all((part.solution / "solve.sh").is_file() for part in self.parts)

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
    """Load a task, or return a placeholder with its error, so that it hides no other tasks or their faults."""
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


# Task folders in a git checkout, which may lack its submodules and its LFS files.

_POINTER, _LONGEST_POINTER = b"version https://git-lfs.github.com/spec/", 1024
_SUBMODULE = "160000"  # its mode
_SECONDS = 3600
_SETTINGS = ("core.fsmonitor=false",)  # which would name a program to run
_LFS_SETTINGS = ("filter.lfs.process=git-lfs filter-process", "filter.lfs.clean=git-lfs clean -- %f")
_SUBMODULES = ("submodule", "update", "--init", "--recursive", "--")
_LFS = ("lfs", "pull", "--include")


def absent_files(root: Path, say: Callable[[str], None], *, fetch: bool) -> dict[Path, str]:
    """Map each missing submodule or LFS file below `root` to an error message. With `fetch`, try to fetch first."""
    said: dict[tuple[str, ...], str] = {}
    if fetch and any(_absent(root)):
        with FileLock(cache_file(str(root), ".lock")):  # another worker may be at it
            for command in (_SUBMODULES, _LFS):  # a submodule may have LFS files
                for folder, names in _grouped(root, command).items():
                    say(f"Running `git {command[0]} {command[1]}` in {folder}")
                    paths = names if command is _SUBMODULES else [f"{_prefix(folder)}**", "--exclude="]
                    _, said[command] = _git(folder, *command, *paths)
    return {
        folder / name: f"{folder / name} has not been fetched. Run `git {' '.join(command[:-1])}` in {folder}."
        + (f" Here that said: {one_line(scrub(said[command][-200:]))}" if said.get(command) else "")
        for folder, name, command in _absent(root)
    }


def _grouped(root: Path, wanted: tuple[str, ...]) -> dict[Path, list[str]]:
    names: dict[Path, list[str]] = {}
    for folder, name, command in _absent(root):
        if command is wanted:
            names.setdefault(folder, []).append(name)
    return names


def _absent(folder: Path) -> Iterator[tuple[Path, str, tuple[str, ...]]]:
    """Yield each unfetched submodule or LFS file as a folder, a path relative to it, and the git command to run."""
    for entry in _listed(folder, "--stage"):
        name = entry.partition("\t")[2]
        if entry.startswith(_SUBMODULE) and (folder / name / ".git").exists():
            yield from _absent(folder / name)
        elif entry.startswith(_SUBMODULE) and not any((folder / name).glob("*")):
            yield folder, name, _SUBMODULES
    for name in _listed(folder, ":(attr:filter=lfs)"):
        path = folder / name
        if path.is_file() and path.stat().st_size <= _LONGEST_POINTER and path.read_bytes().startswith(_POINTER):
            yield folder, name, _LFS


def _listed(folder: Path, option: str) -> list[str]:
    """Return the entries that `git ls-files` prints with `option`, or none outside a repository."""
    printed, _ = _git(folder, "ls-files", "-z", option)
    return [entry for entry in printed.split("\0") if entry[-2:] not in ("", "./")]


def _prefix(folder: Path) -> str:
    return _git(folder, "rev-parse", "--show-prefix")[0].strip()


def _git(folder: Path, *words: str) -> tuple[str, str]:
    """What git printed on stdout and on stderr, whether or not it succeeded."""
    settings = _SETTINGS + _LFS_SETTINGS if words[0] == "lfs" else _SETTINGS
    try:
        done = run_git(*words, cwd=folder, timeout=_SECONDS, settings=settings)
    except (OSError, subprocess.TimeoutExpired) as problem:
        return "", str(problem)
    return done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace")
