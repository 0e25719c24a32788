"""Putting the agent's patch and the hidden tests into the verifier's checkout. Git says which paths a patch has."""

import re
from collections.abc import Iterable

from pytest_agentbench.benchmarks.coding.android_bench.protection import Protection, is_result_file
from pytest_agentbench.benchmarks.coding.android_bench.statuses import Status
from pytest_agentbench.benchmarks.coding.android_bench.tasks import AndroidTask
from pytest_agentbench.benchmarks.coding.trials.patches import created_by
from pytest_agentbench.benchmarks.coding.trials.paths import included_builds
from pytest_agentbench.core.errors import InfraError
from pytest_agentbench.core.text import one_line, some
from pytest_agentbench.runtime.containers import Output, Sandbox

MAX_PATCH_FILES = 5000
_SECONDS = 600
# Reversed, a patch lists the old name of each renamed file.
_LIST = 'git apply --numstat -z "$0" && printf "\\0" && git apply -R --numstat -z "$0"'
# A protected file that was renamed away comes back.
_RESTORE = 'for path; do git --literal-pathspecs checkout -q HEAD -- "$path" 2>/dev/null || true; done'
# Many test patches lack the blob IDs that a three-way merge needs, so this one is made anew.
_MERGE = """set -e
export GIT_INDEX_FILE=$0.index
git read-tree HEAD
git apply --cached "$0"
git diff-index --cached -p --binary --full-index HEAD >"$0.full"
git read-tree HEAD
git update-index --add --remove -- "$@"
git apply --3way "$0.full"
"""


class Rejected(Exception):
    """The patch fails before any of its code runs."""

    def __init__(self, status: Status, reason: str, flag: str | None = None) -> None:
        super().__init__(reason)
        self.status, self.flag = status, flag


class Checkout:
    def __init__(self, container: Sandbox, task: AndroidTask) -> None:
        self._container, self._task = container, task
        self.dropped: list[str] = []
        self.merged = False

    def apply(self, patch: bytes, unwanted: Iterable[str]) -> None:
        """Raises `Rejected` if the agent's patch is at fault, and `InfraError` if the task is."""
        tests = (self._task.has_hidden_tests and self._task.test_patch) or b""
        self._container.write_files({"/tmp/agent.patch": patch, "/tmp/test.patch": tests})
        if tests.strip() and not (done := self._run('git apply --check "$0"', "/tmp/test.patch")).ok:
            message = f"test.patch does not apply to the task's own base: {one_line(done.text)}"
            raise InfraError(message, status=Status.SETUP_ISSUE, rerun=False)
        if patch:
            self._apply_agents(Protection(self._task, [*created_by(tests), *unwanted]))
        if tests.strip():
            self._apply_tests()

    def apply_own_patches(self) -> None:
        """Apply the task's solution and hidden tests as the verifier would. Raises `InfraError` if they do not fit."""
        if script := self._task.launch_script:  # it may make files that the patches change; the verifier judges it
            self._run(script)
        try:
            self.apply(self._task.golden_patch or b"", ())
        except Rejected as rejection:
            message = f"The task's own {self._task.golden_file} fails on its base. {rejection}"
            raise InfraError(message, status=Status.SETUP_ISSUE, rerun=False) from None

    def included_builds(self) -> list[str]:
        return included_builds(self._run("cat settings.gradle settings.gradle.kts").data.decode(errors="replace"))

    def _apply_agents(self, protection: Protection) -> None:
        new, touched = self._paths("/tmp/agent.patch")
        if planted := sorted(filter(is_result_file, new)):
            raise Rejected(
                Status.FAILED_VALIDATION, f"The patch holds test results: {some(planted)}", "planted_results"
            )
        self.dropped = sorted(filter(protection.covers, touched))
        literal = [re.sub(r"[\\*?\[]", r"\\\g<0>", path) for path in self.dropped]
        done = self._run('git apply "$@" "$0"', "/tmp/agent.patch", *(f"--exclude={path}" for path in literal))
        if not done.ok:
            raise Rejected(Status.FAILED_TO_APPLY, f"The patch does not apply: {one_line(done.text)}")
        if moved := [path for path in self.dropped if path not in new]:
            self._run(_RESTORE, "restore", *moved).check("restore renamed tests")

    def _apply_tests(self) -> None:
        if self._run('git apply "$0"', "/tmp/test.patch").ok:
            return
        _, touched = self._paths("/tmp/test.patch")
        if not (done := self._run(_MERGE, "/tmp/test.patch", *sorted(touched))).ok:
            reason = f"The patch conflicts with the hidden tests' changes: {one_line(done.text)}"
            raise Rejected(Status.FAILED_TO_APPLY, reason, "patch_conflict")
        self.merged = True

    def _paths(self, file: str) -> tuple[set[str], set[str]]:
        """Those that the patch leads to, and those together with the ones that it starts from."""
        if not (done := self._run(_LIST, file)).ok:
            raise Rejected(Status.FAILED_TO_APPLY, f"The patch cannot be read: {one_line(done.text)}")
        listings = done.data.decode(errors="replace").partition("\0\0")[::2]
        new, old = ({row.split("\t", 2)[-1] for row in rows.split("\0") if row} for rows in listings)
        if len(both := new | old) > MAX_PATCH_FILES:
            raise Rejected(Status.FAILED_TO_APPLY, f"The patch changes more than {MAX_PATCH_FILES:,} files, the limit.")
        if garbled := [path for path in both if "\ufffd" in path]:
            raise Rejected(Status.FAILED_TO_APPLY, f"The patch has a path that is not UTF-8: {garbled[0]}")
        return new, both

    def _run(self, script: str, *words: str) -> Output:
        return self._container.capture(["bash", "-c", script, *words], workdir=self._task.workdir, timeout=_SECONDS)
