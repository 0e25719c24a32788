"""What the lint and the validation have to say of a task."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from pytest_agentbench.core.records import Result
from pytest_agentbench.core.text import count, one_line


class Remark(NamedTuple):
    level: Literal["error", "warning"]  # only an error makes the task invalid
    message: str

    def __str__(self) -> str:
        return f"{self.level}: {self.message}"


def remarks_of(result: Result) -> list[str]:
    """Those of one validation, as it stored them."""
    unchecked = [] if result.scored else [f"error: could not be checked: {result.message or 'it was not run'}"]
    return [*result.details.get("findings", ()), *unchecked]


def remark_lines(tasks: Mapping[str, Sequence[Sequence[str]]], done: str) -> Iterator[str]:
    """A line for each remark, from those of each run of each task. One that only some runs have is called flaky."""
    invalid = 0
    for task, runs in tasks.items():
        seen = Counter(remark for remarks in runs for remark in dict.fromkeys(remarks))
        invalid += any(remark.startswith("error") for remark in seen)
        for remark, times in seen.items() or [("ok", len(runs))]:
            flaky = f": flaky, in {times} of {len(runs)} runs: " if times < len(runs) else ": "
            yield one_line(f"{task}: {remark.replace(': ', flaky, 1)}", 1000)
    yield f"{count(len(tasks), 'task')} {done}, {invalid} with errors"
