"""Where the Docker engine is, and opening a connection to it: a unix socket, TCP with or without TLS, or sudo."""

import contextlib
import os
import socket
import ssl
import subprocess
import threading
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.http import is_loopback
from pytest_agentbench.core.secrets import public_url

SUDO_DOCKER = ("sudo", "-n", "docker")
GREETING_SECONDS = 30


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
