"""Calls of the SDK that wait for an engine that has gone away."""

from collections.abc import Callable
from typing import Any

from pytest_agentbench.runtime.containers.backends.docker.address import EngineAddress
from pytest_agentbench.runtime.containers.backends.docker.errors import docker_errors_explained
from pytest_agentbench.runtime.containers.images import Say
from pytest_agentbench.runtime.containers.patience import Patience, T


class Contact(Patience):
    def __init__(self, address: EngineAddress, api: Any, say: Say, seconds: float) -> None:
        super().__init__("Docker engine", docker_errors_explained("answer")(api.ping), say, seconds)
        self.address, self.api = address, api

    def ask(self, what: str, request: Callable[[], T]) -> T:
        """Make a call of the SDK that is safe to repeat. `what` completes "Docker could not ..."."""
        return self.patiently(docker_errors_explained(what)(request))
