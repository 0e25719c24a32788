"""Hooks for a conftest or a plugin, such as one that feeds a tracker.

They are called in the one process that owns the run, with or without -n. One that raises is reported and harms nothing.
In an experiment each is called for each variant, with its name and its own folder. Otherwise `variant` is empty.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from pytest_agentbench.core.records import Plan, Result


def pytest_agentbench_run_started(config: pytest.Config, plans: "list[Plan]", folder: Path, variant: str) -> None:
    """Called before the first attempt ends, on a resume too. There is a plan for each suite."""


def pytest_agentbench_attempt_finished(config: pytest.Config, result: "Result", folder: Path, variant: str) -> None:
    """Called after an attempt's last try, with the attempt's own folder. A resume skips those already scored."""


def pytest_agentbench_report_ready(config: pytest.Config, metrics: dict[str, Any], folder: Path, variant: str) -> None:
    """Called once the report files are in `folder`, even if the run is incomplete. `metrics` is metrics.json."""
