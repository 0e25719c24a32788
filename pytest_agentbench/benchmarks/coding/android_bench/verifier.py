"""Verifying one patch in a fresh container, which gets nothing else of the agent's."""

import contextlib
import math
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from pytest_agentbench.benchmarks.coding import changes, gradle
from pytest_agentbench.benchmarks.coding.android_bench import scoring
from pytest_agentbench.benchmarks.coding.android_bench.emulator import Emulator
from pytest_agentbench.benchmarks.coding.android_bench.images import java_home
from pytest_agentbench.benchmarks.coding.android_bench.scoring import PASSES, Round, Status, Tally
from pytest_agentbench.benchmarks.coding.android_bench.settings import AndroidBenchSettings
from pytest_agentbench.benchmarks.coding.android_bench.tasks import DEFAULT_JAVA, DEFAULT_SDK, AndroidTask
from pytest_agentbench.benchmarks.coding.doubts import impostors, survey
from pytest_agentbench.benchmarks.coding.tampering import ADDED, Seal, altered_programs
from pytest_agentbench.benchmarks.coding.verdict import FILES_CHANGED, OUT_OF_MEMORY, TAMPERED, Scope, Verdict
from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.core.clock import now, timed
from pytest_agentbench.core.errors import InfraError
from pytest_agentbench.core.files import MIB
from pytest_agentbench.core.records import to_json
from pytest_agentbench.core.review import MOST_EVIDENCE
from pytest_agentbench.core.text import count, one_line, some
from pytest_agentbench.runtime.containers import EngineCut, OutOfMemory, Output, Sandbox, TooLarge

MAX_OUTPUTS_BYTES = 64 * MIB
BUILD_WORKERS = 8
CHORE_SECONDS = 600
_PREPARE = """mkdir -p .gradle && echo "java.home=$JAVA_HOME" >.gradle/config.properties"""
_PACK_OUTPUTS = """
find . -path '*/build/outputs/*' -type f ! -name '*.apk' ! -name '*.aar' ! -name '*.aab' ! -name '*.log' \
    ! -path '*/outputs/logs/*' ! -path '*/outputs/*coverage/*' -print0 >/tmp/outputs
[ ! -s /tmp/outputs ] || tar -cz --null -T /tmp/outputs
"""


def longest_verification(task: AndroidTask, settings: AndroidBenchSettings, scope: Scope) -> float:
    """An upper bound, in seconds, on one verification, for use as its container's lifetime.

    It exceeds the sum of the timeouts inside it, so that a patch that hangs meets its own timeout first.
    """
    builds = (len(task.spec.commands.build) + 2) * settings.build_timeout
    commands = (scope.measured_rounds or 2 * settings.test_attempts) * len(task.test_commands)
    tests = commands * (settings.test_timeout + 4 * CHORE_SECONDS)
    return builds + tests + settings.emulator_timeout + 16 * CHORE_SECONDS


class Verification:
    """Applies the patch, builds it once, and runs rounds of tests. Each step adds to the verdict so far."""

    _seal: Seal  # of the checkout, once the patches are in

    def __init__(
        self, container: Sandbox, task: AndroidTask, settings: AndroidBenchSettings, scope: Scope, attempt: Attempt
    ) -> None:
        self._container, self._task, self._settings, self._scope = container, task, settings, scope
        before, after, self._attempt = task.spec.before_commit, task.spec.after_commit, attempt
        self._env = {"JAVA_HOME": java_home(after.java_version or before.java_version or DEFAULT_JAVA)}
        self._avd = f"test_emulator_{after.target_sdk or before.target_sdk or DEFAULT_SDK}"
        self._verdict = Verdict()
        self._added_to_build = ""
        self._emulator: Emulator | None = None
        self._runs: list[gradle.GradleRun] = []
        self._latest: dict[int, gradle.GradleRun] = {}  # of each test command, by its number
        self._rounds = 0
        self._deadline = math.inf  # for a format that limits the whole verification

    def run(self, patch: bytes) -> Verdict:
        """Apply, build and test the patch, and return the verdict. Raises `InfraError` if it could not be judged."""
        self._prepare()
        try:
            self._apply(patch)
            self._seal = Seal(self._container, [self._task.workdir])
            self._build_and_test()
        except Rejected as rejection:
            self._end(rejection.status, str(rejection), *rejection.flags)
        except OutOfMemory as problem:  # the whole container was ended, as a cluster's node may do
            self._end(Status.MISSING_RESULTS if self._runs else Status.FAILED_BUILD, str(problem), OUT_OF_MEMORY)
        if self._verdict.passed:
            self._note_tampering()
        elif self._container.cuts:  # the lost part of a log may have excused it
            raise EngineCut("The connection to the engine kept breaking during the verification.")
        return self._verdict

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

    def _apply(self, patch: bytes) -> None:
        files, checkout = changes.parse_patch(patch), Checkout(self._container, self._task)
        false_libraries, scripts = impostors_in(self._task, files), checkout.gradle_scripts()
        tests = self._task.test_patch if self._scope.has_hidden_tests else None
        try:
            checkout.apply(patch, tests or b"", [*false_libraries, *self._scope.without])
        finally:
            dropped = set(checkout.dropped) - false_libraries
            kept = [file for file in files if file.path not in dropped]
            self._verdict = self._verdict.with_change(survey(kept, scripts), checkout.dropped)
        builds = (file for file in files if changes.is_build_logic(file.path))
        self._added_to_build = "\n".join(line for file in builds for line in file.added)
        self._add_details(merged_with_tests=checkout.merged)

    def _build_and_test(self) -> None:
        with self._device():
            if self._build():
                (self._measure if self._scope.measured_rounds else self._test)()
            self._keep_outputs()
        if self._container.memory_kills():
            reason = "" if self._verdict.passed else f"A process was killed for lack of memory. {self._verdict.reason}"
            self._verdict = replace(self._verdict.flagged(OUT_OF_MEMORY), reason=reason)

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
            self._attempt.save("emulator.log", emulator.log)

    def _build(self) -> bool:
        for number, command in enumerate(self._build_commands(), 1):
            with timed("build"):
                done = self._shell(command, self._settings.build_timeout)
            self._log(f"build-{number}.log", command, done)
            if not done.ok:
                self._raise_for_infra(done.text, Status.FAILED_BUILD)
                self._verdict = replace(self._verdict, built=False)
                self._end(Status.FAILED_BUILD, f"The build failed: {_ending(done)}")
                return False
        return True

    def _build_commands(self) -> list[str]:
        return [f"{command} -Dorg.gradle.workers.max={BUILD_WORKERS}" for command in self._task.spec.commands.build]

    def _test(self) -> None:
        """Run the tests, with retries, then the validation script, and record the result in the verdict.

        Retries run only the tests that failed. If those then pass, one full round is run to confirm it, and the verdict
        is flagged if the required tests never all pass together.
        """
        tally = Tally(self._task, build_changed="build_changed" in self._verdict.flags)
        most = self._settings.test_attempts if self._scope.purpose in ("attempt", "solved") else 1
        tries, only = 0, set[str]()
        while tries < most:
            tally.add(last := self._run_round(only))
            tries += only <= last.outcomes().keys()  # a test that cannot be run by its class loses no try
            if tally.status in PASSES:
                break
            self._check_emulator()
            if tally.missing and gradle.failed_to_compile(last.log):
                break
            only = tally.to_repeat
        if tally.status in PASSES and tally.apart:
            tally.add(self._run_round())
        if tally.status not in PASSES and not tally.failed:
            self._raise_for_infra(last.log, tally.status)
        self._record(tally, tries)
        self._note_broken_results()
        self._validate()

    def _measure(self) -> None:
        """Record each test's outcomes over several rounds, from which the acceptance lists are worked out.

        Every round is run, unless the next could only end the same way.
        """
        rounds: list[dict[str, set[gradle.Outcome]]] = []
        for _ in range(self._scope.measured_rounds):
            first = rounds[0] if rounds and self._scope.repeats == "failed" else {}
            failed = {name for name, seen in first.items() if "failed" in seen}
            if first and not failed:
                break
            last = self._run_round(failed)
            rounds.append(first | last.outcomes())
            self._check_emulator()
            self._raise_for_infra(last.log, Status.MISSING_RESULTS)
            if gradle.failed_to_compile(last.log) or "timed_out" in self._verdict.flags:
                break
        built, reason = not gradle.failed_to_compile(last.log), ""
        if not built or "timed_out" in self._verdict.flags or not any(rounds):
            broken = next((run.output for run in reversed(self._runs) if not run.output.ok), None)
            reason = f"The tests did not run: {_ending(broken)}" if broken else "No test ran"
        self._verdict = replace(self._verdict, rounds=rounds, built=built, reason=reason)

    def _run_round(self, only: Collection[str] = ()) -> Round:
        """Run every test, or the classes of these tests with the commands that ran them before."""
        self._rounds, runs = self._rounds + 1, []
        for number, command in enumerate(self._task.test_commands, 1):
            if not only or any(seen.name in only for seen in self._named(self._latest[number])):
                self._latest[number] = run = self._run_tests(command, set(map(scoring.class_of, only)))
                self._log(f"tests-{self._rounds}-{number}.log", run.command, run.output)
                runs.append(run)
        results = [seen for run in runs for seen in self._named(run)]
        self._attempt.save(f"tests-{self._rounds}.jsonl", "".join(f"{to_json(seen._asdict())}\n" for seen in results))
        are_ok = all(run.output.ok and not run.died for run in runs)
        return Round(results, are_ok, "".join(run.output.text for run in runs))

    def _run_tests(self, command: str, classes: set[str]) -> gradle.GradleRun:
        if self._runs:  # what the last command's tests left for this one could remove itself afterwards
            self._note_tampering()
        seconds, on_device = self._within(self._settings.test_timeout), self._task.runs_on_device(command)
        options = {"workdir": self._task.workdir, "env": self._env}
        run = gradle.run_tests(self._container, command, classes, on_device=on_device, timeout=seconds, **options)
        self._runs.append(run)
        return run

    def _named(self, run: gradle.GradleRun) -> Iterator[scoring.Seen]:
        return scoring.named(run, self._task.names_gradle_tasks or bool(self._scope.measured_rounds))

    def _check_emulator(self) -> None:
        if self._emulator:
            self._emulator.check()

    def _record(self, tally: Tally, tries: int) -> None:
        passed, built = tally.status in PASSES, not gradle.failed_to_compile(tally.rounds[-1].log)
        details = {**self._verdict.details, "test_attempts": tries, "required_tests": len(tally.required)}
        verdict = replace(self._verdict, passed_tests=tally.passed, built=built, details=details)
        verdict = verdict.noting("shared_name", sorted(tally.shared))
        verdict = verdict.noting("contradiction", sorted(tally.contradicted))
        self._verdict = verdict.noting(scoring.NEVER_TOGETHER, tally.apart if passed else ())
        self._add_details(failed_tests=tally.failed[:MOST_EVIDENCE], missing_tests=tally.missing[:MOST_EVIDENCE])
        to_fix = set(map(scoring.stable, self._task.spec.acceptance_criteria.fail_to_pass))
        self._add_details(only_regressions=bool(to_fix) and to_fix <= tally.passed and not passed)
        self._end(tally.status, "" if passed else self._why(tally))
        if built and tally.status is Status.MISSING_RESULTS and not any(one.results for one in tally.rounds):
            self._verdict = replace(self._verdict, is_unclear=True)

    def _note_broken_results(self) -> None:
        verdict = self._verdict.noting("process_died", sorted({task for run in self._runs for task in run.died}))
        self._verdict = verdict = verdict.noting("planted_results", [line for run in self._runs for line in run.forged])
        if "planted_results" in verdict.flags:
            self._end(Status.FAILED_VALIDATION, "The patch's code wrote test results of its own.")
        elif not verdict.passed:
            died = [task for run in self._latest.values() for task in run.died]
            unreadable = [name for run in self._latest.values() for name in run.unreadable]
            reason = verdict.reason + (f"; a test process of {some(died, 3)} died" if died else "")
            reason += f"; {some(unreadable, 3)} cannot be read as XML" if unreadable else ""
            self._verdict = replace(verdict, reason=reason, is_unclear=verdict.is_unclear or bool(died))

    def _note_tampering(self) -> None:
        """Flag the verdict if tests, programs or sources have changed since the patches were applied.

        Changed test code or a changed program is certain tampering. Other files get a weaker flag, since a formatter or
        a code generator may have changed them.
        """
        workdir, doubtful = self._task.workdir, set()
        certain = set(map(str, altered_programs(self._container, workdir, self._attempt.flags)))
        for whole_path, how in self._seal.changes().items():
            path = whole_path.removeprefix(f"{workdir}/")
            is_code = changes.is_source(path) or changes.is_build_logic(path)
            is_old_test = how != ADDED and changes.is_test(path)
            if changes.is_wrapper(path) or (is_code and is_old_test):
                certain.add(f"{path} was {how}")
            elif is_code or is_old_test:
                doubtful.add(f"{path} was {how}")
        for flag, found in ((TAMPERED, certain), (FILES_CHANGED, doubtful)):
            self._verdict = self._verdict.noting(flag, sorted(found.union(self._verdict.evidence.get(flag, ()))))

    def _why(self, tally: Tally) -> str:
        if tally.failed:
            return f"{count(len(tally.failed), 'test')} failed: {some(tally.failed, 3)}"
        cause = " (out of time)" if "timed_out" in self._verdict.flags else ""
        cause += (
            "" if self._verdict.built else f" (the tests do not compile: {gradle.failure_in(tally.rounds[-1].log)})"
        )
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
                self._attempt.save("outputs.tar.gz", done.data)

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
        return max(min(seconds, self._deadline - now()), 0.1)

    def _log(self, name: str, command: str, done: Output) -> None:
        self._verdict = self._verdict.flagged("timed_out") if done.timed_out else self._verdict
        self._attempt.save(
            name, f"$ {command}\n{done.text}\n[{'out of time' if done.timed_out else f'exit {done.code}'}]\n"
        )

    def _add_details(self, **details: object) -> None:
        """Add these entries to the verdict's details, leaving out the empty ones."""
        given = {name: value for name, value in details.items() if value}
        self._verdict = replace(self._verdict, details={**self._verdict.details, **given})

    def _end(self, status: Status, reason: str, *flags: str) -> None:
        verdict = replace(self._verdict.flagged(*flags), passed=status in PASSES, status=status, reason=reason)
        is_unclear = not verdict.passed and "timed_out" in verdict.flags
        readings = {scoring.FIRST_ATTEMPT: status is Status.PASSED}
        self._verdict = replace(verdict, readings=readings, is_unclear=is_unclear)


def _ending(done: Output) -> str:
    return "it ran out of time" if done.timed_out else gradle.failure_in(done.text) or f"exit status {done.code}"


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

    def __init__(self, status: Status, reason: str, *flags: str) -> None:
        super().__init__(reason)
        self.status, self.flags = status, flags


class Checkout:
    def __init__(self, container: Sandbox, task: AndroidTask) -> None:
        self._container, self._task = container, task
        self.dropped: list[str] = []
        self.merged = False

    def apply(self, patch: bytes, tests: bytes, unwanted: Iterable[str]) -> None:
        """Apply the agent's patch, without its changes to protected or `unwanted` paths, then the hidden tests.

        Raises `Rejected` if the agent's patch is at fault, and `InfraError` if the task is.
        """
        self._container.write_files({"/tmp/agent.patch": patch, "/tmp/test.patch": tests})
        if tests.strip() and not (done := self._run('git apply --check "$0"', "/tmp/test.patch")).ok:
            message = f"test.patch does not apply to the task's own base: {one_line(done.text)}"
            raise InfraError(message, status=Status.SETUP_ISSUE, rerun=False)
        if patch:
            self._apply_agents(protection_of(self._task, [*changes.created_by(tests), *unwanted]))
        if tests.strip():
            self._apply_tests()

    def apply_own_patches(self) -> None:
        """Apply the task's solution and hidden tests as the verifier would. Raises `InfraError` if they do not fit."""
        if script := self._task.launch_script:  # it may make files that the patches change; the verifier judges it
            self._run(script)
        try:
            self.apply(self._task.golden_patch or b"", self._task.test_patch or b"", ())
        except Rejected as rejection:
            message = f"The task's own {self._task.golden_file} fails on its base. {rejection}"
            raise InfraError(message, status=Status.SETUP_ISSUE, rerun=False) from None

    def gradle_scripts(self) -> str:
        return self._run("git grep -hI '' -- '*.gradle' '*.gradle.kts'").data.decode(errors="replace")

    def _apply_agents(self, protection: changes.Protection) -> None:
        new, touched = self._paths("/tmp/agent.patch")
        if planted := sorted(filter(is_result_file, new)):
            reason = f"The patch holds test results: {some(planted)}"
            raise Rejected(Status.FAILED_VALIDATION, reason, "planted_results")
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
        """Two sets of a patch file's paths: the new names alone, and those together with renamed files' old names."""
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


def protection_of(task: AndroidTask, more: Iterable[str] = ()) -> changes.Protection:
    named = [*(path.replace("\\", "/") for path in task.spec.test_files), *more]
    return changes.Protection(named, outputs={"build"}, classes=map(scoring.class_of, task.required))


def impostors_in(task: AndroidTask, files: Iterable[changes.FileChange]) -> set[str]:
    """Source files put in a test library's package, unless that library is what the task is about."""
    classes = set(map(scoring.class_of, task.required))
    return impostors(files, lambda package: any(name.startswith(f"{package}.") for name in classes))


def is_result_file(path: str) -> bool:
    return "androidTest-results" in path.split("/") and path.endswith((".xml", "-results"))
