"""Telling the run which model each reply says that it came from, which need not be the one that was asked for."""

from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.core.link import Run
from pytest_agentbench.models.failures import ModelRefused
from pytest_agentbench.models.messages import Reply

MOST_NAMES = 20  # a router may give a new one with every reply


class ServedModels:
    """The names in the replies to requests for one model."""

    def __init__(self, run: Run, asked: str) -> None:
        self._log, self._asked = run.log, asked
        self._told: set[tuple[str, str]] = set()

    def note(self, attempt: Attempt, reply: Reply) -> None:
        """Raises `ModelRefused` if another variant of the experiment gets this model under another name."""
        if not reply.model or (attempt.suite, reply.model) in self._told or len(self._told) >= MOST_NAMES:
            return
        if refusal := self._log.served(attempt.suite, self._asked, reply.model):
            raise ModelRefused(refusal, "not_found")
        self._told.add((attempt.suite, reply.model))
