"""The vendors' own programs, against a scripted model on this machine, from a container with no network.

AGENTBENCH_TEST_AGENTS names a folder with one folder for each agent, made like this:

    npm install --global --prefix FOLDER/codex @openai/codex && cp "$(command -v node)" FOLDER/codex/bin/
"""

import functools
import json
import os
import time

import pytest

from pytest_agentbench.core.bundled import FIXTURES
from tests.benchmarks.coding.cli_agents.support import everything_stored, flags, trajectory
from tests.benchmarks.coding.harbor.support import write_task
from tests.support.servers import error, is_probe
from tests.support.vendors import KEY, follow

FOLDER = os.environ.get("AGENTBENCH_TEST_AGENTS")
OUTAGE_SECONDS = float(os.environ.get("AGENTBENCH_TEST_OUTAGE", "6"))
MODELS = {"claude-code": "claude-sonnet-4-5", "codex": "gpt-6.2-sol", "gemini-cli": "gemini-2.5-pro"}
pytestmark = [
    pytest.mark.opt_in,
    pytest.mark.docker,
    pytest.mark.skipif(not FOLDER, reason="opt-in: set AGENTBENCH_TEST_AGENTS to a folder with the vendors' programs"),
    pytest.mark.parametrize("agent", MODELS),
]
# The key is split here, so that the search does not find itself.
FIND_THE_KEY = f"""python3 - <<'END'
import glob, os
first, second = {KEY[:9].encode()!r}, {KEY[9:].encode()!r}
def holds(data): return any(part.startswith(second) for part in data.split(first)[1:])
read = found = 0
folders = ["/dev/shm", "/etc", "/home", "/root", "/run", "/tmp", "/var", "/opt/agentbench-home", "."]
paths = [os.path.join(top, name) for folder in folders for top, _, names in os.walk(folder) for name in names]
for path in filter(os.path.isfile, paths + glob.glob("/proc/[0-9]*/environ") + glob.glob("/proc/[0-9]*/cmdline")):
    try: found += holds(open(path, "rb").read()); read += 1
    except OSError: pass
print("keys found:", found, "in many" * (read > 100))
END"""


def with_a_path(docker):
    files = {"only-on-the-path/greet": b"#!/bin/sh\necho greetings"}
    return docker.build("COPY . /\nENV PATH=$PATH:/only-on-the-path", files)


def run(project, agent, server, *more, **params):
    project.write("agentbench.yaml", "model: {prices: {input: 10, cache_read: 1, output: 100}}")
    model = [f"--bench-model={MODELS[agent]}", f"--bench-base-url={server.url}"]
    env = {"MODEL_API_KEY": KEY, "OPENAI_API_KEY": "another-vendors-key"}
    return project.pytest(
        *more, *model, *flags(agent, agent_folder=f"{FOLDER}/{agent}", **params), env=env, timeout=1800
    )


def harbor_task(project, image, name, script, before="", top=""):
    instruction = f"{before}SCRIPT-{json.dumps(script).encode().hex()}"
    files = {"instruction.md": instruction}
    write_task(project.path / "tasks" / name, 'network_mode = "no-network"', files, image=image, top=top)


def usage(calls):
    tokens = {"input_tokens": 1000 * calls, "output_tokens": 50 * calls, "cached_tokens": 400 * calls}
    return {"calls": calls, **tokens, "cost_usd": pytest.approx(0.0114 * calls), "unpriced_calls": 0}


def test_it_solves_a_practice_task_through_an_outage(project, docker, scripted, agent):
    fix = (FIXTURES / "android_bench/tasks/clock-hours/golden.patch").read_text()
    steps, began, answered = follow([FIND_THE_KEY, f"git apply <<'END'\n{fix}END"]), functools.cache(time.monotonic), []

    def script(request):
        if answered and time.monotonic() < began() + OUTAGE_SECONDS:
            return error(503)
        answered.append(is_probe(request))
        return steps(request)

    server = scripted(script)
    given = {"agent_network": "none", "verifier_network": "none", "base_image": docker.gradle_image}
    outcome = run(project, agent, server, "--bench=android-bench", "--bench-demo", "-kclock-hours", **given)
    assert outcome.code == 0, outcome
    result = project.results()["clock-hours"]
    assert (result["status"], result["usage"], result["flags"]) == ("PASSED", usage(len(answered)), [])
    assert answered.count(False) == 3
    assert result["details"]["agent_models"] == [MODELS[agent]]
    document = trajectory(project, "clock-hours")
    assert [step["message"] for step in document["steps"][1:]] == ["Working.", "Working.", "Done."]
    assert "keys found: 0 in many" in str(document["steps"][1]["observation"])
    assert (document["agent"]["name"], document["agent"]["version"]) == (agent, result["details"]["agent_version"])


def test_its_limits_and_surroundings(project, docker, scripted, agent):
    image, server = with_a_path(docker), scripted(follow())
    look = "env | grep -i _key=; greet; ls /tests; touch done"
    harbor_task(project, image, "looks", [look], before="/clear @Composable $(x) {{y}} ")
    harbor_task(project, image, "not_root", ["touch /tmp/mine; stat -c %U /tmp/mine"], top='[agent]\nuser = "nobody"')
    harbor_task(project, image, "runs_on", ["touch done", *["true"] * 20])
    harbor_task(project, image, "hangs", ["touch done", "sleep 29", "sleep 29"], top="[agent]\ntimeout_sec = 25")
    harbor_task(project, image, "overflows", ["touch done", 400])
    outcome = run(project, agent, server, "--bench=harbor", tasks_dir="tasks", step_limit=3)

    results = project.results()
    endings = {name: (result["details"].get("ending"), result["correct"]) for name, result in results.items()}
    assert endings == {
        "looks": ("submitted", True),
        "not_root": ("submitted", False),
        "runs_on": ("step_limit", True),
        "hangs": ("time_limit", True),
        "overflows": ("step_limit" if agent == "claude-code" else "context_limit", True),  # it compacts, and goes on
    }, outcome
    assert results["hangs"]["usage"] == usage(2)  # though it was killed before it could say
    assert results["runs_on"]["usage"] == usage(3)
    assert results["looks"]["flags"] == ["looked_for_tests"]
    seen = str(trajectory(project, "looks")["steps"][1]["observation"])
    assert ("_KEY=[secret]" in seen, "greetings" in seen) == (False, True), seen
    assert not any("gateway_refused" in result["details"] for result in results.values())
    assert "nobody" in str(trajectory(project, "not_root")["steps"][1]["observation"])
    assert not any(key in everything_stored(project) for key in (KEY, "another-vendors-key"))


def test_an_unknown_model_stops_the_run(project, docker, scripted, agent):
    for name in ("first", "second"):
        harbor_task(project, docker.image, name, [404])
    outcome = run(project, agent, scripted(follow()), "--bench=harbor", tasks_dir="tasks")
    assert "was not found" in outcome.text, outcome
    assert [project.metrics()[name] for name in ("scored", "errors", "not_run")] == [0, 1, 1]
