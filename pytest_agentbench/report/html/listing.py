"""The data behind the list of attempts: a short row for each, and their details in bundles that load on demand."""

import contextlib
import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pytest_agentbench.core.files import MIB, write_atomic
from pytest_agentbench.core.records import Key, PlannedTask, Result
from pytest_agentbench.report.html.attempts import StoredAttempts
from pytest_agentbench.report.html.images import FILES, PageImages
from pytest_agentbench.report.runs import SuiteRun, outcome_of

EMBEDDED_BYTES = 2 * MIB
BUNDLE_BYTES = MIB // 2
DETAILS, LIVE = "details", "live"  # how the names of the scripts in report-files/ start
_EMBEDDED = re.compile(r'<script type="application/json" id="([\w-]+)">([^<]*)</script>')
_PLACE = 8  # in a row

Place = tuple[int | str, int]  # a bundle, and a position in it


class Details(NamedTuple):
    places: Mapping[Key, Place] = {}
    words: Mapping[tuple[str, str], str] = {}  # of each task's goals, by suite and task
    first_bundle: str = "[]"  # as JSON


class Bundles:
    """Packs the attempts' details into scripts. Those of a final report start with bundle 0, which goes in its page."""

    def __init__(self, out: Path, name: str = DETAILS) -> None:
        self.embedded = "[]"
        self._out, self._name = out, name
        self._number, self._size = int(name != DETAILS), 0
        self._items: list[str] = []

    def add(self, json_text: str) -> Place:
        if self._size + len(json_text) > (BUNDLE_BYTES if self._number else EMBEDDED_BYTES):
            self.close()
        self._items.append(json_text)
        self._size += len(json_text)
        return self._number and f"{self._name}-{self._number}", len(self._items) - 1

    def close(self) -> None:
        """Write the bundle that is being filled, and begin another."""
        items = f"[{','.join(self._items)}]"
        if not self._number:
            self.embedded = items
        elif self._items:
            write_bundle(self._out, f"{self._name}-{self._number}", items)
        self._number, self._size, self._items = self._number + 1, 0, []


def write_bundle(out: Path, name: str, json_text: str) -> None:
    """Write data as a script, since a page on disk may load nothing else."""
    write_atomic(out / FILES / f"{name}.js", f'receiveBundle("{name}",{json_text});\n'.encode())


def remove_bundles(out: Path, name: str) -> None:
    for stale in (out / FILES).glob(f"{name}-*.js"):
        stale.unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        (out / FILES).rmdir()


def packed_details(out: Path, runs: Sequence[SuiteRun], images: PageImages) -> Details:
    remove_bundles(out, DETAILS)
    bundles, places = Bundles(out), {}
    goals: defaultdict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for run in runs:
        stored = StoredAttempts(run, images)
        for result in (result for _, results in run.by_task() for result in results) if run.folders else ():
            if found := stored.describe(result):
                places[result.key] = bundles.add(found.json)
                goals[result.suite, result.task] |= dict.fromkeys(found.words.split())
    bundles.close()
    return Details(places, {task: " ".join(words) for task, words in goals.items()}, bundles.embedded)


def details_in(page: Path) -> Details | None:
    """The details that an earlier page shows. None if it is absent or damaged, or is that of a run in progress."""
    try:
        data = dict(_EMBEDDED.findall(page.read_text(encoding="utf-8")))
        tasks = {
            (listed["suite"], task[0]): task for listed in json.loads(data["listings"]) for task in listed["tasks"]
        }
        places = {
            Key(*name, number): row[_PLACE] for name, task in tasks.items() for number, row in enumerate(task[2], 1)
        }
        return Details(places, {name: "".join(task[3:]) for name, task in tasks.items()}, data["first-bundle"])
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return None


def row_of(result: Result, place: Place | None) -> list[Any]:
    """A row is a list, which list.js names, since keys would fill most of a large page."""
    figures = result.score, result.seconds, result.usage and result.usage.cost_usd, result.reruns
    cells = [outcome_of(result), result.status, *figures, result.message, result.flags, place]
    return [*cells, result.review] if result.review else cells


def listing(run: SuiteRun, details: Details) -> dict[str, Any]:
    """The data of a suite's list."""

    def entry(task: PlannedTask, results: list[Result]) -> list[Any]:
        rows = [row_of(result, details.places.get(result.key)) for result in results]
        return [task.id, task.categories, rows, details.words.get((run.plan.suite, task.id), "")]

    flags = {name: flag.label for name, flag in run.plan.flags.items()}
    return {"suite": run.plan.suite, "flags": flags, "tasks": [entry(*pair) for pair in run.by_task()]}
