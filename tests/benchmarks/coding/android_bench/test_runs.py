"""Whole runs of `pytest --bench android-bench`."""

import json
import re
from uuid import uuid4

import pytest

from pytest_agentbench.core.errors import InfraError
from pytest_agentbench.runtime.containers import Container
from tests.benchmarks.coding.android_bench import quick
from tests.benchmarks.coding.android_bench.models import SUBMIT, bash, following
from tests.support.project import ROOT, wait_for

pytestmark = pytest.mark.docker


def test_ready_patches_under_xdist_build_each_image_once(project, docker):
    novel = {f"../project/{uuid4().hex}": ""}  # so that no earlier run has built the images
    tasks = project.path / "tasks"
    for name in ("right", "wrong", "absent"):
        quick.write_task(tasks, name, files=novel, task_type="bugfix", category_ids=["compose"] * (name == "right"))
    quick.write_task(tasks, "unbuildable", commands={"build": "echo no SDK here; false"})
    patches = {"right.patch": quick.diff(quick.FIX), "wrong.diff": quick.diff({"README": "no fix\n"})}
    quick.lay(project.path / "ready", {name: patch.decode() for name, patch in patches.items()})
    done = project.pytest(*quick.flags(docker.image, patches="ready", test_attempts=1), "-n2", "--bench-runs=2")
    results = project.results()
    assert {name: (r["status"], r["blame"]) for name, r in results.items() if "run2" not in name} == {
        "right": ("PASSED", None),
        "wrong": ("AGENT_FAILED_TEST", "agent"),
        "absent": ("AGENT_NO_PATCH", "agent"),
        "unbuildable": ("INFRA_FAILURE_SETUP_ISSUE", "infra"),
    }, done
    assert "no SDK here" in results["unbuildable"]["message"]
    for image in ("project-base", "right", "wrong"):
        assert done.text.count(f"Building agentbench-{image}:") == 1, done
    metrics = project.metrics()
    assert (metrics["pass_at_1"], metrics["complete"]) == (0.25, False)
    assert [metrics["categories"][name]["passed"] for name in ("compose", "non-compose", "bugfix")] == [2, 0, 2]
    assert results["right"]["details"]["images"]["task"] in (project.path / "run/run.json").read_text()
    assert docker.containers() == []
    for tag in reversed(re.findall(r"Built (agentbench-\S+)", done.text)):
        docker.engine.api.remove_image(tag)


def test_a_lost_verifier_is_run_again_without_the_agent(project, docker, scripted):
    hidden = {"app/src/test/fixed.sh": "touch /tmp/waiting; until test -e /tmp/go; do sleep 0.05; done\n"}
    quick.write_task(project.path / "tasks", hidden=hidden)
    model = scripted(following(bash(f"printf 'r\\351ussi\\n' >{quick.VALUE}"), SUBMIT))
    running = project.start(*quick.flags(docker.image), *model.flags)

    def waiting(but=None):
        for name in set(docker.containers()) - {but}:
            try:
                container = Container(docker.engine.client, name, name)
                if container.read("/tmp/waiting") is not None:
                    return container
            except InfraError:  # the agent's, on its way out
                continue
        assert running.process.poll() is None, running.text
        return None

    first = wait_for(waiting)
    docker.kill(first.name)
    second = wait_for(lambda: waiting(but=first.name))
    assert second.read(quick.VALUE) == b"r\xe9ussi\n"
    second.write("/tmp/go", "")
    assert running.wait().code == 0, running.text
    result = project.results()["quick"]
    assert (result["status"], result["reruns"], result["usage"]["calls"], len(model.requests)) == ("PASSED", 1, 2, 2)
    earlier = json.loads(next(project.path.glob("run/details/*/*/*/retries/1/result.json")).read_text())
    assert (earlier["status"], earlier["blame"]) == ("INFRA_FAILURE", "infra")


def test_the_example_agent(project, docker, scripted):
    quick.write_task(project.path / "tasks")
    model = scripted(following(f"{quick.VALUE}\nright"))
    agent = f"--bench-agent={ROOT / 'examples' / 'coding_agent.py'}:solve"
    done = project.pytest(*quick.flags(docker.image), *model.flags, agent)
    assert done.code == 0, done
    assert b"wrong" in model.requests[0].body
    assert project.results()["quick"]["flags"] == ["cost_unknown"]
