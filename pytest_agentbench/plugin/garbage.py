"""Keeping Python's cycle collector from going over the same long-lived objects again and again."""

import atexit
import gc

import pytest

YOUNG_OBJECTS = 10_000  # between collections. Python's own 700 cost a grounding run a tenth of its time


class Thrift:
    """Collects nothing until the tests start, and then sets aside the modules and items, which outlive them."""

    def __init__(self, config: pytest.Config) -> None:
        self._thresholds, self._has_begun = gc.get_threshold(), False
        gc.unfreeze()  # what an earlier session in this process has left
        gc.set_threshold(0)
        config.add_cleanup(lambda: gc.set_threshold(*self._thresholds))
        atexit.register(gc.unfreeze)  # or a file that an agent has left open would never be flushed

    def pytest_runtest_logstart(self) -> None:
        if not self._has_begun:
            self._has_begun, young = True, self._thresholds[0]
            gc.freeze()
            gc.set_threshold(young and max(young, YOUNG_OBJECTS))

    def pytest_unconfigure(self) -> None:
        gc.freeze()  # pytest is about to collect several times, and so is Python
