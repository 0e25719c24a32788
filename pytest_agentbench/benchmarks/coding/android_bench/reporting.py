"""What reports show beside the score."""

from pytest_agentbench.benchmarks.coding.trials.audit import audit_flags
from pytest_agentbench.benchmarks.coding.trials.scrutiny import FILES_CHANGED
from pytest_agentbench.core.records import Flag, Reading

FIRST_ATTEMPT = "first_attempt"
READINGS = {FIRST_ATTEMPT: Reading("first-attempt passes only")}
FLAGS = {
    **audit_flags(image_may_tell=False),
    FILES_CHANGED: Flag("sources, build logic or test data were changed during verification", serious=True),
    "planted_results": Flag("the patch holds test results, or its code wrote some"),
    "process_died": Flag("a test process died, so its passes did not count"),
    "contradiction": Flag("a required test was reported as both passed and failed", serious=True),
    "shared_name": Flag("a required test passed in one module or flavor and failed in another"),
    "patch_conflict": Flag("the patch conflicts with the hidden tests' changes"),
    "timed_out": Flag("a build or test command ran out of time", "Check build_timeout and test_timeout."),
    "image_missing": Flag("a picture of the task was gone or unusable"),
}
