"""The proxy of the network `packages`. Every name here resolves to 127.0.0.1, where only this test's servers are."""

import contextlib
import http.client
import socket
import ssl
import subprocess
import threading

import httpx
import pytest

from pytest_agentbench.benchmarks.coding.packages import _DISTRIBUTIONS, repositories_in
from pytest_agentbench.runtime.proxy import Address, Downloads, Proxy
from tests.support.peers import serving
from tests.support.servers import Answer


@pytest.fixture(autouse=True)
def every_name_is_local(monkeypatch):
    real = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *args, **more: real("127.0.0.1", *args, **more))
    monkeypatch.setattr("pytest_agentbench.runtime.proxy.getproxies", dict)


@pytest.fixture
def proxy():
    def make(trusted=(), public=(), downloads=None):
        made = Proxy(list(map(Address.parse, trusted)), list(map(Address.parse, public)), downloads)
        made.port = stack.enter_context(serving(made.serve))
        return made

    with contextlib.ExitStack() as stack:
        yield make


@pytest.fixture
def context(tmp_path):
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=repo.test -keyout key -out cert"
    subprocess.run(request.split(), cwd=tmp_path, check=True, capture_output=True)
    (made := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(tmp_path / "cert", tmp_path / "key")
    return made


@pytest.fixture
def tls_port(context):
    """A server that answers any request with "safe"."""

    def serve():
        for _ in range(10):
            with contextlib.suppress(OSError), context.wrap_socket(listener.accept()[0], server_side=True) as client:
                client.recv(9999)
                client.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nsafe")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield listener.getsockname()[1]


def ask(proxy, url, method="GET", **more):
    with httpx.Client(proxy=f"http://127.0.0.1:{proxy.port}", verify=False, trust_env=False) as client:
        return client.request(method, url, **more)


def test_only_an_allowed_host_and_port_is_reached_and_each_is_logged(proxy, scripted):
    server = scripted(lambda _: Answer(b"x" * 1_000_000))
    port = server.url.rpartition(":")[2]
    made = proxy([f"https://Repo.test:{port}/maven", f"*.ours.test:{port}"], [f"named.test:{port}"])
    assert ask(made, f"http://repo.test:{port}/a?b", headers={"host": "other.test"}).content == b"x" * 1_000_000
    assert ask(made, f"http://deep.in.ours.test:{port}", "HEAD").status_code != 403
    assert ask(made, f"http://repo.test:{port}/", "PUT").status_code == 403
    refused = [f"{host}:{port}" for host in ("other.test", "127.0.0.1", "localhost", "xours.test", "named.test")]
    assert [ask(made, f"http://{host}/").status_code for host in (*refused, "repo.test:1")] == [403] * 6
    assert [(one.path, one.headers["host"]) for one in server.requests] == [("/a?b", f"repo.test:{port}")]
    assert made.log[f"repo.test:{port}"] == {"reached": 1, "refused": 1}
    assert [made.log[host] for host in refused] == [{"refused": 1}] * 5


def test_a_tunnel_leads_only_to_the_host_that_was_allowed(proxy, tls_port):
    made = proxy([f"repo.test:{tls_port}"])
    assert ask(made, f"https://repo.test:{tls_port}").text == "safe"
    with pytest.raises(httpx.ProxyError, match="403"):
        ask(made, f"https://other.test:{tls_port}")
    for greeting in (b"GET / HTTP/1.1\r\n\r\n", None):
        with socket.create_connection(("127.0.0.1", made.port)) as raw:
            raw.sendall(f"CONNECT repo.test:{tls_port} HTTP/1.1\r\nHost: x\r\n\r\n".encode())
            assert raw.recv(999).startswith(b"HTTP/1.1 200")
            if greeting:
                raw.sendall(greeting)
                assert raw.recv(999) == b""
            else:
                with pytest.raises((ssl.SSLEOFError, ConnectionError)):
                    ssl.create_default_context().wrap_socket(raw, server_hostname="other.test")
    assert made.log[f"repo.test:{tls_port}"] == {"reached": 1, "refused": 2}


def test_a_closed_host_gives_only_the_files_that_are_named(proxy, context, tls_port, monkeypatch):
    def client(url, **options):
        return httpx.Client(verify=False, trust_env=False, **options)

    monkeypatch.setattr("pytest_agentbench.runtime.proxy.http_client", client)
    files = Downloads(Address("repo.test", tls_port), _DISTRIBUTIONS, context)
    made, site = proxy(downloads=files), f"https://{files.address}"
    good = "/gradle/gradle-distributions/releases/download/v8.7.0/gradle-8.7-bin.zip"
    assert ask(made, site + good).text == "safe"
    assert ask(made, site + good, "HEAD").headers["content-length"] == "4"
    assert ask(made, site + good, "PUT").status_code == 403
    for path in (
        "/owner/app/pull/1.diff",
        f"{good}/../../../../../../owner/app",
        f"{good}?a",
        f"{good}%2f..",
        site + good,
    ):
        raw = http.client.HTTPSConnection("127.0.0.1", made.port, context=ssl._create_unverified_context())
        with contextlib.closing(raw):  # httpx would tidy the path
            raw.set_tunnel(*files.address)
            raw.request("GET", path)
            assert raw.getresponse().status == 403, path
    assert ask(proxy([str(files.address)], downloads=files), f"{site}/owner/app").text == "safe"  # the user's choice


def test_it_goes_through_this_machines_own_proxy(proxy, scripted, monkeypatch):
    outer = scripted(lambda _: Answer(b"from the outer one"))
    proxies = {"http": outer.url.replace("//", "//me:pw@"), "https": outer.url}
    monkeypatch.setattr("pytest_agentbench.runtime.proxy.getproxies", lambda: proxies)
    made = proxy(["repo.test"])
    assert ask(made, "http://repo.test/a").text == "from the outer one"
    assert (outer.requests[0].path, outer.requests[0].headers["proxy-authorization"]) == (
        "http://repo.test/a",
        "Basic bWU6cHc=",
    )
    with pytest.raises(httpx.ProxyError, match="424"):  # the outer one knows no CONNECT
        ask(made, "https://repo.test/a")


def test_a_builds_repositories_are_found_and_its_other_urls_are_not():
    script = """
        repositories {
            maven { url 'https://one.test' }
            maven { content { includeGroup "a" }
                url = uri("https://two.test:8443/m2/") }
            maven("https://three.test/$path") { name = "x" }
            maven(url = "http://four.test")
            // maven { url 'https://comment.test' }
            /* maven("https://block.test") */
            maven { url "https://$variable/m2" }
        }
        pom { url = "https://project.test"; scm { url = 'https://source.test/a' } }
        apply from: "https://script.test/a.gradle"
    """
    assert list(map(str, repositories_in(script))) == ["one.test", "two.test:8443", "three.test", "four.test"]
