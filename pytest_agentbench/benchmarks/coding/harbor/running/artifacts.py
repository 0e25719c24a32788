"""The paths that task.toml names as artifacts, on their way from the agent's containers to a separate verifier."""

import posixpath
from typing import NamedTuple

from pytest_agentbench.benchmarks.coding.harbor.running.stack import Stack
from pytest_agentbench.benchmarks.coding.harbor.running.transfer import Masks, is_excluded, pack
from pytest_agentbench.benchmarks.coding.harbor.tasks.compose import MAIN
from pytest_agentbench.benchmarks.coding.harbor.tasks.config import Artifact, TaskConfig
from pytest_agentbench.benchmarks.coding.trials.paths import is_generated
from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.core.errors import InfraError
from pytest_agentbench.runtime.containers import TooLarge

LOGS = Artifact(source="/logs/artifacts")


class _Located(NamedTuple):
    path: str
    artifact: Artifact


class Artifacts:
    """Make it before the agent starts. For a separate verifier, it stores those in the `repository` at once.

    They thus cross as they were, and the agent's part in them crosses only as a change that has been inspected.
    """

    def __init__(self, stack: Stack, config: TaskConfig, attempt: Attempt, repository: str | None) -> None:
        self._stack, self._attempt, self._is_needed = stack, attempt, config.verifier.separate
        self.masks: dict[str, Masks] = {}  # of the stored ones
        self._located = [
            _Located(posixpath.normpath(posixpath.join(stack.workdir, item.source)), item)
            for item in (LOGS, *config.artifacts)
        ]
        self._repository = repository if self._is_needed else None
        if repository and self._is_needed:
            outer = [item for path, item in self._located if item.service == MAIN and repository.startswith(f"{path}/")]
            self._located += [_Located(repository, item) for item in outer[:1]]
        # Each replaces what came before it: the agent's come before other services' evidence, and outer ones first.
        self._located.sort(key=lambda one: (one.artifact.service != MAIN, one.path.count("/")))
        self._bases = {n: self._store(n, "-base") for n, one in enumerate(self._located) if self._is_source(one)}

    def collect(self) -> list[tuple[str, str | None]]:
        """Each path, and where in the attempt's folder it is unless absent."""
        has_logs = (
            self._is_needed or self._stack.main.run('test "$(ls -A /logs/artifacts)"', timeout=60, workdir="/").ok
        )
        return [
            (path, self._bases[number] if number in self._bases else self._store(number))
            for number, (path, artifact) in enumerate(self._located)
            if has_logs or artifact is not LOGS
        ]

    def carries(self, path: str) -> bool:
        """Whether the verifier is to see a change to this file of the repository."""
        holders = [one for one in self._located if f"{path}/".startswith(f"{one.path}/")]
        return not self._is_needed or (
            all(one.artifact.service == MAIN for one in holders)
            and any(
                not is_excluded(posixpath.relpath(path, posixpath.dirname(top)), item.exclude) for top, item in holders
            )
        )

    def _is_source(self, one: _Located) -> bool:
        is_inside = self._repository and f"{one.path}/".startswith(f"{self._repository}/")
        inner = f"{one.path}/".removeprefix(f"{self._repository}/")
        return bool(is_inside) and one.artifact.service == MAIN and not is_generated(inner)

    def _store(self, number: int, suffix: str = "") -> str | None:
        (path, artifact), masks = self._located[number], Masks()
        try:
            packed = pack(self._stack.containers[artifact.service], path, artifact.exclude, masks=masks)
        except TooLarge as problem:
            if self._is_needed:
                raise InfraError(f"{problem} Add `exclude` to the artifact in task.toml.") from None
            self._attempt.details.setdefault("artifacts_not_kept", []).append(str(problem))
            return None
        name = (artifact.destination or path).strip("/").replace("/", "-")
        saved = self._attempt.save(f"collected/{number + 1}-{name}{suffix}.tar.gz", packed) if packed else None
        self.masks |= {saved: masks} if saved and masks else {}
        return saved
