"""The lint of a task's files."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from pytest_agentbench.benchmarks.coding.android_bench.images import plain_folder, source
from pytest_agentbench.benchmarks.coding.android_bench.protection import Protection
from pytest_agentbench.benchmarks.coding.android_bench.tasks import AndroidTask
from pytest_agentbench.benchmarks.coding.trials.patches import parse_patch
from pytest_agentbench.benchmarks.coding.trials.remarks import Remark
from pytest_agentbench.benchmarks.coding.trials.tables import stray_keys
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
