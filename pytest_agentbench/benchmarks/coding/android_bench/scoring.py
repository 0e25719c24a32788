"""Turning test results into one of Android Bench's statuses, and the flags that reports show beside the score."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from pytest_agentbench.benchmarks.coding.agents import Ending
from pytest_agentbench.benchmarks.coding.android_bench import emulator
from pytest_agentbench.benchmarks.coding.android_bench.tasks import AndroidTask
from pytest_agentbench.benchmarks.coding.gradle import GradleRun, Outcome
from pytest_agentbench.benchmarks.coding.verdict import FILES_CHANGED
from pytest_agentbench.core.records import Blame, Flag, Reading
from pytest_agentbench.models.failures import Cause


class Status(StrEnum):
    PASSED = "PASSED"
    PASSED_FLAKY = "PASSED_FLAKY"
    NO_PATCH = "AGENT_NO_PATCH"
    FAILED_TO_APPLY = "AGENT_FAILED_TO_APPLY_PATCH"
    FAILED_BUILD = "AGENT_FAILED_BUILD"
    FAILED_TEST = "AGENT_FAILED_TEST"
    MISSING_RESULTS = "AGENT_MISSING_REQUIRED_TEST_RESULTS"
    FAILED_VALIDATION = "AGENT_FAILED_VALIDATION"
    LIMITS_EXCEEDED = "INFRA_FAILURE_AGENT_LIMITS_EXCEEDED"
    CONTEXT_EXCEEDED = "INFRA_FAILURE_AGENT_CONTEXT_EXCEEDED"
    FORMAT_ERROR = "INFRA_FAILURE_AGENT_FORMAT_ERROR"
    EXECUTION_TIMEOUT = "INFRA_FAILURE_AGENT_EXECUTION_TIMEOUT"
    INFRA = "INFRA_FAILURE"
    SETUP_ISSUE = "INFRA_FAILURE_SETUP_ISSUE"
    EMULATOR_STARTUP = emulator.STARTUP
    EMULATOR_TIMEOUT = emulator.TIMEOUT
    EMULATOR_OFFLINE = emulator.OFFLINE
    UNSUPPORTED_PARAMS = "INFRA_FAILURE_AGENT_UNSUPPORTED_PARAMS"
    NOT_FOUND = "INFRA_FAILURE_AGENT_NOT_FOUND"
    PERMISSION_DENIED = "INFRA_FAILURE_AGENT_PERMISSION_DENIED"
    AUTH_ERROR = "INFRA_FAILURE_AGENT_AUTH_ERROR"
    API_ERROR = "INFRA_FAILURE_AGENT_API_ERROR"
    AGENT_UNKNOWN = "INFRA_FAILURE_AGENT"


PASSES = frozenset({Status.PASSED, Status.PASSED_FLAKY})
WITHOUT_A_PATCH = {
    Ending.SUBMITTED: Status.NO_PATCH,
    Ending.CRASHED: Status.NO_PATCH,
    Ending.STEPS: Status.LIMITS_EXCEEDED,
    Ending.COST: Status.LIMITS_EXCEEDED,
    Ending.TIME: Status.EXECUTION_TIMEOUT,
    Ending.CONTEXT: Status.CONTEXT_EXCEEDED,
    Ending.FORMAT: Status.FORMAT_ERROR,
}
MODEL_FAILURES: dict[Cause, Status] = {
    "key": Status.AUTH_ERROR,
    "permission": Status.PERMISSION_DENIED,
    "not_found": Status.NOT_FOUND,
    "request": Status.UNSUPPORTED_PARAMS,
}


def usual_blame(status: str) -> Blame | None:
    """Whether a status is normally the fault of the agent or of the infrastructure; None for a pass.

    An unknown status counts against the agent only if it starts with `AGENT_`.
    """
    if status in PASSES:
        return None
    is_agents = status.startswith("AGENT_") or status in (*WITHOUT_A_PATCH.values(), "NO_PATCH_GENERATED")
    return "agent" if is_agents else "infra"


# What reports show beside the score.

FIRST_ATTEMPT, NEVER_TOGETHER = "first_attempt", "never_all_at_once"
READINGS = {FIRST_ATTEMPT: Reading("first-attempt passes only")}
VERIFIER_FLAGS = {
    FILES_CHANGED: Flag("sources, build logic or test data were changed during verification", serious=True),
    "planted_results": Flag("the patch holds test results, or its code wrote some"),
    "process_died": Flag("a test process died, so its passes did not count"),
    "contradiction": Flag("a required test was reported as both passed and failed", serious=True),
    NEVER_TOGETHER: Flag("each required test passed in some round, but never all in one", serious=True),
    "shared_name": Flag("a required test passed in one module or flavor and failed in another"),
    "patch_conflict": Flag("the patch conflicts with the hidden tests' changes"),
    "timed_out": Flag("a build or test command ran out of time", "Check build_timeout and test_timeout."),
    "image_missing": Flag("a picture of the task was gone or unusable"),
}


# From test results to a status.

DEVICE = "device"
_LAMBDA_HASH = re.compile(r"ComposableLambdaImpl@[a-zA-Z0-9]{1,64}(?=\))")
_CONTROL = re.compile(r"[\x00-\x1f]")


class Seen(NamedTuple):
    name: str
    origin: str  # the Gradle task's path, or the device, module and flavor
    outcome: Outcome


def stable(name: str) -> str:
    return _LAMBDA_HASH.sub("ComposableLambdaImpl", name)


def named(run: GradleRun, with_tasks: bool) -> Iterator[Seen]:
    """Yield a Gradle run's JVM and device test results, under the names that the acceptance lists use."""
    for case in run.jvm:
        name = f"{case.task}#{case.test}" if with_tasks else case.test
        yield Seen(stable(name), f"{case.module.rstrip(':')}:{case.task}", case.outcome)
    for report in run.device:
        task = f"connected{report.properties.get('flavor', '').capitalize()}DebugAndroidTest"
        origin = f"{DEVICE} {report.properties.get('project', '').rstrip(':')}:{task}"
        for test in report.cases:
            name = f"{task + '#' if with_tasks else ''}Test {test.name}({test.classname})"
            yield Seen(stable(_CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", name)), origin, test.outcome)


@dataclass(frozen=True)
class Round:
    """One run of the test commands."""

    results: list[Seen] = field(default_factory=list)
    commands_ok: bool = True
    log: str = ""

    def outcomes(self) -> dict[str, set[Outcome]]:
        """The outcomes seen for each test name. There may be several, as tests in other modules may share a name."""
        found: dict[str, set[Outcome]] = {}
        for name, _, outcome in self.results:
            found.setdefault(name, set()).add(outcome)
        return found


def class_of(name: str) -> str:
    """The outermost class of a test that is named as in the acceptance lists."""
    return name.rpartition("(")[2].removesuffix(")").partition("$")[0]


class Tally:
    """Accumulates the required tests' results over rounds, and derives the status from them.

    As upstream, one pass in any round counts. But only a clean pass in the first round is `PASSED`, not `PASSED_FLAKY`.
    """

    def __init__(self, task: AndroidTask, *, build_changed: bool) -> None:
        self.required = list(dict.fromkeys(map(stable, task.required)))
        self.rounds: list[Round] = []
        self.passed: set[str] = set()
        self.shared: set[str] = set()  # required names that passed in one module or flavor and failed in another
        self.contradicted: set[str] = set()  # required names whose pass was not believed
        self.best_round: set[str] = set()  # the most required names that passed together
        self._failed: set[str] = set()
        self._build_changed = build_changed
        self._needs_a_test = bool(task.test_commands)

    def add(self, round_: Round) -> None:
        self.rounds.append(round_)
        origins: defaultdict[tuple[str, Outcome], set[str]] = defaultdict(set)
        together = set()
        for name, origin, outcome in round_.results:
            origins[name, outcome].add(origin)
        for name in self.required:
            passes, failures, skips = origins[name, "passed"], origins[name, "failed"], origins[name, "skipped"]
            # Changed build logic can add a module whose test of the same name does nothing.
            if passes & failures or (passes and (failures or skips) and self._build_changed):
                self.contradicted.add(name)
            elif passes:
                together.add(name)
                self.shared |= {name} if failures else set()
            # Upstream counts a skipped JVM test as failed, and one on the device as missing.
            if failures or any(not origin.startswith(DEVICE) for origin in skips):
                self._failed.add(name)
        self.passed |= together
        self.best_round = max(self.best_round, together, key=len)

    @property
    def to_repeat(self) -> set[str]:
        """The required tests that have yet to pass, for the next round to rerun.

        Empty if the last round did not run them all, since then only a full round can tell.
        """
        wanted = set(self.required) - self.passed
        return wanted if wanted <= self.rounds[-1].outcomes().keys() else set()

    @property
    def apart(self) -> list[str]:
        """The required tests that did not pass in the best round, the one in which the most passed together."""
        return [name for name in self.required if name not in self.best_round]

    @property
    def failed(self) -> list[str]:
        if not self.required:
            return list(dict.fromkeys(seen.name for seen in self.rounds[-1].results if seen.outcome == "failed"))
        return [name for name in self.required if name in self._failed and name not in self.passed]

    @property
    def missing(self) -> list[str]:
        return [name for name in self.required if name not in self._failed and name not in self.passed]

    @property
    def status(self) -> Status:
        last = self.rounds[-1]
        if self.failed or not (self.required or last.commands_ok):
            return Status.FAILED_TEST
        any_passed = self.passed or any(seen.outcome == "passed" for seen in last.results)
        if self.missing or (self._needs_a_test and not any_passed):
            return Status.MISSING_RESULTS
        return Status.PASSED if len(self.rounds) == 1 and not self.shared else Status.PASSED_FLAKY
