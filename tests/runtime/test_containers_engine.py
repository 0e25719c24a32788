import contextlib
import gzip
import hashlib
import json
import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pytest

from pytest_agentbench.core.errors import InfraError, SetupError
from pytest_agentbench.runtime import timers
from pytest_agentbench.runtime.containers import BuildFailed, Engine, Spec, archives
from tests.support.project import wait_for

LONG = 120
SERVER = ["python3", "-m", "http.server", "5000", "-d", "/etc"]


def test_nothing_heavy_is_imported_until_the_engine_is_used():
    code = "import sys, pytest_agentbench.runtime.containers as c; c.Engine().close(); print('docker' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_a_missing_engine_is_one_message(monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", "unix:///nonexistent/docker.sock")
    with pytest.raises(SetupError, match=r"answers at unix:///nonexistent/docker.sock .*No such file.*start Docker"):
        Engine().check()
    monkeypatch.setenv("DOCKER_HOST", "what://ever")
    with pytest.raises(SetupError, match="what://ever"):
        Engine().check()


def test_a_forbidden_engine_names_both_remedies(monkeypatch):
    def refuse(self, address):  # root, who runs these tests in CI, is never refused for real
        raise PermissionError(13, "Permission denied")

    monkeypatch.setenv("DOCKER_HOST", "unix:///nonexistent/docker.sock")
    monkeypatch.setattr(socket.socket, "connect", refuse)
    with pytest.raises(SetupError, match=r"docker group.*use_sudo_docker"):
        Engine().check()


def stand_in_sudo(monkeypatch, folder, script):
    (folder / "sudo").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "sudo").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")


def test_sudo_that_wants_a_password_is_one_message(monkeypatch, tmp_path):
    stand_in_sudo(monkeypatch, tmp_path, "echo 'sudo: a password is required' >&2; exit 1")
    with pytest.raises(SetupError, match=r"a password is required.*NOPASSWD"):
        Engine(sudo=True).check()


@pytest.mark.docker
def test_everything_works_through_sudo(docker, monkeypatch, tmp_path):
    image, real = docker.image, os.environ.get("DOCKER_HOST", "")
    stand_in_sudo(monkeypatch, tmp_path, f'echo "sudo $*" >>{tmp_path}/calls; shift; DOCKER_HOST={real} exec "$@"')
    monkeypatch.setenv("DOCKER_HOST", "unix:///nonexistent/docker.sock")
    with contextlib.closing(Engine(sudo=True)) as engine:
        forgotten = engine.start(Spec(image))
        container = forgotten.__enter__()
        container.write("/a", "file, ")
        assert container.run("cat /a -", timeout=LONG, stdin=b"input").text == "file, input"
        assert container.read("/a") == b"file, "
        assert container.run("sleep 900", timeout=0.5).timed_out
    docker.wait_until_clean()  # by the reaper, through sudo too
    assert set((tmp_path / "calls").read_text().splitlines()) == {"sudo -n docker system dial-stdio"}


@pytest.mark.parametrize(
    ("asked", "refusal"),
    [
        ({"network": "host"}, "may not share"),
        ({"network": "container:other"}, "may not share"),
        ({"ports": {80: None}}, "cannot publish"),
        ({"devices": ["/etc/shadow"]}, "character device"),
        ({"devices": ["/dev"]}, "character device"),
        ({"pids": -1}, "above 0"),
        ({"memory_mb": 0}, "above 0"),
    ],
)
def test_what_would_reach_the_host_is_refused(asked, refusal):
    with pytest.raises(SetupError, match=refusal):
        Spec("image", **asked)


@pytest.mark.docker
def test_a_container_is_confined_by_default(docker):
    container = docker.start(memory_mb=64, pids=50, cpus=1000, devices=["/dev/zero:/dev/kvm"])
    made = docker.engine.api.inspect_container(container.id)
    host = made["HostConfig"]
    assert (host["Privileged"], made["Mounts"], host["Init"], host["PidsLimit"]) == (False, [], True, 50)
    assert host["NanoCpus"] == docker.engine.api.info()["NCPU"] * 10**9
    assert container.run("test -c /dev/kvm", timeout=LONG).ok
    assert "eth0" not in container.run("cat /proc/net/dev", timeout=LONG).text
    assert container.run(["python3", "-c", "b'x' * 10**9"], timeout=LONG).code == 137


@pytest.mark.docker
def test_ports_are_published_on_loopback_only(docker):
    container = docker.start(command=SERVER, network="bridge", ports={5000: None})
    (binding,) = docker.engine.api.port(container.id, 5000)
    assert binding == {"HostIp": "127.0.0.1", "HostPort": str(container.port(5000))}

    def fetched():
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{container.port(5000)}/hostname", trust_env=False).text

    assert wait_for(fetched).strip() == container.id[:12]


@pytest.mark.docker
def test_a_bounded_life_ends_by_itself_and_keeps_the_images_own_program(docker):
    tag = docker.build('ENTRYPOINT ["sh", "-c"]\nCMD ["cat /early; sleep 900"]')
    with docker.engine.start(Spec(tag, command=(), lifetime=2), lambda made: made.write("/early", "hi")) as container:
        wait_for(lambda: not container.alive)
        assert container.logs() == "hi"
    assert docker.containers() == []


@pytest.mark.docker
def test_an_internal_network_has_no_route_out(docker):
    with docker.engine.network(internal=True) as network:
        assert docker.engine.api.inspect_network(network)["Internal"]


@pytest.mark.docker
def test_a_container_that_cannot_start_is_removed(docker):
    with pytest.raises(InfraError, match=r"could not start a container.*/dev/absent"):
        docker.start(devices=["/dev/absent"])
    with pytest.raises(InfraError, match=r"could not create a container.*memory"):
        docker.start(memory_mb=1)
    assert docker.containers() == []


@pytest.mark.docker
def test_an_image_is_built_once_for_each_recipe(docker, tmp_path):
    tag, dockerfile = docker.tag(), f"FROM {docker.image}\nARG WORD\nCOPY . /in\nRUN echo built $WORD\n"
    (context := tmp_path / "context").mkdir()  # the build's log is in tmp_path too
    (context / "Dockerfile").write_text(dockerfile)
    (context / ".dockerignore").write_bytes(b"\xef\xbb\xbfhidden\r\n# a comment\r\n")
    (context / "hidden").touch()
    (context / "seen").write_text("1")

    def builds():
        digest = docker.engine.build(tag, context=context, args={"WORD": "it"}, parents=[docker.image])
        return digest, sum(line.startswith("Built") for line in docker.said)

    digest, _ = builds()
    assert "built it\n" in Path(docker.said[0].partition("log: ")[2].rstrip(")")).read_text()
    os.utime(context / "seen", (0, 0))
    (context / "hidden").write_text("2")
    assert builds() == (digest, 1)
    with docker.engine.start(Spec(tag)) as container:
        assert sorted(container.read_folder("/in")) == [".dockerignore", "Dockerfile", "seen"]
    (context / "seen").write_text("2")
    assert builds() == (docker.engine.digest(tag), 2)
    docker.engine.api.remove_image(digest)


@pytest.mark.docker
def test_processes_that_want_one_image_build_it_once(docker, project):
    recipe = f"FROM {docker.image}\nCOPY a /a\nRUN sleep 1"
    code = f"print(Engine(say=print).build({docker.tag()!r}, {recipe!r}, {{'a': {docker.scope.encode()!r}}}))"
    project.write("wants.py", f"from pytest_agentbench.runtime.containers import Engine\n{code}")
    printed = [running.wait().text for running in [project.start(module="wants") for _ in range(3)]]
    assert sum("Built" in text for text in printed) == 1, printed
    assert len({text.splitlines()[-1] for text in printed}) == 1


@pytest.mark.docker
def test_a_failed_build_says_why_and_keeps_its_log(docker, monkeypatch):
    with pytest.raises(BuildFailed, match=r"exit code: 9.*the reason") as failure:
        docker.engine.build(docker.tag(), f"FROM {docker.image}\nRUN echo the rea''son >&2; exit 9")
    assert "the reason" in failure.value.log.read_text()
    with pytest.raises(BuildFailed, match="FORM"):
        docker.engine.build(docker.tag(), "FORM debian")

    monkeypatch.setattr(timers, "PROGRESS_SECONDS", 0.1)
    with pytest.raises(BuildFailed, match=r"more than 2 s"):
        docker.engine.build(docker.tag(), f"FROM {docker.image}\nRUN sleep 900", timeout=2)
    assert any(" s: " in line for line in docker.said)


@contextlib.contextmanager
def registry(content, may_send_layer):
    """Serves the image tiny:1, as the distribution API has it. Engines allow plain HTTP on loopback."""

    def blob(media_type, data):
        digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
        routes[f"/v2/tiny/{'manifests' if 'manifest' in media_type else 'blobs'}/{digest}"] = media_type, data
        return {"mediaType": media_type, "size": len(data), "digest": digest}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            media_type, data = routes.get(self.path, ("text/plain", b""))
            wait_for(lambda: "rootfs" not in media_type or may_send_layer())
            self.send_response(200 if data else 404)
            self.send_header("Content-Type", media_type)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data if self.command == "GET" else b"")

        do_HEAD = do_GET

    routes, files = {"/v2/": ("application/json", b"{}")}, archives.pack({"file": content.encode()}, 0o644)
    config = {"os": "linux", "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(files).hexdigest()}"]}}
    manifest = {
        "schemaVersion": 2,
        "mediaType": "application/vnd.docker.distribution.manifest.v2+json",
        "config": blob("application/vnd.docker.container.image.v1+json", json.dumps(config).encode()),
        "layers": [blob("application/vnd.docker.image.rootfs.diff.tar.gzip", gzip.compress(files))],
    }
    digest = blob(manifest["mediaType"], json.dumps(manifest).encode())["digest"]
    routes["/v2/tiny/manifests/1"] = routes[f"/v2/tiny/manifests/{digest}"]
    Handler.timeout = 1  # the engine tries TLS first, and then waits for an answer
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"127.0.0.1:{server.server_port}", digest
        server.shutdown()


@pytest.mark.docker
def test_an_image_is_pulled_from_a_registry_once(docker, monkeypatch):
    monkeypatch.setattr(timers, "PROGRESS_SECONDS", 0.05)
    with registry(docker.scope, lambda: any(" MB" in line for line in docker.said)) as (host, digest):
        image = f"{host}/tiny:1"
        assert docker.engine.pull(image) == f"{host}/tiny@{digest}"
        with pytest.raises(InfraError, match=r"could not pull .*/absent:1"):
            docker.engine.pull(f"{host}/absent:1")
    assert docker.engine.pull(image) == f"{host}/tiny@{digest}"
    assert docker.said.count(f"Pulled {image}") == 1
    docker.engine.api.remove_image(image)
