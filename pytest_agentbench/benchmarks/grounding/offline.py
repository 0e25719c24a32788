"""Scoring answers without asking a model: `agentbench import` reads a file of them, and `rescore` a stored run."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_agentbench.benchmarks.grounding.benchmark import PROFILE_FILE, RESIZE_SETTINGS, Grounding, GroundingSettings
from pytest_agentbench.benchmarks.grounding.scoring import (
    FLAGS,
    READINGS,
    Answer,
    GroundingTask,
    ImageFile,
    Prediction,
    Target,
    as_points,
    read_prediction,
    reply_as_data,
)
from pytest_agentbench.benchmarks.planning import make_plan
from pytest_agentbench.core.attempt import Attempt, agent_identity
from pytest_agentbench.core.digests import digest
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.files import MAX_JSON_BYTES, from_folder, read_text, without_repeats
from pytest_agentbench.core.records import Key, Plan, Result
from pytest_agentbench.core.text import canonical, count, one_line, some, suggest, tidy_keys
from pytest_agentbench.models.messages import Reply
from pytest_agentbench.profiles.registry import PROFILES, is_file, profiles_in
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
READING_SETTINGS = ("agent_profile", "resize_factor", "min_pixels", "max_pixels")
FIELDS = ("id", "reply", "point")
_FORMS = 'Give each task {"id": ..., "reply": "..."} or {"id": ..., "point": [x, y]}, or add --field NAME=KEY.'
_ERROR_KEY = re.compile(r"^err|error|exception", re.IGNORECASE)
_ABSENT = object()

Clicks = list[tuple[GroundingTask, list[Point]]]


@dataclass(frozen=True)
class Entry:
    """One task's entry in a file of predictions."""

    place: str  # such as "line 3"
    id: str
    answer: str | list[Point]  # a reply, or points
    error: str = ""

    @property
    def has_answer(self) -> bool:
        """Whether it holds a real answer. In an entry with an error, (0, 0) and (-1, -1) are only placeholders."""
        if isinstance(self.answer, str):
            return bool(self.answer.strip())
        return any(max(point) > 0 or not self.error for point in self.answer)

    @property
    def call_failed(self) -> bool:
        return bool(self.error) and not self.has_answer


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
        answers = sorted(
            (task, _stored_answer(entry)) for task, entry in self._entries.items() if not entry.call_failed
        )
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
                bench.read_answer(task, _stored_answer(entry)).conclude(attempt)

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
        """Notes for the report on how entries were scored that could be either an answer or a failed call."""
        entries = [entry for _, entry in self._selected() if not entry.call_failed]
        unclear = {
            "Scored as a miss, with no answer and no error field": sum(not one.has_answer for one in entries),
            "Scored by the answer, though it comes with an error": sum(bool(one.error) for one in entries),
            "Scored as a refusal, with a negative point": sum(any(map(is_refusal, _points(one))) for one in entries),
        }
        return (f"{what}: {count(number, 'imported prediction')}." for what, number in unclear.items() if number)

    def _check_space(self) -> None:
        """Refuse points that are evidently not pixels. To convert them would be to pick the best of several scores."""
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


def _stored_answer(entry: Entry) -> Answer:
    return reply_as_data(Reply(entry.answer)) if isinstance(entry.answer, str) else entry.answer


def _points(entry: Entry) -> list[Point]:
    return [] if isinstance(entry.answer, str) or entry.call_failed else entry.answer


def _hits(clicks: Clicks, space: Space, resize: Resize) -> int:
    return sum(
        task.is_hit(points, space, resize)
        for task, points in clicks
        if max(size := task.screenshot.size) <= MAX_ASPECT_RATIO * min(size)
    )


class PredictionFile:
    """Reads predictions from JSON Lines or one JSON document. `fields` says what the file calls each of `FIELDS`."""

    def __init__(self, path: Path, fields: Mapping[str, str], task_ids: Iterable[str]) -> None:
        self.path, self._ids = path, {task.lower(): task for task in task_ids}
        for name, key in fields.items():
            if canonical(name) not in FIELDS or not key:
                raise SetupError(f"--field {name}={key} must name a field and its key. {suggest(name, FIELDS)}")
        self.keys = {"id": "id"} | tidy_keys(fields)
        if len(self.keys) == 1:  # vendors keep both a reply and a point, so naming one rules out the other
            self.keys |= {"reply": "reply", "point": "point"}
        elif self.keys.get("reply") == self.keys.get("point"):  # its points are to be read as replies
            del self.keys["point"]

    def read(self) -> dict[str, Entry]:
        """The entries, by the ID of their task."""
        entries, uses = [self._entry(*record) for record in self._records()], defaultdict(list)
        if unknown := [f"{one_line(one.id, 60)!r} ({one.place})" for one in entries if not self._is_task(one.id)]:
            raise SetupError(
                f"{self.path} has unknown IDs: {some(unknown)}. This suite's are like {min(self._ids.values())!r}. "
                "Check --bench and --field id=KEY, or remove those entries."
            )
        for entry in entries:
            uses[self._ids[entry.id.lower()]].append(entry)
        if repeated := [f"{task!r} ({some(one.place for one in its)})" for task, its in uses.items() if len(its) > 1]:
            raise SetupError(f"{self.path} has repeated IDs: {some(repeated)}. Keep one entry for each task.")
        return {task: entry for task, (entry,) in uses.items()}

    def _is_task(self, name: object) -> bool:
        return isinstance(name, str | int) and str(name).strip().lower() in self._ids

    def _records(self) -> list[tuple[str, Any]]:
        """Each record with its place in the file, such as `line 3`."""
        text = read_text(self.path, MAX_JSON_BYTES)
        stripped = (line.lstrip("\ufeff").strip() for line in text.split("\n"))  # joined files each bring their own BOM
        lines = [(number, line) for number, line in enumerate(stripped, 1) if line]
        if not lines or (len(lines) > 1 and lines[0][1].startswith("{") and lines[0][1].endswith("}")):
            return [(f"line {number}", self._parsed(line, number)) for number, line in lines]
        document = self._parsed(text)
        try:
            groups = [] if self._is_record(document) else list(self._groups(document))
            # A document may hold other lists too. If none has this suite's IDs, errors are about the longest.
            ours = [group for group in groups if any(self._is_task(self._field(one, "id")) for one in group)]
        except (ValueError, RecursionError) as problem:
            raise SetupError(f"{self.path}: {problem}. {_FORMS}") from None
        records = [one for group in ours for one in group] or max(groups, key=len, default=[document])
        return [(f"record {number}", record) for number, record in enumerate(records, 1)]

    def _parsed(self, text: str, line: int | None = None) -> Any:
        try:
            return json.loads(text, object_pairs_hook=without_repeats)
        except json.JSONDecodeError as problem:
            raise SetupError(f"{self.path}, line {line or problem.lineno} is not valid JSON. {_FORMS}") from None
        except (ValueError, RecursionError) as problem:
            raise SetupError(f"{self.path}{f', line {line}' if line else ''}: {problem}. {_FORMS}") from None

    def _is_record(self, value: object) -> bool:
        return self._is_task(self._field(value, "id"))

    def _groups(self, value: object) -> Iterator[list[Any]]:
        """The lists of records anywhere in a document, and the objects whose keys are task IDs."""
        if isinstance(value, list) and any(isinstance(item, dict) for item in value):
            yield value
        elif isinstance(value, dict) and any(map(self._is_task, value)):
            yield [self._with_id(task, item) for task, item in value.items()]
        elif isinstance(value, dict):
            for item in value.values():
                yield from self._groups(item)

    def _with_id(self, task: str, item: object) -> dict[str, Any]:
        if not isinstance(item, dict):
            item = {self.keys.get("reply" if isinstance(item, str) else "point") or self.keys.get("reply", ""): item}
        return item if self._field(item, "id") is not _ABSENT else {self.keys["id"]: task, **item}

    def _field(self, record: object, name: str) -> Any:
        return _value_at(record, self.keys[name]) if name in self.keys else _ABSENT

    def _entry(self, place: str, record: object) -> Entry:
        try:
            if not isinstance(record, dict):
                raise ValueError("it is not an object")
            task, reply, point = (self._field(record, name) for name in FIELDS)
            error = one_line(str(next(_errors_in(record), "")))
            if type(task) not in (str, int):
                raise ValueError(f"it has no {self.keys['id']}. Its keys are {one_line(some(record, 20))}")
            if reply is point is _ABSENT and not error:
                wanted = " or ".join(self.keys[name] for name in FIELDS[1:] if name in self.keys)
                raise ValueError(f"it has no {wanted}. Its keys are {one_line(some(record, 20))}")
            answer = _answer(*(None if value in (_ABSENT, [None, None]) else value for value in (reply, point)))
        except ValueError as problem:
            raise SetupError(f"{self.path}, {place}: {problem}. {_FORMS}") from None
        return Entry(place, str(task).strip(), answer, error)


def _errors_in(record: dict[str, Any]) -> Iterator[object]:
    """The values of the fields that are named like `error`, in the record and in the objects within it."""
    for key, value in record.items():
        if value and _ERROR_KEY.search(key):
            yield value
        elif isinstance(value, dict):
            yield from _errors_in(value)


def _value_at(value: object, path: str) -> Any:
    """Look a key up, ignoring letter case. Dots lead into nested objects and lists, as in `choices.0.text`."""
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    pairs = [(canonical(str(key)), item) for key, item in items]
    first, dot, rest = path.partition(".")
    if found := [item for key, item in pairs if key == canonical(path)]:
        if len(found) > 1:
            raise ValueError(f"{path} is given twice")
        return found[0]
    return _value_at(_value_at(value, first), rest) if dot else _ABSENT


def _answer(reply: object, point: object) -> str | list[Point]:
    """Make an entry's answer from its two fields. Raises ValueError if they make no sense."""
    if reply is not None and point is not None:
        raise ValueError("it must have either a reply or a point, not both")
    if isinstance(reply, str):
        return reply
    given = point if reply is None else reply
    points = as_points([_value_at(given, axis) for axis in "xy"] if isinstance(given, dict) else given)
    if points is None:
        raise ValueError(f"its {'point' if reply is None else 'reply'} is {one_line(json.dumps(given), 60)}")
    # Points that are given as a reply are in the profile's space, and are read as any reply is.
    return json.dumps([{"x": x, "y": y} for x, y in points]) if reply and points else points


class Rescorer:
    """Scores stored replies under changed settings. It needs no dataset: each result holds its target."""

    def __init__(self, plan: Plan, changes: dict[str, str]) -> None:
        if "agent_profile" not in plan.setup or plan.setup["agent"] not in ("model", IMPORTED):
            raise SetupError(f"The run of {plan.suite} has no grounding replies. Only those can be read again.")
        for name in changes:
            if canonical(name) not in READING_SETTINGS:
                raise SetupError(f"{name!r} does not change how a reply is read. {suggest(name, READING_SETTINGS)}")
        changes = tidy_keys(changes)
        stored = plan.environment.get(PROFILE_FILE, plan.setup["agent_profile"])
        where = _located(changes.get("agent_profile", stored))
        self._profile = PROFILES[where]
        # The limits are the server's, so the new profile's own replace only those that were left at their defaults.
        usual = {name for name in RESIZE_SETTINGS if plan.setup[name] == GroundingSettings.model_fields[name].default}
        its_own = self._profile.model_dump(include=usual if "agent_profile" in changes else set())
        given = {name: plan.setup[name] for name in RESIZE_SETTINGS} | its_own | changes | {"agent_profile": where}
        self._settings = GroundingSettings.parse(given, "Bad parameter")
        # The prompt stays the first profile's, so this is neither a run of that profile nor of the new one.
        asked = {} if plan.setup["agent"] == IMPORTED else {"asked_with_profile": plan.setup["agent_profile"]}
        setup = asked | {name: value for name, value in plan.setup.items() if not name.startswith("profile_")}
        setup |= self._settings.model_dump(include=set(READING_SETTINGS)) | PROFILES.facts(where, self._profile)
        shown = list(dict.fromkeys([*plan.shown, *asked]))
        self.plan = plan.model_copy(update={"setup": setup, "shown": shown, "readings": READINGS, "flags": FLAGS})
        others = {name: value for name, value in plan.environment.items() if name != PROFILE_FILE}
        self.plan.environment = others | ({PROFILE_FILE: where} if is_file(where) else {})

    def rescore(self, old: Result, attempt: Attempt) -> None:
        details = old.details
        task = GroundingTask(
            id=old.task,
            categories=tuple(details["categories"]),
            instruction=details["instruction"],
            screenshot=ImageFile(Path(details["image"]), tuple(details["image_size"])),
            target=Target(details["target"]["kind"], tuple(details["target"]["coordinates"])),
        )
        attempt.details, attempt.seconds = dict(details), old.seconds or 0
        if details["reply"] is None:  # it was imported in pixels, or the turn ended without one
            Prediction(task, [(x, y) for x, y in details["points"]]).conclude(attempt)
        else:
            read_prediction(task, details["reply"], self._profile, self._settings.resize).conclude(attempt)


def _located(given: str) -> str:
    """A built-in profile's name, or the full path of a profile's file."""
    checked = GroundingSettings.parse({"agent_profile": given}, "Bad parameter").agent_profile
    return str(from_folder(Path.cwd(), checked)) if is_file(checked) else checked
