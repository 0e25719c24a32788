"""The vendors' own programs, against a scripted model inside the same container, which has no network.

AGENTBENCH_TEST_AGENTS names a folder with one folder for each agent, made like this:

    npm install --global --prefix FOLDER/codex @openai/codex && cp "$(command -v node)" FOLDER/codex/bin/
"""

import json
import os
from pathlib import Path

import pytest

from pytest_agentbench.bundled import FIXTURES
from tests.benchmarks.coding.cli_agents import model_server
from tests.benchmarks.coding.cli_agents.support import everything_stored, flags, trajectory
from tests.benchmarks.coding.harbor.support import write_task

FOLDER = os.environ.get("AGENTBENCH_TEST_AGENTS")
MODELS = {"claude-code": "claude-sonnet-4-5", "codex": "gpt-6.2-sol", "gemini-cli": "gemini-2.5-pro"}
pytestmark = [
    pytest.mark.opt_in,
    pytest.mark.docker,
    pytest.mark.skipif(not FOLDER, reason="opt-in: set AGENTBENCH_TEST_AGENTS to a folder with the vendors' programs"),
    pytest.mark.parametrize("agent", MODELS),
]
# Agents start from a login shell, which reads this.
START_SERVER = b"""[ -e /tmp/serving ] || { touch /tmp/serving
setsid python3 /model_server.py /script.json </dev/null >/dev/null 2>&1 &
until grep -q ':1F40 00000000:0000 0A' /proc/net/tcp; do sleep 0.1; done; }
"""


def with_model(docker, base, script=()):
    files = {"model_server.py": Path(model_server.__file__).read_bytes(), "script.json": json.dumps(script).encode()}
    files |= {"etc/profile.d/model.sh": START_SERVER, "only-on-the-path/greet": b"#!/bin/sh\necho greetings"}
    tag = docker.tag()
    docker.engine.build(tag, f"FROM {base}\nCOPY . /\nENV PATH=$PATH:/only-on-the-path", files)
    return tag


def run(project, agent, *more, **params):
    project.write("agentbench.yaml", "model: {prices: {input: 10, cache_read: 1, output: 100}}")
    model = [f"--bench-model={MODELS[agent]}", "--bench-base-url=http://127.0.0.1:8000"]
    env = {"MODEL_API_KEY": model_server.KEY, "OPENAI_API_KEY": "another-vendors-key"}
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


def test_it_solves_a_practice_task(project, docker, agent):
    fix = (FIXTURES / "android_bench/tasks/clock-hours/golden.patch").read_text()
    image = with_model(docker, docker.gradle_image, ["git status --short", f"git apply <<'END'\n{fix}END"])
    networks = {"agent_network": "none", "verifier_network": "none"}
    outcome = run(
        project, agent, "--bench=android-bench", "--bench-demo", "-kclock-hours", base_image=image, **networks
    )
    assert outcome.code == 0, outcome
    result = project.results()["clock-hours"]
    assert (result["status"], result["usage"], result["flags"]) == ("PASSED", usage(3), [])
    assert result["details"]["agent_models"] == [MODELS[agent]]
    document = trajectory(project, "clock-hours")
    assert [step["message"] for step in document["steps"][1:]] == ["Working.", "Working.", "Done."]
    assert (document["agent"]["name"], document["agent"]["version"]) == (agent, result["details"]["agent_version"])


def test_its_limits_and_surroundings(project, docker, agent):
    image = with_model(docker, docker.image)
    search = "grep -Eic '\"(WebSearch|WebFetch|web_search|google_web_search|web_fetch)\"' /tmp/request.json"
    look = f"env | grep -i _key=; greet; echo web tools: $({search}); ls /tests; touch done"
    harbor_task(project, image, "looks", [look], before="/clear @Composable $(x) {{y}} ")
    harbor_task(project, image, "not_root", ["touch /tmp/mine; stat -c %U /tmp/mine"], top='[agent]\nuser = "nobody"')
    harbor_task(project, image, "runs_on", ["touch done", *["sleep 3"] * 20])
    harbor_task(project, image, "hangs", ["touch done", "sleep 29", "sleep 29"], top="[agent]\ntimeout_sec = 25")
    harbor_task(project, image, "overflows", ["touch done", 400])
    outcome = run(project, agent, "--bench=harbor", tasks_dir="tasks", step_limit=3)

    results = project.results()
    endings = {name: (result["details"].get("ending"), result["correct"]) for name, result in results.items()}
    assert endings == {
        "looks": ("submitted", True),
        "not_root": ("submitted", False),
        "runs_on": ("step_limit", True),
        "hangs": ("time_limit", True),
        "overflows": ("context_limit", True),
    }, outcome
    assert results["hangs"]["usage"] == usage(2)  # though it was killed before it could say
    assert 3 <= results["runs_on"]["usage"]["calls"] <= 5
    assert results["looks"]["flags"] == ["looked_for_tests"]
    seen = str(trajectory(project, "looks")["steps"][1]["observation"])
    assert (seen.count("_KEY=[secret]"), "greetings" in seen, "web tools: 0" in seen) == (1, True, True), seen
    assert "nobody" in str(trajectory(project, "not_root")["steps"][1]["observation"])
    assert not any(key in everything_stored(project) for key in (model_server.KEY, "another-vendors-key"))


def test_an_unknown_model_stops_the_run(project, docker, agent):
    image = with_model(docker, docker.image)
    for name in ("first", "second"):
        harbor_task(project, image, name, [404])
    outcome = run(project, agent, "--bench=harbor", tasks_dir="tasks")
    assert "was not found" in outcome.text, outcome
    assert [project.metrics()[name] for name in ("scored", "errors", "not_run")] == [0, 1, 1]
