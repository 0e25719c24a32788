"""Unless AGENTBENCH_TEST_SLOW is set, the slowest tests take a sample or are skipped."""

import os

import pytest

IN_FULL = bool(os.environ.get("AGENTBENCH_TEST_SLOW"))
SLOW = [pytest.mark.opt_in, pytest.mark.skipif(not IN_FULL, reason="set AGENTBENCH_TEST_SLOW to run it")]


def slow(test):
    for mark in SLOW:
        test = mark(test)
    return test
