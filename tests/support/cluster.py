"""The `cluster` fixture, for tests with that marker. See .ci/cluster.sh."""

import contextlib
import ctypes
import json
import os
import subprocess
from pathlib import Path

import pytest

from pytest_agentbench.core.sections import SandboxOptions
from pytest_agentbench.runtime.containers.backends.kubernetes import Cluster
from tests.support.project import ROOT, wait_for
from tests.support.relay import Relay

NODE, API_PORT = "10.77.1.1", 6443


@contextlib.contextmanager
def inside_the_cluster():
    """This thread, and the threads and processes that it starts, are on the cluster's network and no other."""
    words = [ROOT / ".ci/kubernetes.sh", "network", os.environ["AGENTBENCH_TEST_CLUSTER"]]
    path = subprocess.run(words, capture_output=True, text=True, check=True).stdout.strip()
    with Path("/proc/thread-self/ns/net").open() as outside, Path(path).open() as inside:
        assert ctypes.CDLL(None).setns(inside.fileno(), 0) == 0
        try:
            yield
        finally:
            assert ctypes.CDLL(None).setns(outside.fileno(), 0) == 0


class Namespace:
    """A namespace whose user has the shipped role and nothing more, and reaches it through a relay."""

    def __init__(self, folder, name):
        home = Path(os.environ["AGENTBENCH_TEST_CLUSTER"])
        self.name, self.relay, self._backends = name, Relay(API_PORT), contextlib.ExitStack()
        self._admin = [home / "tools/bin/kubectl", f"--kubeconfig={home}/cluster/kubeconfig", f"--namespace={name}"]
        login = Path(os.environ["DOCKER_CONFIG"], "config.json").read_text()
        role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "agentbench"}
        binding = {"roleRef": role, "subjects": [{"kind": "ServiceAccount", "name": "user", "namespace": name}]}
        self.create(
            thing("Namespace", name),
            thing("ServiceAccount", "user"),
            thing("Secret", "login", type="kubernetes.io/dockerconfigjson", stringData={".dockerconfigjson": login}),
            thing("RoleBinding", "user", "rbac.authorization.k8s.io/v1", **binding),
        )
        self.grant_role()
        server = {"server": f"https://127.0.0.1:{self.relay.port}", "insecure-skip-tls-verify": True}
        kubeconfig = {
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "user", "user": {"token": self.admin("create", "token", "user").strip()}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "user", "namespace": name}}],
        }
        (folder / "kubeconfig").write_text(json.dumps({"apiVersion": "v1", "kind": "Config", **kubeconfig}))
        (folder / "kubectl").symlink_to(self._admin[0])
        self.env = {"KUBECONFIG": str(folder / "kubeconfig"), "PATH": f"{folder}:{os.environ['PATH']}"}
        self.env["KUBECACHEDIR"] = str(folder / "cache")
        # Tests share no cache, and so no lock on a repository. Each pushes to its own.
        self.options = {"name": "kubernetes", "registry": f"{os.environ['AGENTBENCH_TEST_REGISTRY']}/{name}"}
        self.options |= {"pull_secrets": ["login"], "tools_image": os.environ["AGENTBENCH_TEST_TOOLS_IMAGE"]}
        self.said = []

    def grant_role(self):
        self.admin("apply", "--validate=false", f"--filename={ROOT}/examples/kubernetes-role.yaml")

    def backend(self, patience=600, **options):
        chosen = SandboxOptions.parse(self.options | options, "test")
        made = Cluster(say=self.said.append, patience=patience, options=chosen)
        return self._backends.enter_context(contextlib.closing(made))

    def admin(self, *words, given=None):
        done = subprocess.run([*self._admin, *words], input=given, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def create(self, *things):
        self.admin("create", "--validate=false", "-f", "-", given="\n".join(map(json.dumps, things)))

    def find(self, kinds):
        return json.loads(self.admin("get", kinds, "--output=json"))["items"]

    def pods(self):
        """The names of those that run a task."""
        running = [pod["metadata"] for pod in self.find("pods") if pod["status"]["phase"] == "Running"]
        return [one["name"] for one in running if "witness" not in one["name"] and "deletionTimestamp" not in one]

    def delete(self, pod):
        self.admin("delete", "pod", pod, "--ignore-not-found", "--wait=false")

    def wait_until_clean(self):
        wait_for(lambda: not self.find("pods,jobs,networkpolicies,persistentvolumeclaims"))

    def close(self):
        self._backends.close()
        self.relay.close()
        self.admin("delete", "pods", "--all", "--wait=false")
        self.admin("delete", "namespace", self.name, "--wait=false")


def thing(kind, name, version="v1", **fields):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, **fields}


@pytest.fixture
def cluster(request, docker, monkeypatch, tmp_path_factory):
    """Ask for it before any server starts. Policies are enforced, unless the marker says `enforced=False`."""
    if not os.environ.get("AGENTBENCH_TEST_CLUSTER"):
        pytest.skip("docker: AGENTBENCH_TEST_CLUSTER is not set; see .ci/cluster.sh")
    kind = "enforced" if request.node.get_closest_marker("cluster").kwargs.get("enforced", True) else "plain"
    folder = tmp_path_factory.mktemp("cluster")
    with inside_the_cluster(), contextlib.closing(Namespace(folder, f"{kind}-{docker.scope[:12]}")) as made:
        for name, value in made.env.items():
            monkeypatch.setenv(name, value)
        if "project" in request.fixturenames:
            project = request.getfixturevalue("project")
            project.env |= made.env
            project.write("agentbench.yaml", json.dumps({"sandbox": made.options}))
        yield made
