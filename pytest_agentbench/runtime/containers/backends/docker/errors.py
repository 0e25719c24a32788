"""The SDK's exceptions as one-line errors."""

import tarfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from pytest_agentbench.core.errors import InfraError
from pytest_agentbench.core.text import one_line
from pytest_agentbench.runtime.containers.failures import EngineCut, EngineError


@contextmanager
def docker_errors_explained(what: str) -> Iterator[None]:
    """Turn the SDK's exceptions into one-line errors. `what` completes "Docker could not ..."."""
    from http.client import HTTPException

    from docker.errors import APIError, DockerException
    from urllib3.exceptions import HTTPError

    try:
        yield
    except APIError as problem:
        kind = EngineError if problem.is_server_error() else InfraError
        raise kind(f"Docker could not {what}: {one_line(str(problem.explanation or problem))}") from None
    except (DockerException, OSError, HTTPError, HTTPException, tarfile.TarError) as problem:
        cause = one_line(str(root_cause(problem)))
        raise EngineCut(f"Docker could not {what}: {cause}. Check that the engine is running.") from None


def inspected(inspect: Callable[[str], Any], name: str) -> dict[str, Any]:
    """What one of the SDK's `inspect_*` methods says of `name`; nothing if the engine does not have it."""
    from docker.errors import NotFound

    try:
        return dict(inspect(name))
    except NotFound:
        return {}


def root_cause(problem: BaseException) -> BaseException:
    """Find the socket's own error, which the SDK wraps three times over."""
    from docker.errors import DockerException
    from requests import RequestException
    from urllib3.exceptions import HTTPError

    while isinstance(problem, DockerException | RequestException | HTTPError) and problem.__context__:
        problem = problem.__context__
    return problem
