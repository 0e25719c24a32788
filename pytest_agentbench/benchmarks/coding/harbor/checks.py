"""Base classes for checks, and their inputs: the repository, and the files and rewards that test.sh left."""

import fnmatch
import json
import re
import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, ClassVar, Literal, Protocol, TypeVar

from pydantic import BeforeValidator, Field

from pytest_agentbench.benchmarks.coding.changes import is_test
from pytest_agentbench.benchmarks.coding.verdict import Stage, Verdict
from pytest_agentbench.core import pictures
from pytest_agentbench.core.errors import InfraError
from pytest_agentbench.core.files import MIB
from pytest_agentbench.core.settings import Settings
from pytest_agentbench.core.text import one_line, some
from pytest_agentbench.models.messages import Image, Part

# Each alternative also matches when it is never closed, so no text is scanned twice.
_STRING = r'''"""(?s:.*?)(?:"""|\Z)|"(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?'''
_SLASHES = re.compile(rf"(?P<comment>//.*|/\*(?s:.*?)(?:\*/|\Z))|{_STRING}")
_HASHES = re.compile(rf"(?P<comment>#.*)|{_STRING}")
_PYTHON = re.compile(rf'''(?P<comment>#.*|(?:\A|(?<=:\n))[ \t]*+"""(?s:.*?)(?:"""|\Z))|{_STRING}''')  # with docstrings
_MARKUP = re.compile(r"(?P<comment><!--(?s:.*?)(?:-->|\Z))")
_COMMENTS = {
    **dict.fromkeys(("kt", "kts", "java", "gradle", "groovy", "aidl", "c", "cc", "cpp", "h", "swift"), _SLASHES),
    **dict.fromkeys(("dart", "go", "js", "jsx", "mjs", "cjs", "ts", "tsx", "mts", "cts"), _SLASHES),
    **dict.fromkeys(("sh", "toml", "yaml", "yml", "properties", "pro"), _HASHES),
    "py": _PYTHON,
    "xml": _MARKUP,
    "sql": re.compile(rf"(?P<comment>--.*)|{_STRING}"),
}


def code_of(path: str, data: bytes) -> str:
    """A file's text without its comments."""
    text = data.decode("utf-8-sig", errors="replace")
    comments = _COMMENTS.get(suffix_of(path))
    return comments.sub(lambda found: " " if found["comment"] else found[0], text) if comments else text


def suffix_of(path: str) -> str:
    return PurePosixPath(path).suffix[1:].lower()


@dataclass(frozen=True)
class Change:
    path: str
    before: bytes | None  # None for a new file
    after: bytes | None  # None for a deleted one

    @property
    def stem(self) -> str:
        return PurePosixPath(self.path).stem

    @property
    def is_code(self) -> bool:
        return suffix_of(self.path) in _COMMENTS

    @cached_property
    def old_code(self) -> str:
        return code_of(self.path, self.before or b"")

    @cached_property
    def code(self) -> str:
        return code_of(self.path, self.after or b"")

    @cached_property
    def added(self) -> list[str]:
        """Lines of code that the file has gained. Moving or indenting one is no change."""
        return _only_in(self.code, self.old_code)

    @cached_property
    def removed(self) -> list[str]:
        return _only_in(self.old_code, self.code)


def tidy_lines(code: str) -> list[str]:
    """The lines that are not blank, unindented and with single spaces."""
    return [tidy for line in code.splitlines() if (tidy := " ".join(line.split()))]


def _only_in(code: str, other: str) -> list[str]:
    return list((Counter(tidy_lines(code)) - Counter(tidy_lines(other))).elements())


@dataclass(frozen=True)
class Source:
    before: Mapping[str, bytes]  # by path from the repository's root
    files: Mapping[str, bytes]
    tests: Path  # the task's tests folder on this machine
    instruction: str = ""
    checks: Sequence[Settings] = ()  # each `Check` that the task has
    is_protected: Callable[[str], bool] = lambda path: False  # a change to such a path never reaches the tests

    @cached_property
    def changes(self) -> list[Change]:
        paths = sorted(self.before.keys() | self.files.keys())
        changes = (Change(path, self.before.get(path), self.files.get(path)) for path in paths)
        return [change for change in changes if change.before != change.after]

    @property
    def written(self) -> list[Change]:
        """The files outside the tests that the agent added or edited."""
        return [change for change in self.changes if change.after is not None and not is_test(change.path)]


# Kinds of check, and their answers

Component = Literal["functional", "regression", "requirements", "visual"]
Text = Annotated[str, Field(pattern=r"\S")]
Texts = Annotated[list[Text], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)]


@dataclass(frozen=True)
class Finding:
    score: float  # from 0 to 1; a constraint is broken by anything below 1
    note: str = ""
    blocked: bool = False  # the screen to be judged was never reached
    judge: str | None = None  # the model whose verdict this is


class Judge(Protocol):
    def __call__(self, *parts: Part) -> Finding: ...


@dataclass(frozen=True)
class Output:
    """The input of an `OutputCheck`: the files that the verifier wrote, the tests folder and the judge."""

    files: Mapping[str, bytes]  # by path from /logs/verifier
    tests: Path  # the task's tests folder on this machine
    judge: Judge  # for kinds that set `judged`


class Check(Settings):
    """One `[[checks]]` or `[[constraints]]` table. A kind subclasses one of the two classes below and adds its keys."""

    penalty: ClassVar[float | None] = None  # the default factor of a kind that is meant as a constraint
    status: ClassVar[str] = "CONSTRAINT_BROKEN"  # of an attempt that breaks it

    kind: str
    name: str = ""
    component: Component | None = None
    weight: float = Field(1.0, gt=0, le=1e6)
    factor: float | None = Field(None, ge=0, lt=1)

    def references(self) -> list[str]:
        """The names of the files that this check needs in the task's tests folder."""
        return []


class SourceCheck(Check):
    """Base class for checks that inspect the repository as the agent left it."""

    def run(self, source: Source) -> Finding:
        raise NotImplementedError


class OutputCheck(Check):
    """Base class for checks that inspect the files that test.sh wrote."""

    judged: ClassVar[bool] = False

    def run(self, output: Output) -> Finding:
        raise NotImplementedError


def matches(path: str, patterns: Iterable[str]) -> bool:
    """Whether the path matches any of the glob patterns.

    `*` also matches `/`, `**/` may match no folder at all, and a folder matches everything below it.
    """
    plain = [pattern.removeprefix("./").rstrip("/") for pattern in patterns]
    forms = {form for pattern in plain for form in (pattern, pattern.removeprefix("**/"), pattern.replace("**/", ""))}
    return path in forms or any(fnmatch.fnmatchcase(path, form + tail) for form in forms for tail in ("", "/*"))


def share(failures: list[str], total: int) -> Finding:
    """The finding when `failures` of `total` expectations were not met."""
    return Finding(1 - len(failures) / total, _listed(failures) or f"{total} of {total} met")


def clean_unless(offences: list[str]) -> Finding:
    return Finding(0.0 if offences else 1.0, _listed(offences))


def brief(value: Any) -> str:
    return json.dumps(value, default=repr, ensure_ascii=False)[:160]


def _listed(notes: list[str]) -> str:
    return "; ".join(notes[:5]) + (f"; and {len(notes) - 5} more" if notes[5:] else "")


# The reward files of Harbor's verifiers.

NO_REWARD = "NO_REWARD"
JSON_FILE, TEXT_FILE, STDOUT_FILE = "reward.json", "reward.txt", "test-stdout.txt"
MAX_REWARD_BYTES = MIB
MAX_REWARD = 1e15


class NoVerdict(InfraError):
    """Raised when scoring fails, perhaps because of the agent's work. `stage` is the stage that a resume repeats."""

    def __init__(self, message: str, status: str, stage: Stage | None) -> None:
        super().__init__(message, status=status, rerun=False)
        self.stage = stage

    def verdict(self, *, is_unclear: bool) -> Verdict:
        return Verdict(False, str(self.status), str(self), 0, is_unclear=is_unclear, failed_in=self.stage)


@dataclass(frozen=True)
class Rewards:
    values: dict[str, float]
    planted: bool = False  # a reward.json that the tests cannot have written was passed over

    def main(self, key: str | None) -> float:
        """The reward that counts: the one named `key` or, without a key, the only one or the one named "reward"."""
        name = key or (next(iter(self.values)) if len(self.values) == 1 else "reward")
        if name not in self.values:
            raise _unusable(f"No reward is named {name!r}. Set reward_key to one of: {some(self.values)}.")
        return self.values[name]


def read_rewards(files: Mapping[str, bytes], *tests: Path) -> Rewards:
    """Read the rewards. As in Harbor, reward.json wins, unless only the code under test can have written it."""
    planted = JSON_FILE in files and _name_only_the_text_file(tests)
    if JSON_FILE in files and not planted:
        return Rewards(_parsed(JSON_FILE, files[JSON_FILE]))
    if TEXT_FILE in files:
        return Rewards(_parsed(TEXT_FILE, files[TEXT_FILE]), planted)
    printed = one_line(files.get(STDOUT_FILE, b"")[-2000:].decode(errors="replace"), 2000)[-200:]
    raise _unusable("test.sh wrote no reward to /logs/verifier." + (f" Its output ends: {printed}" if printed else ""))


def _name_only_the_text_file(tests: tuple[Path, ...]) -> bool:
    names_text = False
    for path in (path for folder in tests for path in folder.rglob("*")):
        data = path.read_bytes().lower() if path.is_file() and path.stat().st_size <= MAX_REWARD_BYTES else b""
        if JSON_FILE.encode() in data or b"rewardkit" in data:  # Harbor's library for verifiers
            return False
        names_text = names_text or TEXT_FILE.encode() in data
    return names_text


def _parsed(name: str, data: bytes) -> dict[str, float]:
    try:
        text = data.decode("utf-8-sig") if len(data) <= MAX_REWARD_BYTES else ""
        values = json.loads(text) if name == JSON_FILE else {"reward": float(text)}
    except (ValueError, RecursionError):
        values = None
    if values and isinstance(values, dict) and all(_is_number(value) for value in values.values()):
        return {key: float(value) for key, value in values.items()}
    wanted = "a flat object of finite numbers" if name == JSON_FILE else "one finite number"
    raise _unusable(f"{name} must hold {wanted}, not {one_line(data[:2000].decode(errors='replace'), 60)!r}.")


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) <= MAX_REWARD


def _unusable(message: str) -> NoVerdict:
    return NoVerdict(message, NO_REWARD, Stage.VERIFIER)


# Opening images that came from a container, and telling whether two show the same screen.

T = TypeVar("T")

MAX_IMAGE_BYTES = 16 * MIB
_FORMATS = ("PNG", "JPEG", "WEBP")
_GRID = (32, 64)
_SAME_SCREEN = 0.97  # correlation of the two grids; rescaling and JPEG compression stay above it


def _decoded(data: bytes, then: Callable[[pictures.Picture], T]) -> T | None:
    try:
        return pictures.decode(data, _FORMATS, then) if len(data) <= MAX_IMAGE_BYTES else None
    except pictures.BadPicture:
        return None


def as_image(data: bytes) -> Image | None:
    """The data as an image for a model, or None unless it is a whole PNG, JPEG or WebP within the limits."""
    return _decoded(data, lambda picture: Image(data, pictures.media_type(picture)))


@dataclass(frozen=True)
class Likeness:
    aspect: float
    grid: bytes

    @classmethod
    def of(cls, data: bytes) -> "Likeness | None":
        return _decoded(data, lambda one: cls(one.width / one.height, one.convert("L").resize(_GRID).tobytes()))

    def shows(self, other: "Likeness") -> bool:
        if abs(self.aspect / other.aspect - 1) > 0.15 or min(len(set(self.grid)), len(set(other.grid))) < 2:
            return False
        return statistics.correlation(list(self.grid), list(other.grid)) >= _SAME_SCREEN
