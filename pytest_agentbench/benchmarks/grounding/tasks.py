"""A grounding task, and reading a JSON list of records without dropping any."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from pytest_agentbench.benchmarks.base import Task
from pytest_agentbench.benchmarks.grounding.geometry import Target
from pytest_agentbench.benchmarks.grounding.screenshots import ImageFile
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.files import read_json
from pytest_agentbench.core.settings import first_problem
from pytest_agentbench.core.text import canonical

Coordinate = Annotated[float, Field(ge=-1e6, le=1e6)]


class BadTarget(SetupError, ValueError):
    """It is a ValueError too, so that `read_records` adds the file and the record."""


@dataclass(frozen=True, kw_only=True)
class GroundingTask(Task):
    instruction: str
    screenshot: ImageFile
    target: Target

    def __post_init__(self) -> None:
        if problem := self.target.problem(self.screenshot.size):
            raise BadTarget(f"The target of {self.id!r} {problem}.")


class Record(BaseModel):
    """An entry of a dataset's file. Unknown fields are ignored, and field names match in any case."""

    model_config = ConfigDict(defer_build=True, str_strip_whitespace=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _any_case(cls, given: Any) -> Any:
        return {canonical(key): value for key, value in given.items()} if isinstance(given, dict) else given


R = TypeVar("R", bound=Record)
T = TypeVar("T")


def read_records(path: Path, kind: type[R], convert: Callable[[R, int], T]) -> Iterator[T]:
    """Read a JSON list. `convert` gets each record with its index, and raises ValueError if it makes no sense."""
    records = read_json(path)
    if not isinstance(records, list) or not records:
        raise SetupError(f"{path} must hold a JSON list of records. Correct or replace the file.")
    for index, given in enumerate(records):
        try:
            yield convert(kind.model_validate(given), index)
        except ValueError as problem:
            name = f" ({given['id']})" if isinstance(given, dict) and "id" in given else ""
            cause = first_problem(problem) if isinstance(problem, ValidationError) else str(problem)
            raise SetupError(f"{path}, record {index + 1}{name}: {cause.rstrip('.')}. Correct that record.") from None
