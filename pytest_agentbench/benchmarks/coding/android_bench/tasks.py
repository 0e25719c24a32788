"""Android Bench's tasks: finding and downloading them, and reading task.yaml and the files beside it."""

import codecs
import hashlib
import re
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, BeforeValidator, Field, StringConstraints

from pytest_agentbench.benchmarks.base import Task
from pytest_agentbench.benchmarks.coding.changes import MAX_PATCH_BYTES, FileChange, parse_patch
from pytest_agentbench.benchmarks.coding.linting import Table
from pytest_agentbench.core.clock import Say
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.files import read_bytes, read_text, read_yaml
from pytest_agentbench.core.secrets import public_url
from pytest_agentbench.core.settings import pick, validated
from pytest_agentbench.core.text import canonical
from pytest_agentbench.runtime.download import Downloader, staged, unzip

WORKDIR = "/workspace/testbed"
DEFAULT_JAVA, DEFAULT_SDK = 17, 35
_NAMES_ITS_TASK = re.compile(r"[\w-]+#Test")
_LFS_POINTER_LINE = re.compile(r"oid sha256:[0-9a-f]{64}")


def _as_texts(value: object) -> object:
    items = [value] if isinstance(value, str) else value
    return [item for item in items if str(item or "").strip()] if isinstance(items, list) else value


Word = Annotated[str, StringConstraints(strip_whitespace=True)]
Texts = Annotated[tuple[Word, ...], BeforeValidator(_as_texts)]


class _Section(Table):
    """The base class for task.yaml and its sections, in which a null or empty value means the default."""

    @classmethod
    def _current_form(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {key: value for key, value in given.items() if value not in (None, "")}


class Link(_Section):
    is_open = True

    url: Word = ""


class Repository(_Section):
    is_open = True

    url: Word

    @property
    def full_name(self) -> str:
        """`owner/name`, taken from the URL because task.yaml's own `owner` and `name` keys are often null."""
        return "/".join(re.split("[/:]", self.url.rstrip("/").removesuffix(".git"))[-2:]).lstrip("./")


class Commit(Link):
    is_open = False

    sha: Word = Field(default="", pattern=r"^[0-9a-fA-F]{7,64}$")
    change_id: Word = ""
    java_version: int | None = Field(default=None, ge=1, le=999)
    target_sdk: int | None = Field(default=None, ge=1, le=999)


class Commands(_Section):
    before_build: Texts = ()
    build: Texts = ()
    unit_test: Texts = ()
    android_test: Texts = ()


class Criteria(_Section):
    fail_to_pass: Texts = ()
    pass_to_pass: Texts = ()


class TaskFile(_Section):
    is_open = True

    instance_id: Word = ""
    description: Word = Field(min_length=1)
    repository: Repository
    before_commit: Commit = Field(default_factory=Commit)
    after_commit: Commit = Field(default_factory=Commit)
    commands: Commands
    acceptance_criteria: Criteria
    test_files: Texts = ()
    validation_script: Word = "validate.sh"
    testing_type: Word = ""
    image_urls: Texts = ()
    task_type: Word = ""
    category_ids: Texts = ()
    app_category: Word = ""
    issues: tuple[Link, ...] = ()
    pull_request: Link = Field(default_factory=Link)


@dataclass(frozen=True, kw_only=True)
class AndroidTask(Task):
    golden_file: ClassVar[str] = "golden.patch"
    folder: Path
    spec: TaskFile = field(repr=False)
    workdir: str = WORKDIR
    is_published: bool = False  # one of Google's, and not a user's own

    def without_lists(self) -> Self:
        return replace(self, spec=self.spec.model_copy(update={"acceptance_criteria": Criteria()}))

    @property
    def parts(self) -> list[Self]:
        """A list of just this task: unlike a Harbor task, it is never divided into steps."""
        return [self]

    @property
    def has_solution(self) -> bool:
        return bool(self.golden_patch)

    @property
    def lists_file(self) -> Path:
        return self.folder / "task.yaml"

    @property
    def required(self) -> tuple[str, ...]:
        return self.spec.acceptance_criteria.fail_to_pass + self.spec.acceptance_criteria.pass_to_pass

    @property
    def names_gradle_tasks(self) -> bool:
        """Whether test names are in the new scheme, `<gradle task>#Test ...`."""
        criteria = self.spec.acceptance_criteria
        return any(map(_NAMES_ITS_TASK.match, criteria.fail_to_pass[:1] + criteria.pass_to_pass[:1]))

    @property
    def needs_emulator(self) -> bool:
        """Whether verifying the task runs tests on a device.

        The commands decide, unless the required tests' names include their Gradle task and none is a device test.
        Names in the old scheme do not say where a test runs, and if none is listed, every test counts.
        """
        if self.names_gradle_tasks and not any(name.startswith("connected") for name in self.required):
            return False
        commands = self.spec.commands.unit_test + self.spec.commands.android_test
        return any(map(_names_device_tests, commands))

    def runs_on_device(self, command: str) -> bool:
        return self.needs_emulator and (command in self.spec.commands.android_test or _names_device_tests(command))

    @property
    def test_commands(self) -> tuple[str, ...]:
        commands = self.spec.commands
        on_device = [command for command in commands.android_test if self.needs_emulator or "connected" not in command]
        return (*commands.unit_test, *on_device)

    @property
    def base_builds(self) -> bool:
        return canonical(self.spec.testing_type) != "build"

    @property
    def instruction(self) -> str:
        """The description, without what leads straight to the published fix."""
        spec, text = self.spec, self.spec.description
        links = (spec.pull_request.url, spec.after_commit.url, *(issue.url for issue in spec.issues))
        for link in (link for link in links if link.startswith("http")):
            text = re.sub(rf"{re.escape(link)}(?![\w-])(?:[/#?][\w/#?=&-]*)?", "[removed]", text, flags=re.IGNORECASE)
        for name in (spec.after_commit.sha, self.id if "-pr_" in self.id else ""):
            text = text.replace(name, "[removed]") if name else text
        return text

    def patch(self, name: str) -> bytes | None:
        path = self.folder / name
        return read_patch(path) if path.exists() else None

    @property
    def golden_patch(self) -> bytes | None:
        return self.patch(self.golden_file)

    @property
    def test_patch(self) -> bytes | None:
        return self.patch("test.patch")

    @property
    def edited_pointers(self) -> list[str]:
        """The Git LFS files of the base whose pointer, and not whose content, one of the task's patches changes."""
        changes = [*parse_patch(self.golden_patch or b""), *parse_patch(self.test_patch or b"")]
        return sorted({change.old for change in changes if change.old and is_of_lfs_pointer(change)})

    @property
    def validation_script(self) -> str | None:
        path = self.folder / self.spec.validation_script
        return read_text(path) if path.is_file() else None

    @property
    def launch_script(self) -> str | None:
        path = self.folder.parent / "launch_scripts" / f"{self.spec.repository.full_name.rpartition('/')[2]}.sh"
        return read_text(path) if path.is_file() else None

    def checksum(self) -> str:
        scripts = [(script or "").encode() for script in (self.validation_script, self.launch_script)]
        parts = [self.spec.model_dump_json(exclude=_extras(self.spec)).encode(), self.patch("test.patch"), *scripts]
        return hashlib.sha256(b"".join(hashlib.sha256(part or b"").digest() for part in parts)).hexdigest()


def _extras(section: BaseModel) -> dict[str, Any]:
    inner = {name: _extras(value) for name, value in section if isinstance(value, BaseModel)}
    return inner | dict.fromkeys(section.model_extra or (), True)


class _UnlistedFile(TaskFile):
    acceptance_criteria: Criteria = Field(default_factory=Criteria)


def read_task(folder: Path, *, needs_lists: bool = True) -> AndroidTask:
    path = folder / "task.yaml"
    spec = validated(TaskFile if needs_lists else _UnlistedFile, read_yaml(path), str(path))
    script = Path(spec.validation_script)
    if script.is_absolute() or ".." in script.parts:
        raise SetupError(f"{path}: validation_script must name a file in the task's folder.")
    task = AndroidTask(id=spec.instance_id or folder.name, folder=folder, spec=spec)
    return replace(task, categories=(*_categories(spec), "emulator" if task.needs_emulator else "no-emulator"))


def _categories(spec: TaskFile) -> tuple[str, ...]:
    """The task's categories: compose or non-compose, library or app, and its type (as upstream), then its own tags."""
    tags = [tag.lower() for tag in spec.category_ids]
    toolkit = "compose" if "compose" in tags else "non-compose"
    kind = "library" if spec.app_category.lower() == "library" else "app"
    return tuple(dict.fromkeys(filter(None, (toolkit, kind, spec.task_type.lower(), *tags))))


def read_patch(path: Path) -> bytes:
    """Read a patch file in a form that git can apply: without a BOM or converted line ends, and with a final newline.

    Git's own lines never end in CRLF, so a patch in which every line does was converted on its way here.
    """
    patch = read_bytes(path, MAX_PATCH_BYTES).removeprefix(codecs.BOM_UTF8)
    if patch.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise SetupError(f"{path} is UTF-16, which git cannot apply. Write it with `git diff --output=FILE`.")
    if patch.startswith(b"version https://git-lfs"):
        raise SetupError(f"{path} is only a Git LFS pointer. Run `git lfs pull` in its repository.")
    if patch.count(b"\r\n") == patch.count(b"\n"):
        patch = patch.replace(b"\r\n", b"\n")
    return patch + b"\n" if patch and not patch.endswith(b"\n") else patch


def is_of_lfs_pointer(change: FileChange) -> bool:
    return any(map(_LFS_POINTER_LINE.fullmatch, change.added + change.removed))


def _names_device_tests(command: str) -> bool:
    return "AndroidTest" in command or "connected" in command


# Finding, downloading and selecting tasks.

OFFICIAL_LIST = "v1_tasks.yaml"
_SIGNS_OF_A_TASK = ("task.yaml", "task.yml", "golden.patch")


def task_folders(root: Path) -> list[Path]:
    """Find the task folders in `root`: one task, a folder of tasks, or a folder above that as in upstream's repo."""
    if (root / "task.yaml").is_file():
        return [root]
    for parent in (root, root / "tasks", root / "dataset" / "tasks"):
        if found := sorted(path.parent for path in parent.glob("*/task.yaml")):
            return found
    return []


def read_tasks(root: Path, *, needs_lists: bool = True) -> list[AndroidTask]:
    if not (folders := task_folders(root.resolve())):
        raise SetupError(f"{root} holds no task: there is no <ID>/task.yaml in it or in its tasks/. Check the path.")
    others = (path for path in folders[0].parent.glob("*/*") if path.name.lower() in _SIGNS_OF_A_TASK)
    if folders != [root.resolve()] and (stray := {path.parent for path in others}.difference(folders)):
        raise SetupError(f"{min(stray)} looks like a task, but has no file named task.yaml. Add or rename it.")
    tasks, problems = [], []
    for folder in folders:
        try:
            tasks.append(read_task(folder, needs_lists=needs_lists))
        except SetupError as problem:
            problems.append(str(problem))
    if problems:
        raise SetupError("\n".join(problems))
    return sorted(tasks, key=lambda task: task.id)


def with_published_marked(tasks: Sequence[AndroidTask], *, by_default: bool) -> list[AndroidTask]:
    """Copies of the tasks with `is_published` set from upstream's list, or to `by_default` if the folder has none."""
    if not (path := tasks[0].folder.parent / OFFICIAL_LIST).is_file():
        return [replace(task, is_published=by_default) for task in tasks]
    listed = set(map(canonical, read_ids(path)))
    return [replace(task, is_published=canonical(task.id) in listed) for task in tasks]


def download(url: str, target: Path, say: Say) -> None:
    with staged(target, say) as stage:
        if stage is None:
            return
        say(f"Downloading Android Bench's tasks from {public_url(url)}")
        with Downloader(url, say) as site:
            site.fetch(url, stage / "archive.zip")
        unpacked = stage / "unpacked"
        unzip(stage / "archive.zip", unpacked, public_url(url))
        if not (found := next(unpacked.glob("*/dataset/tasks/*/task.yaml"), None)):
            raise SetupError(f"{public_url(url)} has no dataset/tasks folder with tasks. Check dataset_url.")
        shutil.rmtree(stage / "tasks", ignore_errors=True)
        found.parents[1].rename(stage / "tasks")
        for licence in unpacked.glob("*/LICENSE*"):
            licence.replace(stage / licence.name)
        shutil.rmtree(unpacked)


def read_ids(path: Path) -> list[str]:
    listed = read_yaml(path)
    if isinstance(listed, str):  # one ID a line, without the dashes
        listed = listed.replace(",", " ").split()
    if not isinstance(listed, list) or not all(isinstance(name, str | int | float | None) for name in listed):
        raise SetupError(f"{path} is not a list of task IDs. Write one on each line, as `- ID`.")
    return [str(name).strip() for name in listed if name]


def having(
    tasks: Sequence[AndroidTask], wanted: list[str] | None, what: str, names: Callable[[AndroidTask], set[str]]
) -> set[str]:
    """The IDs of the tasks for which `names(task)` includes one of `wanted`, or of all tasks if `wanted` is None."""
    if wanted is None:
        return {task.id for task in tasks}
    if not (known := {name for task in tasks for name in names(task) if name}):
        raise SetupError(f"No task.yaml gives its {what}. Leave that parameter out.")
    chosen = pick(wanted, known, what)
    return {task.id for task in tasks if chosen & names(task)}


def repository_names(task: AndroidTask) -> set[str]:
    repository = task.spec.repository
    return {repository.url, repository.full_name, repository.full_name.rpartition("/")[2]}
