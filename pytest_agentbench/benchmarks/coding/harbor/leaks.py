"""A solution or hidden test that gets into the agent's image."""

import filecmp
from collections.abc import Iterable, Iterator
from pathlib import Path

from pytest_agentbench.benchmarks.coding.harbor.tasks.compose import MAIN
from pytest_agentbench.benchmarks.coding.harbor.tasks.dockerfile import copied_files
from pytest_agentbench.benchmarks.coding.harbor.tasks.folders import HarborTask
from pytest_agentbench.benchmarks.coding.harbor.tasks.recipe import Layout
from pytest_agentbench.benchmarks.coding.trials.remarks import Remark
from pytest_agentbench.core.text import some

_SHORTEST_COPY = 20  # bytes; shorter files are alike by chance


def leaks(task: HarborTask, layout: Layout) -> Iterator[Remark]:
    """It is an error if the file itself is in the image for certain. A copy of it may be meant."""
    hidden = {path.resolve() for folder in task.hidden_folders for path in folder.rglob("*") if path.is_file()}
    build = layout.services[MAIN].build
    certain, staged = copied_files(build) if build else (set(layout.upload.rglob("*") if layout.upload else ()), set())

    def listed(paths: Iterable[Path]) -> str:
        return some(sorted(path.relative_to(task.folder.resolve()).as_posix() for path in paths), 3)

    if found := certain & hidden:
        yield Remark("error", f"The Dockerfile copies {listed(found)} into the agent's image. Copy less.")
    if found := staged & hidden - certain:
        yield Remark(
            "warning", f"An earlier stage or a RUN of the Dockerfile gets {listed(found)}. Keep it from the agent."
        )
    if found := _copies_of({path for path in hidden if _gives_away(path, task)}, certain - hidden):
        yield Remark(
            "warning", f"The agent's image has a copy of {listed(found)}. Remove it, unless the agent may see it."
        )


def _gives_away(path: Path, task: HarborTask) -> bool:
    """Tests often hold the same input data as the image."""
    is_solution = "solution" in path.relative_to(task.folder.resolve()).parts[:3]
    return path.stat().st_size >= _SHORTEST_COPY and (is_solution or "test" in path.name.lower())


def _copies_of(hidden: set[Path], shown: set[Path]) -> set[Path]:
    by_size: dict[int, list[Path]] = {}
    for path in filter(Path.is_file, shown):
        by_size.setdefault(path.stat().st_size, []).append(path)
    return {a for a in hidden if any(filecmp.cmp(a, b, shallow=False) for b in by_size.get(a.stat().st_size, ()))}
