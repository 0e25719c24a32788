"""Every error that ends in one line for the user, arranged by who has to act.

AgentbenchError
├── SetupError        the user's input or machine; nothing starts, or the run stops
│   ├── DataMissing   it could be downloaded, but downloading is not allowed just now
│   └── WrongFixture  one of the user's has the name of one of ours, and cannot stand in for it
├── AgentError        the agent failed; the attempt is scored 0
│   └── TurnOver      the agent can go no further; where it has left work, that is scored
├── InfraError        device, container, model service or harness; the attempt is not scored
│   └── FatalError    every later attempt would fail too, so the run stops
└── RunStopped        the run has stopped, so this attempt never starts
"""


class AgentbenchError(Exception):
    """An error that is shown without a traceback. Its message names the cause and the remedy."""


class SetupError(AgentbenchError):
    pass


class DataMissing(SetupError):
    """A benchmark lacks something that the user must supply. Unless --bench names it, its tests are skipped."""


class WrongFixture(SetupError):
    pass


class AgentError(AgentbenchError):
    status: str | None = None

    def __init__(self, message: str, *, status: str | None = None) -> None:
        super().__init__(message)
        self.status = status or self.status


class TurnOver(AgentError):
    pass


class InfraError(AgentbenchError):
    """A fault that is not the agent's, so the attempt has no score.

    Once the agent has acted, the attempt runs again by itself only if it is `confirmed` that the agent was not the
    cause.
    """

    def __init__(self, message: str, *, status: str | None = None, rerun: bool = True, confirmed: bool = False) -> None:
        super().__init__(message)
        self.status = status
        self.rerun = rerun
        self.confirmed = confirmed


class FatalError(InfraError):
    def __init__(self, message: str, *, status: str | None = None) -> None:
        super().__init__(message, status=status, rerun=False)


class RunStopped(AgentbenchError):
    pass
