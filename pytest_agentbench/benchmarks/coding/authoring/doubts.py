"""What a person should still check in a task that was made from a commit."""

import re
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath

from pytest_agentbench.benchmarks.coding.android_bench.tasks import AndroidTask
from pytest_agentbench.benchmarks.coding.authoring.drafts import is_device_test, is_prose
from pytest_agentbench.benchmarks.coding.trials.patches import FileChange, parse_patch
from pytest_agentbench.benchmarks.coding.trials.paths import is_build_logic
from pytest_agentbench.core.text import some

_FEW_WORDS = 12
_TOKEN = re.compile(r"\w+|[^\w\s`]")
_QUOTED_TOKENS = 4
_CODE_NAME = re.compile(r"\b(?:[A-Za-z][a-z\d]++[A-Z]|[A-Za-z\d]++_)\w++")
_DECLARED = re.compile(
    r"\b(?:class|interface|object|enum|fun|val|var)\s++(\w++)|\b(?:public|static|protected)\s[^=(;{\n]{0,200}?(\w++)\("
)


def doubts(task: AndroidTask, *, compiles_on_base: bool) -> Iterator[str]:
    text, tests = task.instruction, parse_patch(task.test_patch or b"")
    fix = [change for change in parse_patch(task.golden_patch or b"") if not is_prose(change.path)]
    said, in_tests = _words([text]), _words(line for change in tests for line in change.added)
    if given := _given_away(text, fix, in_tests):
        yield f"the instruction may give the fix away, since it has {some(given, 3)}"
    if hidden := sorted(said & set(_CODE_NAME.findall(" ".join(_test_names(task))))):
        yield f"the instruction names hidden tests: {some(hidden, 3)}"
    if re.search(r"\breverts? commit\b", text, re.IGNORECASE):
        yield "the commit is a revert, so the fix is in the history that the agent sees"
    if len(text.split()) < _FEW_WORDS:
        yield "the instruction is short; say what is wrong, and what should happen instead"
    if re.search(r"https?://|(?<!\w)#\d", text):
        yield "the instruction refers to an issue or a page that the agent cannot open; copy in what matters"
    if not compiles_on_base:
        unsaid = sorted((_declared(fix) & in_tests) - said)
        named = f"; it does not name {some(unsaid)}" * bool(unsaid)
        yield f"the hidden tests do not compile without the fix, so the instruction must give the API they use{named}"
    if scripts := [change.path for change in fix if is_build_logic(change.path)]:
        yield f"the fix changes {some(scripts, 3)}; if the hidden tests need that, the instruction must ask for it"
    if not task.spec.commands.android_test and any(is_device_test(change.path) for change in tests):
        yield "the commit's device tests are not required, since this machine has no KVM to run them"


def _given_away(text: str, fix: list[FileChange], in_tests: set[str]) -> list[str]:
    """Pieces of code that only the fix has. A name that the tests use is no secret: the agent must be told it."""
    added, removed = ([line for c in fix for line in getattr(c, side)] for side in ("added", "removed"))
    code = [line for line in added if not line.lstrip().startswith(("//", "*", "/*", "#"))]
    names = (set(_CODE_NAME.findall(text)) & _words(code)) - _words(removed) - in_tests
    files = {name for change in fix if (name := PurePosixPath(change.path).name) in text and "." in name}
    quoted = _pieces([text]) - _pieces(removed)
    bodies = (re.sub(r"^[^{=]*[{=]?", "", line) if _declared_in(line) & in_tests else line for line in code)
    lines = [line.strip() for line in bodies if _pieces([line]) & quoted]
    return [f"`{piece[:80]}`" for piece in dict.fromkeys([*lines, *sorted(names), *sorted(files)])]


def _pieces(lines: Iterable[str]) -> set[tuple[str, ...]]:
    """Runs of tokens that have an operator or a bracket, and so are not plain prose."""
    rows = [_TOKEN.findall(line) for line in lines]
    runs = (tuple(row[at : at + _QUOTED_TOKENS]) for row in rows for at in range(len(row) - _QUOTED_TOKENS + 1))
    return {run for run in runs if any(token in "(<>=*/%+&|![" for token in run)}


def _words(lines: Iterable[str]) -> set[str]:
    return set(re.findall(r"\w+", "\n".join(lines)))


def _declared(fix: list[FileChange]) -> set[str]:
    return _declared_in("\n".join(line for change in fix for line in change.added))


def _declared_in(code: str) -> set[str]:
    return {one or other for one, other in _DECLARED.findall(code)}


def _test_names(task: AndroidTask) -> list[str]:
    return [name.partition("#Test ")[2] for name in task.spec.acceptance_criteria.fail_to_pass]
