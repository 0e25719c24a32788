"""What any `Backend` and its `Sandbox` do: Docker over a socket and over TLS, the one-file example, and Kubernetes."""

import contextlib
import inspect
import json
import os
import random
import shutil
import subprocess

import certifi
import pytest

from examples.docker_command import DockerCommand
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.runtime.containers import BuildFailed, ContainerGone, Engine, OutOfMemory, Spec
from pytest_agentbench.runtime.containers.backends.docker.client import EngineAddress
from pytest_agentbench.runtime.containers.ownership import SCOPE
from pytest_agentbench.runtime.containers.relay import Relay
from tests.support.project import wait_for

LONG = 120


def use_tls(monkeypatch):
    if not (host := os.environ.get("AGENTBENCH_TEST_TLS_HOST")):
        pytest.skip("docker: AGENTBENCH_TEST_TLS_HOST is not set; see .ci/docker.sh")
    monkeypatch.setenv("DOCKER_HOST", host)
    monkeypatch.setenv("DOCKER_TLS_VERIFY", "1")
    monkeypatch.setenv("DOCKER_CERT_PATH", os.environ["AGENTBENCH_TEST_TLS_CERTS"])


WAYS = [pytest.param(way, marks=pytest.mark.docker) for way in ("unix", "tls", "command")]


@pytest.fixture(params=WAYS)
def backend(request, docker, monkeypatch):
    if request.param == "kubernetes":
        yield request.getfixturevalue("cluster").backend()
        return
    if request.param == "tls":
        use_tls(monkeypatch)
    with contextlib.closing(DockerCommand() if request.param == "command" else Engine()) as backend:
        assert request.param != "tls" or backend.address.url.startswith("https:")
        yield backend


@pytest.fixture
def sandbox(backend, docker):
    with backend.start(Spec(docker.image, memory_mb=512)) as sandbox:
        yield sandbox


@pytest.mark.parametrize("backend", [*WAYS, pytest.param("kubernetes", marks=pytest.mark.cluster)], indirect=True)
def test_an_image_is_built_and_its_service_is_prepared_joined_and_removed(backend, docker):
    tag, script = docker.tag(), "cat /early /copied; until [ -e /end ]; do sleep 0.1; done; exit $(cat /early)"
    assert backend.find_image(tag) is None
    entrypoint = json.dumps(["sh", "-c", script])
    dockerfile = f"FROM {docker.image}\nARG TO\nCOPY a $TO\nENTRYPOINT {entrypoint}\nLABEL test={tag}"
    assert backend.build(tag, dockerfile, {"a": b"a"}, args={"TO": "/copied"}) == backend.digest(tag)
    with backend.network(internal=True) as network, backend.start(Spec(docker.image, memory_mb=512)) as main:
        spec = Spec(tag, command=(), network=network, aliases=["db"], memory_mb=512)
        with backend.start(spec, lambda made: made.write("/early", "7")) as service:
            assert (service.read("/copied"), main.run("getent hosts db", timeout=LONG).ok) == (b"a", False)
            backend.move(main, "none", network)
            assert main.run("getent hosts db", timeout=LONG).ok
            assert {main.name, service.name} <= {item.name for item in backend.leftovers()}
            service.write("/end", "")
            assert wait_for(service.why_gone).code == 7
    assert [item for item in backend.leftovers() if item.labels[SCOPE] == docker.scope and item.kind != "lease"] == []


def test_a_command_has_its_status_streams_user_folder_and_variables(sandbox):
    done = sandbox.capture(
        'echo "$(id -un) $PWD $A"; echo no >&2; exit 3', user="nobody", workdir="/tmp", env={"A": "a b"}, timeout=LONG
    )
    assert (done.code, done.data, done.text, done.cut) == (3, b"nobody /tmp a b\n", "no\n", False)


def test_much_input_comes_back_whole_while_it_is_still_being_sent(sandbox):
    data = random.Random(0).randbytes(20_000_000)
    assert sandbox.capture("cat", stdin=data, timeout=LONG).data == data


def test_a_command_need_not_read_its_input(sandbox):
    assert sandbox.run("echo early", stdin=b"x" * 5_000_000, timeout=LONG).code == 0


def test_a_stream_goes_both_ways_in_turn(sandbox):
    stream = sandbox.exec(["sh", "-c", 'while read -r line; do echo "<$line>"; done; echo bye; exit 7'], stdin=True)
    frames = stream.frames()
    for word in (b"one", b"two"):
        stream.send(word + b"\n")
        assert (next(frames), stream.exit_code()) == ((1, b"<%s>\n" % word), None)
    stream.close_input()
    assert list(frames) == [(1, b"bye\n")]
    assert wait_for(stream.exit_code) == 7
    stream.hang_up()


ECHO_CLIENTS = """
import random, socket, sys, threading
def talk(seed):
    data = random.Random(seed).randbytes(2_000_000)
    with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as connection:
        threading.Thread(target=lambda: (connection.sendall(data), connection.shutdown(socket.SHUT_WR))).start()
        whole.append(connection.makefile("rb").read() == data)
whole, deaf = [], socket.create_connection(("127.0.0.1", int(sys.argv[1])))
threading.Thread(target=deaf.sendall, args=[bytes(50_000_000)], daemon=True).start()
threads = [threading.Thread(target=talk, args=[seed]) for seed in range(5)]
[thread.start() for thread in threads], [thread.join() for thread in threads]
print(whole)
"""


def test_a_relay_carries_connections_past_a_stuck_one_and_comes_back(sandbox):
    def echo(peer):
        while data := peer.receive():
            peer.send(data)

    with Relay(sandbox, echo) as relay:
        talk = ["python3", "-c", ECHO_CLIENTS, str(relay.port)]
        assert sandbox.run(talk, user="nobody", timeout=LONG).text == f"{[True] * 5}\n"
        sandbox.kill_all()
        wait_for(lambda: sandbox.run(talk, timeout=LONG).text == f"{[True] * 5}\n")
    wait_for(lambda: b"agentbench-relay" not in sandbox.capture("cat /proc/[0-9]*/cmdline", timeout=LONG).data)


def test_a_command_that_runs_out_of_time_is_killed_with_its_children(sandbox):
    done = sandbox.run("echo started; setsid sleep 654 & sleep 654", timeout=2)
    assert (done.timed_out, done.text) == (True, "started\n")
    assert b"654" not in sandbox.capture("cat /proc/[0-9]*/cmdline", timeout=LONG).data


def test_files_go_in_and_come_out(sandbox):
    sandbox.write_files({"/a/b/c": b"\0\xff", "/a/d": b""})
    assert sandbox.read_folder("/a") == {"b/c": b"\0\xff", "d": b""}
    assert [sandbox.read(path) for path in ("/a/b/c", "/a", "/absent")] == [b"\0\xff", None, None]


def test_killing_everything_keeps_the_files(sandbox):
    sandbox.run("echo kept >/file; setsid sleep 654 >/dev/null 2>&1 &", timeout=LONG)
    sandbox.kill_all()
    assert sandbox.read("/file") == b"kept\n"
    assert b"654" not in sandbox.capture("cat /proc/[0-9]*/cmdline", timeout=LONG).data


def test_one_that_has_stopped_says_so(sandbox):
    with contextlib.suppress(ContainerGone):
        sandbox.run("kill $(grep -l '[i]nfinity' /proc/[0-9]*/cmdline | cut -d/ -f3)", timeout=LONG)
    wait_for(sandbox.why_gone)
    with pytest.raises(ContainerGone, match="stopped"):
        sandbox.run("true", timeout=LONG)


@pytest.mark.cluster
def test_a_pod_passes_each_test_of_a_sandbox(cluster, docker):
    """They share a pod, which takes seconds to start, until one of them has or may have ended it."""
    tests = [one for name, one in globals().items() if name.startswith("test_")]
    tests = [one for one in tests if list(inspect.signature(one).parameters) == ["sandbox"]]
    assert tests[-2:] == [test_one_that_has_stopped_says_so, test_a_kill_for_lack_of_memory_is_told_from_any_other]
    for group in (tests[:-1], tests[-1:]):
        with cluster.backend().start(Spec(docker.image, memory_mb=512)) as pod:
            for test in group:
                test(pod)


@pytest.mark.docker
def test_a_build_over_tls_and_a_certificate_that_is_not_trusted(docker, monkeypatch, tmp_path):
    use_tls(monkeypatch)
    with contextlib.closing(Engine()) as engine, pytest.raises(BuildFailed, match="took more than 2 s"):
        engine.build(docker.tag(), f"FROM {docker.image}\nRUN sleep 600", timeout=2)
    shutil.copytree(os.environ["DOCKER_CERT_PATH"], tmp_path / "certs")
    shutil.copy(certifi.where(), tmp_path / "certs/ca.pem")
    monkeypatch.setenv("DOCKER_CERT_PATH", str(tmp_path / "certs"))
    with pytest.raises(SetupError, match="certificate verify failed"):
        Engine().check()


@pytest.mark.docker
def test_the_current_context_is_followed(docker, monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    host = os.environ["DOCKER_HOST"]
    monkeypatch.delenv("DOCKER_HOST")
    for words in (["create", "ours", f"--docker=host={host}"], ["use", "ours"]):
        subprocess.run(["docker", "context", *words], check=True, capture_output=True)
    assert EngineAddress.find(sudo=False).url == f"http+{host}"
    with contextlib.closing(Engine()) as engine, engine.start(Spec(docker.image)) as container:
        assert container.run("true", timeout=LONG).ok
    monkeypatch.setenv("DOCKER_CONTEXT", "absent")
    with pytest.raises(SetupError, match="context does not exist"):
        EngineAddress.find(sudo=False)


def test_ssh_is_refused_before_any_connection(monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", "ssh://user@127.0.0.1:1")
    with pytest.raises(SetupError, match=r"ssh://127\.0\.0\.1:1 cannot be used"):
        Engine().check()


def test_a_kill_for_lack_of_memory_is_told_from_any_other(sandbox):
    assert not sandbox.run("sh -c 'kill -9 $$'", timeout=LONG).ok
    assert sandbox.memory_kills() == 0
    with contextlib.suppress(OutOfMemory):  # a cluster's node may end the whole pod
        assert not sandbox.run(["python3", "-c", "b'x' * 2**30"], timeout=LONG).ok
        assert sandbox.memory_kills() >= 1
