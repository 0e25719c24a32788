"""Loading stored runs from the paths that a user gives."""

import itertools
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.folder import RunFolder, RunState
from pytest_agentbench.core.records import Plan
from pytest_agentbench.report.document import letters
from pytest_agentbench.report.junit import read_junit
from pytest_agentbench.report.runs import SuiteRun, merge, runs_of


class Side(NamedTuple):
    """One of the runs that are compared or exported: its label, its path, and its results in each suite."""

    label: str
    path: Path
    runs: Mapping[str, SuiteRun]
    is_named: bool = True  # or else its label is only a letter

    @classmethod
    def of(cls, label: str, path: Path, runs: Iterable[SuiteRun], *, is_named: bool = True) -> "Side":
        return cls(label, path, {run.plan.suite: run for run in merge(runs)}, is_named)


def load_sides(words: Sequence[str]) -> list[Side]:
    """The runs that a command was given. A word is a path, or NAME=PATH; an experiment's folder gives several runs."""
    sides: list[Side] = []
    for index, word in enumerate(words):
        name, path = _named(word)
        if _are_rivals((parts := _parts_of(path)).values()):
            prefix = f"{name}/" if name else ""
            sides += [Side.of(prefix + _name_of(source), source, runs) for source, runs in parts.items()]
        else:
            sides.append(Side.of(name or letters(index), path, itertools.chain(*parts.values()), is_named=bool(name)))
    _check_labels(sides)
    return sides


def _named(word: str) -> tuple[str, Path]:
    """Split NAME=PATH. A path may itself contain `=`, so a word that is an existing path is never split."""
    name, _, path = word.partition("=")
    is_named = path and not os.path.lexists(word) and ("/" not in name or os.path.lexists(path))
    return (name.strip(), Path(path)) if is_named else ("", Path(word))


def _name_of(source: Path) -> str:
    return source.name if source.is_dir() else source.stem


def _parts_of(path: Path) -> dict[Path, list[SuiteRun]]:
    """Each source's runs. In an experiment's folder only the subfolders count: a junit file there is pytest's own."""
    may_hold_runs = path.is_dir() and not RunFolder(path).manifest.is_file()
    inner = {child: read_source(child) for child in sorted(path.iterdir()) if _is_run(child)} if may_hold_runs else {}
    if _are_rivals(inner.values()):
        return inner
    return {source: inner.get(source) or read_source(source) for source in sources_in(path)}


def _are_rivals(parts: Iterable[Sequence[SuiteRun]]) -> bool:
    """Whether these are separate runs of the same tasks, to be compared, and not shards to be merged."""
    return any(_compete(one.plan, other.plan) for a, b in itertools.combinations(parts, 2) for one in a for other in b)


def _compete(one: Plan, other: Plan) -> bool:
    is_second_try = one.shard and one.variant == other.variant and not one.differences(other)
    if (one.suite, one.shard) != (other.suite, other.shard) or is_second_try:
        return False
    return not {task.id for task in one.tasks}.isdisjoint(task.id for task in other.tasks)


def _check_labels(sides: Sequence[Side]) -> None:
    seen: dict[str, Side] = {}
    for side in sides:
        if (other := seen.setdefault(side.label, side)) is not side:
            raise SetupError(f"{other.path} and {side.path} are both called {side.label}. Give one as NAME=PATH.")


def load_runs(paths: Iterable[Path]) -> list[SuiteRun]:
    """One merged run per suite. A path is a junit file, a run folder, or a folder of either."""
    return merge(run for path in paths for source in sources_in(path) for run in read_source(source))


def sources_in(path: Path) -> list[Path]:
    """The junit files and run folders that a path stands for."""
    if not path.is_dir() or _is_run(path):
        return [path]
    inner = [child for child in sorted(path.iterdir()) if _is_run(child) or child.suffix.lower() == ".xml"]
    if not inner:
        raise SetupError(f"{path} holds no run: it has no run.json or junit.xml. Check the path.")
    return [source for child in inner for source in sources_in(child)]


def read_source(path: Path) -> list[SuiteRun]:
    if path.is_dir():
        return _read_folder(RunFolder(path))
    return _with_details(read_junit(path), RunFolder(path.parent)) if path.name == "junit.xml" else read_junit(path)


def _is_run(path: Path) -> bool:
    return RunFolder(path).manifest.is_file() or RunFolder(path).junit.is_file()


def _read_folder(folder: RunFolder) -> list[SuiteRun]:
    if folder.junit.is_file():
        try:
            return _with_details(read_junit(folder.junit), folder)
        except SetupError:
            if not folder.manifest.is_file():
                raise
    # Still running, or killed: the stored attempts say all that the junit file would.
    _, plans = folder.read_manifest()
    state = RunState.read(folder, plans.values())
    for plan in plans.values():
        plan.stopped = plan.stopped or "The run was killed, or is still going."
    return runs_of(plans.values(), state, folder)


def _with_details(runs: list[SuiteRun], folder: RunFolder) -> list[SuiteRun]:
    """Link runs from a junit file to their folder. Its results say what an earlier release left out of that file."""
    if not folder.manifest.is_file():
        return runs
    for run in runs:
        run.folders = [folder]
        for key, result in run.results.items():
            if result.steps is None and result.scored and (stored := folder.read_result(key)):
                result.goal, result.steps = stored.goal, stored.steps
                result.cause = stored.cause if stored.status == result.status else result.cause
    return runs
