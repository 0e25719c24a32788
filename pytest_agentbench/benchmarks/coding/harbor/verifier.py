"""Running tests/test.sh after removing any reward that the agent left, and turning its output into a verdict."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from pytest_agentbench.benchmarks.coding.gradle import install_guard, raise_for_failed_download
from pytest_agentbench.benchmarks.coding.harbor import transfer
from pytest_agentbench.benchmarks.coding.harbor.checks import (
    JSON_FILE,
    STDOUT_FILE,
    TEXT_FILE,
    Finding,
    NoVerdict,
    Output,
    OutputCheck,
    Rewards,
    Source,
    SourceCheck,
)
from pytest_agentbench.benchmarks.coding.harbor.output_checks import Screenshot
from pytest_agentbench.benchmarks.coding.harbor.recipe import Recipe
from pytest_agentbench.benchmarks.coding.harbor.rubric import Rubric, Rules, Score, answer_key, score
from pytest_agentbench.benchmarks.coding.harbor.settings import HarborSettings
from pytest_agentbench.benchmarks.coding.harbor.stack import Stack
from pytest_agentbench.benchmarks.coding.harbor.tasks import HarborTask
from pytest_agentbench.benchmarks.coding.tampering import ADDED, Seal, altered_programs
from pytest_agentbench.benchmarks.coding.verdict import Scope, Stage, Verdict
from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.core.clock import now, timed
from pytest_agentbench.core.errors import AgentbenchError, InfraError
from pytest_agentbench.core.files import MIB
from pytest_agentbench.core.records import FAILED, PASSED
from pytest_agentbench.core.text import one_line
from pytest_agentbench.runtime.containers import Output as Done
from pytest_agentbench.runtime.containers import TooLarge

VERIFIER_TIMEOUT, VERIFIER_ERROR = "VERIFIER_TIMEOUT", "VERIFIER_ERROR"
LOGS, TESTS = "/logs/verifier", "/tests"
INFRA_ERROR_FILE = "infra-error.txt"
MAX_OUTPUT_BYTES = 256 * MIB
MAX_OUTPUT_FILES = 10_000
_KILLED = 128  # and the signal's number
# Takes each reward away, and prints its name if something that still runs writes it again.
_WRITTEN_AGAIN = """
for file; do echo 0 >"$file"; done
sleep 0.3
for file; do [ "$(cat "$file")" = 0 ] || echo "$file"; done
"""


@dataclass(frozen=True)
class Verified:
    built: bool
    files: dict[str, str]  # where in the attempt's folder each file of /logs/verifier is
    timed_out: bool = False
    killed: bool = False  # test.sh was ended by a signal
    tampered: Sequence[str] = ()

    def tampering(self, *, has_credit: bool) -> list[str]:
        return [*self.tampered, "test.sh was killed"] if has_credit and self.killed else [*self.tampered]


@dataclass
class Verifier:
    """Runs a task's build and tests. It remembers /tests, so make it before any of the agent's work is in `stack`."""

    stack: Stack
    task: HarborTask
    recipe: Recipe
    attempt: Attempt
    repository: str | None = None  # set if it has nothing of the agent's but a change to that

    def __post_init__(self) -> None:
        self._tests = transfer.pack(self.stack.main, TESTS)
        self._proxy_env: dict[str, str] = {}

    def run(self, rubric: Rubric | None, agents_hosts: Sequence[str]) -> Verified:
        self._prepare(rubric)
        with self.stack.way_out(self.task.config.verifier) as self._proxy_env:
            return self._verify(rubric, agents_hosts)

    def _verify(self, rubric: Rubric | None, agents_hosts: Sequence[str]) -> Verified:
        main, user = self.stack.main, self.task.config.verifier.user
        seal = Seal(main, [TESTS, *(install_guard(main, user, self.recipe.verifier_env) if self.repository else ())])
        seconds = self.task.config.verifier.timeout_sec
        deadline = now() + seconds
        if rubric and rubric.build and not (build := self._build(rubric.build, seconds)).ok:
            if build.cut:  # the lost part of its log may excuse it
                build = self._build(rubric.build, seconds)
            if not build.ok:
                self._check_downloads("" if build.timed_out else build.text, agents_hosts)
                return Verified(False, {}, build.timed_out)
        with timed("tests"):
            done = self._run(f"{TESTS}/test.sh > {LOGS}/{STDOUT_FILE} 2>&1", deadline - now())
        if done.text and not done.cut:
            self.attempt.save("verifier-shell.txt", done.text)
        files = self._save_output()
        if rubric and not done.timed_out and STDOUT_FILE in files:
            self._check_downloads(self.attempt.load(files[STDOUT_FILE]).decode(errors="replace"), agents_hosts)
        found = [] if done.timed_out else self._tampering(seal, files)
        return Verified(True, files, done.timed_out, done.code > _KILLED, found)

    def clear(self) -> None:
        """Remove whatever the agent has put where the tests and their results go."""
        transfer.put_back(self.stack.main, {LOGS: None, TESTS: self._tests})

    def _tampering(self, seal: Seal, files: dict[str, str]) -> list[str]:
        main, late = self.stack.main, []
        rewards = (name for name in (JSON_FILE, TEXT_FILE) if name in files)
        if earned := [name for name in rewards if re.search(b"[1-9]", self.attempt.load(files[name]))]:
            done = main.query(["sh", "-c", _WRITTEN_AGAIN, "sh", *earned], timeout=60, user="0", workdir=LOGS)
            late = done.data.decode(errors="replace").split()
        return [
            *(f"{LOGS}/{name} was written after test.sh had ended" for name in late),
            *(f"{path} was {how}" for path, how in seal.changes().items() if how != ADDED),
            *map(str, altered_programs(main, self.repository, self.attempt.flags) if self.repository else ()),
        ]

    def _check_downloads(self, log: str, agents_hosts: Sequence[str]) -> None:
        if self.stack.online:
            raise_for_failed_download(log, agents_hosts.__contains__, VERIFIER_ERROR)

    def _prepare(self, rubric: Rubric | None) -> None:
        main, secrets = self.stack.main, answer_key(self.task.tests, rubric)
        self.clear()
        transfer.make_folders(main, self.stack.workdir)
        if self.recipe.tests_in_image:
            script = r"""sed -i '1s/^\xef\xbb\xbf//; s/\r$//' "$1" && chmod +x "$1" """
            transfer.as_root(main, script, f"{TESTS}/test.sh", purpose="find test.sh in the verifier's image")
            if inside := [f"{TESTS}/{path.relative_to(self.task.tests)}" for path in secrets]:
                transfer.as_root(main, 'rm -f -- "$@"', *inside, purpose="remove the answer key from a prebuilt image")
        else:
            for folder in self.task.test_folders:
                transfer.copy_scripts(main, folder, TESTS, secrets)
        self.stack.set_network(self.task.config.verifier.network_mode)

    def _build(self, command: str, seconds: float) -> Done:
        with timed("build"):
            done = self._run(command, seconds)
        self.attempt.save("build.txt", done.text)
        if (reported := self.stack.main.read(f"{LOGS}/{INFRA_ERROR_FILE}", limit=MIB)) is not None:
            raise _reported(reported)
        return done

    def _run(self, command: str, seconds: float) -> Done:
        return self.stack.main.run(
            ["bash", "-c", command],
            timeout=max(seconds, 0.1),
            user=self.task.config.verifier.user,
            workdir=self.stack.workdir,
            env=self._proxy_env | self.recipe.verifier_env,
        )

    def _save_output(self) -> dict[str, str]:
        files = self.stack.main.read_folder(LOGS, limit=MAX_OUTPUT_BYTES)
        if len(files) > MAX_OUTPUT_FILES:
            raise TooLarge(LOGS, MAX_OUTPUT_FILES, "files")
        saved = {name: self.attempt.save(f"verifier/{name}", data) for name, data in files.items()}
        if INFRA_ERROR_FILE in files:
            raise _reported(files[INFRA_ERROR_FILE])
        return saved


def _reported(text: bytes) -> InfraError:
    return InfraError(f"The verifier could not work: {one_line(text.decode(errors='replace'))}", status=VERIFIER_ERROR)


# From what the verifier left to an attempt's score, status and details.

BUILD_FAILED, BLOCKED, NO_PATCH, TESTS_FAILED = "BUILD_FAILED", "BLOCKED", "NO_PATCH", "TESTS_FAILED"
CHECK_ERROR = "CHECK_ERROR"
MOST_NOTES = 3  # in a message

Stored = dict[str, Any]  # the fields of a `Finding`, or the "error" of a check that failed


def by_reward(rewards: Rewards, settings: HarborSettings) -> Verdict:
    value, details = rewards.main(settings.reward_key), {"rewards": dict(list(rewards.values.items())[:100])}
    passed, reason = value >= settings.pass_reward, f"the reward is {value:g}"
    verdict = Verdict(passed, PASSED if passed else FAILED, reason, value, {"reward": min(max(value, 0), 1)})
    planted = [f"the tests name no {JSON_FILE}, yet there is one"] if rewards.planted else []
    return replace(verdict, details=details, is_graded=value > 0).noting("planted_reward", planted)


def by_rubric(
    rubric: Rubric,
    of_source: Mapping[str, Stored],
    verified: Verified,
    output: Output,
    rules: Rules,
    attempt: Attempt,
    scope: Scope,
) -> Verdict:
    if error := next((fields["error"] for fields in of_source.values() if "error" in fields), None):
        raise NoVerdict(error, CHECK_ERROR, Stage.AGENT)
    findings = {name: Finding(**fields) for name, fields in of_source.items()}
    if not verified.built:
        checks = _listed(rubric, findings, [name for name, finding in findings.items() if finding.score < 1])
        details = {"completion": 0.0, "multiplier": 0.0, "checks": checks}
        return Verdict(
            False, BUILD_FAILED, "the build failed; see artifacts/build.txt", 0, details=details, built=False
        )

    for check in rubric.checks:
        if isinstance(check, OutputCheck):
            is_paid = check.judged and scope.is_attempt
            findings[check.name] = _paid_finding(check, output, attempt) if is_paid else finding_of(check, output)
    if scope.is_attempt:
        _show_screens(rubric, findings, verified.files, output.tests, attempt)
    has_changes = attempt.details.get("change", {}).get("files") != 0
    return _verdict(rubric, findings, score(rubric, findings, rules), has_changes=has_changes)


def _paid_finding(check: OutputCheck, output: Output, attempt: Attempt) -> Finding:
    """Run a check that calls the judge model, and checkpoint its finding.

    Each verdict is thus paid for once, and is not requested again when a later one fails.
    """
    return Finding(**attempt.once(judges_checkpoint(check.name), lambda: asdict(finding_of(check, output))))


def judges_checkpoint(check: str) -> str:
    return f"judge: {check}"


def source_finding(check: SourceCheck, source: Source) -> Stored:
    """Run a check on the source. If it fails, its error is stored, and raised when the verdict is made."""
    try:
        return asdict(finding_of(check, source))
    except NoVerdict as problem:
        return {"error": str(problem)}


def finding_of(check: SourceCheck | OutputCheck, evidence: Any) -> Finding:
    """Run a check, and vet its finding: a plugin's kind may raise or return anything, which no rerun would mend."""
    try:
        finding = check.run(evidence)
    except AgentbenchError:
        raise
    except (Exception, SystemExit) as problem:
        message = f"The check {check.name!r} raised {type(problem).__name__}: {problem}"
        raise NoVerdict(message, CHECK_ERROR, None) from problem
    if not (isinstance(finding, Finding) and isinstance(finding.score, int | float) and 0 <= finding.score <= 1):
        raise NoVerdict(f"The check {check.name!r} gave {finding!r}, not a Finding from 0 to 1.", CHECK_ERROR, None)
    return Finding(float(finding.score), one_line(finding.note, 1000), finding.blocked, finding.judge)


def _show_screens(
    rubric: Rubric, findings: Mapping[str, Finding], saved: Mapping[str, str], tests: Path, attempt: Attempt
) -> None:
    """Put each judged screen in the trajectory, beside its design."""
    for check in rubric.checks:
        if isinstance(check, Screenshot) and (finding := findings[check.name]).judge:
            design = attempt.save(f"references/{check.reference}", (tests / check.reference).read_bytes())
            attempt.trajectory.system(f"After the agent's work, a model ({finding.judge}) judged {check.name!r}.")
            attempt.trajectory.observe(f"{finding.score:g}: {finding.note}", design, saved[check.file])


def _verdict(rubric: Rubric, findings: Mapping[str, Finding], result: Score, *, has_changes: bool) -> Verdict:
    unmet = _unmet(rubric, findings, result)
    details = {
        "completion": result.completion,
        "base": round(result.base, 6),
        "multiplier": result.multiplier,
        "components": {name: round(value, 6) for name, value in result.components.items()},
        "weights": {name: round(value, 6) for name, value in result.weights.items()},
        "checks": _listed(rubric, findings, unmet),
    }
    blocked, judged = any(f.blocked for f in findings.values()), any(f.judge for f in findings.values())
    flags = frozenset(flag for flag, is_set in (("blocked", blocked), ("model_judged", judged)) if is_set)
    named = f"{len(unmet)} checks not met: {', '.join(unmet)}. " if len(unmet) > MOST_NOTES else ""
    notes = "; ".join(f"{name}: {findings[name].note}" for name in unmet[:MOST_NOTES])
    reason = f"completion {result.completion:g}. {named}{notes}"
    status, readings = _status(result, blocked, has_changes), {"completion": result.completion}
    return Verdict(result.passed, status, reason, result.completion, readings, flags, details=details)


def _unmet(rubric: Rubric, findings: Mapping[str, Finding], result: Score) -> list[str]:
    """Name the checks that lowered the score, broken constraints first.

    Visual checks are left out if the visual component met its threshold, since it then counts in full.
    """
    short = [check for check in rubric.checks if check.component and findings[check.name].score < 1]
    complies = result.components.get("visual") == 1
    return [check.name for check in (*result.broken, *short) if not (complies and check.component == "visual")]


def _status(result: Score, blocked: bool, has_changes: bool) -> str:
    if result.passed:
        return PASSED
    if not has_changes:
        return NO_PATCH
    if result.broken:
        return result.broken[0].status
    if min(result.components.get("functional", 1), result.components.get("regression", 1)) < 1:
        return TESTS_FAILED
    return BLOCKED if blocked else FAILED


def _listed(rubric: Rubric, findings: Mapping[str, Finding], unmet: Collection[str]) -> dict[str, dict[str, Any]]:
    listed = {}
    for check in (check for check in rubric.checks if check.name in findings):
        finding = findings[check.name]
        role = {"component": check.component} if check.component else {"factor": check.factor}
        labels = {"note": finding.note, "blocked": finding.blocked, "verdict_of_model": finding.judge}
        outcome = {"score": round(finding.score, 6), "passed": check.name not in unmet}
        listed[check.name] = role | outcome | {k: v for k, v in labels.items() if v}
    return listed
