"""What the page says of an incomplete run: why, and how to finish it."""

import contextlib
from collections import Counter

from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.text import count
from pytest_agentbench.report.runs import SuiteRun

MOST_CAUSES = 3


def causes(run: SuiteRun) -> list[str]:
    """Why the run stopped, and its most common infra errors."""
    stopped = run.plan.stopped or ""
    errors = Counter(one.message or one.status for one in run.results.values() if one.blame == "infra")
    others = [(message, number) for message, number in errors.most_common() if message not in stopped]
    lines = [f"{count(number, 'infra error')}: {message}" for message, number in others[:MOST_CAUSES]]
    if rest := sum(number for _, number in others[MOST_CAUSES:]):
        lines.append(f"{count(rest, 'more infra error')}, with other messages.")
    return [f"Stopped: {stopped}", *lines] if stopped else lines


def resume_commands(run: SuiteRun) -> list[str]:
    """The stored command of each run folder that has work left. A junit file has none, nor has an older run."""
    scored = {key for key, result in run.results.items() if result.scored}
    commands = []
    for folder in run.folders:
        with contextlib.suppress(SetupError, KeyError):
            manifest, plans = folder.read_manifest()
            if manifest.get("resume") and not scored.issuperset(plans[run.plan.suite].attempts()):
                commands.append(str(manifest["resume"]))
    return list(dict.fromkeys(commands))
