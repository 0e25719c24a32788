"""Whole runs on a real Docker engine, with the practice phone standing in for the emulator."""

import contextlib
import signal
import threading
from pathlib import Path

import pytest

from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.runtime.containers import Engine, Spec
from tests.benchmarks.androidworld.support import FINISH, TAP, attempt_folder, plan, qwen, run_flags
from tests.support.project import wait_for
from tests.support.servers import Answer, in_turn

on_docker = pytest.mark.docker

ADB = '#!/bin/sh\necho adb "$@" | tee /proc/1/fd/1\n'
DRIVER = """
def solve(episode):
    phone, where = episode.take_over(), "import sys, sitecustomize as s; print(s.__file__, sys.path[2])"
    episode.attempt.details["seen"] = [
        phone.adb("install", "my app.apk").decode(),
        phone.container.run(["python3", "-c", where], timeout=60).text,
    ]
"""


def in_docker(docker, *flags, **values):
    given = {"environment": "docker", "image": docker.image, "health_check_retries": 2000}
    return run_flags("--bench-demo", *flags, **given | values)


def containers_used(project):
    return {result["details"]["container"] for result in project.results().values()}


@contextlib.contextmanager
def slow_model(scripted, *replies):
    """Gives its first reply only once the `with` block has ended."""
    release, script = threading.Event(), in_turn(*replies)
    try:
        yield scripted(lambda request: release.wait(120) and script(request))
    finally:
        release.set()


@on_docker
def test_each_task_gets_a_fresh_container(project, docker):
    outcome = project.pytest(*in_docker(docker, "-n2", limit=4))
    assert (outcome.code, project.metrics()["passed"], len(containers_used(project))) == (0, 4, 4), outcome
    assert plan(project)["observed"]["server"] == ["extended"]
    assert plan(project)["observed"]["image"][0].startswith("sha256:")
    assert docker.containers() == []


@on_docker
def test_a_container_that_dies_mid_task_is_replaced_and_a_sound_one_reused(project, docker, scripted):
    with slow_model(scripted, TAP, qwen("open", text="Clock"), qwen("click", coordinate=[500, 590]), FINISH) as model:
        run = project.start(*in_docker(docker, *model.flags, category="ClockStartStopwatch", reuse_container=True))
        wait_for(lambda: model.requests)
        (victim,) = docker.containers()
        docker.kill(victim)
    outcome = run.wait()
    first = project.results()["ClockStartStopwatch_0"]
    assert (first["correct"], first["reruns"], project.metrics()["complete"]) == (True, 1, True), outcome
    assert len(containers_used(project) - {victim}) == 1
    assert "stopped with exit status 137" in outcome.text
    log = attempt_folder(project, "ClockStartStopwatch_0") / "retries/1/artifacts/androidworld/container.log"
    assert "The practice phone is at" in log.read_text()
    assert docker.containers() == []


@on_docker
@pytest.mark.parametrize(
    ("ending", "retries", "cause"),
    [("sleep 600", 10, "Not healthy on try 10 of 10"), ("exit 7", 2000, "exit status 7")],
)
def test_a_failed_boot_keeps_its_log_and_three_stop_the_run(project, docker, ending, retries, cause):
    command = f"sh -c 'echo $WORD in $PWD; {ending}'"
    values = {
        "command": command,
        "env_variables": {"WORD": "stuck"},
        "workdir": "/srv",
        "health_check_retries": retries,
    }
    outcome = project.pytest(*in_docker(docker, **values))
    outcome.refused("3 containers in a row failed to boot", cause, code=(1, 2))
    assert project.metrics()["statuses"] == {"BOOT_FAILED": 1, "NOT_RUN": 27}
    assert (
        attempt_folder(project, "AppOpen_0") / "artifacts/androidworld/container.log"
    ).read_text() == "stuck in /srv\n"
    assert docker.containers() == []


@on_docker
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_container_outlives_an_interrupted_run(project, docker, scripted, number):
    with slow_model(scripted, TAP) as model:
        run = project.start(*in_docker(docker, "-n2", *model.flags, preboot=True))
        wait_for(lambda: len(model.requests) == 2)
        wait_for(lambda: len(docker.containers()) == 4)
        run.send(number)
        outcome = run.wait()
        if number == signal.SIGKILL:
            docker.wait_until_clean()
    assert docker.containers() == [], outcome


@on_docker
def test_variants_share_a_reused_container_and_their_results_are_never_merged(project, docker):
    project.write("agentbench.yaml", "variants: {a: , b: {benchmarks: {androidworld: {agent_style: base}}}}")
    outcome = project.pytest(*in_docker(docker, reuse_container=True, sample_ids="AppOpen_0"))
    first, second = (project.results(f"run/{name}")["AppOpen_0"]["details"]["container"] for name in "ab")
    assert (outcome.code, first, docker.containers()) == (0, second, []), outcome
    project.agentbench("report", "run").refused("run is an experiment. Use `agentbench compare`")


@on_docker
def test_the_next_task_gets_the_container_that_booted_ahead(project, docker, scripted):
    with slow_model(scripted, FINISH) as model:
        run = project.start(*in_docker(docker, *model.flags, preboot=True, limit=2))
        wait_for(lambda: model.requests and len(docker.containers()) == 2)
        during_the_first_task = set(docker.containers())
    outcome = run.wait()
    assert containers_used(project) == during_the_first_task, outcome
    assert len(during_the_first_task) == 2
    assert docker.containers() == []


@on_docker
def test_the_room_on_an_engine_is_what_its_containers_limits_leave(docker, monkeypatch):
    engine, running = docker.engine, docker.start(memory_mb=1024, cpus=0.5)
    monkeypatch.setattr(engine.api, "containers", lambda **_: [{"Id": running.name}, {"Id": "removed-meanwhile"}])
    monkeypatch.setitem(vars(engine.client), "info", {"NCPU": 2, "MemTotal": 1088 * 2**20})
    assert engine.room_for(Spec("any", memory_mb=16)) == 4
    assert engine.room_for(Spec("any", memory_mb=16, cpus=0.5)) == 3
    assert engine.room_for(Spec("any", memory_mb=65)) == 0
    monkeypatch.setitem(vars(engine.client), "info", {"NCPU": 2, "MemTotal": 2**50})
    assert engine.room_for(Spec("any", memory_mb=2**26)) == 0  # this machine has no 64 TiB available
    monkeypatch.undo()


@on_docker
@pytest.mark.parametrize(("route", "server"), [("auto", "extended"), ("http", "plain")])
def test_a_container_gets_the_extension_and_gives_adb(project, docker, route, server):
    image = docker.build("COPY adb /usr/local/bin/adb", {"adb": ADB.encode()})
    project.write("driver.py", DRIVER)
    values = {"image": image, "screenshot_route": route, "keep_environment": True, "devices": "/dev/null"}
    values |= {"limit": 1, "cpus": 1, "memory_gib": 0.5, "step_budget_map": "none"}
    outcome = project.pytest(*in_docker(docker, "--bench-agent=driver:solve", **values))
    (details,) = [result["details"] for result in project.results().values()]
    assert (details["server"], details["pointer_overlay"]) == (server, "off"), outcome
    assert details["seen"][0] == "adb install my app.apk\n"
    assert ("/opt/agentbench/sitecustomize.py /opt/phone" in details["seen"][1]) == (server == "extended")

    kept, api = docker.containers(), docker.engine.api
    assert (b"adb shell settings put system pointer_location 0" in api.logs(kept[0])) == (server == "plain")
    found = api.inspect_container(kept[0])
    host = found["HostConfig"]
    assert {binding["HostIp"] for binding in found["NetworkSettings"]["Ports"]["5000/tcp"]} == {"127.0.0.1"}
    assert (host["NanoCpus"], host["Memory"], host["Privileged"]) == (10**9, 2**29, False)
    assert [device["PathOnHost"] for device in host["Devices"]] == ["/dev/null"]
    assert "agentbench cleanup --kept" in outcome.text
    api.remove_image(found["Config"]["Image"], force=True)


@on_docker
def test_the_doctor_boots_a_phone(make_bench, docker):
    bench = make_bench({"demo": True}, environment="docker", image=docker.image, keep_environment=True)
    assert f"{docker.image} is here" in bench.checks()["Docker"]()
    assert "extended server" in bench.diagnoses()["Emulator"]()
    assert docker.containers() == []


def test_a_missing_engine_is_one_message_before_anything_starts(project):
    outcome = project.pytest(
        *run_flags("--bench-agent=noop", "-n2"), env={"DOCKER_HOST": f"unix://{project.path}/none"}
    )
    outcome.refused("Docker", "set server_urls")
    chosen = project.pytest(*run_flags("--bench-agent=noop", "--bench-sandbox=kubernetes"), env={"PATH": ""})
    chosen.refused("needs the kubectl command")
    assert "server_urls" not in chosen.text
    assert not (project.path / "run").exists()


def test_sudo_is_used_when_asked_for(project):
    project.write("bin/sudo", '#!/bin/sh\nprintf %s "$*" > "$0.args"; exit 1\n').chmod(0o755)
    env = {"PATH": f"{project.path / 'bin'}:{project.env['PATH']}"}
    project.pytest(*run_flags("--bench-agent=noop", use_sudo_docker=True), env=env).refused("sudo")
    assert (project.path / "bin/sudo.args").read_text().startswith("-n docker")


def test_an_engine_on_another_machine_is_refused(make_bench, monkeypatch):
    monkeypatch.setattr(Engine, "check", lambda engine: "Docker")
    monkeypatch.setenv("DOCKER_HOST", "tcp://engine.invalid:2375")
    with pytest.raises(SetupError, match="is on another machine"):
        make_bench().checks()["Docker"]()


@on_docker
def test_an_image_that_cannot_be_pulled_stops_the_run(project, docker, scripted):
    image = scripted(lambda _: Answer({}, 404)).url.removeprefix("http://") + "/absent:1"
    outcome = project.pytest(*in_docker(docker, image=image))
    outcome.refused(f"Pulling {image}", "Check the image parameter", code=(1, 2))
    assert (project.metrics()["errors"], project.metrics()["not_run"]) == (1, 27)


def test_missing_kvm_names_the_remedies(make_bench, monkeypatch):
    check = make_bench().checks()["KVM"]
    monkeypatch.setattr(Path, "exists", lambda path: False)
    with pytest.raises(SetupError, match=r"needs KVM.*server_urls.*--bench-demo"):
        check()
