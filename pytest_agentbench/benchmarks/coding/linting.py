"""Lint and validation remarks about a task, and detection of misspelt or misplaced keys in the task's file.

Both task formats let authors add keys of their own, so such a key would otherwise be ignored, and the task would run
with an open network, no time limit or no required test.
"""

import difflib
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, model_validator

from pytest_agentbench.core.records import Result
from pytest_agentbench.core.settings import Settings
from pytest_agentbench.core.text import canonical, count, one_line, some, tidy_keys


class Remark(NamedTuple):
    level: Literal["error", "warning"]  # only an error makes the task invalid
    message: str

    def __str__(self) -> str:
        return f"{self.level}: {self.message}"


def remarks_of(result: Result) -> list[str]:
    """The remarks stored in one validation's result, plus an error if the task could not be checked."""
    unchecked = [] if result.scored else [f"error: could not be checked: {result.message or 'it was not run'}"]
    return [*result.details.get("findings", ()), *unchecked]


def remark_lines(tasks: Mapping[str, Sequence[Sequence[str]]], done: str) -> Iterator[str]:
    """Report lines: one for each distinct remark on each task, then a summary.

    `tasks` holds the remarks of each run of each task. A remark that only some runs have is called flaky.
    """
    invalid = 0
    for task, runs in tasks.items():
        seen = Counter(remark for remarks in runs for remark in dict.fromkeys(remarks))
        invalid += any(remark.startswith("error") for remark in seen)
        for remark, times in seen.items() or [("ok", len(runs))]:
            flaky = f": flaky, in {times} of {len(runs)} runs: " if times < len(runs) else ": "
            yield one_line(f"{task}: {remark.replace(': ', flaky, 1)}", 1000)
    yield f"{count(len(tasks), 'task')} {done}, {invalid} with errors"


# The tables of a task's file, and finding the keys in them that are misspelt or in the wrong place.

_UNIT = re.compile(r"_(mode|s|secs?|seconds|mins?|minutes|ms|[mg]b)$")


class Table(BaseModel):
    """Base model for a section of a task's file. Keys match in any spelling; unknown ones are kept for `stray_keys`."""

    model_config = Settings.model_config | ConfigDict(extra="allow")

    is_open: ClassVar[bool] = False  # it may hold keys of the author's own
    unused: ClassVar[tuple[str, ...]] = ()  # keys of the format that have no bearing on a run

    @model_validator(mode="before")
    @classmethod
    def _tidy(cls, given: Any) -> Any:
        return cls._current_form(tidy_keys(given, strict=True) if isinstance(given, Mapping) else given)

    @classmethod
    def _current_form(cls, given: Any) -> Any:
        return given


def key_fault(root: Table) -> str:
    """The first error about a misspelt or misplaced key, which keeps the task from running, or "" if there is none."""
    return next((remark.message for remark in stray_keys(root) if remark.level == "error"), "")


def stray_keys(root: Table) -> Iterator[Remark]:
    """Yield a remark for each key in a task's file that would be ignored by mistake.

    Every unknown key is reported, unless its table allows the author's own keys (`is_open`). There, only keys that look
    like a setting which is not given are reported.
    """
    tables = dict(_tables(root))
    settings = _unset_settings(tables)
    for path, table in tables.items():
        fields = type(table).model_fields
        for key, value in (table.model_extra or {}).items():
            if key in table.unused:
                continue
            own = _alike(key, [name for name in fields if not (table.is_open and name in table.model_fields_set)])
            if own or not table.is_open:
                meant = own or _alike(key, settings) or difflib.get_close_matches(key, fields, n=1)
                yield Remark("error", _message(path + key, meant, fields))
                continue
            yield from _misplaced(path + key, value, settings)
            for inner, inner_value in value.items() if isinstance(value, dict) else ():
                yield from _misplaced(f"{path}{key}.{canonical(str(inner))}", inner_value, settings)


def _misplaced(path: str, value: object, settings: Mapping[str, object]) -> Iterator[Remark]:
    """Yield a remark if the key at `path` looks like one of the unset `settings`, and its value is not the default.

    Below the top level, a key that only resembles a setting may well describe something else, so it gets a warning.
    """
    meant = _alike(_last(path), settings)
    if meant and value != settings[meant[0]]:
        is_certain = "." not in path or _last(path) == _last(meant[0])
        yield Remark("error" if is_certain else "warning", _message(path, meant, ()))


def _tables(table: Table, path: str = "") -> Iterator[tuple[str, Table]]:
    """Each table, with the path that its keys start with, such as `steps[1].agent.`."""
    yield path, table
    for name, value in table:
        if isinstance(value, Table):
            yield from _tables(value, f"{path}{name}.")
        elif isinstance(value, list | tuple):
            for number, item in enumerate(value, 1):
                if isinstance(item, Table):
                    yield from _tables(item, f"{path}{name}[{number}].")


def _unset_settings(tables: Mapping[str, Table]) -> dict[str, object]:
    """The defaults of the settings that the file omits, by path, without descriptive keys like `name` and `url`."""
    descriptive = {name for path, one in tables.items() if path and one.is_open for name in type(one).model_fields}
    return {
        path + name: value
        for path, table in tables.items()
        for name, value in table
        if not ("[" in path or name in table.model_fields_set or name in descriptive or isinstance(value, Table))
    }


def _alike(key: str, paths: Iterable[str]) -> list[str]:
    """The paths that end in the name nearest to `key`. `timeout` and `timeout_secs` are both near `timeout_sec`."""
    stems = {path: _UNIT.sub("", _last(path)) for path in paths}
    near = difflib.get_close_matches(_UNIT.sub("", key), set(stems.values()), n=1, cutoff=0.85)
    return [path for path, stem in stems.items() if stem in near]


def _last(path: str) -> str:
    return path.rpartition(".")[2]


def _message(path: str, meant: list[str], known: Iterable[str]) -> str:
    advice = f"did you mean {' or '.join(meant)}?" if meant else f"remove it, or choose from: {some(known, 24)}."
    return f"the key {one_line(path, 100)} would be ignored; {advice}"
