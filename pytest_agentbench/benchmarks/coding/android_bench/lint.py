"""The lint of a task's files, and of whether its description is fair to an agent."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from pytest_agentbench.benchmarks.coding import changes
from pytest_agentbench.benchmarks.coding.android_bench.images import plain_folder, source
from pytest_agentbench.benchmarks.coding.android_bench.scoring import Status, stable
from pytest_agentbench.benchmarks.coding.android_bench.tasks import AndroidTask
from pytest_agentbench.benchmarks.coding.android_bench.verifier import protection_of
from pytest_agentbench.benchmarks.coding.changes import FileChange
from pytest_agentbench.benchmarks.coding.gradle import is_gradle_command
from pytest_agentbench.benchmarks.coding.linting import Remark, stray_keys
from pytest_agentbench.benchmarks.coding.verdict import Verdict
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.files import read_text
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
        if (notes := task.folder / NOTES).is_file():  # `task new` made it, and its description may be unedited
            found = doubts(task, compiles_on_base=_NEEDS_THE_API not in read_text(notes))
            yield from (Remark("warning", doubt) for doubt in found)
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
    if others := [one for one in commands.build + task.test_commands if not is_gradle_command(one)]:
        yield Remark("warning", f"Gradle's options are added to commands that do not end in Gradle: {some(others, 3)}")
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
    patched = {fix: changes.parse_patch(golden or b""), "test.patch": changes.parse_patch(tests or b"")}
    for name, patch in ((fix, golden), ("test.patch", tests)):
        if patch is not None and not patched[name]:
            yield Remark("error", f"{name} holds no diff")
    protection = protection_of(task)
    if lost := [change.path for change in patched[fix] if protection.covers(change.path)]:
        yield Remark("warning", f"{fix} changes protected paths, which are dropped: {some(lost, 3)}")
    if shared := [c.path for c in patched["test.patch"] if c.old and not protection.covers(c.path)]:
        yield Remark("warning", f"test.patch changes files that an agent may change too: {some(shared, 3)}")


def check_lists(task: AndroidTask, unsolved: Verdict, solved: Verdict) -> Iterator[Remark]:
    """Yield the faults in a task's acceptance lists, given its verdicts with no change and with its solution."""
    criteria = task.spec.acceptance_criteria
    if not unsolved.passed and (early := [n for n in criteria.fail_to_pass if stable(n) in unsolved.passed_tests]):
        yield Remark("error", f"fail_to_pass tests pass with no change: {some(early, 3)}")
    if not unsolved.built:
        if task.base_builds:
            yield Remark("warning", "the hidden tests do not compile on the base, so an agent must guess their API")
    elif broken := [name for name in criteria.pass_to_pass if stable(name) not in unsolved.passed_tests]:
        yield Remark("error", f"pass_to_pass tests do not pass with no change: {some(broken, 3)}")
    if solved.status is Status.PASSED_FLAKY:
        yield Remark("error", f"{task.golden_file} passes, but not every required test passed the first time")


# What a person should still check in a task that was made from a commit.

NOTES = "notes.txt"
_NEEDS_THE_API = "the hidden tests do not compile without the fix, so the instruction must give the API they use"
_TEXT = re.compile(r'"((?:[^"\\\n]|\\.)*+)"|>([^<>]++)</')  # in code, and in a resource file
_FEW_WORDS = 12
_TOKEN = re.compile(r"\w+|[^\w\s`]")
_QUOTED_TOKENS = 4
_CODE_NAME = re.compile(r"\b(?:[A-Za-z][a-z\d]++[A-Z]|[A-Za-z\d]++_)\w++")
_DECLARED = re.compile(
    r"\b(?:class|interface|object|enum|fun|val|var)\s++(\w++)|\b(?:public|static|protected)\s[^=(;{\n]{0,200}?(\w++)\("
)


def doubts(task: AndroidTask, *, compiles_on_base: bool) -> Iterator[str]:
    """Yield a warning for each way in which the description may be unfair, such as giving the fix away.

    An edit can settle each one, so the lint repeats those that are left.
    """
    text, tests = task.instruction, changes.parse_patch(task.test_patch or b"")
    fix = [change for change in changes.parse_patch(task.golden_patch or b"") if not changes.is_prose(change.path)]
    said, in_tests = _words([text]), _words(line for change in tests for line in change.added)
    if given := _given_away(text, fix, in_tests):
        yield f"the instruction may give the fix away, since it has {some(given, 3)}"
    if hidden := sorted(said & set(_CODE_NAME.findall(" ".join(_test_names(task))))):
        yield f"the instruction names hidden tests: {some(hidden, 3)}"
    if worded := _required_wording(text, fix, tests):
        yield f"the hidden tests require text from the fix that the instruction does not give: {some(worded, 3)}"
    if re.search(r"\breverts? commit\b", text, re.IGNORECASE):
        yield "the commit is a revert, so the fix is in the history that the agent sees"
    if len(text.split()) < _FEW_WORDS:
        yield "the instruction is short; say what is wrong, and what should happen instead"
    if re.search(r"https?://|(?<!\w)#\d", text):
        yield "the instruction refers to an issue or a page that the agent cannot open; copy in what matters"
    used = _declared_in("\n".join(line for change in fix for line in change.added)) & in_tests
    if not compiles_on_base and not (used and used <= said):
        yield f"{_NEEDS_THE_API}; it does not name {some(sorted(used - said))}" if used else _NEEDS_THE_API
    if scripts := [change.path for change in fix if changes.is_build_logic(change.path) and change.path not in text]:
        yield f"the fix changes {some(scripts, 3)}; if the hidden tests need that, the instruction must ask for it"


def _required_wording(text: str, fix: list[FileChange], tests: list[FileChange]) -> list[str]:
    """Phrases, such as error messages, that the fix brings in and the hidden tests expect in whole or in part."""
    known = "\n".join([" ".join(text.split()), *(line for change in (*fix, *tests) for line in change.removed)])
    written, expected = _phrases(fix), _phrases(tests)
    shared = (min(one, other, key=len) for one in written for other in expected if one in other or other in one)
    return sorted({f'"{phrase}"' for phrase in shared if phrase not in known})


def _phrases(files: list[FileChange]) -> set[str]:
    code = (line for change in files for line in change.added if not line.lstrip().startswith(("//", "*", "/*")))
    texts = ("".join(found) for line in code for found in _TEXT.findall(line))
    pieces = (piece.strip(" .:") for text in texts for piece in re.split(r"%[\d$.]*\w|\$\{.*?\}|\$\w+", text))
    return {piece for piece in pieces if re.search(r"\w\w \w\w|\w{8}", piece)}


def _given_away(text: str, fix: list[FileChange], in_tests: set[str]) -> list[str]:
    """The lines, names and file names in `text` that reveal the fix.

    A name that the tests use is no secret: the agent must be told it.
    """
    added, removed = ([line for c in fix for line in getattr(c, side)] for side in ("added", "removed"))
    code = [line for line in added if not line.lstrip().startswith(("//", "*", "/*", "#"))]
    names = (set(_CODE_NAME.findall(text)) & _words(code)) - _words(removed) - in_tests
    files = {name for change in fix if (name := PurePosixPath(change.path).name) in text and "." in name}
    quoted = _pieces([text]) - _pieces(removed)
    bodies = (re.sub(r"^[^{=]*[{=]?", "", line) if _declared_in(line) & in_tests else line for line in code)
    lines = [line.strip() for line in bodies if _pieces([line]) & quoted]
    return [f"`{piece[:80]}`" for piece in dict.fromkeys([*lines, *sorted(names), *sorted(files)])]


def _pieces(lines: Iterable[str]) -> set[tuple[str, ...]]:
    """The short token sequences in `lines` that look like code, not prose, as they have an operator or a bracket."""
    rows = [_TOKEN.findall(line) for line in lines]
    runs = (tuple(row[at : at + _QUOTED_TOKENS]) for row in rows for at in range(len(row) - _QUOTED_TOKENS + 1))
    return {run for run in runs if any(token in "(<>=*/%+&|![" for token in run)}


def _words(lines: Iterable[str]) -> set[str]:
    return set(re.findall(r"\w+", "\n".join(lines)))


def _declared_in(code: str) -> set[str]:
    return {one or other for one, other in _DECLARED.findall(code)}


def _test_names(task: AndroidTask) -> list[str]:
    return [name.partition("#Test ")[2] for name in task.spec.acceptance_criteria.fail_to_pass]
