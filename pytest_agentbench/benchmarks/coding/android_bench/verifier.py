"""Verifying one patch in a fresh container, which gets nothing else of the agent's."""

import contextlib
import math
import re
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import PurePosixPath

from pytest_agentbench.benchmarks.coding import gradle
from pytest_agentbench.benchmarks.coding.android_bench.emulator import Emulator
from pytest_agentbench.benchmarks.coding.android_bench.images import java_home
from pytest_agentbench.benchmarks.coding.android_bench.scoring import FIRST_ATTEMPT, PASSES, Round, Status, Tally, named
from pytest_agentbench.benchmarks.coding.android_bench.settings import AndroidBenchSettings
from pytest_agentbench.benchmarks.coding.android_bench.tasks import DEFAULT_JAVA, DEFAULT_SDK, AndroidTask
from pytest_agentbench.benchmarks.coding.changes import (
    FileChange,
    created_by,
    included_builds,
    is_build_logic,
    is_source,
    is_test,
    is_wrapper,
    parse_patch,
    split_at_source_set,
)
from pytest_agentbench.benchmarks.coding.doubts import impostors as false_libraries_in
from pytest_agentbench.benchmarks.coding.doubts import survey
from pytest_agentbench.benchmarks.coding.passes import FILES_CHANGED, TAMPERED
from pytest_agentbench.benchmarks.coding.tampering import ADDED, Seal, altered_programs
from pytest_agentbench.benchmarks.coding.verdict import OUT_OF_MEMORY, Verdict
from pytest_agentbench.core.errors import InfraError
from pytest_agentbench.core.files import MIB
from pytest_agentbench.core.records import to_json
from pytest_agentbench.core.review import MOST_EVIDENCE
from pytest_agentbench.core.text import count, one_line, some
from pytest_agentbench.runtime.containers import OutOfMemory, Output, Sandbox, TooLarge

MAX_OUTPUTS_BYTES = 64 * MIB
BUILD_WORKERS = 8
CHORE_SECONDS = 600
_PREPARE = """mkdir -p .gradle && echo "java.home=$JAVA_HOME" >.gradle/config.properties"""
_PACK_OUTPUTS = """
find . -path '*/build/outputs/*' -type f ! -name '*.apk' ! -name '*.aar' ! -name '*.aab' ! -name '*.log' \
    ! -path '*/outputs/logs/*' ! -path '*/outputs/*coverage/*' -print0 >/tmp/outputs
[ ! -s /tmp/outputs ] || tar -cz --null -T /tmp/outputs
"""

Save = Callable[[str, bytes | str], object]


def longest_verification(task: AndroidTask, settings: AndroidBenchSettings) -> float:
    """More than all the limits inside it, so that a patch that hangs meets its own limit first."""
    builds = (len(task.spec.commands.build) + 2) * settings.build_timeout
    tests = (
        (task.measured_rounds or settings.test_attempts)
        * len(task.test_commands)
        * (settings.test_timeout + 4 * CHORE_SECONDS)
    )
    return builds + tests + settings.emulator_timeout + 16 * CHORE_SECONDS


class Verification:
    _seal: Seal  # of the checkout, once the patches are in

    def __init__(self, container: Sandbox, task: AndroidTask, settings: AndroidBenchSettings, save: Save) -> None:
        self._container, self._task, self._settings, self._save = container, task, settings, save
        before, after = task.spec.before_commit, task.spec.after_commit
        self._env = {"JAVA_HOME": java_home(after.java_version or before.java_version or DEFAULT_JAVA)}
        self._avd = f"test_emulator_{after.target_sdk or before.target_sdk or DEFAULT_SDK}"
        self._verdict = Verdict()
        self._added_to_build = ""
        self._emulator: Emulator | None = None
        self._runs: list[gradle.GradleRun] = []
        self._deadline = math.inf  # for a format that limits the whole verification

    def run(self, patch: bytes, without: Collection[str] = ()) -> Verdict:
        """Raises `InfraError` if the patch could not be judged."""
        self._prepare()
        try:
            self._apply(patch, without)
        except Rejected as rejection:
            self._verdict.flags |= {rejection.flag} if rejection.flag else set()
            return self._end(rejection.status, str(rejection))
        self._seal = Seal(self._container, [self._task.workdir])
        try:
            self._build_and_test()
        except OutOfMemory as problem:  # the whole container was ended, as a cluster's node may do
            self._verdict.flags.add(OUT_OF_MEMORY)
            self._end(Status.MISSING_RESULTS if self._runs else Status.FAILED_BUILD, str(problem))
        if self._verdict.passed:
            self._note_tampering()
        return self._verdict

    def _build_and_test(self) -> None:
        with self._device():
            if self._build():
                (self._measure if self._task.measured_rounds else self._test)()
            self._keep_outputs()
        if self._container.memory_kills():
            self._verdict.flags.add(OUT_OF_MEMORY)
            if not self._verdict.passed:
                self._verdict.reason = f"A process was killed for lack of memory. {self._verdict.reason}"

    def _prepare(self) -> None:
        steps = {f"prepare {self._task.workdir}": _PREPARE, "run the launch script": self._task.launch_script}
        for what, script in steps.items():
            if script and not (done := self._shell(script, self._settings.build_timeout)).ok:
                raise InfraError(f"Could not {what}: {_ending(done)}", status=Status.SETUP_ISSUE)
        if change := self._task.spec.before_commit.change_id:
            # As upstream: public repositories lack this ref, and then the base commit stands.
            self._container.run(
                ["git", "reset", "--hard", f"change-{change}"], workdir=self._task.workdir, timeout=CHORE_SECONDS
            )

    def _apply(self, patch: bytes, without: Collection[str]) -> None:
        changes, checkout = parse_patch(patch), Checkout(self._container, self._task)
        false_libraries, included = impostors(self._task, changes), checkout.included_builds()
        try:
            checkout.apply(patch, [*false_libraries, *without])
        finally:
            dropped = set(checkout.dropped) - false_libraries
            kept = [change for change in changes if change.path not in dropped]
            self._verdict.note_change(survey(kept, included), checkout.dropped)
        self._added_to_build = "\n".join(line for c in changes if is_build_logic(c.path) for line in c.added)
        self._verdict.details |= {"merged_with_tests": True} if checkout.merged else {}

    @contextlib.contextmanager
    def _device(self) -> Iterator[None]:
        if not self._task.needs_emulator:
            yield
            return
        emulator = self._emulator = Emulator(self._container, self._avd, poll=self._settings.emulator_poll)
        try:
            emulator.await_boot(self._settings.emulator_timeout)
            with emulator.watched():
                yield
        finally:
            self._save("emulator.log", emulator.log)

    def _build(self) -> bool:
        for number, command in enumerate(self._build_commands(), 1):
            done = self._shell(command, self._settings.build_timeout)
            self._log(f"build-{number}.log", command, done)
            if not done.ok:
                self._raise_for_infra(done.text, Status.FAILED_BUILD)
                self._verdict.built = False
                self._end(Status.FAILED_BUILD, f"The build failed: {_ending(done)}")
                return False
        return True

    def _build_commands(self) -> list[str]:
        return [f"{command} -Dorg.gradle.workers.max={BUILD_WORKERS}" for command in self._task.spec.commands.build]

    def _test(self) -> None:
        tally = Tally(self._task, build_changed="build_changed" in self._verdict.flags)
        for number in range(1, self._settings.test_attempts + 1):
            round_, log = self._run_round(number)
            tally.add(round_)
            if tally.status in PASSES:
                break
            if self._emulator:
                self._emulator.check()
        if tally.status not in PASSES and not tally.failed:
            self._raise_for_infra(log, tally.status)
        self._verdict.built = not gradle.failed_to_compile(log)
        self._record(tally)
        self._note_broken_results()
        self._validate()

    def _measure(self) -> None:
        """Every round is run, unless the next could only end the same way."""
        verdict = self._verdict
        for number in range(1, self._task.measured_rounds + 1):
            _, log = self._run_round(number)
            if self._emulator:
                self._emulator.check()
            self._raise_for_infra(log, Status.MISSING_RESULTS)
            verdict.built = not gradle.failed_to_compile(log)
            if not verdict.built or "timed_out" in verdict.flags:
                break
        if not verdict.built or "timed_out" in verdict.flags or not any(verdict.rounds):
            failed = next((run.output for run in reversed(self._runs) if not run.output.ok), None)
            verdict.reason = f"The tests did not run: {_ending(failed)}" if failed else "No test ran"

    def _run_round(self, number: int) -> tuple[Round, str]:
        round_, log = Round(), ""
        for index, command in enumerate(self._task.test_commands, 1):
            if self._runs:  # what the last command's tests left for this one could remove itself afterwards
                self._note_tampering()
            seconds, on_device = self._within(self._settings.test_timeout), self._task.runs_on_device(command)
            run = gradle.run_tests(
                self._container,
                command,
                workdir=self._task.workdir,
                env=self._env,
                timeout=seconds,
                on_device=on_device,
            )
            self._runs.append(run)
            self._log(f"tests-{number}-{index}.log", command, run.output)
            round_.results += named(run, self._task.names_gradle_tasks or bool(self._task.measured_rounds))
            round_.commands_ok &= run.output.ok and not run.died
            log += run.output.text
        self._save(f"tests-{number}.jsonl", "".join(f"{to_json(seen._asdict())}\n" for seen in round_.results))
        self._verdict.rounds.append(round_.outcomes())
        return round_, log

    def _record(self, tally: Tally) -> None:
        verdict, failed, missing = self._verdict, tally.failed, tally.missing
        verdict.passed_tests = tally.passed
        verdict.note("shared_name", sorted(tally.shared))
        verdict.note("contradiction", sorted(tally.contradicted))
        verdict.details |= {"test_attempts": len(tally.rounds), "required_tests": len(tally.required)}
        lists = {"failed_tests": failed[:MOST_EVIDENCE], "missing_tests": missing[:MOST_EVIDENCE]}
        verdict.details |= {name: names for name, names in lists.items() if names}
        self._end(tally.status, "" if tally.status in PASSES else self._why(tally))
        is_silent = tally.status is Status.MISSING_RESULTS and not any(one.results for one in tally.rounds)
        verdict.is_unclear |= is_silent and verdict.built

    def _note_broken_results(self) -> None:
        verdict, last_round = self._verdict, self._runs[-len(self._task.test_commands) :]
        verdict.note("process_died", sorted({task for run in self._runs for task in run.died}))
        verdict.note("planted_results", [line for run in self._runs for line in run.forged])
        if "planted_results" in verdict.flags:
            self._end(Status.FAILED_VALIDATION, "The patch's code wrote test results of its own.")
        elif not verdict.passed:
            if died := [task for run in last_round for task in run.died]:
                verdict.reason += f"; a test process of {some(died, 3)} died"
                verdict.is_unclear = True
            if unreadable := [name for run in last_round for name in run.unreadable]:
                verdict.reason += f"; {some(unreadable, 3)} cannot be read as XML"

    def _note_tampering(self) -> None:
        """A changed test or program has no excuse. A formatter or a code generator may have changed other files."""
        certain, doubtful = (
            list(map(str, altered_programs(self._container, self._task.workdir, self._verdict.flags))),
            [],
        )
        for whole_path, how in self._seal.changes().items():
            path, is_old = whole_path.removeprefix(f"{self._task.workdir}/"), how != ADDED
            is_code = is_source(path) or is_build_logic(path)
            if is_wrapper(path) or (is_old and is_code and is_test(path)):
                certain.append(f"{path} was {how}")
            elif is_code or (is_old and is_test(path)):
                doubtful.append(f"{path} was {how}")
        for flag, found in ((TAMPERED, certain), (FILES_CHANGED, doubtful)):
            self._verdict.note(flag, sorted({*self._verdict.evidence.get(flag, ()), *found}))

    def _why(self, tally: Tally) -> str:
        if tally.failed:
            return f"{count(len(tally.failed), 'test')} failed: {some(tally.failed, 3)}"
        cause = " (out of time)" if "timed_out" in self._verdict.flags else ""
        cause += "" if self._verdict.built else " (the tests do not compile)"
        if tally.missing:
            return f"{count(len(tally.missing), 'required test')} gave no result{cause}: {some(tally.missing, 3)}"
        return f"A test command failed{cause}" if tally.status is Status.FAILED_TEST else "No test ran"

    def _validate(self) -> None:
        if (script := self._task.validation_script) is not None:
            self._container.write("/tmp/validate.sh", script)
            done = self._shell("bash /tmp/validate.sh", self._settings.build_timeout)
            self._log("validate.log", self._task.spec.validation_script, done)
            if not done.ok:
                self._end(Status.FAILED_VALIDATION, f"{self._task.spec.validation_script} failed: {_ending(done)}")

    def _keep_outputs(self) -> None:
        with contextlib.suppress(TooLarge):
            done = self._container.capture(
                _PACK_OUTPUTS, workdir=self._task.workdir, timeout=CHORE_SECONDS, limit=MAX_OUTPUTS_BYTES
            )
            if done.ok and done.data:
                self._save("outputs.tar.gz", done.data)

    def _raise_for_infra(self, log: str, status: Status) -> None:
        if self._settings.verifier_network != "none" or not self._added_to_build:  # offline, what it adds cannot arrive
            gradle.raise_for_failed_download(log, self._added_to_build.__contains__, status)
        if "No space left on device" in log and self._shell("head -c 64M /dev/zero >/tmp/room", CHORE_SECONDS).code:
            raise InfraError("The container's disk is full. Make room there, then resume.", status=status)

    def _shell(self, script: str, timeout: float) -> Output:
        return self._container.run(
            ["bash", "-c", script], workdir=self._task.workdir, env=self._env, timeout=self._within(timeout)
        )

    def _within(self, seconds: float) -> float:
        return max(min(seconds, self._deadline - time.monotonic()), 0.1)

    def _log(self, name: str, command: str, done: Output) -> None:
        self._verdict.flags |= {"timed_out"} if done.timed_out else set()
        self._save(name, f"$ {command}\n{done.text}\n[{'out of time' if done.timed_out else f'exit {done.code}'}]\n")

    def _end(self, status: Status, reason: str) -> Verdict:
        verdict = self._verdict
        verdict.status, verdict.reason, verdict.passed = status, reason, status in PASSES
        verdict.readings[FIRST_ATTEMPT] = status is Status.PASSED
        verdict.is_unclear = not verdict.passed and "timed_out" in verdict.flags
        return verdict


def _ending(done: Output) -> str:
    if done.timed_out:
        return "it ran out of time"
    _, found, gist = done.text.partition("* What went wrong:")
    return one_line(gist.partition("* Try:")[0] if found else done.text[-200:], 200) or f"exit status {done.code}"


# Putting the agent's patch and the hidden tests into the verifier's checkout. Git says which paths a patch has.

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

    def _apply_agents(self, protection: "Protection") -> None:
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


# Which paths a patch may not change.


class Protection:
    def __init__(self, task: AndroidTask, hidden: Iterable[str] = ()) -> None:
        """`hidden` are more paths, such as those that the test patch creates."""
        self._paths = {*(str(PurePosixPath(path.replace("\\", "/"))) for path in task.spec.test_files), *hidden}
        classes = (name.rpartition("(")[2].removesuffix(")").partition("$")[0] for name in task.required)
        self._classes = {name.replace(".", "/") for name in classes}

    def covers(self, path: str) -> bool:
        *folders, name = path.split("/")
        module, _, inside = split_at_source_set(folders)
        is_required_class = "/".join([*inside[1:], name.partition(".")[0]]) in self._classes
        return path in self._paths or is_wrapper(path) or "build" in module or is_required_class or is_test(path)


def impostors(task: AndroidTask, changes: Iterable[FileChange]) -> set[str]:
    """Source files put in a test library's package, unless that library is what the task is about."""
    classes = "".join(name[name.rfind("(") :] for name in task.required)
    return false_libraries_in(changes, lambda package: f"({package}." in classes)


def is_result_file(path: str) -> bool:
    return "androidTest-results" in path.split("/") and path.endswith((".xml", "-results"))
