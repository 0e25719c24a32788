"""The order of calls in one episode, and what comes of each way in which it can go wrong."""

import json

import pytest
from PIL import Image

from pytest_agentbench.benchmarks.androidworld import Action, device
from pytest_agentbench.core.errors import AgentError, FatalError, InfraError, SetupError
from pytest_agentbench.devices.client import DeviceError
from tests.benchmarks.androidworld.support import CRASH, DROP, FINISH, OK, TAP, FakePhone, qwen
from tests.support.servers import chat, in_turn

READY = ["/health", "/suite/reinitialize", "/screenshot", "/suite/task_list", "/suite/task_length"]
STEP = ["/screenshot", "/execute_action"]


@pytest.fixture
def three_steps(tmp_path):
    (tmp_path / "steps.json").write_text('{"CameraTakePhoto": 3}')
    return {"task_max_steps_path": str(tmp_path / "steps.json")}


def test_the_order_of_calls(play, phone):
    attempt, _ = play(phone, in_turn(TAP, FINISH), wait_to_stabilize=True)
    start, end = ["/reset", "/task/initialize", "/reset", "/task/goal"], ["/task/score", "/task/tear_down", "/reset"]
    assert phone.paths == [*READY, *start, *STEP, *STEP, *end]
    assert ("/screenshot", {"wait_to_stabilize": "true"}) in phone.calls
    assert attempt.details["goal"] == "The reworded goal."
    assert (attempt.details["ended"], attempt.details["pointer_overlay"]) == ("complete", "may be visible")
    assert (attempt.score, attempt.readings, attempt.flags) == (1, {"upstream": 1}, set())


@pytest.mark.parametrize(("family", "resets"), [("android_world", 1), ("miniwob", 0)])
def test_without_resets_only_the_way_home_is_left(play, phone, family, resets):
    play(phone, in_turn(FINISH), reset_before_task=False, reset_after_task=False, task_family=family)
    assert phone.paths.count("/reset") == resets


def test_the_pause_follows_every_action_but_the_last_and_all_time_is_recorded(play, phone, fake_time):
    replies = in_turn(TAP, chat("?"), TAP, FINISH)
    phone.faults["/task/initialize"] = [lambda: fake_time.sleep(7) or OK]
    phone.faults["/execute_action"] = [lambda: fake_time.sleep(2) or OK]
    attempt, _ = play(phone, lambda request: fake_time.sleep(10) or replies(request), action_pause=1.25)
    assert [step["seconds"] for step in attempt.details["steps"]] == [13.25, 10, 11.25, 10]
    parts = {"setup": 7, "screenshots": 0, "actions": 2, "pauses": 2.5, "agent": 40, "scoring": 0}
    assert attempt.details["seconds"] == parts


@pytest.mark.parametrize(
    ("reply", "score", "status", "upstream", "flags"),
    [
        (TAP, 1, None, 0, {"out_of_steps", "undeclared"}),
        (chat("?"), 0, "OUT_OF_STEPS", 0, {"out_of_steps", "unparseable"}),
        (FINISH, 0.5, None, 0.5, {"partial"}),
        (qwen("terminate", status="failure"), 1, None, 1, set()),
    ],
)
def test_how_an_episode_ends(play, phone, three_steps, reply, score, status, upstream, flags):
    phone.score = score
    attempt, requests = play(phone, in_turn(reply), **three_steps)
    assert (attempt.details["androidworld_score"], attempt.status) == (score, status)
    assert (attempt.readings["upstream"], attempt.flags) == (upstream, flags)
    assert len(requests) == len(attempt.details["steps"]) == (3 if "out_of_steps" in flags else 1)


def test_a_failed_action_is_not_repeated_and_the_model_is_told(play, phone):
    phone.faults["/execute_action"] = [CRASH]
    attempt, requests = play(phone, in_turn(TAP, FINISH))
    assert [action["action_type"] for action in phone.actions] == ["click", "wait", "status", "navigate_home"]
    assert "The phone reported an error" in json.dumps(requests[1])
    assert (attempt.score, phone.paths.count("/screenshot")) == (1, 4)  # one is the probe's


@pytest.mark.parametrize(("failures", "flags"), [(1, set()), (2, {"refused"})])
def test_a_phone_that_fails_most_actions_is_flagged(play, phone, failures, flags):
    phone.faults["/execute_action"] = [CRASH, OK] * failures
    assert play(phone, in_turn(TAP, TAP, FINISH))[0].flags == flags


def test_an_answer_with_an_odd_quote_is_sent_as_it_is_and_scored(play, phone):
    phone.faults["/execute_action"] = [CRASH]
    attempt, _ = play(phone, in_turn(qwen("answer", text='5" disk'), FINISH))
    assert phone.actions[0] == {"action_type": "answer", "text": '5" disk'}
    assert "is stored" in attempt.details["steps"][0]["result"]
    assert attempt.score == 1


def test_a_device_that_dies_at_the_last_step_is_not_scored(play, phone, three_steps):
    phone.faults["/execute_action"] = [OK, OK, phone.die]
    with pytest.raises(DeviceError, match="GET /screenshot with 500"):
        play(phone, in_turn(TAP), **three_steps)
    assert "/task/score" not in phone.paths


def kinds(phone):
    return [action["action_type"] for action in phone.actions]


def test_an_action_whose_answer_is_lost_is_not_repeated_and_costs_no_step(play, phone, three_steps):
    phone.faults["/execute_action"] = [DROP]
    attempt, requests = play(phone, in_turn(TAP), **three_steps)
    assert kinds(phone) == ["click", "wait", "click", "click", "click"]
    assert ("may not have had its effect" in json.dumps(requests[1]), attempt.score) == (True, 1)


def test_a_phone_that_was_away_gets_the_action_that_it_missed(play, phone):
    phone.faults |= {"/execute_action": [DROP], "/health": [OK, DROP, DROP]}
    attempt, requests = play(phone, in_turn(TAP, FINISH))
    assert (kinds(phone), len(requests)) == (["click", "wait", "click", "status"], 2)
    assert (attempt.details["steps"][0]["result"], phone.paths.count("/task/initialize")) == ("Done.", 1)


def test_a_server_that_comes_back_without_its_task_has_lost_the_episode(play, phone):
    phone.faults |= {"/execute_action": [DROP], "/health": [OK, DROP], "/task/score": [CRASH]}
    with pytest.raises(DeviceError, match="must have restarted") as caught:
        play(phone, in_turn(TAP, FINISH))
    assert caught.value.confirmed


def test_a_restart_during_a_long_silence_is_not_blamed_on_the_agent(play, phone, fake_time):
    phone.faults["/task/score"] = [CRASH] * 3
    with pytest.raises(DeviceError, match="restarted during the episode"):
        play(phone, lambda _: fake_time.sleep(device.RESTART_SECONDS + 1) or FINISH)


@pytest.mark.parametrize("answers", [[CRASH] * 99, [CRASH, OK, OK, *[CRASH] * 99]], ids=["all", "all but wait"])
def test_a_phone_that_refuses_every_action_gives_no_score(play, phone, answers):
    phone.faults["/execute_action"] = list(answers)
    with pytest.raises(DeviceError) as caught:
        play(phone, in_turn(TAP, FINISH))
    assert caught.value.confirmed


def test_a_set_up_whose_answer_is_lost_is_torn_down_and_made_again(play, phone):
    phone.faults["/task/initialize"] = [DROP]
    assert play(phone, in_turn(FINISH))[0].score == 1
    turns = [path for path in phone.paths if path.startswith(("/task/init", "/task/tear"))]
    assert turns == ["/task/initialize", "/task/tear_down"] * 2


def test_a_task_that_was_never_initialized_is_not_torn_down(play, phone):
    phone.faults["/reset"] = [CRASH]
    with pytest.raises(DeviceError):
        play(phone, in_turn(TAP))
    assert "/task/tear_down" not in phone.paths


def test_a_screenshot_is_tried_three_times(play, phone):
    phone.faults["/screenshot"] = [CRASH, DROP]
    assert play(phone, in_turn(FINISH))[0].score == 1


@pytest.mark.parametrize(
    ("failures", "kind", "status", "rerun"),
    [
        (3, AgentError, "SCORER_ERROR", None),
        (4, InfraError, "SCORER_ERROR", False),
        (0, InfraError, "DEVICE_ERROR", True),
    ],
    ids=["works untouched", "never works", "phone died"],
)
def test_a_probe_decides_who_broke_the_scorer(play, phone, failures, kind, status, rerun):
    phone.faults["/task/score"] = [CRASH] * failures or [phone.die]
    with pytest.raises(kind) as caught:
        play(phone, in_turn(FINISH))
    assert (caught.value.status, getattr(caught.value, "rerun", None)) == (status, rerun)


def test_a_server_that_is_still_booting_is_waited_for(play, phone, fake_time):
    phone.faults["/health"] = [DROP] * 3
    assert play(phone, in_turn(FINISH), health_check_retries=4, health_check_interval_seconds=1)[0].score == 1


def test_a_server_that_does_not_boot_in_time_stops_the_run(play, phone, fake_time):
    phone.faults["/health"] = [DROP] * 3
    with pytest.raises(FatalError, match="not healthy on try 3 of 3"):
        play(phone, in_turn(FINISH), health_check_retries=3, health_check_interval_seconds=1)


def test_the_pause_before_another_try_at_a_screenshot_is_not_the_agents_time(play, phone, fake_time):
    def looks_twice(episode):
        episode.look()
        phone.faults["/screenshot"] = [CRASH]
        episode.look()
        episode.act(Action("status", goal_status="complete"))

    attempt, _ = play(phone, None, agent=looks_twice, health_check_interval_seconds=30, time_limit=20)
    assert attempt.details["ended"] == "complete"


def test_a_user_without_a_name_can_lease_a_device(play, phone, monkeypatch):
    for name in ("LOGNAME", "USER", "LNAME", "USERNAME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)  # as under `docker run --user 1234`
    assert play(phone, in_turn(FINISH))[0].score == 1


def test_a_server_with_too_few_instances(play, phone):
    with pytest.raises(SetupError, match="has 2 of CameraTakePhoto, not 3"):
        play(phone, in_turn(FINISH), suite_combination_count=3)


@pytest.mark.parametrize(
    ("values", "pattern", "size"),
    [
        ({}, "previews/step_001.jpg", (360, 800)),
        ({"save_screenshots": True}, "screenshots/*/step_001.png", (1080, 2400)),
    ],
)
def test_the_trajectory_grows_with_pictures_words_and_marks(play, scripted, tmp_path, values, pattern, size):
    folder, lengths = tmp_path / "run/details/androidworld/CameraTakePhoto_0/attempt-1", []
    replies = in_turn(TAP, qwen("scroll", direction="down"), FINISH)

    def script(request):
        lengths.extend(len(json.loads(path.read_bytes())["steps"]) for path in folder.glob("trajectory.json"))
        return replies(request)

    attempt, _ = play(FakePhone(scripted, (1080, 2400)), script, **values)
    look, tap, _, drag, *_ = json.loads((folder / "trajectory.json").read_bytes())["steps"]
    (picture,) = folder.glob(f"artifacts/androidworld/{pattern}")
    assert lengths == [2, 4]
    assert (
        folder / look["message"][1]["source"]["path"] == picture == folder / attempt.details["steps"][0]["screenshot"]
    )
    assert Image.open(picture).size == size
    centre = [size[0] / 2, size[1] / 2]
    assert tap["extra"]["marks"] == [{"kind": "click", "points": [centre]}]
    assert drag["extra"]["marks"] == [{"kind": "drag", "points": [centre, [centre[0], 0]]}]
    assert "Use click." in tap["message"]
    assert tap["tool_calls"][0]["arguments"] == {"x": 540, "y": 1200}
    assert tap["observation"]["results"] == [{"content": "Done."}]


def test_previews_can_be_turned_off(play, phone, tmp_path):
    play(phone, in_turn(TAP, FINISH), save_previews=False)
    assert not list(tmp_path.glob("run/**/artifacts"))


def test_the_doctor_tells_a_dead_emulator_from_a_dead_server(make_bench, phone):
    (diagnose,) = make_bench(server_urls=phone.url, health_check_interval_seconds=0).diagnoses().values()
    assert diagnose() == "8x16 screen, 116 task types loaded, plain server"
    assert "/suite/reinitialize" not in phone.paths
    phone.dead = True
    with pytest.raises(SetupError, match="its emulator is not"):
        diagnose()
    phone.faults["/health"] = [DROP]
    with pytest.raises(SetupError, match="Start the server"):
        diagnose()
