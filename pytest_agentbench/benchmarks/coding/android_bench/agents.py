"""The agents whose patch is ready made, and so need no container."""

import hashlib
from typing import Any

from pytest_agentbench.benchmarks.agent import Noop
from pytest_agentbench.benchmarks.base import AnyBenchmark
from pytest_agentbench.benchmarks.coding.agents.workspace import Ending, Workspace
from pytest_agentbench.benchmarks.coding.android_bench.tasks import AndroidTask, read_patch
from pytest_agentbench.core.digests import digest
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.files import from_folder
from pytest_agentbench.core.text import count, some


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
