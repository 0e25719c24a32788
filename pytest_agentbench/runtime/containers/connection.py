"""Reaching the engine, directly or through sudo. The only module that imports the SDK as it loads."""

import os
import socket
import subprocess
import threading
from typing import Any

import docker
from docker.constants import DEFAULT_DOCKER_API_VERSION
from docker.errors import DockerException
from requests.adapters import HTTPAdapter
from urllib3 import HTTPConnectionPool
from urllib3.connection import HTTPConnection

from pytest_agentbench.errors import SetupError
from pytest_agentbench.runtime.containers.failures import root_cause
from pytest_agentbench.text import one_line

GREETING_SECONDS = 30
REQUEST_SECONDS = 600  # creating or removing a container of tens of gigabytes is slow
_SUDO_DOCKER = ("sudo", "-n", "docker")


def connect(sudo: bool) -> Any:
    """The SDK's low-level client, once the engine has answered."""
    try:
        api = _through_sudo() if sudo else docker.from_env(timeout=GREETING_SECONDS).api
    except (DockerException, OSError, ValueError) as problem:
        raise SetupError(_sudo_advice() if sudo else _advice(root_cause(problem))) from None
    api.timeout = REQUEST_SECONDS
    return api


def _advice(cause: BaseException) -> str:
    where = f" at {os.environ['DOCKER_HOST']} (DOCKER_HOST)" if os.environ.get("DOCKER_HOST") else ""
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
            [*_SUDO_DOCKER, "version"],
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


def _through_sudo() -> Any:
    def client(version: str) -> Any:
        api = docker.APIClient("unix:///unused", version=version, timeout=GREETING_SECONDS)
        api.mount("http+docker://", _SudoAdapter())
        return api

    with client(DEFAULT_DOCKER_API_VERSION) as first:
        return client(first.version(api_version=False)["ApiVersion"])


class _SudoConnection(HTTPConnection):
    def connect(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            # In a session of its own, so that Ctrl-C leaves us the connection that clean-up needs.
            relay = subprocess.Popen(
                [*_SUDO_DOCKER, "system", "dial-stdio"],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        threading.Thread(target=relay.wait, daemon=True).start()
        self.sock = ours


class _SudoPool(HTTPConnectionPool):
    ConnectionCls = _SudoConnection


class _SudoAdapter(HTTPAdapter):
    def __init__(self) -> None:
        super().__init__()
        self._pool = _SudoPool("localhost", maxsize=10)

    def get_connection_with_tls_context(self, *args: Any, **kwargs: Any) -> HTTPConnectionPool:
        return self._pool

    get_connection = get_connection_with_tls_context  # its name before requests 2.32

    def request_url(self, request: Any, proxies: Any) -> str:
        return str(request.path_url)

    def close(self) -> None:
        self._pool.close()
