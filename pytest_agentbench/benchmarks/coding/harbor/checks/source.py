"""The repository before and after the agent, as the checks see it."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from pytest_agentbench.benchmarks.coding.trials.paths import is_test
from pytest_agentbench.core.settings import Settings

# Each alternative also matches when it is never closed, so no text is scanned twice.
_STRING = r'''"""(?s:.*?)(?:"""|\Z)|"(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?'''
_SLASHES = re.compile(rf"(?P<comment>//.*|/\*(?s:.*?)(?:\*/|\Z))|{_STRING}")
_HASHES = re.compile(rf"(?P<comment>#.*)|{_STRING}")
_MARKUP = re.compile(r"(?P<comment><!--(?s:.*?)(?:-->|\Z))")
_COMMENTS = {
    **dict.fromkeys(("kt", "kts", "java", "gradle", "groovy", "aidl", "c", "cc", "cpp", "h", "swift"), _SLASHES),
    **dict.fromkeys(("dart", "go", "js", "jsx", "mjs", "cjs", "ts", "tsx", "mts", "cts"), _SLASHES),
    **dict.fromkeys(("py", "sh", "toml", "yaml", "yml", "properties", "pro"), _HASHES),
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

    @cached_property
    def changes(self) -> list[Change]:
        paths = sorted(self.before.keys() | self.files.keys())
        changes = (Change(path, self.before.get(path), self.files.get(path)) for path in paths)
        return [change for change in changes if change.before != change.after]

    @property
    def written(self) -> list[Change]:
        """The files outside the tests that the agent added or edited."""
        return [change for change in self.changes if change.after is not None and not is_test(change.path)]
