"""Whole runs on a real cluster. Each verdict is the one that the same task and agent get on Docker."""

import json
import signal
import threading

import pytest

from pytest_agentbench.core.bundled import FIXTURES
from tests.benchmarks.androidworld.support import FINISH, qwen
from tests.benchmarks.androidworld.test_containers import in_docker
from tests.benchmarks.coding.android_bench import quick
from tests.benchmarks.coding.cli_agents.support import everything_stored
from tests.benchmarks.coding.harbor import samples
from tests.benchmarks.coding.harbor.support import write_task
from tests.support.cluster import thing
from tests.support.project import wait_for
from tests.support.servers import chat, in_turn
from tests.support.vendors import KEY

pytestmark = pytest.mark.cluster

# It is busy in its first two tries, which the test ends.
AGENT = """
from pathlib import Path

def solve(workspace):
    with open("tries", "a") as tries:
        tries.write("x")
    if len(Path("tries").read_text()) < 3:
        workspace.run("sleep 600")
    assert workspace.run(Path("command").read_text(), stdin=Path("input").read_bytes()).ok
"""
SOLUTIONS = {
    "android-bench": ("git apply", FIXTURES / "android_bench/tasks/clock-hours/golden.patch"),
    "harbor": ("cat >notes/store.py", FIXTURES / "harbor/archive-notes/solution/notes/store.py"),
}
ASK = """python3 - <<'END'
import json, os, urllib.request
message = {"role": "user", "content": os.environ["MODEL_API_KEY"]}
body = json.dumps({"model": "scripted", "messages": [message]}).encode()
reply = json.load(urllib.request.urlopen(os.environ["MODEL_BASE_URL"] + "/chat/completions", body))
os.system(reply["choices"][0]["message"]["content"])
END"""


def survive(project, cluster, args, tries, go_on=lambda: None):
    """Delete the pod in the first try, kill the run in the second, and resume. Returns the result."""
    run = project.start(*args)
    wait_for(lambda: tries() == 1 or run.process.poll() is not None, 600)
    assert run.process.poll() is None, run.text
    (victim,) = cluster.pods()
    cluster.admin("delete", "pod", victim)
    go_on()
    wait_for(lambda: tries() == 2 or run.process.poll() is not None)
    assert victim in run.text
    run.send(signal.SIGKILL)
    go_on()
    cluster.wait_until_clean()
    resumed = project.pytest(*args, "--bench-resume", timeout=900)
    assert project.metrics()["complete"], resumed
    cluster.wait_until_clean()
    (result,) = project.results().values()
    return result


@pytest.mark.parametrize(
    ("suite", "verdict"),
    [
        pytest.param("android-bench", ("PASSED", 1), marks=pytest.mark.slow),  # its image takes long to reach the node
        ("harbor", ("TESTS_FAILED", 0.9)),
    ],
)
def test_a_coding_task_outlives_a_deleted_pod_and_sigkill(cluster, project, docker, suite, verdict):
    project.write("twice_busy.py", AGENT)
    project.write("command", SOLUTIONS[suite][0])
    project.write("input", "").write_bytes(SOLUTIONS[suite][1].read_bytes())
    tries = project.write("tries", "")
    args = ["--bench=harbor", f"--bench-param=base_image={docker.image}", "--bench-param=cpus=0.75", "--bench-out=run"]
    if suite == "android-bench":
        args = quick.flags(
            docker.gradle_image, tasks_dir=None, sample_ids="clock-hours", memory_mb=4096, test_attempts=1
        )
    args += ["--bench-demo", "--bench-agent=twice_busy:solve"]
    result = survive(project, cluster, args, lambda: len(tries.read_text()))
    run = project.pytest(
        *(word for word in args if word != "--bench-out=run"), "--bench-sandbox=docker", "--bench-out=here"
    )
    verdicts = [(one["status"], one["score"], one["flags"]) for one in (result, *project.results("here").values())]
    assert verdicts == [(*verdict, [])] * 2, run


def test_the_practice_phone_outlives_a_deleted_pod_and_sigkill(cluster, project, docker, scripted):
    gate = threading.Semaphore(0)
    solving = in_turn(qwen("open", text="Clock"), qwen("click", coordinate=[500, 590]), FINISH)

    def script(request):
        if len(model.requests) > 2:
            return solving(request)
        gate.acquire(timeout=300)
        return qwen("open", text="Clock")

    model = scripted(script)
    args = in_docker(docker, *model.flags, sample_ids="ClockStartStopwatch_0", cpus=0.5, memory_gib=0.5)
    assert survive(project, cluster, args, lambda: len(model.requests), gate.release)["correct"]


def test_services_share_volumes_and_networks_and_a_program_calls_the_gateway(
    cluster, project, docker, scripted, tmp_path
):
    for number in range(2):
        disk = {"capacity": {"storage": "10Gi"}, "accessModes": ["ReadWriteOnce"]}
        disk["hostPath"] = {"path": str(tmp_path / str(number)), "type": "DirectoryOrCreate"}
        cluster.create(thing("PersistentVolume", f"{cluster.name}-{number}", spec=disk))
    task = samples.write_services_task(project.path / "tasks/services", docker.image)
    write_task(project.path / "tasks/unsolved", samples.OFFLINE, image=docker.image)
    model = scripted(
        lambda request: chat((task / "solution/solve.sh").read_text().replace("until", "[ -d /mail ] && until"))
    )
    params = {"tasks_dir": "tasks", "agent_command": ASK, "memory_mb": 256}
    args = ["--bench=harbor", "--bench-agent=command", *(f"--bench-param={key}={text}" for key, text in params.items())]
    run = project.pytest(*args, *model.flags, "--bench-out=run", env={"MODEL_API_KEY": KEY})
    statuses = {name: (result["status"], result["flags"]) for name, result in project.results().items()}
    assert statuses == {"services": ("PASSED", ["cost_unknown"]), "unsolved": ("FAILED", ["cost_unknown"])}, run
    assert [(KEY in str(sent.headers), KEY.encode() in sent.body) for sent in model.requests] == [(True, False)] * 2
    assert KEY not in everything_stored(project)
    cluster.wait_until_clean()


def test_doctor_tries_a_pod_of_the_runs_size_and_cleanup_knows_pods(cluster, project, docker):
    args = ["doctor", "harbor", "--demo", f"--param=base_image={docker.image}"]
    args += ["--param=cpus=0.075"]  # which fits beside any other tests' pods
    assert "ok    pod: one with memory 1024Mi and cpu 75m ran" in (run := project.agentbench(*args)).text, run
    project.write("misspelt.yaml", json.dumps({"sandbox": cluster.options | {"pull_secrets": "login, logn"}}))
    assert "pull secrets (logn)" in (run := project.agentbench(*args, "--config=misspelt.yaml")).text, run
    test = f'import pytest\n@pytest.mark.container("{docker.image}", memory_mb=64, keep=True)\ndef test(container): ...'
    assert (run := project.pytest(project.write("test_kept.py", test))).code == 0, run
    (kept,) = cluster.pods()
    assert f"Left pod {kept} (kept)" in project.agentbench("cleanup").text
    assert f"Removed pod {kept} (kept)" in project.agentbench("cleanup", "--kept").text
    cluster.wait_until_clean()
