"""Asking a registry and pushing to it, through the engine. The SDK sends what `docker login` has stored."""

import time
from typing import Any

from pytest_agentbench.core.errors import InfraError
from pytest_agentbench.core.text import one_line
from pytest_agentbench.runtime.containers.backends.docker.errors import docker_errors_explained
from pytest_agentbench.runtime.containers.images import Say, reminding
from pytest_agentbench.runtime.containers.shelf import ABSENT, REFUSED, NotAllowed


def look_up(api: Any, reference: str) -> str | None:
    from docker.errors import APIError

    _check_store(api, reference)
    with docker_errors_explained(f"look for {reference}"):
        try:
            found = api.inspect_distribution(reference)
        except APIError as problem:
            if ABSENT.search(said := str(problem.explanation or problem)) and not REFUSED.search(said):
                return None
            raise _failure("ask", reference, said) from None
    return f"{reference.rpartition(':')[0]}@{found['Descriptor']['digest']}"


def push(api: Any, reference: str, say: Say) -> None:
    started = time.monotonic()
    say(f"Pushing {reference}")
    with (
        reminding(say, lambda: f"Pushing {reference}, {time.monotonic() - started:.0f} s"),
        docker_errors_explained(f"push {reference}"),
    ):
        for event in api.push(reference, stream=True, decode=True):
            if said := event.get("errorDetail", {}).get("message") or event.get("error"):
                raise _failure("push to", reference, said)


def _check_store(api: Any, reference: str) -> None:
    """Or a credential helper that is missing would pass for an engine that is away."""
    from docker import auth
    from docker.credentials.errors import StoreError
    from docker.errors import DockerException

    try:
        auth.get_config_header(api, reference.partition("/")[0])
    except (DockerException, StoreError) as problem:
        raise InfraError(
            f"Cannot read Docker's credentials: {one_line(str(problem))}. Check its config.json."
        ) from None


def _failure(verb: str, reference: str, said: str) -> InfraError:
    cause = f"Docker could not {verb} {reference.rpartition(':')[0]}: {one_line(said).rstrip('.')}."
    if REFUSED.search(said):
        return NotAllowed(f"{cause} Run `docker login {reference.partition('/')[0]}`, and check the repository's name.")
    return InfraError(f"{cause} Check that the engine can reach the registry.")
