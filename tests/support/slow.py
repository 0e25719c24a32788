"""Unless AGENTBENCH_TEST_SLOW is set, tests marked `slow` are skipped, and others take short cuts."""

import os

IN_FULL = bool(os.environ.get("AGENTBENCH_TEST_SLOW"))
