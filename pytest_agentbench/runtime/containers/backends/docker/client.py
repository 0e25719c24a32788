"""Finding the Docker engine and calling it: over a unix socket, TCP with or without TLS, or sudo.

The docker SDK is slow to import, so it is imported only inside functions.
"""

import contextlib
import os
import socket
import ssl
import subprocess
import tarfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar
from urllib.parse import urlsplit

from pytest_agentbench.core.clock import Say, now, sleep
from pytest_agentbench.core.errors import InfraError, SetupError
from pytest_agentbench.core.http import is_loopback
from pytest_agentbench.core.secrets import public_url
from pytest_agentbench.core.text import one_line
from pytest_agentbench.runtime.containers.faults import EngineCut, EngineError, OutageRetrier

T = TypeVar("T")

SUDO_DOCKER = ("sudo", "-n", "docker")
GREETING_SECONDS = 30
REQUEST_SECONDS = 600  # creating or removing a container of tens of gigabytes is slow
_FIRST_CONTACT_SECONDS = 1.0  # an engine that has never answered is more likely absent than restarting


class EngineClient(OutageRetrier):
    """The SDK's client, with one-line errors and retries after an outage. Raises `SetupError` if no engine answers."""

    def __init__(self, address: "EngineAddress", say: Say, patience: float) -> None:
        self.address, self.api = address, _connect_within(address, min(patience, _FIRST_CONTACT_SECONDS))
        super().__init__("Docker engine", docker_errors_explained("answer")(self.api.ping), say, patience)

    def ask(self, what: str, request: Callable[[], T]) -> T:
        """Make a call of the SDK that is safe to repeat. `what` completes "Docker could not ..."."""
        return self.patiently(docker_errors_explained(what)(request))

    @cached_property
    def info(self) -> dict[str, Any]:
        return dict(self.ask("describe itself", self.api.info))

    def inspect_image(self, image: str) -> dict[str, Any]:
        """The engine's description of the image, which is empty if the image is absent."""
        return self.ask(f"look for the image {image}", lambda: inspected(self.api.inspect_image, image))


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
    """Call one of the SDK's `inspect_*` methods. The result is empty if the engine has nothing of that name."""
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


@dataclass(frozen=True)
class EngineAddress:
    url: str  # http+unix://, http:// or https://; empty for sudo
    tls: Any = None  # the SDK's TLSConfig

    @classmethod
    def find(cls, sudo: bool) -> "EngineAddress":
        """Find the engine as the docker command does: from DOCKER_HOST, or else from the current context."""
        from docker import ContextAPI
        from docker.errors import DockerException
        from docker.utils import kwargs_from_env, parse_host

        if sudo:
            return cls("")
        try:
            found: Any = kwargs_from_env() if os.environ.get("DOCKER_HOST") else ContextAPI.kwargs_from_context()
            url = str(parse_host(found["base_url"], tls=bool(found.get("tls")))) if found else ""
        except (DockerException, OSError, ValueError) as problem:
            raise SetupError(
                f"Cannot find the Docker engine: {problem} Check DOCKER_HOST and `docker context ls`."
            ) from None
        if not url:
            raise SetupError("The current Docker context does not exist. Choose one from `docker context ls`.")
        if not url.startswith("http"):
            raise SetupError(
                f"A Docker engine at {public_url(url)} cannot be used. Run pytest there, or put workers there "
                "with --tx, or forward its socket with `ssh -L` and set DOCKER_HOST to that."
            )
        return cls(url, found.get("tls"))

    @property
    def is_on_this_machine(self) -> bool:
        return not self.url.startswith(("http:", "https:")) or is_loopback(self.url)

    def dial(self) -> socket.socket:
        if not self.url:
            return _through_sudo()
        with contextlib.ExitStack() as on_failure:
            if self.url.startswith("http+unix://"):
                connection = on_failure.enter_context(socket.socket(socket.AF_UNIX))
                connection.connect(self.url.removeprefix("http+unix://"))
            else:
                parts = urlsplit(self.url)
                connection = socket.create_connection((parts.hostname, parts.port or 0), GREETING_SECONDS)
                on_failure.enter_context(connection).setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                if self.tls:
                    connection = self._tls.wrap_socket(connection, server_hostname=parts.hostname)
            on_failure.pop_all()
        return connection

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self.tls.ca_cert if self.tls.verify else None)
        if not self.tls.verify:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # certificates made as Docker's manual shows do not meet it
        if self.tls.cert:
            context.load_cert_chain(*self.tls.cert)
        return context


def _through_sudo() -> socket.socket:
    ours, theirs = socket.socketpair()
    with theirs:
        # In a session of its own, so that Ctrl-C leaves us the connection that clean-up needs.
        relay = subprocess.Popen(
            [*SUDO_DOCKER, "system", "dial-stdio"],
            stdin=theirs.fileno(),
            stdout=theirs.fileno(),
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
    threading.Thread(target=relay.wait, daemon=True).start()
    return ours


def _connect_within(address: EngineAddress, seconds: float) -> Any:
    deadline = now() + seconds
    while now() < deadline:
        with contextlib.suppress(SetupError):
            return connect(address)
        sleep(0.2)
    return connect(address)


def connect(address: EngineAddress) -> Any:
    """The SDK's low-level client, once the engine has answered. It makes its connections with `address.dial`."""
    from docker import APIClient
    from docker.constants import DEFAULT_DOCKER_API_VERSION
    from docker.errors import DockerException
    from requests.adapters import HTTPAdapter
    from urllib3 import HTTPConnectionPool
    from urllib3.connection import HTTPConnection

    class Connection(HTTPConnection):
        def connect(self) -> None:
            self.sock = address.dial()

    class Adapter(HTTPAdapter):
        def __init__(self) -> None:
            super().__init__()
            self._pool = HTTPConnectionPool("localhost", maxsize=10)
            self._pool.ConnectionCls = Connection

        def get_connection_with_tls_context(self, *args: Any, **kwargs: Any) -> Any:
            return self._pool

        def request_url(self, request: Any, proxies: Any) -> str:
            return str(request.path_url)

        def close(self) -> None:
            self._pool.close()

    def client(version: str, timeout: int) -> Any:
        api = APIClient("unix:///unused", version=version, timeout=timeout)
        api.mount("http+docker://", Adapter())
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
