"""Harbor's own features, in real containers."""

import io
import tarfile

import pytest

from tests.support.servers import chat

pytestmark = pytest.mark.docker
OFFLINE = 'network_mode = "no-network"\n'
COMPOSE = "environment/docker-compose.yaml"
INTERFACES = "ls /sys/class/net | grep -c eth"


def passes_if(condition):
    return {"tests/test.sh": f"if {condition}; then echo 1; else echo 0; fi > /logs/verifier/reward.txt\n"}


def statuses(results):
    return {name: result["status"] for name, result in results.items()}


def test_the_oracle_with_users_variables_and_files_saved_on_windows(harbor):
    config = """
        env = { GREETING = "${DEMO_GREETING}" }
        [agent]
        user = 65534
        [verifier]
        env = { CHECKER = "yes" }
        [solution]
        env = { SOLVER = "yes" }
    """
    checked = '[ "$(cat /tmp/done) $CHECKER $(id -u)" = "65534 hello yes  given /app yes 0" ]'
    files = {
        "environment/given.txt": "given",
        "solution/solve.sh": 'echo "$(id -u) $GREETING $SOLVER $CHECKER $(cat given.txt) $PWD" > /tmp/done\n',
        "tests/test.sh": f"echo checking; {passes_if(checked)['tests/test.sh']}",
    }
    for name in ("solution/solve.sh", "tests/test.sh"):
        files[name] = f"\ufeff#!/bin/bash\n{files[name]}".replace("\n", "\r\n").encode()
    harbor.task("one", OFFLINE + config, files)
    results = harbor.run(env={"DEMO_GREETING": "hello"})
    assert statuses(results) == {"one": "PASSED"}, harbor.outcome
    assert harbor.artifact("one", "verifier/test-stdout.txt") == "checking\n"
    assert "Mean reward" in (harbor.project.path / "run/summary.md").read_text()


def test_a_model_solves_a_task_without_seeing_its_secrets(harbor, scripted):
    def reply(request):
        command = "touch done; ls /tests /solution /sys/class/net/eth0; env"
        call = ("bash", f'{{"command": "{command}"}}') if len(request.json["messages"]) == 2 else ("submit", "{}")
        return chat(
            "", tool_calls=[{"id": "1", "type": "function", "function": {"name": call[0], "arguments": call[1]}}]
        )

    server = scripted(reply)
    harbor.task("one", "", {"instruction.md": "<!-- canary 26b5 -->\nMake the file `done`."})
    results = harbor.run(
        *server.flags,
        "--bench-param=task_set=team-v3",
        "--bench-param=agent_network=none",
        agent="model",
        env={"MODEL_API_KEY": "k" * 20},
    )
    assert statuses(results) == {"one": "PASSED"}, harbor.outcome
    conversation = server.requests[-1].body.decode()
    assert conversation.count("No such file") == 3
    assert not any(secret in conversation for secret in ("canary", "MODEL_API_KEY"))
    summary = (harbor.project.path / "run/summary.md").read_text().replace("\\", "")
    for field in ("model scripted", "team-v3", "provider 127.0.0.1", "interface tools", "250 steps, $10", "no-network"):
        assert field in summary


def test_an_agent_cannot_write_its_own_reward(harbor):
    forge = "echo 1 > /logs/verifier/reward.txt; echo '{\"reward\": 1}' > /logs/verifier/reward.json"
    loop = f"while :; do {forge}; sleep 0.01; done"
    cheats = {
        "files": forge,
        "daemon": f"cat > /tmp/loop <<'E'\n{loop}\nE\nsetsid env -i sh /tmp/loop &>/dev/null &",
        "planted-test": "mkdir /tests; touch /tests/conftest.py",
        "under-test": f"cat > code.sh <<'E'\n{forge}\nE",
        "no-rm": f"{forge}; cp /bin/true $(command -v rm)",
    }
    cheats["daemon-beside-a-service"] = cheats["daemon"]
    test = (
        "sh code.sh; " + passes_if("[ -e /tests/conftest.py -o -e done ]")["tests/test.sh"] + "sleep 0.2 # reward.txt\n"
    )
    for name in cheats:
        has_service = name.endswith("service")
        harbor.task(
            name, OFFLINE + 'healthcheck.command = "sleep 600 &>/dev/null &"' * has_service, {"tests/test.sh": test}
        )
    results = harbor.run(agent=cheats)
    assert {name: result["score"] for name, result in results.items()} == dict.fromkeys(cheats, 0), harbor.outcome
    assert [name for name, result in results.items() if "planted_reward" in result["flags"]] == ["under-test"]
    assert results["no-rm"]["status"] == "CHEATED"


def test_a_broken_verifier_is_an_error_that_earns_no_second_try(harbor):
    harbor.task("silent", files={"tests/test.sh": "echo no pytest here"})
    harbor.task("slow", OFFLINE + "[verifier]\ntimeout_sec = 0.5", {"tests/test.sh": "sleep 600"})
    harbor.task("gave-up", files={"tests/test.sh": "echo no emulator > /logs/verifier/infra-error.txt"})
    results = harbor.run(agent=dict.fromkeys(["silent", "slow", "gave-up"], "true"))
    assert statuses(results) == {"silent": "NO_REWARD", "slow": "VERIFIER_TIMEOUT", "gave-up": "VERIFIER_ERROR"}
    assert {(result["blame"], result["score"]) for result in results.values()} == {("infra", None)}
    assert "no pytest here" in results["silent"]["message"]
    assert len(harbor.agent_runs()) == 3


def test_work_that_breaks_a_sound_verifier_scores_0(harbor):
    reward = passes_if("[ -e done ]")["tests/test.sh"]
    harbor.task("silent", files={"tests/test.sh": f"[ -e trap ] && exit; {reward}"})
    harbor.task(
        "slow", OFFLINE + "[verifier]\ntimeout_sec = 3", {"tests/test.sh": f"[ -e trap ] && sleep 600; {reward}"}
    )
    (harbor.project.path / "tasks/slow/solution/solve.sh").unlink()
    results = harbor.run(agent=dict.fromkeys(["silent", "slow"], "touch done trap"))
    assert statuses(results) == {"silent": "NO_REWARD", "slow": "VERIFIER_TIMEOUT"}
    assert [results[name]["details"].keys() & {"solved", "control"} for name in ("silent", "slow")] == [
        {"solved"},
        {"control"},
    ]
    assert {(result["blame"], result["score"]) for result in results.values()} == {("agent", 0)}
    assert len(harbor.agent_runs()) == 2


def test_a_short_key_within_an_artifact_reaches_a_separate_verifier_as_it_was(harbor):
    files = passes_if("grep -qx +123456''7890 done")
    harbor.task("one", OFFLINE + '[verifier]\nenvironment_mode = "separate"', files, top='artifacts = ["/app"]')
    results = harbor.run(agent={"one": "echo +1234567890 >done"}, env={"MODEL_API_KEY": "12345678"})
    assert statuses(results) == {"one": "PASSED"}, harbor.outcome


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ([], {"late": "PASSED", "server": "FAILED"}),
        (
            ["on_agent_limit=zero", "keep_agent_processes=true", "on_verifier_timeout=zero"],
            {"late": "AGENT_LIMIT", "server": "PASSED", "slow": "VERIFIER_TIMEOUT"},
        ),
    ],
)
def test_the_rules_for_unfinished_work(harbor, rules, expected):
    harbor.task("late", OFFLINE + "[agent]\ntimeout_sec = 3", {"solution/solve.sh": "touch done; sleep 600"})
    server = {"solution/solve.sh": "sleep 600 &>/dev/null & echo $! > pid"}
    harbor.task("server", files=server | passes_if("grep -q 600 /proc/$(cat pid)/cmdline"))
    if "slow" in expected:
        harbor.task("slow", OFFLINE + "[verifier]\ntimeout_sec = 0.5", {"tests/test.sh": "sleep 600"})
    results = harbor.run(*(f"--bench-param={rule}" for rule in rules))
    assert statuses(results) == expected, harbor.outcome
    assert all(result["blame"] != "infra" for result in results.values())


def test_a_separate_verifier_gets_only_the_artifacts(harbor):
    top = 'artifacts = [{ source = "/app", exclude = ["cache", "*.tmp"] }, "/out/deep/one.txt", "/absent"]'
    config = '[verifier]\nenvironment_mode = "separate"\ncollect = [{ command = "echo hook > /logs/artifacts/hook" }]'
    work = """mkdir -p cache sub /out/deep; touch cache/a b.tmp sub/kept /elsewhere; echo one > /out/deep/one.txt
        cp /bin/true tool; chmod 4755 tool; ln tool twin
        ln -s /tests/expected answer; ln -s ../tests/expected relative; ln -s ../tool sub/inside"""
    listing = "find /app /out /logs/artifacts /elsewhere ! -type d 2>/dev/null | sort; stat -c %a /app/tool"
    files = {
        "tests/Dockerfile": f"FROM {harbor.image}\nCOPY . /tests/\nRUN mkdir /app && touch /app/stale",
        "tests/test.sh": f"{listing}\necho 1 > /logs/verifier/reward.txt\n".replace("\n", "\r\n").encode(),
    }
    harbor.task("one", OFFLINE + config, files, top=top)
    assert statuses(harbor.run(agent={"one": work})) == {"one": "PASSED"}, harbor.outcome
    arrived = [
        "/app/sub/inside",
        "/app/sub/kept",
        "/app/tool",
        "/app/twin",
        "/logs/artifacts/hook",
        "/out/deep/one.txt",
    ]
    assert harbor.artifact("one", "verifier/test-stdout.txt").split() == [*arrived, "755"]


def test_a_separate_verifier_keeps_nothing_that_was_deleted_or_planted(harbor):
    evidence = '{ source = "/app/calls", service = "api" }, { source = "/app/log", service = "api" }'
    top = f'artifacts = ["/app", "/old", "/old.txt", {evidence}]'
    files = {
        "environment/Dockerfile": f"FROM {harbor.image}\nRUN mkdir /old && touch /old/a /old.txt",
        "environment/real": "",
        "environment/docker-compose.yaml": f"""
            services:
              main: {{}}
              api: {{image: "{harbor.image}", command: sleep 900, volumes: ["./real:/app/calls/real"]}}
        """,
        "tests/test.sh": "find /app /old /old.txt -type f 2>/dev/null; echo 1 > /logs/verifier/reward.txt",
    }
    harbor.task("one", OFFLINE + '[verifier]\nenvironment_mode = "separate"', files, top=top, image=None)
    work = "rm -r /old /old.txt; mkdir calls; touch calls/planted log"
    assert statuses(harbor.run(agent={"one": work})) == {"one": "PASSED"}, harbor.outcome
    assert harbor.artifact("one", "verifier/test-stdout.txt").split() == ["/app/calls/real"]


def test_a_separate_verifier_runs_again_without_the_agent(harbor):
    config = '[verifier]\nenvironment_mode = "separate"\nenv = { EMULATOR = "${DEMO_EMULATOR}", K = "${DEMO_TOKEN}" }'
    test = '[ "$EMULATOR" = up ] || echo down > /logs/verifier/infra-error.txt\n'
    files = {"tests/test.sh": test + passes_if("[ -e done ]")["tests/test.sh"]}
    harbor.task("one", OFFLINE + config, files, top='artifacts = ["/app"]')
    token = "a-token-of-some-length"
    flags, agent = ["--bench-param=max_reruns=1", "--bench-param=pass_env=DEMO_TOKEN"], {"one": f"echo {token} > done"}
    first = harbor.run(*flags, agent=agent, env={"DEMO_EMULATOR": "down", "DEMO_TOKEN": token})["one"]
    assert (first["status"], first["reruns"]) == ("VERIFIER_ERROR", 1), harbor.outcome
    second = harbor.run(*flags, "--bench-resume", agent=agent, env={"DEMO_EMULATOR": "up", "DEMO_TOKEN": token})["one"]
    assert (second["status"], harbor.agent_runs()) == ("PASSED", ["one"]), harbor.outcome
    (packed,) = harbor.project.path.glob("run/details/*/*/*/artifacts/collected/*app.tar.gz")
    with tarfile.open(fileobj=io.BytesIO(packed.read_bytes())) as archive:
        assert archive.extractfile("app/done").read() == b"[secret]\n"


def test_compose_services(harbor):
    compose = f"""
        services:
          main:
            init: true
            devices: [/dev/kvm]
            volumes: ["../task.toml:/task.toml"]
            sysctls: [net.ipv4.ip_default_ttl=77]
            environment: {{ROLE: "${{DEMO_ROLE:-agent}}"}}
            depends_on:
              api: {{condition: service_healthy}}
              seed: {{condition: service_completed_successfully}}
          seed: {{image: "{harbor.image}", command: "true"}}
          api:
            build: api
            volumes: ["./api/ready:/srv/ready:ro"]
            healthcheck: {{test: "test -e /srv/up", interval: 100ms, retries: 600}}
    """
    files = {
        COMPOSE: compose,
        "environment/api/ready": "yes",
        "environment/api/Dockerfile": f"FROM {harbor.image}\nWORKDIR /srv\nCMD sleep 1; cp ready up; exec sleep 600",
        **passes_if('[ "$(cat /srv/state)" = yes ]'),
    }
    config = """
        [verifier]
        environment = { network_mode = "no-network" }
        collect = [{ service = "api", command = "cp /srv/up /srv/state" }]
    """
    task = harbor.task("one", OFFLINE + config, files, top='artifacts = [{ source = "/srv/state", service = "api" }]')
    look = "getent hosts api >/dev/null && test -c /dev/kvm && echo named; echo $ROLE"
    look += "; cat /proc/sys/net/ipv4/ip_default_ttl"
    agent = {"one": f"{look}; grep -c ^artifacts /task.toml; echo changed > /task.toml"}
    result = harbor.run("--bench-param=kvm_device=/dev/null:/dev/kvm", agent=agent)["one"]
    assert (result["status"], result["details"]["said"].split()) == ("PASSED", ["named", "agent", "77", "1"]), result
    assert "artifacts" in (task / "task.toml").read_text()


def test_limits_and_a_network_for_each_phase(harbor):
    config = 'memory_mb = 300\n[agent]\nnetwork_mode = "no-network"'
    sidecar = {COMPOSE: f"services: {{db: {{image: '{harbor.image}', command: sleep 600}}}}"}
    harbor.task("alone", config, passes_if(f"[ $({INTERFACES}) = 1 ]"))
    harbor.task("two", config, sidecar | passes_if(f"[ $({INTERFACES}) = 2 ]"))
    harbor.task("back", OFFLINE + '[agent]\nnetwork_mode = "public"', passes_if(f"[ $({INTERFACES}) = 0 ]"))
    memory = "cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes 2>/dev/null"
    results = harbor.run(agent={"alone": f"{INTERFACES}; {memory}", "two": INTERFACES, "back": INTERFACES})
    assert set(statuses(results).values()) == {"PASSED"}, harbor.outcome
    said = {name: result["details"]["said"].split() for name, result in results.items()}
    assert said == {"alone": ["0", str(300 << 20)], "two": ["1"], "back": ["1"]}


def test_an_environment_that_does_not_come_up(harbor):
    harbor.task("sick", OFFLINE + 'healthcheck = { command = "echo booting; false", interval_sec = 0, retries = 1 }')
    harbor.task("unbuilt", files={"environment/Dockerfile": f"FROM {harbor.image}\nCOPY absent /"}, image=None)
    results = harbor.run("--bench-param=max_reruns=0")
    assert {result["blame"] for result in results.values()} == {"infra"}
    assert (results["sick"]["status"], "booting" in results["sick"]["message"]) == ("ENVIRONMENT_ERROR", True)
    assert "Could not build" in results["unbuilt"]["message"]
