"""Unless AGENTBENCH_TEST_SLOW is set, as it is in CI, tests marked `slow` are skipped and others take a sample."""

import os

IN_FULL = bool(os.environ.get("AGENTBENCH_TEST_SLOW"))
