"""Whole runs in real containers, with a stand-in program that replays what the real one printed."""

from pathlib import Path

import pytest

from tests.benchmarks.coding.cli_agents.support import everything_stored, flags, trajectory
from tests.benchmarks.coding.harbor.support import write_files, write_task
from tests.faults.worlds import restart
from tests.support.project import wait_for
from tests.support.servers import chat, error
from tests.support.vendors import KEY, follow

pytestmark = pytest.mark.docker
RECORDED = Path(__file__).parent / "recorded"
# The task's instruction is the shell script that it follows.
STAND_IN = """#!/bin/sh
[ "$1" = --version ] && exec echo codex-cli 9.8.7
R=/opt/agentbench-program
export MODEL_BASE_URL=$(sed -n 's/^base_url = "\\(.*\\)"/\\1/p' $CODEX_HOME/config.toml)
events() { sed -n "$1p" $R/codex-solved.jsonl; }
eval "$(cat)"
"""
# `ask N [TEXT]` makes N calls, and fails with the first that does.
ASK = """#!/usr/bin/python3
import json, os, sys, urllib.request
body = json.dumps({"model": "m", "stream": True, "input": sys.argv[2:]}).encode()
for _ in range(int(sys.argv[1])):
    urllib.request.urlopen(os.environ["MODEL_BASE_URL"] + "/responses", body).read()
"""
FIND_THE_KEY = f"grep -rlsa {KEY[:4]}''{KEY[4:]} /proc/[0-9]*/environ /proc/[0-9]*/cmdline /opt /tmp /etc /root"
NPM = """#!/bin/sh
[ "${5%-*}" = @openai/codex@9.8.7 ] || { echo "npm error no such version: $5"; exit 1; }
cp -r /package "$4"
"""


def run(project, docker, agent, tasks, *more, env=None, **params):
    for name, instruction in tasks.items():
        top = "[agent]\ntimeout_sec = 3" if name == "hangs" else ""
        files = {"instruction.md": instruction}
        write_task(project.path / "tasks" / name, 'network_mode = "no-network"', files, image=docker.image, top=top)
    outcome = project.pytest("--bench=harbor", *flags(agent, tasks_dir="tasks", **params), *more, env=env)
    assert docker.containers() == []
    return outcome


def endings(project):
    return {
        name: (result["details"].get("ending"), result["correct"], result["blame"])
        for name, result in project.results().items()
    }


def stand_in():
    programs = {"bin/codex": STAND_IN.encode(), "bin/ask": ASK.encode()}
    return programs | {path.name: path.read_bytes() for path in RECORDED.glob("codex-*")}


def install(project):
    for path in write_files(project.path / "program", stand_in()).glob("bin/*"):
        path.chmod(0o755)


def failing(status):
    return f"SCRIPT-{f'[{status}]'.encode().hex()}"


def test_a_vendors_program_is_installed_followed_and_stopped(project, docker, scripted):
    files = {f"package/{name}": data for name, data in stand_in().items()}
    node_image = docker.build("COPY . /", files | {"usr/bin/npm": NPM.encode(), "usr/bin/node": b""})
    project.write("agentbench.yaml", "model: {name: m, prices: {input: 1000, cache_read: 0, output: 0}}")
    tasks = {
        "solves": f'touch done; ask 1; events 1,10; env | grep _KEY= >&2; {FIND_THE_KEY} >&2; echo "$@" >&2; echo no',
        "spends": "touch done; events 1,5; ask 900; sleep 900",
        "overflows": f"touch done; events 1,5; ask 1; ask 1 {failing(400)}",
        "stops_its_container": "touch done; ask 1; events 1,4; kill -9 -1; sleep 900",
        "unauthorised": f"ask 1 {failing(401)}; sleep 900",
    }
    env = {"MODEL_API_KEY": KEY, "GEMINI_API_KEY": "another-vendors-key"}
    settings = {"agent_node_image": node_image, "agent_args": "-c 'a b'", "cost_limit": 1}
    url, version = f"--bench-base-url={scripted(follow()).url}", f"9.8.7-{docker.scope}"
    docker.own(f"agentbench-codex:{version}")
    outcome = run(project, docker, "codex", tasks, url, env=env, agent_version=version, **settings)

    assert endings(project) == {
        "solves": ("submitted", True, None),
        "spends": ("cost_limit", True, None),
        "overflows": ("context_limit", True, None),
        "stops_its_container": ("crashed", True, None),
        "unauthorised": (None, False, "infra"),
    }, outcome
    assert "refused the key" in outcome.text
    paid = {name: result["usage"] for name, result in project.results().items() if result["usage"]}
    usage = {name: (one["input_tokens"], one["cost_usd"]) for name, one in paid.items()}
    assert (usage["solves"], usage["spends"]) == ((1000, pytest.approx(0.6)), (2000, pytest.approx(1.2)))
    document = trajectory(project, "solves")
    assert document["agent"] == {"name": "codex", "version": "9.8.7", "model_name": "m"}
    assert document["final_metrics"]["total_prompt_tokens"] == 1000
    errors = (project.path / "run/details/harbor/solves/attempt-1/artifacts/agent-errors.txt").read_text()
    assert errors.startswith("CODEX_API_KEY=added-by-the-gateway\nexec --json")
    assert errors.endswith("--model=m -c a b\n")
    assert KEY not in everything_stored(project)

    failed = run(project, docker, "codex", {}, url, out="other", env=env, agent_version="1.0.0", **settings)
    failed.refused("Could not install codex", "no such version")


def test_a_command_gets_its_model_through_the_gateway_and_never_the_key(project, docker, scripted):
    def script(request):
        is_throttled = b"wait" in request.body and not any(b"wait" in one.body for one in server.requests[:-1])
        return error(429, headers={"retry-after": "5"}) if is_throttled else follow()(request)

    install(project)
    server = scripted(script)
    tasks = {
        "solves": f'ask 2 && touch done; {FIND_THE_KEY}; echo "$OPENAI_API_KEY $ANTHROPIC_API_KEY"',
        "runs_on": "touch done; ask 900; sleep 900",
        "hangs": "ask 1 wait && touch done; sleep 900",
        "kills_the_relay": "kill -9 $(grep -las 'agentbench-rel[a]y-' /proc/[0-9]*/cmdline | cut -d/ -f3)\n"
        "for n in $(seq 99); do ask 1 && touch done && exit; sleep 0.3; done",
        "never_asks": "touch done",
        "asks_for_another": 'ask 1; sed \'s/"m"/"other"/\' $(command -v ask) | python3 - 1',
    }
    settings = {"agent_command": "sh", "agent_folder": "program", "agent_env": "OPENAI_API_KEY", "step_limit": 3}
    env = {"MODEL_API_KEY": KEY, "OPENAI_API_KEY": "another-of-the-users-keys"}
    outcome = run(project, docker, "command", tasks, *server.flags[1:], "--bench-model=m", env=env, **settings)
    assert endings(project) == {
        "solves": ("submitted", True, None),
        "runs_on": ("step_limit", True, None),
        "hangs": ("time_limit", True, None),
        "kills_the_relay": ("submitted", True, None),
        "never_asks": (None, False, "infra"),
        "asks_for_another": ("crashed", False, "agent"),
    }, outcome
    results = project.results()
    assert [results[name]["usage"]["calls"] for name in ("solves", "runs_on")] == [2, 3]
    assert results["hangs"]["time_spent"]["waiting"] >= 4  # the throttle, though the program was running
    assert {"boot", "model", "device"} <= results["solves"]["time_spent"].keys()
    assert trajectory(project, "solves")["steps"][1]["message"] == "added-by-the-gateway added-by-the-gateway\n"
    assert "the model other is not the run's" in results["asks_for_another"]["details"]["gateway_refused"][0]


def test_any_command_is_an_agent(project, docker):
    write_files(
        project.path / "mine",
        {"bin/follow": '#!/bin/sh\ncmp - "$AGENTBENCH_PROMPT_FILE" && . "$AGENTBENCH_PROMPT_FILE"'},
    )
    (project.path / "mine/bin/follow").chmod(0o755)
    tasks = {
        "solves": 'touch done; echo "$MY_TOKEN, $MODEL_API_KEY."',
        "fails": "touch done; exit 1",
        "hangs": "touch done; sleep 900",
        "never_starts": "no-such-program",
    }
    env = {"MY_TOKEN": KEY, "MODEL_API_KEY": "not-asked-for"}
    outcome = run(
        project, docker, "command", tasks, env=env, agent_command="follow", agent_folder="mine", agent_env="MY_TOKEN"
    )
    assert endings(project) == {
        "solves": ("submitted", True, None),
        "fails": ("crashed", True, None),
        "hangs": ("time_limit", True, None),
        "never_starts": (None, False, "infra"),
    }, outcome
    assert trajectory(project, "solves")["steps"][1]["message"] == "[secret], .\n"
    assert (project.results()["solves"]["flags"], trajectory(project, "solves")["agent"]["version"]) == ([], "unknown")


def test_a_command_that_prints_a_vendors_events_is_read_like_that_program(project, docker):
    events = (RECORDED / "claude-code-solved.jsonl").read_text()
    outcome = run(project, docker, "command", {"a": events}, agent_command="cat", agent_events="claude-code")
    result = project.results()["a"]
    assert (result["usage"]["unpriced_calls"], result["flags"]) == (3, ["cost_unknown"]), outcome
    assert [step["message"] for step in trajectory(project, "a")["steps"][1:]] == ["Working.", "Working.", "Done."]


def test_the_built_in_agent_is_audited_and_keeps_its_score(project, docker, scripted):
    commands = iter(["git log --all; ls /solution; touch done", "submit"])
    model = scripted(lambda request: chat(f"```bash\n{next(commands)}\n```"))
    outcome = run(project, docker, "model", {"a": "Make the file."}, *model.flags, tool_interface="fenced")
    result = project.results()["a"]
    assert result["correct"], outcome
    assert "evidence" not in result["details"]
    assert result["details"]["audit"] == {
        "looked_in_vain": ["step 3: git log --all"],
        "looked_for_tests": ["step 3: ls /solution"],
    }
    assert "looked for hidden tests or the solution" in outcome.text


@pytest.mark.parametrize(("fault", "reruns"), [("cut", 0), ("restart", 1)])
def test_a_fault_of_the_engine_is_not_the_programs(project, docker, relay, scripted, fault, reruns):
    install(project)
    script = "ask 1; events 1,4; sleep 9; ask 1 && touch done; events 5,10"
    write_task(project.path / "tasks/a", 'network_mode = "no-network"', {"instruction.md": script}, image=docker.image)
    given = flags("codex", tasks_dir="tasks", agent_folder="program", on_agent_limit="zero")
    running = project.start(
        "--bench=harbor", *given, *scripted(follow()).flags[1:], "--bench-model=m", env={"MODEL_API_KEY": KEY}
    )
    wait_for(lambda: list(project.path.glob("run/details/*/a/*/trajectory.json")))
    relay.cut(0.2) if fault == "cut" else restart(relay, docker)
    outcome = running.wait()
    assert (endings(project), project.results()["a"]["reruns"]) == ({"a": ("submitted", True, None)}, reruns), outcome
