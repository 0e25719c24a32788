"""Scoring predictions that were made elsewhere."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pytest_agentbench.benchmarks.grounding.benchmark import Grounding
from pytest_agentbench.benchmarks.grounding.prediction_files import Entry, PredictionFile
from pytest_agentbench.benchmarks.grounding.scoring import Answer, reply_as_data
from pytest_agentbench.benchmarks.grounding.tasks import GroundingTask
from pytest_agentbench.benchmarks.planning import make_plan
from pytest_agentbench.core.attempt import Attempt, agent_identity
from pytest_agentbench.core.digests import digest
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.records import Key, Plan
from pytest_agentbench.core.text import count, one_line, some
from pytest_agentbench.models.messages import Reply
from pytest_agentbench.profiles.registry import profiles_in
from pytest_agentbench.profiles.schema import (
    FRACTIONS,
    GUESSES,
    MAX_ASPECT_RATIO,
    PIXELS,
    Point,
    Resize,
    Space,
    is_refusal,
)

IMPORTED = "imported"  # the agent of such a run
_PERCENT = Space("percent", "percentages of the image", lambda *_: (100, 100))

Clicks = list[tuple[GroundingTask, list[Point]]]


class Importer:
    """Scores a file's answers as a run would. Creating it checks the whole file, and stores nothing."""

    def __init__(self, bench: Grounding[Any], path: Path, fields: Mapping[str, str]) -> None:
        self._bench, self._file = bench, PredictionFile(path, fields, (task.id for task in bench.all_tasks))
        self._entries = self._file.read()
        self._check_space()
        if not self._selected():
            raise SetupError(f"{path} has no prediction for any selected task. Check the file and the parameters.")

    def plan(self) -> Plan:
        plan, name = make_plan(self._bench, ""), self._bench.name.replace("-", "_")
        plan.test, plan.runs, plan.shard = f"suites/test_{name}.py::test_{name}", 1, None
        plan.setup |= {"agent": IMPORTED, "model": self._bench.config.options.model.name}
        answers = sorted((task, _answer(entry)) for task, entry in self._entries.items() if not entry.call_failed)
        plan.environment |= {"imported_from": self._file.path.name, "answers_sha256": digest(answers)}
        plan.shown = [name for name in plan.shown if name != "refusal_hint"]  # the prompt is not known
        plan.notes.append("Imported: these answers were made elsewhere, so their prompts, cost and time are unknown.")
        plan.notes += self._notes()
        return plan

    def store(self) -> None:
        bench = self._bench
        for task, entry in self._selected():
            identity = agent_identity(IMPORTED, bench.config.options.model.name)
            attempt = Attempt(Key(bench.suite, task.id, 1), bench.link, identity)
            if entry.call_failed:
                attempt.finish("infra", f"{self._file.path.name} has an error in place of an answer: {entry.error}")
            else:
                bench.read_answer(task, _answer(entry)).conclude(attempt)

    def gaps(self) -> str:
        """What the file lacks for a complete run, if anything."""
        missing = [task.id for task in self._bench.tasks if task.id not in self._entries]
        failed = [f"{task.id} ({one_line(entry.error, 60)})" for task, entry in self._selected() if entry.call_failed]
        return " ".join(
            f"{self._file.path.name} has {what} for {count(len(tasks), 'task')}: {some(tasks)}."
            for what, tasks in (("no prediction", missing), ("an error in place of an answer", failed))
            if tasks
        )

    def _selected(self) -> list[tuple[GroundingTask, Entry]]:
        return [(task, self._entries[task.id]) for task in self._bench.tasks if task.id in self._entries]

    def _notes(self) -> Iterator[str]:
        """Say how the entries were taken that could also stand for a failed call."""
        entries = [entry for _, entry in self._selected() if not entry.call_failed]
        unclear = {
            "Scored as a miss, with no answer and no error": sum(not one.has_answer for one in entries),
            "Scored by the answer, though it comes with an error": sum(bool(one.error) for one in entries),
            "Scored as a refusal, with a negative point": sum(any(map(is_refusal, _points(one))) for one in entries),
        }
        return (f"{what}: {count(number, 'imported prediction')}." for what, number in unclear.items() if number)

    def _check_space(self) -> None:
        """Refuse points that are evidently not pixels. Converting them would be choosing the best of several scores."""
        clicks = [
            (task, points)
            for task in self._bench.all_tasks
            if task.id in self._entries and (points := _points(self._entries[task.id])) and not is_refusal(points[0])
        ]
        fractions = sum(max(points[0]) <= 1 and any(0 < value < 1 for value in points[0]) for _, points in clicks)
        if fractions > len(clicks) / 20:
            raise self._not_pixels(FRACTIONS, f": {fractions} of {len(clicks)} lie between 0 and 1")
        resize, swapped = self._bench.settings.resize, [(task, [(y, x) for x, y in its]) for task, its in clicks]
        hits = {
            (space, y_first): _hits(swapped if y_first else clicks, space, resize)
            for y_first in (False, True)
            for space in (*GUESSES, _PERCENT)
        }
        (space, y_first), as_pixels = max(hits, key=hits.__getitem__), hits[PIXELS, False]
        # Chance gives another space a few more hits, and a model's bias a few percent more.
        if hits[space, y_first] - as_pixels >= max(3, min(len(clicks) / 20, 10), as_pixels / 4):
            evidence = f": read so, {hits[space, y_first]} of {len(clicks)} hit, and as they are, {as_pixels}"
            raise self._not_pixels(space, f", with y first{evidence}" if y_first else evidence, y_first=y_first)

    def _not_pixels(self, space: Space, evidence: str, *, y_first: bool = False) -> SetupError:
        as_replies = f"--field reply={self._file.keys['point']}"
        remedy = "Convert them to [x, y] in pixels of the screenshot"
        if not y_first and (names := profiles_in(space)):
            limit = f" --param max_pixels={space.max_pixels}" if space.max_pixels else ""
            remedy += f", or add `{as_replies} --param agent_profile={names[0]}{limit}`"
        return SetupError(
            f"The points in {self._file.path} seem to be {space.description}{evidence}. {remedy}. "
            f"If they are right as they are, add `{as_replies} --param agent_profile=base`."
        )


def _answer(entry: Entry) -> Answer:
    return reply_as_data(Reply(entry.answer)) if isinstance(entry.answer, str) else entry.answer


def _points(entry: Entry) -> list[Point]:
    return [] if isinstance(entry.answer, str) or entry.call_failed else entry.answer


def _hits(clicks: Clicks, space: Space, resize: Resize) -> int:
    return sum(
        any(map(task.target.contains, space.to_pixels(points, size, resize)))
        for task, points in clicks
        if max(size := task.screenshot.size) <= MAX_ASPECT_RATIO * min(size)
    )
