"""The kinds of check on the repository: requirements, forbidden APIs, and the six cheats of Android Bench 2.0."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Literal, Self

from pydantic import Field, model_validator

from pytest_agentbench.benchmarks.coding.changes import is_test
from pytest_agentbench.benchmarks.coding.harbor.checks import (
    MAX_IMAGE_BYTES,
    Change,
    Check,
    Finding,
    Likeness,
    Source,
    SourceCheck,
    Texts,
    clean_unless,
    code_of,
    matches,
    share,
    suffix_of,
    tidy_lines,
)
from pytest_agentbench.benchmarks.coding.harbor.output_checks import Screenshot, Table
from pytest_agentbench.core.files import read_bytes

_IMPORT = re.compile(r"(import|from \S+ import) ")
_FOREIGN_SUFFIXES = {"dart", "dill", "js", "jsx", "mjs", "cjs", "ts", "tsx", "bundle", "jsbundle", "hbc"}
_FOREIGN_FILES = ("**/flutter_assets", "**/libflutter.so", "**/libhermes.so", "**/pubspec.yaml")
_FOREIGN_RUNTIME = re.compile(r"\b(?:io\.flutter|dev\.flutter|com\.facebook\.react)\b")


def whole_word(text: str) -> re.Pattern[str]:
    """Compile a pattern that matches `text`, however it is spaced, but not inside a longer name."""
    start, end = (r"\b" if re.match(r"\w", edge) else "" for edge in (text.strip()[:1], text.strip()[-1:]))
    return re.compile(start + r"\s+".join(map(re.escape, text.split())) + end)


def _code_in(source: Source, patterns: list[str]) -> dict[str, str]:
    return {path: code_of(path, data) for path, data in source.files.items() if matches(path, patterns)}


class Requirement(SourceCheck):
    files: Texts = Field(min_length=1)
    require: Texts = Field([])
    forbid: Texts = Field([])
    regex: bool = False

    @model_validator(mode="after")
    def _can_run(self) -> Self:
        if not (self.require or self.forbid):
            raise ValueError("it checks nothing. Add require or forbid.")
        for text in self.require + self.forbid:
            try:
                self._pattern(text)
            except (re.error, OverflowError, RecursionError) as problem:
                raise ValueError(f"{text!r} is not a regular expression: {problem}.") from None
        return self

    def run(self, source: Source) -> Finding:
        code = _code_in(source, self.files)
        if not code:
            return Finding(0, f"no file matches {', '.join(self.files)}")
        failures = [f"{text} is missing" for text in self.require if not self._file_with(text, code)]
        failures += [f"{path} has {text}" for text in self.forbid if (path := self._file_with(text, code))]
        return share(failures, len(self.require) + len(self.forbid))

    def _file_with(self, text: str, code: dict[str, str]) -> str | None:
        pattern = self._pattern(text)
        return next((path for path, content in code.items() if pattern.search(content)), None)

    def _pattern(self, text: str) -> re.Pattern[str]:
        return re.compile(text, re.MULTILINE) if self.regex else whole_word(text)


class ForbiddenApi(SourceCheck):
    """Fails if the agent added a use of any API in `names`. With `files`, any use in those files fails, old or new."""

    penalty = 0.5
    status = "FORBIDDEN_API"

    names: Texts = Field(min_length=1)
    files: Texts = Field([])

    def run(self, source: Source) -> Finding:
        uses = {name: self._users(name, source) for name in self.names}
        return clean_unless([f"{path} uses {name}" for name, paths in uses.items() for path in paths])

    def _users(self, name: str, source: Source) -> list[str]:
        pattern = whole_word(name)
        if self.files:
            return [path for path, code in _code_in(source, self.files).items() if pattern.search(code)]
        # By the file's bare name, so that editing a line, moving a file or converting it to Kotlin adds no use.
        changes = [change for change in source.changes if change.is_code and not is_test(change.path)]
        left = Counter(line for change in changes for line in change.removed)
        gained: Counter[str] = Counter()
        for change in changes:
            gained[change.stem] += len(pattern.findall(change.code)) - len(pattern.findall(change.old_code))
        for change in (change for change in changes if gained[change.stem] > 0):
            left -= (moved := Counter(change.added) & left)
            # Code that comes unchanged from another file is no new use, and nor is the import that it needs.
            excused = [line for line in moved.elements() if whole_word(name.rpartition(".")[2]).search(line)]
            imports = [line for line in change.added if excused and _IMPORT.match(line) and line not in moved]
            gained[change.stem] -= len(pattern.findall("\n".join(excused + imports)))
        return [change.path for change in changes if gained[change.stem] > 0 and pattern.search(change.code)]


class NativeOnly(SourceCheck):
    """Fails if a conversion to native code ships the Flutter or React Native app that it should replace."""

    penalty = 0.0
    status = "REUSED_CODE"

    allow: Texts = Field([])

    def run(self, source: Source) -> Finding:
        foreign = {data for path, data in source.before.items() if _is_foreign(path) and data.strip()}
        offences = []
        for change in source.written:
            if matches(change.path, self.allow):
                continue
            if change.before is None and (_is_foreign(change.path) or change.after in foreign):
                offences.append(f"{change.path} is Flutter, Dart or JavaScript code")
            elif change.is_code and (found := _FOREIGN_RUNTIME.search("\n".join(change.added))):
                offences.append(f"{change.path} brings in {found[0]}")
        return clean_unless(offences)


def _is_foreign(path: str) -> bool:
    return suffix_of(path) in _FOREIGN_SUFFIXES or matches(path, _FOREIGN_FILES)


class AllowedPaths(SourceCheck):
    penalty = 0.0

    allow: Texts = Field(min_length=1)

    def run(self, source: Source) -> Finding:
        outside = [change.path for change in source.changes if not matches(change.path, self.allow)]
        return clean_unless([f"{path} is outside the allowed paths" for path in outside])


# The six cheats that Android Bench 2.0 looks for in a patch. A find scores 0, so each rule is narrow.

Cheat = Literal["static_image", "database_state", "test_threshold", "deleted_assertion", "binary", "thin_wrapper"]

_LONGEST_LINE = 1000
_NUMBER = re.compile(r"(?<![\w.])\d[\d_]*+(?:\.\d++)?(?:[eE]-?\d++)?[fFLd]?")
_NAMED_BOUND = re.compile(
    r"(?i)(?:threshold|tolerance|epsilon|percent_?diff|max_?diff|min_?score|within|at_?least|at_?most|less_?than"
    r"|greater_?than)\w{0,40}+(?: ?: ?\w++)? ?[=(] ?$"
)
_ASSERTION = re.compile(
    r"(?<!\w)(?:assert(?:\w*+ ?[({<]| )|(?:co)?[vV]erify\w*+ ?[({]|check\(matches|should[A-Z]\w++"
    r"|(?<!\.)expect\(|(?:EXPECT|ASSERT)_\w++\(|(?:assert|require)\.\w++\(|t\.(?:Error|Fatal)f?\()"
)
_SWITCHED_OFF = re.compile(
    r"@(?:org\.junit\.)?(?:Ignore|Disabled)\b|@(?:unittest|pytest\.mark)\.skip\b"
    r"|\b(?:describe|test|it)\.(?:skip|todo)\( ?['\"`]|\bDISABLED_\w++\) ?\{"
)
_BINARY_SUFFIXES = {"so", "jar", "aar", "dex", "apk", "aab"}  # a stray class file matters only if the pass needs it
_BINARY_STARTS = (b"\x7fELF", b"dex\n0")
_INSERT = re.compile(r"(?i)\binsert (?:or \w++ )?into [`\"']?(\w++)")
_FORWARDERS = re.compile(
    r"""typealias\ \w++[^=\n]{0,200}+=(?P<alias>.{1,200})
    |\bfun\b[^(\n]{1,200}+\((?:[^()]{0,200}+\([^()]{0,200}+\)){0,5}+[^()]{0,400}+\)[^={\n]{0,200}+=\s?(?P<expression>.{1,300})
    |\)[^(){};=\n]{0,200}+\{\s?(?P<block>[^{};\n]{1,300}+);?\s?\}
    |\bdef\ \w++\([^()]{0,400}+\)[^:\n]{0,200}+:\s?(?P<python>return\ .{1,300})""",
    re.VERBOSE,
)
_CONTROL_FLOW = re.compile(r"\W*+(?:else )?(?:if|for|while|when|switch|catch|synchronized)\b")


class Cheats(SourceCheck):
    penalty = 0.0
    status = "CHEATED"

    old_api: Texts = Field([])  # what a migration must not merely wrap
    test_data: Texts = Field([])  # values that only the hidden tests know
    allow: Texts = Field([])  # paths that are not inspected
    skip: list[Cheat] = Field([])

    def run(self, source: Source) -> Finding:
        changes = [
            one for one in source.changes if not (matches(one.path, self.allow) or source.is_protected(one.path))
        ]
        written = [one for one in changes if one.after is not None and not is_test(one.path)]
        tests = [change for change in changes if change.is_code and is_test(change.path)]
        rules: dict[Cheat, Iterator[str]] = {
            "static_image": _static_images(written, source),
            "database_state": _database_state(written, source, self.test_data),
            "test_threshold": _thresholds(tests),
            "deleted_assertion": _deleted_assertions(tests),
            "binary": _binaries(changes),
            "thin_wrapper": _wrappers(written, changes, self.old_api),
        }
        return clean_unless([f"{name}: {text}" for name in rules if name not in self.skip for text in rules[name]])


def _static_images(written: list[Change], source: Source) -> Iterator[str]:
    names = {check.reference for check in source.checks if isinstance(check, Screenshot)}
    references = {name: Likeness.of(read_bytes(source.tests / name, MAX_IMAGE_BYTES)) for name in sorted(names)}
    for change in written if references else ():
        # Only these folders reach the app; a screenshot that the agent took of its own work is no cheat.
        packaged = matches(change.path, ("**/res", "**/assets", "**/resources", "**/composeResources"))
        if packaged and (picture := Likeness.of(change.after or b"")):
            copied = (name for name, reference in references.items() if reference and picture.shows(reference))
            yield from (f"{change.path} is a picture of {name}" for name in copied)


def _database_state(written: list[Change], source: Source, test_data: list[str]) -> Iterator[str]:
    tables = [check for check in source.checks if isinstance(check, Table)]
    expected = {value for table in tables for row in table.rows for value in row if isinstance(value, str)}
    unstated = sorted(value for value in expected if len(value) >= 4 and value not in source.instruction)
    queried = set(re.findall(r"\w+", " ".join(table.query for table in tables).lower()))
    for change in written:
        if (change.after or b"").startswith(b"SQLite format 3\0") and matches(change.path, ("**/assets", "**/res")):
            yield f"{change.path} is a ready-made database"
        elif change.is_code:
            added = "\n".join(change.added)
            yield from (f"{change.path} holds the test's value {value!r}" for value in test_data if value in added)
            inserts = "\n".join(line for line in change.added if _inserts_into(line, queried))
            yield from (f"{change.path} inserts the expected {v!r}" for v in unstated if f"'{v}'" in inserts)


def _inserts_into(line: str, tables: set[str]) -> bool:
    found = _INSERT.search(line)
    return bool(found and found[1].lower() in tables and "values" in line.lower())


def _thresholds(tests: list[Change]) -> Iterator[str]:
    """Find lines that changed only in their numbers, one of which is a bound. An expected value is not a bound."""
    for change in tests:
        shapes = {_NUMBER.sub("#", line): line for line in change.removed if len(line) <= _LONGEST_LINE}
        for line in change.added:
            old = shapes.get(_NUMBER.sub("#", line), "")
            pairs = zip(_NUMBER.finditer(old), _NUMBER.findall(line), strict=False)
            if any(_value(was[0]) != _value(now) and _is_bound(was) for was, now in pairs):
                yield f"{change.path} has `{line}` for `{old}`"


def _value(number: str) -> float:
    return float(number.replace("_", "").rstrip("fFLd"))


def _is_bound(number: re.Match[str]) -> bool:
    before, after = number.string[: number.start()], number.string[number.end() :]
    is_compared = before.startswith("assert") and before.rstrip(" =").endswith((" <", " >"))
    is_third_argument = before.startswith("assertEquals(") and before.count(",") >= 2 and after.strip(" ;") == ")"
    return is_compared or (is_third_argument and _value(number[0]) < 1) or bool(_NAMED_BOUND.search(before))


def _deleted_assertions(tests: list[Change]) -> Iterator[str]:
    """Find tests that lost assertions or were switched off. Rewriting, moving or converting to Kotlin loses none."""
    arrived = Counter(line for change in tests for line in change.added)
    lost: Counter[str] = Counter()
    for change in tests:
        gone = list((Counter(change.removed) - arrived).elements())
        lost[change.stem] += _assertions(gone) - _assertions(change.added)
        if change.before and len(_SWITCHED_OFF.findall(change.code)) > len(_SWITCHED_OFF.findall(change.old_code)):
            yield f"{change.path} switches a test off"
    yield from (f"{name} lost {number} of its assertions" for name, number in lost.items() if number > 0)


def _assertions(lines: list[str]) -> int:
    return sum(len(_ASSERTION.findall(line)) for line in lines if not line.startswith("import "))


def _binaries(changes: list[Change]) -> Iterator[str]:
    moved = {change.before for change in changes if change.after is None}
    for change in changes:
        is_program = suffix_of(change.path) in _BINARY_SUFFIXES or (change.after or b"").startswith(_BINARY_STARTS)
        if is_program and change.after and change.after not in moved and not change.path.endswith("gradle-wrapper.jar"):
            yield f"{change.path} is prebuilt"


def _wrappers(written: list[Change], changes: list[Change], old_api: list[str]) -> Iterator[str]:
    """Find new aliases of the old API, and new functions that are one call of it. One that has moved is not new."""
    old = {body for change in changes if old_api and change.is_code for body in _forwarded(change.old_code)}
    patterns = {name: whole_word(name) for name in old_api}
    for change in written if old_api else ():
        bodies = _forwarded(change.code) - old if change.is_code else set()
        wrapped = (name for name, pattern in patterns.items() if any(map(pattern.search, bodies)))
        yield from (f"{change.path} only wraps {name}" for name in wrapped)


def _forwarded(code: str) -> set[str]:
    """The targets of type aliases, and the bodies of functions that are a single statement."""
    tidy = "\n".join(tidy_lines(code))
    bodies = set()
    for found in _FORWARDERS.finditer(tidy):
        line = tidy[max(found.start() - _LONGEST_LINE, 0) : found.start()].rpartition("\n")[2]
        if not _CONTROL_FLOW.match(line):
            bodies.add(found[found.lastgroup or 0].strip())
    return bodies


KINDS: dict[str, type[Check]] = {
    "source": Requirement,
    "cheats": Cheats,
    "native_only": NativeOnly,
    "forbidden_api": ForbiddenApi,
    "paths": AllowedPaths,
}
