"""Finding, downloading and selecting tasks."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from pytest_agentbench.benchmarks.coding.android_bench.tasks import AndroidTask, read_task
from pytest_agentbench.core.clock import Say
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.files import read_yaml
from pytest_agentbench.core.secrets import public_url
from pytest_agentbench.core.settings import pick
from pytest_agentbench.core.text import canonical
from pytest_agentbench.runtime.download import Downloader, staged, unzip

OFFICIAL_LIST = "v1_tasks.yaml"
_SIGNS_OF_A_TASK = ("task.yaml", "task.yml", "golden.patch")


def task_folders(root: Path) -> list[Path]:
    """`root` is one task, a folder of tasks, or a folder above that as in upstream's repository."""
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
    """Upstream's list says which tasks are published. `by_default` is for a folder that has no such list."""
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
    """The IDs of the tasks that have one of the wanted names."""
    if wanted is None:
        return {task.id for task in tasks}
    if not (known := {name for task in tasks for name in names(task) if name}):
        raise SetupError(f"No task.yaml gives its {what}. Leave that parameter out.")
    chosen = pick(wanted, known, what)
    return {task.id for task in tasks if chosen & names(task)}


def repository_names(task: AndroidTask) -> set[str]:
    repository = task.spec.repository
    return {repository.url, repository.full_name, repository.full_name.rpartition("/")[2]}
