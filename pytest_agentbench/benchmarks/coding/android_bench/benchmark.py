"""`--bench android-bench`: finding, selecting and checking its tasks."""

import shutil
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from pytest_agentbench.benchmarks.base import Checks
from pytest_agentbench.benchmarks.coding.android_bench import images
from pytest_agentbench.benchmarks.coding.android_bench import tasks as task_files
from pytest_agentbench.benchmarks.coding.android_bench.images import ImageBuilder
from pytest_agentbench.benchmarks.coding.android_bench.lint import lint
from pytest_agentbench.benchmarks.coding.android_bench.scoring import READINGS, VERIFIER_FLAGS
from pytest_agentbench.benchmarks.coding.android_bench.settings import AndroidBenchSettings
from pytest_agentbench.benchmarks.coding.android_bench.stages import GUIDANCE, AndroidStages, Patches
from pytest_agentbench.benchmarks.coding.android_bench.tasks import AndroidTask
from pytest_agentbench.benchmarks.coding.android_bench.verifier import Checkout
from pytest_agentbench.benchmarks.coding.audit import audit_flags
from pytest_agentbench.benchmarks.coding.base import CodingBenchmark
from pytest_agentbench.benchmarks.coding.linting import Remark, key_fault
from pytest_agentbench.benchmarks.coding.trial import Trial
from pytest_agentbench.benchmarks.coding.verdict import CODING_FLAGS
from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.core.digests import digest
from pytest_agentbench.core.errors import DataMissing, SetupError
from pytest_agentbench.core.files import from_folder
from pytest_agentbench.core.link import once_per_run
from pytest_agentbench.core.records import Flag, shard_of
from pytest_agentbench.core.text import canonical, count, some
from pytest_agentbench.runtime.containers import Spec
from pytest_agentbench.runtime.containers.recipes import ImageRecipe
from pytest_agentbench.runtime.download import is_absent

_NO_BASE_COMMIT = "the repository's host does not have the base commit"


class AndroidBench(CodingBenchmark[AndroidBenchSettings, AndroidTask]):
    name = "android-bench"
    settings_class = AndroidBenchSettings
    agent_homes = (*CodingBenchmark.agent_homes, f"{__package__}.stages")
    has_practice = True
    needs_lists = True  # not while they are about to be written
    readings = READINGS
    flags: Mapping[str, Flag] = CODING_FLAGS | audit_flags(image_may_tell=False) | VERIFIER_FLAGS

    @property
    def shown(self) -> Sequence[str]:  # type: ignore[override]
        limits = () if self.choice.agent_kind.is_control else ("step_limit", "cost_limit", "agent_network")
        interface = ("tool_interface",) if self.choice.agent_kind.calls_model else ()
        return ("version", *interface, *limits, *super().facts())

    def default_agent(self) -> str:
        return "patches" if self.settings.patches else super().default_agent()

    def load(self) -> Sequence[AndroidTask]:
        if (self.choice.agent_kind is Patches) != bool(self.settings.patches) and not self.config.validating:
            raise SetupError("Ready patches need --bench-param patches=FOLDER, and no other --bench-agent.")
        if self.demo and self.settings.tasks_dir:
            raise SetupError("--bench-demo and tasks_dir both say which tasks to run. Leave one out.")
        if self.demo or self.settings.tasks_dir:
            tasks = task_files.read_tasks(
                self._path(self.settings.tasks_dir or images.PRACTICE), needs_lists=self.needs_lists
            )
            return task_files.with_published_marked(tasks, by_default=False)
        root = self.config.data / "android_bench"
        if is_absent(root):
            if self.offline:
                raise DataMissing(f"{root} is absent. Run `agentbench download android-bench`, or set tasks_dir.")
            task_files.download(self.settings.dataset_url, root, self.say)
        return task_files.with_published_marked(task_files.read_tasks(root), by_default=True)

    def category_names(self) -> set[str]:
        return {"compose", "non-compose", "library", "app", "emulator", "no-emulator", *super().category_names()}

    def select(self, tasks: Sequence[AndroidTask]) -> Sequence[AndroidTask]:
        given = self.settings
        ids = task_files.having(tasks, given.task_type, "task_type", lambda task: {task.spec.task_type.lower()})
        ids &= task_files.having(tasks, given.app_category, "app_category", lambda task: {task.spec.app_category})
        ids &= task_files.having(tasks, given.repository, "repository", task_files.repository_names)
        ids &= self._listed(given.task_list) if given.task_list else ids
        ids -= self.unselected_ids
        if self.settings.tasks_dir and not self._official:
            self.notes.append("These are tasks in Android Bench's format, not its published set.")
        elif self._official:
            self._listed(self._official)
        return super().select([task for task in tasks if task.id in ids])

    def excluded_ids(self) -> set[str]:
        return self._listed(self.settings.exclude_list) if self.settings.exclude_list else set()

    def how_to_leave_out(self, task: AndroidTask) -> str:
        if self.settings.exclude_list:
            return f"its ID added to {self.settings.exclude_list.name}"
        return "its ID in a file and --bench-param exclude_list=FILE"

    @cached_property
    def left_out(self) -> Mapping[str, str]:
        """Why tasks are skipped, by ID: those the user excluded, and published ones whose base commit is gone.

        A user's own task without its base commit raises `SetupError` instead, since the user can fix it.
        """
        excluded = super().left_out
        mine = shard_of([task.id for task in self.planned], self.config.options.shard) - excluded.keys()
        # A validation reports on each of the user's tasks by itself.
        tasks = [task for task in self.planned if task.id in mine and (task.is_published or not self.config.validating)]
        work = f"look for the base commits of {self.suite}"
        absent = once_per_run(self.link, work, lambda: self._without_base_commit(tasks))
        if own := [task.id for task in tasks if task.id in absent and not task.is_published]:
            raise SetupError(
                f"{count(len(own), 'task')} cannot run, because {_NO_BASE_COMMIT}: {', '.join(own)}. "
                "Push the commit, correct before_commit.sha, or leave the task out with exclude_list."
            )
        if len(absent) + len(excluded) == len(self.planned):
            raise SetupError(f"No selected task can run, because {_NO_BASE_COMMIT}: {some(absent)}. Select others.")
        return {**excluded, **dict.fromkeys(absent, _NO_BASE_COMMIT)}

    def _without_base_commit(self, tasks: Sequence[AndroidTask]) -> list[str]:
        if not (shutil.which("git") and any(task.spec.before_commit.sha for task in tasks)):
            return []
        self.say(f"Looking for the base commits of {count(len(tasks), 'task')}")
        return ImageBuilder(self).without_base_commit(tasks)

    def dataset(self) -> dict[str, Any]:
        tasks = self.all_tasks
        sources = [
            images.folder_checksum(images.plain_folder(task)) for task in tasks if not task.spec.before_commit.sha
        ]
        return {"version": "1.0", "dataset_sha256": digest([[task.id, task.checksum()] for task in tasks] + [sources])}

    def facts(self) -> dict[str, Any]:
        return super().facts() | ({} if self.choice.agent_kind.is_control else {"guidance_sha256": digest(GUIDANCE)})

    def unused_settings(self) -> Sequence[str]:
        return ["agent_network"] if self.choice.agent_kind.is_control else []

    def checks(self) -> Checks:
        return {"data": self._check_data, self.engine.title: self.engine.check, "KVM": self._check_kvm}

    def diagnoses(self) -> Checks:
        given = self.settings
        devices = [given.kvm_device] if given.kvm_device and any(task.needs_emulator for task in self.tasks) else []
        return self.engine.diagnoses(Spec("", memory_mb=given.memory_limit(), cpus=given.cpus, devices=devices))

    def lint(self, task: AndroidTask) -> Iterator[Remark]:
        return lint(task)

    def images_of(self, task: AndroidTask) -> Sequence[ImageRecipe]:
        return [ImageBuilder(self).recipe_of(task)]

    def shared_layers(self, task: AndroidTask) -> Hashable:
        """A key that is equal for tasks that share a repository image, which requires the same base commit."""
        return images.source(task), task.spec.before_commit.sha.lower(), *images.kept_pointers(task)

    @property
    def image_size_gb(self) -> float:
        """The disk space one more image may take. Upstream warns of 40 GB for an image with the whole Android SDK."""
        return super().image_size_gb if self.demo or self.settings.base_image else 40

    def stages_of(self, task: AndroidTask, attempt: Attempt, purpose: str = "attempt") -> AndroidStages:
        return AndroidStages(self, task, attempt, purpose)

    def new_trial(self, task: AndroidTask, attempt: Attempt) -> Trial:
        """Create the trial, first checking that the task's own patches apply if a real agent is about to run.

        Otherwise the agent would be paid for work that could not be judged.
        """
        trial = super().new_trial(task, attempt)
        if not (self.choice.agent_kind.is_control or self.config.validating):
            image = ImageBuilder(self).digests_of(task)["task"]
            with attempt.clock.timing("boot"):
                once_per_run(
                    self.link, f"try the patches of {task.id} on {image}", lambda: self._try_patches(task, image)
                )
        return trial

    def _try_patches(self, task: AndroidTask, image: str) -> bool:
        """Check that the solution and hidden tests apply, in a separate container: the agent's must never hold them."""

        def apply() -> bool:
            spec = Spec(image, entrypoint=(), network=self.settings.verifier_network, purpose=task.id)
            with self.engine.start(spec) as container:
                Checkout(container, task).apply_own_patches()
            return True

        return self.engine.patiently(apply)

    @property
    def _official(self) -> Path | None:
        path = self.all_tasks[0].folder.parent / task_files.OFFICIAL_LIST
        return path if path.is_file() else None

    def _listed(self, path: Path) -> set[str]:
        known, listed = {canonical(task.id): task.id for task in self.all_tasks}, task_files.read_ids(self._path(path))
        if absent := [name for name in listed if canonical(name) not in known]:
            note = f"{path.name} lists {count(len(absent), 'task')} without a folder: {some(absent, 3)}."
            self.notes += [note] if note not in self.notes else []
        return {known[canonical(name)] for name in listed if canonical(name) in known}

    def _path(self, path: Path) -> Path:
        return from_folder(self.config.cwd, path)

    def _check_data(self) -> str:
        tasks = self.tasks
        for task in tasks:
            if fault := key_fault(task.spec):
                raise SetupError(f"{task.folder / 'task.yaml'}: {fault}")
            (self.reference_agent("oracle") if self._official else self.agent).check_task(task)
        if any(task.spec.before_commit.sha for task in tasks) and not shutil.which("git"):
            raise SetupError("git is not installed, and it fetches the tasks' repositories. Install it.")
        return f"{count(len(tasks), 'task')} in {tasks[0].folder.parent}"

    def _check_kvm(self) -> str:
        needy, device = [task.id for task in self.tasks if task.needs_emulator], self.settings.kvm_device
        if not needy or not device:
            return "not needed" if not needy else "not used: kvm_device is null"
        if not self.engine.is_local:
            return "not checked: the engine is on another machine"
        if self.engine.lacks_device(device):
            raise SetupError(
                f"There is no {device}, and an emulator is needed by {count(len(needy), 'task')}: {some(needy, 3)}. "
                "Use an x86-64 Linux machine with KVM, or run the other tasks with --bench-param category=no-emulator."
            )
        return f"{device}, for {count(len(needy), 'task')}"
