"""The base of every settings class, and one-line messages for values that do not fit."""

import shlex
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar, get_args, get_origin

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.secrets import is_secret_name
from pytest_agentbench.core.text import canonical, one_line, suggest, tidy_keys

MAX_RUNS = 1000

M = TypeVar("M", bound=BaseModel)


class Role(Enum):
    """What a parameter means for a run, given in its `Annotated`. One without a role must be the same on a resume."""

    OPERATIONAL = "cannot change a verdict: recorded, but free to differ on a resume"
    DEFINING = "changes what is measured: runs that differ in it cannot be compared"


OPERATIONAL = Role.OPERATIONAL
DEFINING = Role.DEFINING


def is_textual(value: object) -> bool:
    """Whether it can stand for a name or a path. YAML reads some of those, such as 2024 or 4.10, as numbers."""
    return isinstance(value, str | int | float) and not isinstance(value, bool)


def as_switch(value: object) -> object:
    """True or False for a word that a boolean setting takes, such as `yes` or `off`. Any other value is returned."""
    if isinstance(value, str) and canonical(value) in ("true", "yes", "on", "false", "no", "off"):
        return canonical(value) in ("true", "yes", "on")
    return value


def _as_names(value: object) -> object:
    items = value.split(",") if isinstance(value, str) else [value] if isinstance(value, int | float) else value
    if isinstance(items, list | tuple) and all(isinstance(item, str | int | float) for item in items):
        return [name for item in items if (name := str(item).strip())]
    return value


# One name, several with commas between them, or a list.
Names = Annotated[list[str], BeforeValidator(_as_names)]
# A command: a list of words, or one string that a shell would split into them.
Words = Annotated[list[str], BeforeValidator(lambda given: shlex.split(given) if isinstance(given, str) else given)]


class Settings(BaseModel):
    """Refuses unknown keys. Keys and fixed choices match in any case, and an empty value means the default."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, defer_build=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    @model_validator(mode="before")
    @classmethod
    def _tidy(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        fields = cls.model_fields
        for key in given:
            if canonical(str(key)) not in fields:
                raise ValueError(f"unknown key {key!r}. {suggest(str(key), fields)}")
        values = tidy_keys(given, strict=True)
        tidied = {name: _tidy_value(name, value, fields[name].annotation) for name, value in values.items()}
        return {k: v for k, v in tidied.items() if v is not None or type(None) in get_args(fields[k].annotation)}

    @classmethod
    def parse(cls, given: object, origin: str) -> Self:
        return validated(cls, given, origin)

    @classmethod
    def fields_with(cls, role: Role) -> set[str]:
        return {name for name, field in cls.model_fields.items() if role in field.metadata}


def _tidy_value(name: str, value: object, annotation: object) -> object:
    if annotation in (int, float, int | None, float | None) and isinstance(as_switch(value), bool):
        raise ValueError(f"{name} must be a number, not {str(value).lower()}.")
    if annotation in (Path, Path | None) and is_textual(value):
        value = str(value)
    if not isinstance(value, str):
        return value
    choices = {canonical(choice): choice for choice in _choices(annotation)}
    if choices and canonical(value) not in choices and str not in get_args(annotation):
        raise ValueError(f"{name} cannot be {value!r}. {suggest(value, choices.values())}")
    return choices.get(canonical(value), value.strip())


def _choices(annotation: object) -> Iterator[str]:
    for option in (annotation, *(get_args(annotation) if type(None) in get_args(annotation) else ())):
        if get_origin(option) is Literal:
            yield from (choice for choice in get_args(option) if isinstance(choice, str))


def validated(model: type[M], given: object, origin: str) -> M:
    try:
        return model.model_validate(given)
    except ValidationError as problem:
        raise SetupError(f"{origin}: {first_problem(problem)}") from None


def first_problem(problem: ValidationError) -> str:
    error = problem.errors()[0]
    where = ".".join(str(part) for part in error["loc"])
    message = error["msg"].removeprefix("Value error, ")
    if error["type"] in ("model_type", "dict_type"):
        message = "Input should be a mapping of keys to values"
    if error["type"] not in ("value_error", "missing") and not is_secret_name(where):
        message += f", not {one_line(repr(error['input']), 60)}."
    return f"{where}: {message}" if where else message


def pick(wanted: Iterable[str], known: Iterable[str], what: str) -> set[str]:
    """The known names that were asked for, in any case. An unknown one is an error."""
    exact = set(known)
    loose = {canonical(name): name for name in sorted(exact)}
    picked = set()
    for name in wanted:
        if name not in exact and canonical(name) not in loose:
            raise SetupError(f"Unknown {what} {name!r}. {suggest(name, loose.values())}")
        picked.add(name if name in exact else loose[canonical(name)])
    return picked


class Group(Settings):
    """A node of `category_hierarchy`. One without children is the category of its name."""

    aggregation: Literal["weighted_by_count", "weighted", "unweighted", "leaf"] = "weighted_by_count"
    weight: float = Field(1.0, gt=0)
    children: dict[str, "Group | None"] = {}


def _with_root(tree: object) -> object:
    return {"overall": tree} if isinstance(tree, Mapping) and "children" in tree else tree


Hierarchy = Annotated[dict[str, Group | None], BeforeValidator(_with_root)]
Aggregation = Literal["micro_weighted", "category_mean"]


def _unset_if_default(seconds: float | None) -> float | None:
    """Treat the default as unset, so that naming it changes nothing and runs stored without it still match."""
    return None if seconds == DEFAULT_TIME_LIMIT else seconds


DEFAULT_TIME_LIMIT = 3600.0
TimeLimit = Annotated[float | None, Field(gt=0, le=7 * 86400), AfterValidator(_unset_if_default)]


class SuiteSettings(Settings):
    """Parameters of every suite. Selection is operational because the plan records its outcome."""

    category: Annotated[Names | None, OPERATIONAL] = None
    """Run only the tasks that have any of these categories."""
    sample_ids: Annotated[Names | None, OPERATIONAL] = None
    """Run only the tasks with these IDs, among those that `category` selects."""
    sample: Annotated[int, OPERATIONAL] = Field(0, ge=0)
    """Run only N of the selected tasks, spread over their categories; they are the same each time, and a larger sample
    contains a smaller one. 0 runs all."""
    limit: Annotated[int, OPERATIONAL] = Field(0, ge=0)
    """Run only the first N of the selected tasks; 0 runs all."""
    aggregation_mode: Annotated[Aggregation, OPERATIONAL] = "micro_weighted"
    """`category_mean` also reports the mean of the categories' rates; pass@1 and the gates stay over attempts."""
    category_hierarchy: Annotated[Hierarchy | None, OPERATIONAL] = None
    """A tree of groups to report, in which a leaf is the category of its name and a node has `children`, a `weight`,
    and an `aggregation` of `weighted_by_count` (each task once), `weighted` or `unweighted`."""
    max_retries: Annotated[int, OPERATIONAL] = Field(3, ge=1, le=100)
    """Tries, in all, for a model call that fails while the service answers others."""
    allow_code_change: Annotated[bool, OPERATIONAL] = False
    """Let a resume go on after the code of your agent, test or fixture was edited, and run the attempts in which the
    agent crashed again; the report says so."""
    max_reruns: int = Field(0, ge=0, le=10)
    """How often an attempt may run again after an infra error."""
