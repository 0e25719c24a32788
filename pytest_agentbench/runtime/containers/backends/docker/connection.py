"""The SDK's client, over connections of our own. The only module that imports the SDK as it loads."""

import os
import subprocess
from typing import Any

import docker
from docker.constants import DEFAULT_DOCKER_API_VERSION
from docker.errors import DockerException
from requests.adapters import HTTPAdapter
from urllib3 import HTTPConnectionPool
from urllib3.connection import HTTPConnection

from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.text import one_line
from pytest_agentbench.runtime.containers.backends.docker.address import GREETING_SECONDS, SUDO_DOCKER, EngineAddress
from pytest_agentbench.runtime.containers.backends.docker.errors import root_cause

REQUEST_SECONDS = 600  # creating or removing a container of tens of gigabytes is slow


def connect(address: EngineAddress) -> Any:
    """The SDK's low-level client, once the engine has answered."""

    class Connection(HTTPConnection):
        def connect(self) -> None:
            self.sock = address.dial()

    def client(version: str, timeout: int) -> Any:
        api = docker.APIClient("unix:///unused", version=version, timeout=timeout)
        api.mount("http+docker://", _Adapter(Connection))
        return api

    try:
        with client(DEFAULT_DOCKER_API_VERSION, GREETING_SECONDS) as first:
            return client(first.version(api_version=False)["ApiVersion"], REQUEST_SECONDS)
    except (DockerException, OSError, ValueError) as problem:
        raise SetupError(_advice(address, root_cause(problem)) if address.url else _sudo_advice()) from None


def _advice(address: EngineAddress, cause: BaseException) -> str:
    source = "DOCKER_HOST" if os.environ.get("DOCKER_HOST") else "the current Docker context"
    where = f" at {address.url.removeprefix('http+')} ({source})"
    if isinstance(cause, PermissionError):
        return (
            f"This user may not use the Docker engine{where}. "
            "Join the docker group and log in again, or set use_sudo_docker=true."
        )
    return (
        f"No Docker engine answers{where}: {one_line(str(cause), 200)}. "
        "Install and start Docker, or set DOCKER_HOST to a running engine."
    )


def _sudo_advice() -> str:
    try:
        cause = subprocess.run(
            [*SUDO_DOCKER, "version"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=GREETING_SECONDS,
            start_new_session=True,
        ).stderr
    except (OSError, subprocess.TimeoutExpired) as problem:
        cause = str(problem)
    return (
        f"`sudo -n docker` reaches no Docker engine: {one_line(cause, 200) or 'it gave no reason'}. "
        "Start Docker and let this user run it without a password (NOPASSWD), or leave out use_sudo_docker."
    )


class _Adapter(HTTPAdapter):
    def __init__(self, connection: type[HTTPConnection]) -> None:
        super().__init__()
        self._pool = type("Pool", (HTTPConnectionPool,), {"ConnectionCls": connection})("localhost", maxsize=10)

    def get_connection_with_tls_context(self, *args: Any, **kwargs: Any) -> Any:
        return self._pool

    def request_url(self, request: Any, proxies: Any) -> str:
        return str(request.path_url)

    def close(self) -> None:
        self._pool.close()
