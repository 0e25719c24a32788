"""What a fresh verifier receives from the agent's containers: the change to the repository, and the artifacts."""

import contextlib
import copy
import difflib
import io
import posixpath
import re
import tarfile
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple

from pytest_agentbench.benchmarks.coding import changes
from pytest_agentbench.benchmarks.coding.changes import Baseline, FileChange, folders_of, is_generated, is_test
from pytest_agentbench.benchmarks.coding.doubts import Survey, impostors, survey
from pytest_agentbench.benchmarks.coding.harbor import transfer
from pytest_agentbench.benchmarks.coding.harbor.checks import Source
from pytest_agentbench.benchmarks.coding.harbor.compose import MAIN
from pytest_agentbench.benchmarks.coding.harbor.config import Artifact, TaskConfig
from pytest_agentbench.benchmarks.coding.harbor.recipe import Recipe
from pytest_agentbench.benchmarks.coding.harbor.rubric import Rubric
from pytest_agentbench.benchmarks.coding.harbor.stack import Stack
from pytest_agentbench.benchmarks.coding.harbor.tasks import HarborTask
from pytest_agentbench.benchmarks.coding.harbor.transfer import Masks, is_excluded, pack
from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.core.errors import AgentError, InfraError
from pytest_agentbench.core.files import read_bytes
from pytest_agentbench.runtime.containers import ContainerGone, Sandbox, TooLarge

_MAX_COMPARED_LINES = 5000
_RESULT_FOLDERS = {"test-results", "androidTest-results"}
_REMOVE_RESULTS = r"""[ ! -d "$1" ] || find "$1" -path '*/src' -prune \
    -o \( -name test-results -o -name androidTest-results \) -prune -exec rm -rf {} +"""
_REMOVE = """cd "$0" && xargs -0 sh -c '
    for path; do rm -rf -- "$path" || exit; rmdir -p -- "${path%/*}" 2>/dev/null || true; done' sh"""


@dataclass(frozen=True)
class Crossing:
    """The part of the agent's change to the repository that is passed to the verifier."""

    repository: str
    written: str  # where in the attempt's folder the tar of new and changed files is
    removed: list[str]
    dropped: list[str]  # because they are protected
    survey: Survey


class Repository:
    """A snapshot of the task's repository, used to find the agent's changes. Create it before the agent starts."""

    def __init__(self, stack: Stack, task: HarborTask, recipe: Recipe, rubric: Rubric | None) -> None:
        self._container, self._task, self._recipe, self._rubric = stack.main, task, recipe, rubric
        self.path = posixpath.normpath(posixpath.join(stack.workdir, (rubric and rubric.repository) or "."))
        if self.path == "/":
            remedy = "`repository` in tests/scoring.toml" if rubric else "`workdir` in [environment]"
            raise InfraError(f"The working directory is /. Set {remedy}.", rerun=False)
        self._old_entries: transfer.Entries = {}
        self._entries: transfer.Entries = {}
        self._before = transfer.read_source(stack.main, self.path, {}, self._old_entries)

    def source(self) -> Source:
        files = transfer.read_source(self._container, self.path, self._before, self._entries)
        checks = self._rubric.checks if self._rubric else ()
        return Source(
            self._before, files, self._task.tests, self._recipe.instruction, checks, self._protection().covers
        )

    def crossing(self, source: Source, is_wanted: Callable[[str], bool], attempt: Attempt) -> tuple[Crossing, str]:
        """Store the agent's change for the verifier, and return its record and the path of its saved diff.

        The change is taken from `source`, so that what is verified is what was inspected.
        """
        paths = sorted(path for path in {*source.before, *source.files} if self._has_changed(path, source))
        wanted = [path for path in paths if is_wanted(f"{self.path}/{path}")]
        files = [self._file_change(path, source) for path in wanted if not source.is_protected(path)]
        folders = {posixpath.dirname(path) + "/" for path in self._before}
        false = impostors(files, lambda name: any(f"/{name.replace('.', '/')}/" in f"/{old}" for old in folders))
        kept = [file for file in files if file.path not in false]
        written = attempt.save("change.tar", self._packed([file.new for file in kept if file.new], source))
        removed, dropped = [file.path for file in kept if not file.new], {*wanted} - {file.path for file in kept}
        scripts = b"\n".join(data for path, data in self._before.items() if path.endswith((".gradle", ".gradle.kts")))
        crossing = Crossing(
            self.path, written, removed, sorted(dropped), survey(files, scripts.decode(errors="replace"))
        )
        return crossing, attempt.save("change.diff", "".join(map(str, kept)))

    def _has_changed(self, path: str, source: Source) -> bool:
        if source.before.get(path) != source.files.get(path):
            return True
        old, new = self._old_entries[path], self._entries[path]
        return old.issym() != new.issym() or bool((old.mode ^ new.mode) & 0o100)

    def _file_change(self, path: str, source: Source) -> FileChange:
        old, new = source.before.get(path), source.files.get(path)
        change = FileChange(None if old is None else path, None if new is None else path)
        change.link = new is not None and self._entries[path].issym()
        change.binary = new is not None and (b"\0" in new or len(new) > transfer.MAX_SOURCE_FILE_BYTES)
        for line in () if change.binary else _diff(old or b"", new or b""):
            change.add_line(line)
        return change

    def _protection(self) -> changes.Protection:
        """Return the rules for which paths are protected, so that the agent's changes to them are dropped.

        Google's tasks protect all tests. A scoring file lists which ones, since its task may be to write tests.
        """
        patches = (path for path in self._task.tests.glob("*.patch") if path.is_file())
        named = [*(self._rubric.restore if self._rubric else ()), *self._recipe.test_files]
        named += [path for patch in patches for path in changes.created_by(read_bytes(patch, changes.MAX_PATCH_BYTES))]
        listed = (posixpath.relpath(posixpath.join(self.path, name), self.path) for name in named)
        has_all_tests = self._recipe.names_a_commit
        return changes.Protection(listed, outputs=_RESULT_FOLDERS, has_all_tests=has_all_tests, existing=self._before)

    def _packed(self, paths: list[str], source: Source) -> bytes:
        folders = {folder for path in paths for folder in folders_of(path)}
        new = [name for name in folders if name not in self._old_entries or not self._old_entries[name].isdir()]
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w") as archive:
            for name in sorted([*new, *paths]):
                entry = copy.copy(self._entries[name])
                if transfer.stays_inside(entry):
                    data = b"" if entry.isdir() or entry.issym() else self._content(name, source)
                    entry.name, entry.size, entry.mode, entry.pax_headers = name, len(data), entry.mode & 0o777, {}
                    if entry.islnk():
                        entry.type, entry.linkname = tarfile.REGTYPE, ""
                    archive.addfile(entry, io.BytesIO(data))
                if packed.tell() > transfer.MAX_SOURCE_BYTES:
                    raise TooLarge(self.path, transfer.MAX_SOURCE_BYTES)
        return packed.getvalue()

    def _content(self, name: str, source: Source) -> bytes:
        if len(data := source.files[name]) <= transfer.MAX_SOURCE_FILE_BYTES:
            return data
        return self._container.read(f"{self.path}/{name}", limit=transfer.MAX_SOURCE_BYTES) or b""


def apply(container: Sandbox, crossing: Crossing, written: bytes, without: Collection[str]) -> None:
    """Apply the agent's change in a container that has the original repository, skipping the paths in `without`."""
    folder, left_out = crossing.repository, set(without)
    transfer.as_root(container, f'mkdir -p "$1" && {_REMOVE_RESULTS}', folder, purpose="remove old test results")
    if removed := [f"./{path}" for path in crossing.removed if path not in left_out]:
        names, seconds = "\0".join(removed).encode(errors="surrogateescape"), transfer.HOUSEKEEPING_SECONDS
        done = container.query(["sh", "-c", _REMOVE, folder], stdin=names, timeout=seconds, user="0", workdir="/")
        done.check("remove the files that the agent removed")
    container.write_tar(transfer.without_files(written, left_out), folder)


def _diff(old: bytes, new: bytes) -> list[str]:
    """The lines of a unified diff's hunks. A long file counts as changed throughout, since comparing is slow."""
    before, after = (data.decode(errors="replace").replace("\r\n", "\n").split("\n") for data in (old, new))
    if max(len(before), len(after)) > _MAX_COMPARED_LINES:
        return [*(f"-{line}" for line in before), *(f"+{line}" for line in after)]
    return list(difflib.unified_diff(before, after, lineterm=""))[2:]


def change_size(source: Source) -> dict[str, int]:
    code = [change for change in source.changes if change.is_code]
    return {
        "files": len(source.changes),
        "lines_added": sum(len(change.added) for change in code),
        "lines_removed": sum(len(change.removed) for change in code),
        "test_files_added": sum(change.before is None and is_test(change.path) for change in code),
    }


def named_hosts(source: Source) -> list[str]:
    added = "\n".join(line for change in source.written if change.is_code for line in change.added)
    return sorted(set(re.findall(r"https?://([\w.:-]{1,200})", added)))[:100]


def record_baseline(container: Sandbox, folder: str, *, always: bool) -> Baseline | None:
    """Record the files for patch.diff, which no score depends on. Gives None if the image has no git."""
    wanted = "command -v git" + ("" if always else " && test -e .git")
    with contextlib.suppress(InfraError):
        if folder != "/" and container.run(wanted, timeout=60, workdir=folder).ok:
            return Baseline.record(container, folder)
    return None


def save_patch(baseline: Baseline, attempt: Attempt) -> str | None:
    try:
        return attempt.save("patch.diff", baseline.diff())
    except ContainerGone:
        raise
    except (AgentError, InfraError) as problem:
        attempt.details["patch"] = str(problem)
        return None


# The paths that task.toml names as artifacts, on their way from the agent's containers to a separate verifier.

BASE_SUFFIX = "-base.tar.gz"  # of an artifact that is stored as it was before the agent
LOGS = Artifact(source="/logs/artifacts")


class _Located(NamedTuple):
    path: str
    artifact: Artifact


class Artifacts:
    """Collects the task's artifacts from the agent's containers. Create it before the agent starts.

    For a separate verifier, source artifacts inside `repository` are stored at once. The verifier thus gets their
    original content, and gets the agent's edits to them only as a change that has been inspected.
    """

    def __init__(self, stack: Stack, config: TaskConfig, attempt: Attempt, repository: str | None) -> None:
        self._stack, self._attempt, self._is_needed = stack, attempt, config.verifier.separate
        self.masks: dict[str, Masks] = {}  # of the stored ones
        self._located = [
            _Located(posixpath.normpath(posixpath.join(stack.workdir, item.source)), item)
            for item in (LOGS, *config.artifacts)
        ]
        self._repository = repository if self._is_needed else None
        if repository and self._is_needed:
            outer = [item for path, item in self._located if item.service == MAIN and repository.startswith(f"{path}/")]
            self._located += [_Located(repository, item) for item in outer[:1]]
        # Each replaces what came before it: the agent's come before other services' evidence, and outer ones first.
        self._located.sort(key=lambda one: (one.artifact.service != MAIN, one.path.count("/")))
        self._bases = {n: self._store(n, BASE_SUFFIX) for n, one in enumerate(self._located) if self._is_source(one)}

    def collect(self) -> list[tuple[str, str | None]]:
        """Store the artifacts. Return each one's path with its archive in the attempt's folder, or None if absent."""
        has_logs = (
            self._is_needed or self._stack.main.run('test "$(ls -A /logs/artifacts)"', timeout=60, workdir="/").ok
        )
        return [
            (path, self._bases[number] if number in self._bases else self._store(number))
            for number, (path, artifact) in enumerate(self._located)
            if has_logs or artifact is not LOGS
        ]

    def carries(self, path: str) -> bool:
        """Whether the verifier is to see a change to this file of the repository."""
        holders = [one for one in self._located if f"{path}/".startswith(f"{one.path}/")]
        return not self._is_needed or (
            all(one.artifact.service == MAIN for one in holders)
            and any(
                not is_excluded(posixpath.relpath(path, posixpath.dirname(top)), item.exclude) for top, item in holders
            )
        )

    def _is_source(self, one: _Located) -> bool:
        is_inside = self._repository and f"{one.path}/".startswith(f"{self._repository}/")
        inner = f"{one.path}/".removeprefix(f"{self._repository}/")
        return bool(is_inside) and one.artifact.service == MAIN and not is_generated(inner)

    def _store(self, number: int, suffix: str = ".tar.gz") -> str | None:
        (path, artifact), masks = self._located[number], Masks()
        try:
            packed = pack(self._stack.containers[artifact.service], path, artifact.exclude, masks=masks)
        except TooLarge as problem:
            if self._is_needed:
                raise InfraError(f"{problem} Add `exclude` to the artifact in task.toml.") from None
            self._attempt.details.setdefault("artifacts_not_kept", []).append(str(problem))
            return None
        name = (artifact.destination or path).strip("/").replace("/", "-")
        saved = self._attempt.save(f"collected/{number + 1}-{name}{suffix}", packed) if packed else None
        self.masks |= {saved: masks} if saved and masks else {}
        return saved
