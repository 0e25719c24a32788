"""Whole runs on servers that are already running."""

import contextlib
import signal
import socket
import subprocess
import sys
import threading

import pytest

from tests.benchmarks.androidworld.support import (
    CRASH,
    DROP,
    FINISH,
    OK,
    RIG_TYPES,
    TAP,
    FakePhone,
    attempt_folder,
    run_flags,
)
from tests.support.project import wait_for
from tests.support.servers import in_turn

NOOP = "--bench-agent=noop"


def urls(*servers):
    return ",".join(server.url for server in servers)


def held(release, answer):
    return lambda *_: release.wait(120) and answer


def assert_true_score(project, outcome):
    metrics = project.metrics("androidworld")
    assert (metrics["passed"], metrics["planned"], metrics["complete"]) == (6, 8, True), outcome
    assert sorted(r["details"]["androidworld_score"] for r in project.results().values()) == [
        0,
        0,
        0.5,
        0.5,
        1,
        1,
        1,
        1,
    ]
    assert "62.5%" in outcome.text


def test_four_workers_share_two_devices(project, rig):
    devices = rig("device", "--taps", 1), rig("device", "--taps", 1)
    same_again = devices[0].url.replace("127.0.0.1", "localhost") + "/"
    flags = run_flags("-n4", *rig("model").flags, category=RIG_TYPES, server_urls=f"{urls(*devices)},{same_again}")
    assert_true_score(project, project.pytest(*flags))
    stats = [device.stats() for device in devices]
    assert [one["violation_count"] for one in stats] == [0, 0]
    assert sum(len(one["tasks"]) for one in stats) == 8
    assert all(one["calls"]["/screenshot"] == 1 + 2 * len(one["tasks"]) > 1 for one in stats)


def test_a_device_that_dies_mid_task_changes_no_score(project, rig):
    dying, healthy = rig("device", "--taps", 1, "--die-after", 0), rig("device", "--taps", 1)
    outcome = project.pytest(
        *run_flags(
            "-n4", *rig("model").flags, category=RIG_TYPES, server_urls=urls(dying, healthy), health_check_retries=20
        )
    )
    assert_true_score(project, outcome)
    (lost,) = dying.stats()["tasks"]
    assert {task: result["reruns"] for task, result in project.results().items() if result["reruns"]} == {lost: 1}
    assert (attempt_folder(project, lost) / "retries/1/artifacts/androidworld/previews/step_001.jpg").exists()
    assert f"Withdrew {dying.url}" in outcome.text
    assert healthy.stats()["violation_count"] == 0


def test_a_task_type_that_the_server_lacks_stops_the_run_with_one_message(project, rig):
    device = rig("device")
    outcome = project.pytest(*run_flags(NOOP, server_urls=device.url))
    outcome.refused("lacks 112 of the selected task types", "It has CameraTakePhoto", "category=", code=(1, 2))
    assert (project.metrics()["scored"], project.metrics()["not_run"]) == (0, 231)
    assert (device.stats()["violation_count"], device.stats()["tasks"]) == (0, [])


def test_a_broken_task_type_withdraws_no_device(project, phone):
    phone.broken = phone.types[0]
    outcome = project.pytest(*run_flags(NOOP, server_urls=phone.url, limit=4))
    outcomes = {(name[:-2] == phone.broken, r["correct"], r["blame"]) for name, r in project.results().items()}
    assert (outcomes, project.metrics()["passed"]) == ({(True, False, "infra"), (False, True, None)}, 2)
    assert "could not be set up on a phone that works" in outcome.text
    assert "Withdrew" not in outcome.text


def test_a_failed_tear_down_keeps_the_verdict_and_the_device(project, phone):
    phone.faults["/task/tear_down"] = [CRASH]
    outcome = project.pytest(*run_flags(NOOP, server_urls=phone.url, limit=4))
    assert (outcome.code, project.metrics()["passed"], project.metrics()["reruns"]) == (0, 4, 0), outcome
    assert "could not be torn down" in outcome.text


def test_the_run_stops_when_no_device_comes_back_and_a_resume_finishes_it(project, phone):
    phone.faults["/task/tear_down"] = [phone.die]
    flags = run_flags(NOOP, server_urls=phone.url, limit=4, health_check_retries=3)
    project.pytest(*flags).refused("No device is left", code=[1])
    assert [project.metrics()[name] for name in ("passed", "errors", "not_run")] == [1, 1, 2]
    phone.dead = False
    assert (project.pytest(*flags, "--bench-resume").code, phone.paths.count("/task/initialize")) == (0, 4)


def test_a_withdrawn_device_is_taken_back_and_its_task_torn_down(project, scripted, phone):
    other, revived, release = FakePhone(scripted), threading.Event(), threading.Event()
    phone.faults["/task/score"] = [phone.die]
    other.faults["/task/score"] = [held(revived, {"score": 1}), held(release, {"score": 1})]
    run = project.start(*run_flags(NOOP, "-n2", server_urls=urls(phone, other), limit=6, health_check_retries=3))
    wait_for(lambda: f"Withdrew {phone.url}" in run.text and "Waiting for a device" in run.text)
    phone.dead = False
    revived.set()
    wait_for(lambda: f"Took {phone.url} back" in run.text)
    release.set()
    assert (run.wait().code, project.metrics()["passed"]) == (0, 6), run.text
    turns = [path for path in phone.paths if path in ("/task/initialize", "/task/tear_down")]
    assert turns[:4] == ["/task/initialize", "/task/tear_down", "/task/tear_down", "/task/initialize"]


def test_devices_that_are_down_hold_up_no_task(project, scripted, phone):
    silent, blind = scripted(lambda _: DROP), FakePhone(scripted)
    blind.faults["/screenshot"] = [CRASH] * 3
    flags = run_flags(NOOP, server_urls=urls(silent, blind, phone), limit=3, health_check_interval_seconds=0.2)
    outcome = project.pytest(*flags)
    assert [(r["correct"], r["reruns"]) for r in project.results().values()] == [(True, 0)] * 3, outcome
    assert f"Waiting for {silent.url}, try 1 of 300" in outcome.text
    assert f"Waiting for {blind.url}" in outcome.text
    assert (len(silent.requests), "/task/initialize" in blind.paths) == (1, False)


def test_reruns_stop_at_their_limit(project, phone):
    phone.faults["/task/initialize"] = [CRASH] * 3
    project.pytest(*run_flags(NOOP, server_urls=phone.url, limit=2))
    assert [(r["status"], r["reruns"]) for _, r in sorted(project.results().items())] == [
        ("DEVICE_ERROR", 2),
        ("PASSED", 0),
    ]


def test_a_rerun_goes_to_another_device(project, scripted, phone):
    flaky = FakePhone(scripted)
    flaky.faults["/task/initialize"] = [CRASH] * 3
    flaky.types = phone.types = ["CameraTakePhoto"]  # -k leaves the other types out of the check too
    outcome = project.pytest(*run_flags(NOOP, "-k", "CameraTakePhoto_0", server_urls=urls(flaky, phone)))
    (result,) = project.results().values()
    assert (result["correct"], result["reruns"], result["details"]["device"]) == (True, 1, phone.url), outcome


def test_an_agent_that_kills_its_worker_gets_no_second_chance_and_its_device_is_cleaned(project, scripted, phone):
    project.write(
        "mine.py",
        """
        import contextlib, os

        def solve(episode):
            with contextlib.suppress(FileExistsError):
                os.mkdir("died")
                os._exit(1)
        """,
    )
    outcome = project.pytest(*run_flags("-n2", "--bench-agent=mine:solve", server_urls=phone.url, limit=6))
    assert [project.metrics()[name] for name in ("passed", "errors", "reruns")] == [5, 1, 0], outcome
    turns = [path for path in phone.paths if path in ("/task/initialize", "/task/tear_down")]
    assert turns == ["/task/initialize", "/task/tear_down"] * 6


def test_a_second_run_on_this_host_waits_for_the_device(project, phone):
    release = threading.Event()
    phone.faults["/task/initialize"] = [held(release, OK)]
    first = project.start(*run_flags(NOOP, server_urls=phone.url, limit=1))
    wait_for(lambda: "/task/initialize" in phone.paths)
    other_spelling = phone.url.replace("127.0.0.1", "localhost")
    flags = run_flags(NOOP, out="second", server_urls=other_spelling, limit=1)
    second = project.start(*flags, env={"TMPDIR": str(project.path)})
    wait_for(lambda: "another run on this host" in second.text)
    assert phone.paths[-1] == "/task/initialize"
    release.set()
    assert (first.wait().code, second.wait().code) == (0, 0)


@pytest.mark.parametrize(("number", "workers"), [(signal.SIGINT, "-n0"), (signal.SIGTERM, "-n2")])
def test_an_interrupted_task_is_torn_down(project, scripted, phone, number, workers):
    release = threading.Event()
    model = scripted(held(release, TAP))
    run = project.start(*run_flags(workers, *model.flags, server_urls=phone.url, limit=4))
    wait_for(lambda: model.requests)
    run.send(number, group=number == signal.SIGINT)
    outcome = run.wait()
    release.set()
    assert (outcome.code, project.metrics()["scored"]) == (2, 0), outcome
    assert phone.paths.count("/task/initialize") == phone.paths.count("/task/tear_down") == 1


def test_a_family_is_discovered_once_for_all_workers(project, phone):
    phone.types = ["ClickButton", "EnterText"]
    outcome = project.pytest(*run_flags(NOOP, "-n2", server_urls=phone.url, task_family="miniwob"))
    assert (project.metrics()["passed"], phone.paths.count("/suite/reinitialize")) == (4, 5), outcome


@contextlib.contextmanager
def socket_worker(folder, env):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    log = folder / "log"
    command = [sys.executable, "-m", "execnet.script.socketserver", address]
    with (
        log.open("wb") as output,
        subprocess.Popen(command, cwd=folder, env=env, stdout=output, stderr=output) as server,
    ):
        try:
            wait_for(lambda: "Entering Accept loop" in log.read_text())
            yield f"--tx=socket={address}//chdir={folder}"
        finally:
            server.kill()


def test_remote_workers_share_a_device_and_send_their_results_home(project, scripted, phone, tmp_path_factory):
    folders = [tmp_path_factory.mktemp("remote") for _ in range(2)]
    with socket_worker(folders[0], project.env) as first, socket_worker(folders[1], project.env) as second:
        model = scripted(in_turn(FINISH))
        outcome = project.pytest(*run_flags("--dist=load", first, second, *model.flags, server_urls=phone.url, limit=6))
    assert (outcome.code, project.metrics()["passed"]) == (0, 6), outcome
    assert len(list(project.path.glob("run/details/*/*/*/artifacts/androidworld/previews/step_001.jpg"))) == 6
    assert not [path for folder in folders for path in folder.rglob("result.json")]
    turns = [path for path in phone.paths if path in ("/suite/reinitialize", "/task/initialize", "/task/tear_down")]
    assert turns == ["/suite/reinitialize", "/task/initialize", "/task/tear_down"] * 6
