"""A query on an SQLite or Room database that test.sh copied out."""

import contextlib
import itertools
import sqlite3
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import StrictBool, StrictFloat, StrictInt, StrictStr, field_validator

from pytest_agentbench.benchmarks.coding.harbor.checks.base import Finding, Output, OutputCheck, Text, brief
from pytest_agentbench.core.files import MIB

MAX_STEPS = 50_000_000  # of SQLite's virtual machine: the database's views are the agent's code
MAX_VALUE_BYTES = MIB
_STRIDE = 10_000


class Table(OutputCheck):
    file: Text
    query: Text
    rows: list[list[StrictStr | StrictBool | StrictInt | StrictFloat]]
    ordered: bool = False

    @field_validator("query")
    @classmethod
    def _is_sql(cls, query: str) -> str:
        """Refuse a query that does not parse, since it would count against every agent."""
        with contextlib.closing(sqlite3.connect(":memory:")) as empty:
            try:
                empty.execute(f"EXPLAIN {query}")
            except sqlite3.Error as problem:
                if not str(problem).startswith("no such table"):
                    raise ValueError(f"this is not one SQL statement: {problem}.") from None
        return query

    def run(self, output: Output) -> Finding:
        if self.file not in output.files:
            return Finding(0, f"there is no {self.file}")
        try:
            with self._opened(output) as database:
                found = database.execute(self.query).fetchmany(len(self.rows) + 1)
        except (sqlite3.Error, UnicodeDecodeError, MemoryError) as problem:
            return Finding(0, f"the query failed: {problem}")
        wanted: list[Any] = [tuple(row) for row in self.rows]
        if found == wanted if self.ordered else Counter(found) == Counter(wanted):
            return Finding(1, "the rows are as expected")
        return Finding(0, f"expected {brief(wanted)}, found {brief(found)}")

    @contextlib.contextmanager
    def _opened(self, output: Output) -> Iterator[sqlite3.Connection]:
        with TemporaryDirectory() as folder:
            for suffix in ("", "-wal"):  # Room keeps its latest writes in the log
                if self.file + suffix in output.files:
                    Path(folder, f"db{suffix}").write_bytes(output.files[self.file + suffix])
            with contextlib.closing(sqlite3.connect(Path(folder, "db"))) as database:
                steps = itertools.count(step=_STRIDE)
                database.set_progress_handler(lambda: next(steps) > MAX_STEPS, _STRIDE)
                database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)
                database.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
                database.execute("PRAGMA trusted_schema = OFF")
                database.execute("PRAGMA query_only = ON")
                yield database
