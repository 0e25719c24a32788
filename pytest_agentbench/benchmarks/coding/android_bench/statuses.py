"""Upstream's 23 statuses. Their names do not say who is to blame, so that is kept apart."""

from enum import StrEnum

from pytest_agentbench.benchmarks.coding.agents import Ending
from pytest_agentbench.benchmarks.coding.trials import emulator
from pytest_agentbench.core.records import Blame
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
    """An unknown name says nothing against the agent, unless it starts as the agent's statuses do."""
    if status in PASSES:
        return None
    is_agents = status.startswith("AGENT_") or status in (*WITHOUT_A_PATCH.values(), "NO_PATCH_GENERATED")
    return "agent" if is_agents else "infra"
