"""Proxies a container with no network to chosen hosts: those that a build downloads from, or that a task lists."""

import contextlib
import re
import ssl
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from tempfile import NamedTemporaryFile

from pytest_agentbench.benchmarks.coding.agents.workspace import Workspace
from pytest_agentbench.benchmarks.coding.gradle import DISTRIBUTIONS_HOST
from pytest_agentbench.runtime.containers import Sandbox
from pytest_agentbench.runtime.containers.relay import Relay
from pytest_agentbench.runtime.proxy import OWN_MACHINE, Address, Downloads, Proxy

# Not repo.gradle.org, which has a mirror of downloads from GitHub.
PACKAGE_HOSTS = (
    *(DISTRIBUTIONS_HOST, "downloads.gradle.org", "plugins.gradle.org", "plugins-artifacts.gradle.org"),
    *("repo.maven.apache.org", "repo1.maven.org", "jcenter.bintray.com"),
    *("dl.google.com", "maven.google.com"),
    # Builds often name these in a plugin of their own. Both services have moved, so the new hosts are here too.
    *("maven.pkg.jetbrains.space", "packages.jetbrains.team"),
    *("oss.sonatype.org", "s01.oss.sonatype.org", "central.sonatype.com"),
)
_GITHUB = Address("github.com", 443)
_DISTRIBUTIONS = re.compile(r"/gradle/gradle-distributions/releases/download/v[\w.-]+/gradle-[\w.-]+", re.ASCII)
_TRUST_STORE = "/tmp/agentbench-cacerts"
_TRUST_OPTIONS = f"-Djavax.net.ssl.trustStore={_TRUST_STORE} -Djavax.net.ssl.trustStorePassword=changeit"
# Prints a new key and certificate for the host $0, and copies the JDK's trust store to $1 with that certificate added.
_CERTIFY = r"""set -e
jdk=$JAVA_HOME
[ -x "$jdk/bin/keytool" ] || jdk=$(dirname "$(readlink -f "$(command -v keytool)")")/..
rm -f "$1"
cat "$(ls "$jdk/lib/security/cacerts" "$jdk/jre/lib/security/cacerts" | head -n 1)" >"$1"
chmod 644 "$1"
pair=$(openssl req -x509 -newkey rsa:2048 -nodes -days 30 -subj "/CN=$0" -addext "subjectAltName=DNS:$0" -keyout -)
echo "$pair" | openssl x509 |
    "$jdk/bin/keytool" -importcert -noprompt -alias "$0" -keystore "$1" -storepass changeit >&2
echo "$pair"
"""
_SECONDS = 600
_BUILD_SCRIPTS = r"""
find . \( -name .git -o -name node_modules \) -prune -o \
    \( -name '*.gradle' -o -name '*.gradle.kts' -o -path '*/buildSrc/*.kt' -o -path '*/build-logic/*.kt' \) \
    -type f -size -1025k -exec sh -c 'for file; do cat "$file"; echo; done' sh {} +"""
_COMMENT = re.compile(r"""("(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')|//[^\n]*+|/\*.*?(?:\*/|\Z)""", re.DOTALL)
# A script's other URLs, such as its project's page, must not open their hosts.
_REPOSITORY = re.compile(r"\bmaven\s*+(\([^{}\n]{0,2000}|\{(?:[^{}]|\{[^{}]{0,2000}+\}){0,2000}+)")
_URL = re.compile(r"""["'](https?://[\w.-]{1,253}(?::\d{1,5})?)["'/]""")


def package_hosts(workspace: Workspace) -> set[Address]:
    scripts = workspace.container.query(_BUILD_SCRIPTS, timeout=_SECONDS, workdir=workspace.workdir).data
    return {*map(Address.parse, PACKAGE_HOSTS), *repositories_in(scripts.decode(errors="replace"))}


@contextlib.contextmanager
def agents_proxy(
    workspace: Workspace, allowed_hosts: Sequence[str], public: Collection[Address], direct: Sequence[str]
) -> Iterator[None]:
    """Open the proxy for an agent that has not begun yet, and record which hosts it asked for."""
    container, attempt, trusted = workspace.container, workspace.attempt, list(map(Address.parse, allowed_hosts))
    downloads = _gradle_distributions(container) if Address.parse(DISTRIBUTIONS_HOST) in public else None
    proxy = Proxy(trusted, public, downloads)
    with contextlib.ExitStack() as relays:
        # Clients use no proxy for their own machine, so such a repository appears there, at the same port.
        for port, address in {one.port: one for one in trusted if one.host in OWN_MACHINE}.items():
            relays.enter_context(Relay(container, partial(proxy.forward, address), port or 0))
        env = relays.enter_context(proxied(container, proxy, direct))
        if downloads:  # first, so that a trust store that the image names still counts
            env["JAVA_TOOL_OPTIONS"] = f"{_TRUST_OPTIONS} {env['JAVA_TOOL_OPTIONS']}"
        workspace.env = {**workspace.env, **env}
        attempt.clock.start(attempt.clock.limit)  # setting up is not the agent's time
        try:
            yield
        finally:
            log = attempt.details.setdefault("hosts", {})  # an earlier step of the task may have some
            for host, counts in dict(proxy.log).items():
                log[host] = dict(Counter(log.get(host)) + counts)
            attempt.flags |= {"host_refused" for counts in log.values() if "refused" in counts}


@contextlib.contextmanager
def proxied(container: Sandbox, proxy: Proxy, direct: Sequence[str]) -> Iterator[dict[str, str]]:
    """Serve the proxy inside the container, and yield environment variables that use it for all but `direct` hosts."""
    options = container.query('printf %s "$JAVA_TOOL_OPTIONS"', timeout=_SECONDS).data.decode(errors="replace")
    with Relay(container, proxy.serve) as relay:
        yield _proxy_variables(relay.port, options, direct)


def repositories_in(script: str) -> Iterator[Address]:
    """The hosts of the Maven repositories that a Gradle script gives by their URLs."""
    for repository in _REPOSITORY.finditer(_COMMENT.sub(lambda found: found[1] or "", script)):
        for url in _URL.findall(repository[1]):
            with contextlib.suppress(ValueError):
                yield Address.parse(url)


def _gradle_distributions(container: Sandbox) -> Downloads | None:
    """Prepare the proxy to serve Gradle's distributions from GitHub. None if the image lacks a JDK or openssl.

    Gradle redirects its wrapper to GitHub, which also has the tasks' fixes, so only these files are served.
    """
    made = container.query(["sh", "-c", _CERTIFY, _GITHUB.host, _TRUST_STORE], timeout=_SECONDS, user="0")
    if not made.ok:
        return None
    with NamedTemporaryFile(buffering=0) as pair:
        pair.write(made.data)
        (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(pair.name)
    return Downloads(_GITHUB, _DISTRIBUTIONS, tls)


def _proxy_variables(port: int, java_options: str, direct: Sequence[str]) -> dict[str, str]:
    """The environment variables that send HTTP and HTTPS traffic to the proxy at `port`, except for `direct` hosts.

    Java ignores the usual variables, but every JVM, Gradle's daemon too, reads JAVA_TOOL_OPTIONS.
    """
    url = f"http://127.0.0.1:{port}"
    usual = {"http_proxy": url, "https_proxy": url, "no_proxy": ",".join((*OWN_MACHINE, "::1", *direct))}
    properties = [f"-D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort={port}" for scheme in ("http", "https")]
    properties += [f"-Dhttp.nonProxyHosts={'|'.join((*OWN_MACHINE, *direct))}"] if direct else []
    java = {"JAVA_TOOL_OPTIONS": " ".join([java_options, *properties]).strip()}
    return usual | {name.upper(): value for name, value in usual.items()} | java
