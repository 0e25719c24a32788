"""The failures that callers may want to tell apart."""

from pathlib import Path

from pytest_agentbench.core.errors import InfraError


class ContainerGone(InfraError):
    """The container has stopped or been removed, or can start no command."""

    def __init__(self, message: str, *, code: int | None = None, confirmed: bool = False) -> None:
        super().__init__(message, confirmed=confirmed)
        self.code = code  # the exit status of its own command, if that has ended


class OutOfMemory(ContainerGone):
    """The container stopped because it ran out of memory."""


class NeverStarted(ContainerGone):
    """The container had stopped before the command could start."""


class EngineError(InfraError):
    """The engine answered with a failure of its own."""


class EngineCut(EngineError):
    """The connection to the engine failed or broke, which nothing in a container can bring about."""

    def __init__(self, message: str) -> None:
        super().__init__(message, confirmed=True)


class TooLarge(InfraError):
    """A file, folder or output is past the caller's limit."""

    def __init__(self, what: str, limit: int, unit: str = "bytes") -> None:
        super().__init__(f"{what} has more than {limit:,} {unit}, which is the limit.", rerun=False)


class BuildFailed(InfraError):
    def __init__(self, message: str, log: Path | None = None) -> None:
        super().__init__(message, rerun=False)
        self.log = log
