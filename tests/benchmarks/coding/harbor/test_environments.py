"""BuildKit, Compose's volumes and networks, and lists of allowed hosts."""

import pytest

from tests.benchmarks.coding.harbor import samples
from tests.support.servers import Answer

pytestmark = pytest.mark.docker

# Every host is taken for a public one, and leads to this test's server.
CONFTEST = """
import socket
from pytest_agentbench.runtime import proxy

real = socket.getaddrinfo
socket.getaddrinfo = lambda host, *args, **more: real("127.0.0.1" if host.endswith(".test") else host, *args, **more)
proxy._is_public, proxy._outer_proxy = lambda number: True, lambda address, scheme: None
proxy._connect_to_any = lambda numbers, port: socket.create_connection(("127.0.0.1", %s))
"""
FETCH = """
import sys, urllib.error, urllib.request
for host in sys.argv[1:]:
    try:
        print(urllib.request.urlopen(f"http://{host}/").status, end=" ")
    except urllib.error.HTTPError as refusal:
        print(refusal.code, end=" ")
"""


def test_the_oracle_solves_tasks_that_need_buildkit_services_and_allowed_hosts(harbor, project, scripted):
    server = scripted(lambda request: Answer(b"a page"))
    project.write("conftest.py", CONFTEST % server.url.rpartition(":")[2])
    samples.write_buildkit_task(project.path / "tasks/buildkit", harbor.image)
    samples.write_services_task(project.path / "tasks/services", harbor.image)
    config = """
        network_mode = "allowlist"
        allowed_hosts = ["*.agents.test"]
        [verifier]
        network_mode = "allowlist"
        allowed_hosts = ["verifiers.test"]
    """
    fetch = "python3 fetch.py a.agents.test verifiers.test >> seen\n"
    is_right = '[ "$(cat seen)" = "200 403 403 200 " ] && ! ls /sys/class/net/eth0'
    files = {
        "environment/fetch.py": FETCH,
        "solution/solve.sh": fetch,
        "tests/test.sh": fetch + samples.reward_if(is_right),
    }
    harbor.task("hosts", config, files)

    results = harbor.run()
    statuses = {name: result["status"] for name, result in results.items()}
    assert statuses == dict.fromkeys(("buildkit", "hosts", "services"), "PASSED"), harbor.outcome
    assert results["hosts"]["details"]["hosts"] == {"a.agents.test": {"reached": 1}, "verifiers.test": {"refused": 1}}
    assert len(server.requests) == 2


def test_without_buildx_nothing_is_built(harbor, project, tmp_path):
    samples.write_buildkit_task(project.path / "tasks/buildkit", harbor.image)
    project.write("tasks/buildkit/environment/given", "unlike the other test's, whose image may be on the engine")
    outcome = project.pytest(*harbor.flags, "--bench-agent=oracle", env={"PATH": str(tmp_path / "empty")})
    outcome.refused("needs Docker's buildx plugin", code=(1,))
    assert "Built" not in outcome.text
