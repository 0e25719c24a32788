"""Reading a file of predictions, as JSON Lines or as one JSON document, whatever its fields are called."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_agentbench.benchmarks.grounding.scoring import as_points
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.files import MAX_JSON_BYTES, read_text, without_repeats
from pytest_agentbench.core.text import canonical, one_line, some, suggest
from pytest_agentbench.profiles.schema import Point

FIELDS = ("id", "reply", "point")
_FORMS = 'Give each task {"id": ..., "reply": "..."} or {"id": ..., "point": [x, y]}, or add --field NAME=KEY.'
_ERROR_KEY = re.compile(r"^err|error|exception", re.IGNORECASE)
_ABSENT = object()


@dataclass(frozen=True)
class Entry:
    """What a file says of one task."""

    place: str  # such as "line 3"
    id: str
    answer: str | list[Point]  # a reply, or points
    error: str = ""

    @property
    def has_answer(self) -> bool:
        """Beside an error, (0, 0) and (-1, -1) are placeholders."""
        if isinstance(self.answer, str):
            return bool(self.answer.strip())
        return any(max(point) > 0 or not self.error for point in self.answer)

    @property
    def call_failed(self) -> bool:
        return bool(self.error) and not self.has_answer


class PredictionFile:
    def __init__(self, path: Path, fields: Mapping[str, str], task_ids: Iterable[str]) -> None:
        self.path, self._ids = path, {task.lower(): task for task in task_ids}
        for name, key in fields.items():
            if canonical(name) not in FIELDS or not key:
                raise SetupError(f"--field {name}={key} must name a field and its key. {suggest(name, FIELDS)}")
        self.keys = {"id": "id"} | {canonical(name): key for name, key in fields.items()}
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
        """Each record, after its place in the file."""
        text = read_text(self.path, MAX_JSON_BYTES)
        stripped = (line.lstrip("\ufeff").strip() for line in text.split("\n"))  # joined files each bring their own BOM
        lines = [(number, line) for number, line in enumerate(stripped, 1) if line]
        if not lines or (len(lines) > 1 and lines[0][1].startswith("{") and lines[0][1].endswith("}")):
            return [(f"line {number}", self._parsed(line, number)) for number, line in lines]
        document = self._parsed(text)
        try:
            groups = [] if self._is_record(document) else list(self._groups(document))
            # A document may hold other lists too. If none has our IDs, the longest is the one to complain of.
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
            errors = (value for key, value in record.items() if value and _ERROR_KEY.search(key))
            error = one_line(str(next(errors, "")))
            if type(task) not in (str, int):
                raise ValueError(f"it has no {self.keys['id']}. Its keys are {one_line(some(record, 20))}")
            if reply is point is _ABSENT and not error:
                wanted = " or ".join(self.keys[name] for name in FIELDS[1:] if name in self.keys)
                raise ValueError(f"it has no {wanted}. Its keys are {one_line(some(record, 20))}")
            answer = _answer(*(None if value is _ABSENT else value for value in (reply, point)))
        except ValueError as problem:
            raise SetupError(f"{self.path}, {place}: {problem}. {_FORMS}") from None
        return Entry(place, str(task).strip(), answer, error)


def _value_at(value: object, path: str) -> Any:
    """The value of a key, in any case. Dots lead into nested objects and lists, as in `choices.0.text`."""
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    pairs = [(canonical(str(key)), item) for key, item in items]
    first, dot, rest = path.partition(".")
    if found := [item for key, item in pairs if key == canonical(path)]:
        if len(found) > 1:
            raise ValueError(f"{path} is given twice")
        return found[0]
    return _value_at(_value_at(value, first), rest) if dot else _ABSENT


def _answer(reply: object, point: object) -> str | list[Point]:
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
