"""What in a Harbor task's files is allowed, but probably not meant."""

from collections.abc import Iterator

from pytest_agentbench.benchmarks.coding.harbor.checks.cheats import Cheats
from pytest_agentbench.benchmarks.coding.harbor.scoring.rubric import Rubric
from pytest_agentbench.benchmarks.coding.harbor.tasks.folders import HarborTask
from pytest_agentbench.benchmarks.coding.trials.tables import stray_keys
from pytest_agentbench.core.text import some


def warnings(task: HarborTask, rubric: Rubric | None) -> Iterator[str]:
    yield from (f"task.toml: {remark.message}" for remark in stray_keys(task.config) if remark.level == "warning")
    if any(part.config.verifier.separate and not part.config.artifacts for part in task.parts):
        yield "The verifier is separate and `artifacts` is empty, so it gets only /logs/artifacts from the agent."
    if rubric is None:
        return
    if unused := rubric.weights.keys() - {check.component for check in rubric.checks}:
        yield f"scoring.toml: {some(sorted(unused))} has a weight but no checks, so it is left out."
    if not any(isinstance(check, Cheats) for check in rubric.checks):
        yield 'scoring.toml has no constraint of the kind "cheats", so the patch is not inspected for them.'
    if not rubric.build:
        yield "scoring.toml has no `build` command, so code that does not build can earn partial credit."
