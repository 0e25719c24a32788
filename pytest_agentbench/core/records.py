"""What a run stores (format 1): the plan of each suite and the result of each attempt."""

import functools
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, field_validator

from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.settings import MAX_RUNS, Aggregation, Group

FORMAT = 1
MAX_ATTEMPTS = 2_000_000
OWN_CODE = "own_code_sha256"  # in a plan's setup: of the user's agent file and test file
OWN_IMPORTS = "own_imports_sha256"  # the same, of the user's modules that those import; earlier releases stored none
PASSED, FAILED, RUN_ERROR, NOT_RUN = "PASSED", "FAILED", "RUN_ERROR", "NOT_RUN"
UNUSED = "unused_settings"  # in a plan's environment: those of its setup that cannot affect this run's scores
CRASHED = "agent_crashed"  # the flag of an attempt whose agent raised an exception
REJECTED = "REJECTED"  # a pass, by a person
_OMITTED_IF_EMPTY = ("review", "abandoned_usage", "time_spent", "retries", "goal", "last_reply", "cause")  # of a result
_ASKS_FOR_REVIEW = (": review it", "; read it")  # how the labels of serious flags ended before flags had `serious`

Blame = Literal["agent", "infra"]
RetryKind = Literal["wait", "call", "restart"]
Amount = Annotated[float, Field(ge=0, le=1e15)]
Share = Annotated[float, Field(ge=0, le=1)]
Score = Annotated[float, Field(ge=-1e15, le=1e15)]
ShardNumber = Annotated[int, Field(ge=1, le=999_999)]
N = TypeVar("N", int, float)


class Key(NamedTuple):
    """Identifies one attempt of a run."""

    suite: str
    task: str
    attempt: int


@dataclass(frozen=True, slots=True)
class Usage:
    """The tokens and cost of model calls. None means unknown; a sum adds what is known, and counts unpriced calls."""

    calls: int = 0
    input_tokens: int | None = None  # cached tokens included
    output_tokens: int | None = None  # reasoning included
    cached_tokens: int | None = None
    cost_usd: Amount | None = None
    unpriced_calls: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.calls + other.calls,
            _known_sum(self.input_tokens, other.input_tokens),
            _known_sum(self.output_tokens, other.output_tokens),
            _known_sum(self.cached_tokens, other.cached_tokens),
            _known_sum(self.cost_usd, other.cost_usd),
            self.unpriced_calls + other.unpriced_calls,
        )


def _known_sum(first: N | None, second: N | None) -> N | None:
    return second if first is None else first if second is None else first + second


@dataclass(frozen=True, slots=True)
class Retry:
    """Something that an attempt did again.

    A `wait` repeats a model call after an outage or a throttle, which is known not to be the model's doing. A `call`
    repeats one that failed for an unclear reason, and a `restart` repeats the agent's work. Those are second chances.
    """

    kind: RetryKind
    reason: str
    times: int = 1


@dataclass(frozen=True)
class OriginalPass:
    """A pass's status and score from before it was rejected, kept so that the rejection can be undone."""

    status: str
    score: Score | None
    message: str
    readings: dict[str, Share]


@dataclass(frozen=True)
class Decision:
    """A person's acceptance or rejection of a pass."""

    state: Literal["accepted", "rejected"]
    reason: str
    by: str | None  # the account that ran the command
    time: str


@dataclass(frozen=True)
class Review:
    """A person's review of a doubtful pass. It is stored inside the result, so it travels with every copy."""

    origin: str  # a time that tells this pass from another run's pass of the same attempt
    verdict: OriginalPass
    evidence: dict[str, list[str]] = field(default_factory=dict)  # by serious flag
    decisions: tuple[Decision, ...] = ()  # the last one holds

    @property
    def state(self) -> Literal["awaiting", "accepted", "rejected"]:
        return self.decisions[-1].state if self.decisions else "awaiting"


@dataclass(slots=True)
class Result:
    """The outcome of one attempt, as result.json and junit files store it."""

    suite: str
    task: str
    attempt: int
    status: str = NOT_RUN
    blame: Blame | None = None
    correct: bool = False
    score: Score | None = None
    message: str = ""
    seconds: Amount | None = None
    reruns: int = 0
    usage: Usage | None = None  # of this attempt and of every one that it replaced
    judge_usage: Usage | None = None
    readings: dict[str, Share] = field(default_factory=dict)
    flags: tuple[str, ...] = ()
    details: dict[str, Any] = field(default_factory=dict)
    review: Review | None = None
    abandoned_usage: Usage | None = None  # the part of `usage` that went on tries which had to start again
    time_spent: dict[str, Amount] = field(default_factory=dict)  # seconds by part, of every try and its clean-up
    retries: tuple[Retry, ...] = ()
    goal: str = ""  # the start of it
    last_reply: str = ""  # the start of the model's, unless the attempt passed
    cause: str = ""  # why it is unsolved, in a few words
    steps: int | None = None  # the agent's; None if an earlier release stored the result

    @property
    def key(self) -> Key:
        return Key(self.suite, self.task, self.attempt)

    @property
    def scored(self) -> bool:
        return self.correct or self.blame == "agent"

    @property
    def total_seconds(self) -> float:
        """How long it kept a worker, with its set-up and clean-up where those were timed."""
        return sum(self.time_spent.values()) or self.seconds or 0.0

    @property
    def had_second_chance(self) -> bool:
        return any(retry.kind != "wait" for retry in self.retries)

    @property
    def awaits_review(self) -> bool:
        return self.correct and self.review is not None and not self.review.decisions

    @staticmethod
    def parse(text: str | bytes) -> "Result":
        """Read a result from JSON. Raises ValueError if the text is not one."""
        try:
            return _result_adapter().validate_python(json.loads(text))
        except RecursionError:
            raise ValueError("nested too deeply") from None


@dataclass(frozen=True)
class Reading:
    """A second way to score the same attempts, from 0 to 1 each, reported beside pass@1."""

    label: str
    by_cluster: bool = False  # the mean of the clusters' means
    advice: str = ""  # if given, the reading is shown only when it is far above pass@1, with this


@dataclass(frozen=True)
class Flag:
    """Something worth counting about attempts. It does not change their verdict."""

    label: str
    advice: str = ""  # shown when many attempts have the flag
    many: float = 0.5  # more than this share of the scored ones
    serious: bool = False  # a pass that has it awaits a person's review


@dataclass(frozen=True, slots=True)
class PlannedTask:
    """What reports need to know of a task."""

    id: str
    categories: tuple[str, ...] = ()
    cluster: str | None = None
    stratum: str | None = None


@dataclass(frozen=True)
class RandomOrder:
    """The order in which `--bench-stop-early` counts a suite's attempts. Every resume keeps it."""

    seed: str
    expected: dict[str, Share]  # each task's pass rate in an earlier run, if there was one


@dataclass(frozen=True)
class EarlyStop:
    """What `--bench-stop-early` was asked to settle. Reports work the gate's verdict out again from the results."""

    threshold: float | None  # the pass@1 that the gates need
    risk: Annotated[float, Field(gt=0, lt=1)]  # of a wrong verdict on that
    is_race: bool  # whether variants compete for first place
    place: Literal["first", "dropped"] | None = None
    behind: str | None = None  # the variant that a dropped one trails


class Plan(BaseModel):
    """All that a report needs to know of a suite, apart from its results."""

    model_config = ConfigDict(defer_build=True)

    format: int = FORMAT
    suite: str
    variant: str = ""  # its name in an experiment
    test: str  # the node ID without its parameter
    tasks: list[PlannedTask] = Field(min_length=1)  # those of every shard
    left_out: dict[str, str] = {}  # why some of `tasks` cannot be run, by ID; they have no attempts
    available: int  # before selection
    runs: int = Field(ge=1, le=MAX_RUNS)
    shard: tuple[ShardNumber, ShardNumber] | None = None
    setup: dict[str, Any]  # whatever affects scores
    defining: list[str] = []  # keys of `setup` that must match for a comparison
    shown: list[str] = []  # keys of `setup` that every report names
    environment: dict[str, Any] = {}  # recorded only
    observed: dict[str, list[str]] = {}  # learnt while running, such as image digests
    readings: dict[str, Reading] = {}
    flags: dict[str, Flag] = {}
    notes: list[str] = []
    aggregation_mode: Aggregation = "micro_weighted"
    category_hierarchy: dict[str, Group | None] | None = None
    started: str = ""
    stopped: str | None = None  # why the run ended early
    order: RandomOrder | None = None
    early_stop: EarlyStop | None = None

    @field_validator("flags", mode="before")
    @classmethod
    def _with_seriousness(cls, flags: Any) -> Any:
        def completed(flag: Any) -> Any:
            is_stored = isinstance(flag, dict)
            return {"serious": str(flag.get("label")).endswith(_ASKS_FOR_REVIEW), **flag} if is_stored else flag

        return {name: completed(flag) for name, flag in flags.items()} if isinstance(flags, dict) else flags

    def own_tasks(self) -> list[PlannedTask]:
        """The tasks that this shard runs. Left-out tasks still count when sharding, so that all shards agree."""
        mine = shard_of([task.id for task in self.tasks], self.shard) - self.left_out.keys()
        return [task for task in self.tasks if task.id in mine]

    def attempts(self) -> Iterator[Key]:
        tasks = self.own_tasks()
        return (Key(self.suite, task.id, number) for number in range(1, self.runs + 1) for task in tasks)

    def has_other_code(self, other: "Plan") -> bool:
        return bool({OWN_CODE, OWN_IMPORTS} & self.differences(other).keys())

    def differences(self, other: "Plan") -> dict[str, tuple[Any, Any]]:
        names = dict.fromkeys([*self.setup, *other.setup])
        unused = [*self.environment.get(UNUSED, ()), *other.environment.get(UNUSED, ())]
        # A setting that an earlier release kept in the setup may since have become free to differ.
        unused += [name for plan in (self, other) for name in plan.environment if name not in plan.setup]
        if not (OWN_IMPORTS in self.setup and OWN_IMPORTS in other.setup):
            unused.append(OWN_IMPORTS)
        pairs = {name: (self.setup.get(name), other.setup.get(name)) for name in names if name not in unused}
        return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}


@functools.cache
def release() -> str:
    return version("pytest-agentbench")


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


def shard_of(ids: list[str], shard: tuple[int, int] | None) -> set[str]:
    index, shards = shard or (1, 1)
    return set(sorted(ids)[index - 1 :: shards])


def parameter_id(task: str, attempt: int) -> str:
    return task if attempt == 1 else f"{task}-run{attempt}"


def attempt_name(key: Key, runs: int) -> str:
    """What `agentbench review` calls an attempt. With repeats, the task's ID alone would stand for all of them."""
    return key.task if runs == 1 else f"{key.task}-run{key.attempt}"


def check_format(document: object, origin: object) -> None:
    found = document.get("format") if isinstance(document, dict) else None
    if isinstance(found, int) and found > FORMAT:
        raise SetupError(f"{origin} has format {found}; this release reads up to {FORMAT}. Upgrade pytest-agentbench.")


def to_json(value: object, indent: int | None = None) -> str:
    """Write JSON in ASCII, so that any text survives XML and any locale. Unknown objects are written as their text."""
    return _encoder(indent).encode(value)


@functools.cache
def _encoder(indent: int | None) -> json.JSONEncoder:
    return json.JSONEncoder(default=_plain, indent=indent, separators=(",", ": " if indent else ":"))


def _plain(value: Any) -> object:
    if hasattr(value, "__dataclass_fields__"):
        fields = {name: getattr(value, name) for name in value.__dataclass_fields__}
        for name in _OMITTED_IF_EMPTY if isinstance(value, Result) else ():
            if not fields[name]:
                del fields[name]
        return fields
    if isinstance(value, BaseModel):
        return dict(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    return value.tolist() if hasattr(value, "tolist") else str(value)


@functools.cache
def _result_adapter() -> TypeAdapter[Result]:
    return TypeAdapter(Result)
