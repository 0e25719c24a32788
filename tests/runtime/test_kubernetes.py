"""What is particular to pods, on a real cluster and with the shipped role."""

import contextlib
import itertools
import json
import threading
import time
from types import SimpleNamespace

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from pytest_agentbench.core.clock import Clock
from pytest_agentbench.core.errors import FatalError, InfraError, SetupError
from pytest_agentbench.runtime.containers import ContainerGone, Spec, process
from pytest_agentbench.runtime.containers.backends import kubernetes
from pytest_agentbench.runtime.containers.backends.kubernetes import RIGHTS, isolation, scripts
from pytest_agentbench.runtime.containers.backends.kubernetes.kubectl import StatusSplitter
from pytest_agentbench.runtime.containers.process import STDOUT
from tests.support.cluster import API_PORT, NODE, thing
from tests.support.project import ROOT, wait_for

LONG = 120
KEY = "a-value-that-only-the-task-may-see"
POLICY = "networking.k8s.io/v1"


def small(docker, **more):
    return Spec(docker.image, **{"memory_mb": 256, **more})


def reaches(sandbox, host, port):
    connect = f"import socket; socket.create_connection(({host!r}, {port}), 5)"
    return sandbox.run(["python3", "-c", connect], timeout=LONG).ok


def test_the_shipped_role_is_what_is_checked_for():
    rules = yaml.safe_load((ROOT / "examples/kubernetes-role.yaml").read_text())["rules"]
    assert {rule["resources"][0]: tuple(rule["verbs"]) for rule in rules} == RIGHTS


@given(st.lists(st.sampled_from([b"x", b"\x01", b"\x01ab", b"\x01abcde"])), st.sets(st.integers(1, 60)), st.booleans())
def test_output_and_status_are_parted_wherever_they_are_split(pieces, cuts, is_two_way):
    output, mark = b"".join(pieces), b"\x01abcdef"
    whole, channel, taken = output + mark + b"042", StatusSplitter(mark, is_two_way), b""
    edges = sorted({0, len(whole), *(cut for cut in cuts if cut < len(whole))})
    for start, end in itertools.pairwise(edges):
        taken += channel.take(whole[start:end])
    early = max((cut - len(output) for cut in edges if is_two_way and 0 < cut - len(output) < 4), default=0)
    assert (taken, channel.status) == (output + mark[:early], 42)

    cut_short = StatusSplitter(mark, is_two_way)
    assert (cut_short.take(output) + cut_short.take(b""), cut_short.status) == (output, None)


def test_a_command_that_has_ended_is_not_held_past_its_time_by_an_open_stream(monkeypatch):
    def execute(words, env, **_):
        def frames():
            yield STDOUT, f"done\x01{env['AGENTBENCH_COMMAND']}".encode()
            assert hung_up.wait(LONG)

        return SimpleNamespace(frames=frames, exit_code=lambda: 3, hang_up=hung_up.set)

    monkeypatch.setattr(process, "_GRACE_SECONDS", 0.01)
    hung_up, pod = threading.Event(), SimpleNamespace(exec=execute, workdir="/", cuts=0)
    done = process.Process(pod, "true", 100, merged=False).follow(0.01)
    assert (done.code, done.text, done.timed_out) == (3, "done", False)


@pytest.mark.cluster
def test_a_pod_is_unprivileged_isolated_and_moved_by_tools_that_it_cannot_change(cluster, docker):
    backend = cluster.backend()
    with backend.start(small(docker, env={"TOKEN": KEY, "a.b": "$(HOME) 'x"})) as pod:
        (found,) = [one for one in cluster.find("pods") if one["metadata"]["name"] == pod.name]
        assert KEY not in json.dumps(found)
        assert {kind for volume in found["spec"]["volumes"] for kind in volume} == {"name", "emptyDir"}
        assert all("@sha256:" in one["image"] for one in found["spec"]["containers"] + found["spec"]["initContainers"])
        variables = pod.run("tr '\\0' '\\n' </proc/$PPID/environ", timeout=LONG).text.splitlines()
        assert {f"TOKEN={KEY}", "a.b=$(HOME) 'x", "HOME=/root"} <= {*variables}
        assert pod.run("id -u; id -G; echo $HOME", user="1234:5", timeout=LONG).text == "1234\n5\n/\n"
        assert not pod.run("ls /var/run/secrets || mount -t tmpfs x /mnt || rm /.agentbench/busybox", timeout=LONG).ok

        assert not reaches(pod, NODE, API_PORT)
        backend.move(pod, "none", "bridge")
        assert reaches(pod, NODE, API_PORT)
        backend.move(pod, "bridge", "none")
        assert not reaches(pod, NODE, API_PORT)

        before = pod.processes()
        cheat = """for name in tar find stat kill; do rm -f /usr/bin/$name; done; echo >>/usr/bin/git
        touch -r /usr/bin/env /usr/bin/git; ln -s /tmp /tests; mkdir /file; (sleep 1 &); setsid sleep 654 &"""
        assert pod.run(cheat, timeout=LONG).ok
        pod.kill_others(before)
        assert b"654" not in pod.capture("cat /proc/[0-9]*/cmdline", timeout=LONG).data
        pod.copy_in(ROOT / "suites", "/tests")
        pod.write("/file", "x")
        assert (pod.read("/file"), pod.read_folder("/tmp")) == (b"x", {})
        changed = pod.changed_paths()
        assert [changed.get(path) for path in ("/usr/bin/git", "/usr/bin/tar", "/file", "/usr/bin/env")] == [
            *("changed", "removed", "added", None)
        ]

        with contextlib.suppress(ContainerGone):
            pod.run("mkdir /.agentbench-notes/ended; kill -KILL 1 -1", timeout=LONG)
        pod.revive()
        wait_for(lambda: pod.run("cat /file; grep -l '^State:.Z' /proc/[0-9]*/status", timeout=LONG).text == "x")
        pod.run_script(f": >{scripts.ENDED}")  # as when its writer is killed
        assert (pod.alive, pod.run("true", timeout=LONG).ok) == (True, True)

        # A command outlives a cut, and is not run twice.
        running = pod.spawn("echo once | tee -a /file; until [ -e /go ]; do sleep 0.1; done; seq 200000; exit 3")
        wait_for(lambda: running.text)
        cluster.relay.cut(600)
        wait_for(lambda: pod.outages)
        cluster.admin("delete", "role", "agentbench")  # as an API server that has just started seems to have
        cluster.relay.cut(0)
        threading.Timer(3, cluster.grant_role).start()
        pod.write("/go", "")
        done = running.wait(LONG)
        assert (done.code, done.cut, pod.read("/file")) == (3, True, b"xonce\n")

        # A command's shell may be killed between making its note and filling it, and may be reaped late.
        unreaped = pod.spawn("sh -c 'sleep 0.2 & echo $!; exec sleep 100'")
        wait_for(lambda: unreaped.text)
        note = f"{scripts.NOTES}/killed"
        wait_for(lambda: pod.run_script(f"echo {unreaped.text.strip()} >{note}; {scripts.status(note)}") == b"137\n")
        assert pod.run_script(f": >{note}.code; {scripts.status(note)}") == b"137\n"
        assert pod.run_script(f"echo 1 >>{note}; {scripts.status(note)}") == b""
        unreaped.kill()

        # What a command leaves in the background is not held up by its output.
        assert pod.run("(sleep 1; seq 200000; touch /printed) &", timeout=LONG).ok
        wait_for(lambda: pod.read("/printed") == b"")

        eviction = thing("Eviction", pod.name, "policy/v1")
        path = f"--raw=/api/v1/namespaces/{cluster.name}/pods/{pod.name}/eviction"
        running = pod.spawn("sleep 100")
        cluster.admin("create", path, "-f", "-", given=json.dumps(eviction))
        with pytest.raises(ContainerGone, match=r"evicted|deleted") as gone:
            running.wait(LONG)
        assert gone.value.confirmed
    backend.close()
    cluster.wait_until_clean()


@pytest.mark.cluster(enforced=False)
def test_a_cluster_that_ignores_policies_is_refused_before_anything_runs(cluster, docker, monkeypatch):
    monkeypatch.setattr(isolation, "PROOF_SECONDS", 2)
    backend = cluster.backend()
    with pytest.raises(FatalError, match="accepted and not enforced"), backend.start(small(docker)):
        pytest.fail("It started.")
    cluster.create(
        thing("NetworkPolicy", "open", POLICY, spec={"podSelector": {}, "egress": [{"ports": [{"port": 53}]}]})
    )
    with pytest.raises(FatalError, match="open would give an agent a way out"), backend.start(small(docker)):
        pytest.fail("It started.")


@pytest.mark.cluster
def test_what_can_never_run_is_one_message(cluster, docker):
    def refusal(spec, kind=FatalError, patience=2, **options):
        with pytest.raises(kind) as problem, cluster.backend(patience, **options).start(spec):
            pytest.fail("It started.")
        return str(problem.value)

    with cluster.backend().start(small(docker)):
        assert "no node can hold cpu 999 and memory 256Mi" in refusal(small(docker, cpus=999))
        private = docker.build(f"ENV OF={docker.scope}")
        assert "401 Unauthorized. Check" in refusal(Spec(private, memory_mb=64), patience=600, pull_secrets=[])
        keyed = docker.build("ARG TOKEN", args={"TOKEN": KEY})
        assert "would publish the build argument TOKEN" in refusal(Spec(keyed), InfraError)
        assert "didn't match Pod's node affinity/selector" in refusal(small(docker), node_selector={"pool": True})
        assert 'RuntimeClass "gvisor" not found' in refusal(small(docker), runtime_class="gvisor")
        assert "only through a registry" in refusal(small(docker), SetupError, registry=None)
        assert "no device but /dev/kvm" in refusal(small(docker, devices=["/dev/null"]), InfraError)
        assert "cannot locate context" in refusal(small(docker), SetupError, context="absent")
        assert "You may not get pods in namespace default" in refusal(small(docker), SetupError, namespace="default")
        cluster.create(thing("ResourceQuota", "room", spec={"hard": {"limits.memory": "1Gi"}}))
        wait_for(lambda: cluster.find("resourcequotas")[0].get("status"))
        assert "more than the whole quota" in refusal(small(docker, memory_mb=2048))


@pytest.mark.cluster
def test_a_pod_waits_for_the_only_device_and_for_a_quota_at_no_cost_to_the_agent(cluster, docker):
    def offer(amount):
        status = {"status": {"capacity": {resource: amount}, "allocatable": {resource: amount}}}
        cluster.admin("patch", "node", "node", "--subresource=status", "--type=merge", f"--patch={json.dumps(status)}")

    def start(spec):
        (clock := Clock()).follow()
        with waiting.start(spec) as pod:
            ran.append((pod.run("true", timeout=LONG).ok, clock.used, time.monotonic() - began))

    resource, ran, began = f"example.com/kvm-{docker.scope[:12]}", [], time.monotonic()
    offer("1")
    first, waiting = (cluster.backend(kvm_resource=resource) for _ in range(2))
    onlooker = cluster.backend()  # one that had to wait behind other tests' pods would see no room for minutes
    with first.start(small(docker, devices=["/dev/kvm"])):
        cluster.create(thing("ResourceQuota", "room", spec={"hard": {"limits.memory": "1Gi"}}))
        wait_for(lambda: cluster.find("resourcequotas")[0].get("status"))
        # The witness and this pod have 384 MiB.
        wait_for(lambda: onlooker.room_for(small(docker, memory_mb=200)) == 3)
        specs = {f"1 Insufficient {resource}": small(docker, devices=["/dev/kvm"])}
        specs["exceeded quota: room"] = small(docker, memory_mb=600)
        threads = [threading.Thread(target=start, args=[spec]) for spec in specs.values()]
        for thread, cause in zip(threads, specs, strict=True):
            thread.start()
            wait_for(lambda: any(cause in line for line in cluster.said))  # noqa: B023
        assert onlooker.room_for(small(docker, memory_mb=8)) == 0
    for thread in threads:
        thread.join()
    offer(None)
    assert [(ok, used < passed - 5) for ok, used, passed in ran] == [(True, True)] * 2


@pytest.mark.cluster
def test_the_cluster_ends_the_pods_of_a_machine_that_has_gone_silent(cluster, docker, monkeypatch):
    monkeypatch.setattr(kubernetes, "RENEWAL_SECONDS", 2)
    (backend := cluster.backend()).check()
    backend.patience = 8  # for its lease alone, since other tests' pods may keep this one waiting
    with backend.start(small(docker)):
        cluster.relay.cut(600)
        cluster.wait_until_clean()
        cluster.relay.cut(0)
