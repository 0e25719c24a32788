"""Keeping Python's cycle collector from going over the same long-lived objects again and again."""

import gc

import pytest

YOUNG_OBJECTS = 10_000  # between collections. Python's own 700 cost a grounding run a tenth of its time


class Thrift:
    """Collects nothing until the tests start, and then sets aside the modules and items for as long as they run."""

    def __init__(self, config: pytest.Config) -> None:
        self._thresholds, self._has_begun = gc.get_threshold(), False
        gc.set_threshold(0)
        config.add_cleanup(self._restore)

    def pytest_runtest_logstart(self) -> None:
        if not self._has_begun:
            self._has_begun, young = True, self._thresholds[0]
            gc.freeze()
            gc.set_threshold(young and max(young, YOUNG_OBJECTS))

    def _restore(self) -> None:
        gc.unfreeze()  # or Python would never flush a file that a user's module has left open
        gc.set_threshold(*self._thresholds)
