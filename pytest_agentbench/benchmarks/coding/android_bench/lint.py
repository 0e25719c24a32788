"""The lint of a task's files, and of whether its description is fair to an agent."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from pytest_agentbench.benchmarks.coding.android_bench.images import plain_folder, source
from pytest_agentbench.benchmarks.coding.android_bench.tasks import AndroidTask
from pytest_agentbench.benchmarks.coding.android_bench.verifier import Protection
from pytest_agentbench.benchmarks.coding.changes import (
    FileChange,
    is_build_logic,
    is_device_test,
    is_prose,
    parse_patch,
)
from pytest_agentbench.benchmarks.coding.linting import Remark, stray_keys
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.text import some


def lint(task: AndroidTask) -> Iterator[Remark]:
    yield from lint_criteria(task)
    yield from stray_keys(task.spec)
    if task.id != task.folder.name:
        yield Remark("warning", f"instance_id differs from the folder's name, {task.folder.name}")
    if task.instruction != task.spec.description:
        yield Remark("warning", "the description names the task's own issue or fix; the agent gets it without that")
    if task.validation_script is None and task.spec.validation_script != "validate.sh":
        yield Remark("error", f"validation_script names {task.spec.validation_script}, which does not exist")
    if unfit := [url for url in task.spec.image_urls if not url.lower().startswith("https://")]:
        yield Remark("warning", f"image_urls should be HTTPS addresses, or the agent may not see: {some(unfit, 3)}")
    try:
        if not task.spec.before_commit.sha:
            plain_folder(task)
        elif (origin := Path(source(task))).is_absolute() and not origin.exists():
            yield Remark("error", f"repository.url names {origin}, which does not exist")
        if task.golden_patch is None:
            yield Remark("error", "there is no golden.patch")
        yield from lint_patches(task)
    except SetupError as problem:
        yield Remark("error", str(problem))


def lint_criteria(task: AndroidTask) -> Iterator[Remark]:
    criteria, commands = task.spec.acceptance_criteria, task.spec.commands
    if not task.required:
        yield Remark("warning", "both acceptance lists are empty, so no particular test has to pass")
    elif not criteria.fail_to_pass:
        yield Remark("warning", "fail_to_pass is empty, so a patch that changes nothing may pass")
    if not commands.build:
        yield Remark("warning", "there is no build command")
    if task.required and not task.test_commands:
        yield Remark("error", "tests are required, but there is no command to run them")
    elif any(name.startswith("connected") for name in task.required) and not task.needs_emulator:
        yield Remark("error", "device tests are required, but no command runs a connected test task")
    if repeated := [name for name, uses in Counter(task.required).items() if uses > 1]:
        yield Remark("warning", f"tests are listed twice: {some(repeated, 3)}")
    if strange := [name for name in task.required if not _is_well_formed(name, task.names_gradle_tasks)]:
        form = f"{'<gradle task>#' if task.names_gradle_tasks else ''}Test <method>(<class>)"
        yield Remark("error", f"no result can match {some(strange, 3)}; write each as {form}")


def _is_well_formed(name: str, with_task: bool) -> bool:
    return (name.partition("#")[2] if with_task else name).startswith("Test ")


def lint_patches(task: AndroidTask) -> Iterator[Remark]:
    golden, tests, fix = task.golden_patch, task.test_patch, task.golden_file
    if tests is None and task.validation_script is None:
        yield Remark("warning", "there is neither test.patch nor validate.sh, so no check is hidden from the agent")
    changes = {fix: parse_patch(golden or b""), "test.patch": parse_patch(tests or b"")}
    for name, patch in ((fix, golden), ("test.patch", tests)):
        if patch is not None and not changes[name]:
            yield Remark("error", f"{name} holds no diff")
    protection = Protection(task)
    if lost := [change.path for change in changes[fix] if protection.covers(change.path)]:
        yield Remark("warning", f"{fix} changes protected paths, which are dropped: {some(lost, 3)}")
    if shared := [c.path for c in changes["test.patch"] if c.old and not protection.covers(c.path)]:
        yield Remark("warning", f"test.patch changes files that an agent may change too: {some(shared, 3)}")


# What a person should still check in a task that was made from a commit.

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
