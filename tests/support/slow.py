"""Unless AGENTBENCH_TEST_SLOW is set, tests marked `slow` are skipped, and some others take a sample."""

import os

IN_FULL = bool(os.environ.get("AGENTBENCH_TEST_SLOW"))
