"""Elements, gestures, looking again and driving the phone, on phones with the extension and without."""

import contextlib
import json

import numpy as np
import pytest

from pytest_agentbench.benchmarks.androidworld import Action, CommandFailed, InvalidAction
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.models.messages import Reply
from tests.benchmarks.androidworld.support import FINISH, TAP, FakePhone, qwen
from tests.benchmarks.androidworld.test_replies import SCREEN, mobile_use, style
from tests.support import benches
from tests.support.servers import chat, in_turn


@pytest.fixture
def practise(make_bench, tmp_path):
    """`practise(task, agent, flags, **parameters)` is one episode on the practice phone. Returns its attempt."""

    def run(task, agent=None, flags=None, **values):
        bench = make_bench({"demo": True, **(flags or {})}, sample_ids=f"{task}_0", **values)
        with benches.first_attempt(bench, tmp_path) as attempt, bench.lend_device(attempt) as device:
            attempt.score = bench.start(bench.tasks[0], device, attempt).play(agent or bench.agent)
        return attempt

    return run


def element(episode, label):
    return next(one for one in episode.screenshot().elements if one.label == label)


def results(attempt):
    return [step["result"] for step in attempt.details["steps"]]


def test_a_task_is_solved_by_index(practise):
    def agent(episode):
        episode.act(Action("click", index=99))
        episode.screenshot()
        assert episode.act(Action("click", 5000, 1)).startswith("The point (5000, 1) is off the screen")
        for label in ("Settings", "Network & internet", "Wi-Fi"):
            episode.act(Action("click", index=np.int64(element(episode, label).index)))
        assert (episode.look().state.foreground_activity_name, element(episode, "Wi-Fi").is_checked) == (
            "practice.phone/.Settings",
            False,
        )

    attempt = practise("SettingsWifiOff", agent)
    assert results(attempt)[::2] == ["No action ran: there is no element 99 on the screen.", "Done.", "Done."]
    assert (attempt.score, attempt.details["server"], attempt.details["pointer_overlay"]) == (1, "extended", "off")


def test_drags_keys_and_typing_are_done_as_asked(practise):
    def agent(episode):
        episode.act(Action("open_app", app_name="Settings"))
        top = element(episode, "Battery").bbox_pixels.y_min
        episode.act(Action("drag", 100.0, np.float32(600), x2=100, y2=540))
        assert element(episode, "Battery").bbox_pixels.y_min == top - 60
        episode.act(Action("scroll", direction="down", index=element(episode, "Battery").index))
        assert element(episode, "Battery").bbox_pixels.y_min == top - 60 - 51
        episode.act(Action("open_app", app_name="Markor"))
        episode.act(Action("click", index=element(episode, "New note").index))
        episode.act(Action("input_text", index=element(episode, "File name").index, text="naïves", enter=False))
        episode.act(Action("press_key", keycode="KEYCODE_DEL"))
        assert element(episode, "naive").is_focused

    attempt = practise("NotesWrite", agent)
    assert results(attempt) == [*["Done."] * 5, "This phone has only ASCII, and typed 'naives' instead.", "Done."]
    assert attempt.flags == set()


def test_a_plain_server_does_the_nearest_thing_and_says_so(play, scripted):
    slider = qwen("swipe", coordinate=[100, 150], coordinate2=[900, 150])
    hold, menu = qwen("long_press", coordinate=[500, 500], time=3), qwen("system_button", button="Menu")
    phone = FakePhone(scripted, (100, 200))
    attempt, requests = play(phone, in_turn(slider, hold, menu, FINISH))
    assert phone.actions[:2] == [
        {"action_type": "scroll", "direction": "left"},
        {"action_type": "long_press", "x": 50, "y": 100},
    ]
    assert results(attempt)[:3] == [
        "This phone cannot drag between two points. It moved the finger right from the centre of the screen to its "
        "edge instead.",
        "This phone held the touch for 1 s instead.",
        "No action ran: this phone has only the keys Back, Home and Enter.",
    ]
    assert all(told in json.dumps(requests[-1]) for told in [*results(attempt)[:3], "Nothing can be dragged"])
    assert (attempt.flags, attempt.details["server"]) == ({"approximated"}, "plain")


@pytest.mark.parametrize(
    ("name", "reply", "path"),
    [
        (
            "qwen3vl",
            mobile_use(action="swipe", coordinate=[100, 150], coordinate2=[900, 150]),
            [(108, 360), (972, 360)],
        ),
        ("maiui", mobile_use(action="swipe", direction="down", coordinate=[0, 333]), [(0, 800), (0, 2000)]),
        ("maiui", mobile_use(action="drag", start_coordinate=[0, 0], end_coordinate=[999, 0]), [(0, 0), (1079, 0)]),
        ("glm", 'Action: {"action_type": "scroll", "direction": "right", "box_2d": [[0,0,200,0]]}', [(108, 0), (0, 0)]),
    ],
)
def test_a_move_from_a_point_starts_there(name, reply, path):
    (action,) = style(name).read(Reply(reply), SCREEN).actions
    assert (action.action_type, action.path) == ("drag", path)


def test_a_point_off_the_screen_is_not_answered_with_done(play, phone):
    attempt, _ = play(phone, in_turn(qwen("click", coordinate=[5000, 5]), qwen("click", coordinate=[1000, 0]), FINISH))
    assert results(attempt)[:2] == ["(5000, 5) is off the screen, so the nearest point was used.", "Done."]


@pytest.mark.parametrize(("written", "seconds"), [(2, 2), ("1.5 s", 1.5), (2000, 2), (0, None), ("long", None)])
def test_a_duration_is_read_in_seconds(written, seconds):
    (action,) = style("qwen3vl").read(Reply(mobile_use(action="long_press", x=1, y=1, time=written)), SCREEN).actions
    assert action.seconds == seconds


@pytest.mark.parametrize("x", [True, np.True_, 1.5, float("nan"), 10**400, "1", np.array([1])])
def test_a_coordinate_must_be_a_whole_number(x):
    with pytest.raises(InvalidAction, match="x must be"):
        Action("click", x, 1)


def test_a_profile_can_ask_for_marks_elements_and_no_enter(practise, scripted, tmp_path):
    profile = 'phone: {marks: true, enter_after_typing: false, user: "{instruction}{history}{drags}{elements}{image}"}'
    (tmp_path / "marks.yaml").write_text(profile)
    calls = ("click(index=4)", "type('x')", "click(index=2)", "terminate('success')")
    server = scripted(in_turn(*(chat(f"<action>{call}</action>") for call in calls)))
    attempt = practise("ClockStartStopwatch", flags={"model": "m", "base_url": server.url}, agent_style="marks.yaml")
    text, image = server.requests[0].json["messages"][0]["content"]
    assert "can drag a slider" in text["text"]
    assert "\n[4] Button 'Clock' clickable\n" in text["text"]
    assert attempt.details["steps"][1]["actions"] == [{"action_type": "input_text", "text": "x", "enter": False}]
    assert (attempt.details["steps"][0]["result"], image["type"]) == ("Done.", "image_url")


def test_marks_outline_each_element_on_a_copy(practise):
    def agent(episode):
        screen = episode.screenshot()
        marked = screen.marked()
        corners = [(right - 1, bottom - 1) for _, _, right, bottom in (e.box_on(screen.size) for e in screen.elements)]
        assert len(corners) == 7
        assert all(marked.image.getpixel(corner) != screen.image.getpixel(corner) for corner in corners)

    assert practise("AppOpen", agent).details["ended"] == "stopped"


def test_an_agent_that_needs_the_extension_is_refused_before_any_task(make_bench, phone, tmp_path):
    (tmp_path / "needy_agent.py").write_text("def solve(episode): pass\nsolve.needs_extension = True")
    bench = make_bench({"agent": "needy_agent.py:solve"}, server_urls=phone.url)
    with pytest.raises(SetupError, match=rf"{phone.url} runs without it.*-m pytest_agentbench.devices.extension"):
        bench.checks()["Server extension"]()
    with pytest.raises(SetupError, match="runs without it"), benches.first_attempt(bench, tmp_path) as attempt:
        bench.lend_device(attempt).__enter__()
    assert "/task/initialize" not in phone.paths


def test_an_agent_that_did_not_say_so_stops_the_run_at_its_first_element(play, phone):
    with pytest.raises(SetupError, match="needs the screen's elements"):
        play(phone, in_turn(FINISH), agent=lambda episode: episode.screenshot().elements)


def test_looking_again_spends_no_step_and_cannot_go_on_for_ever(play, phone, tmp_path):
    def agent(episode):
        while True:
            episode.look()

    attempt, _ = play(phone, in_turn(FINISH), agent=agent, time_limit=0.2)
    assert (attempt.details["ended"], attempt.details["steps"]) == ("out_of_time", [])
    assert sorted(path.name for path in tmp_path.glob("run/**/*.jpg")) == ["final.jpg", "step_001.jpg"]


def test_the_screen_that_was_scored_comes_last(play, phone, tmp_path):
    (tmp_path / "steps.json").write_text('{"CameraTakePhoto": 2}')
    attempt, _ = play(phone, in_turn(TAP), task_max_steps_path="steps.json")
    assert phone.paths[-6:-2] == ["/screenshot", "/execute_action", "/screenshot", "/task/score"]
    assert [step.get("extra", {}).get("step") for step in attempt.trajectory.steps] == [None, 1, None, 2, None]
    last = attempt.trajectory.steps[-1]
    assert (last["extra"], last["message"][1]["source"]["path"]) == (
        {"final": True},
        attempt.details["final_screenshot"],
    )


def test_an_agent_that_drives_the_phone_is_reported_under_no_budget(project):
    agent = """
    import httpx

    def solve(episode):
        phone = episode.take_over()
        for _ in range(60):
            phone.adb("shell", "input", "keyevent", "KEYCODE_HOME")
        action = {"action_type": "open_app", "app_name": "Clock"}
        httpx.post(f"{phone.url}/execute_action", json=action, trust_env=False).raise_for_status()
        phone.adb("shell", "input tap 270 708")
    """
    project.write("driver.py", agent)
    flags = "--bench=androidworld", "--bench-demo", "--bench-agent=driver:solve", "-kClockStartStopwatch_0"
    project.pytest(*flags).refused("keeps to no step budget", "step_budget_map=none", code=(1, 2, 4))
    run = project.pytest(*flags, "--bench-param=step_budget_map=none", "--bench-out=run")
    (result,) = project.results().values()
    assert (result["correct"], result["details"]["max_steps"], result["readings"]) == (True, None, {"upstream": 1}), run
    assert "step_budget_map none, so steps were not counted" in run.text


def test_a_failed_command_is_the_agents_to_handle(practise):
    def agent(episode):
        with pytest.raises(CommandFailed, match="has no command"):
            episode.take_over().adb("shell reboot")
        with pytest.raises(SetupError, match="only adb shell"):
            episode.take_over().adb("push", "a", "b")

    assert practise("AppOpen", agent, step_budget_map="none").details["ended"] == "complete"


def test_a_servers_own_task_types_are_named_and_can_be_selected(make_bench, phone, tmp_path):
    phone.types += ["MyCheckout", "MyLogin"]
    said, given = [], benches.params(server_urls=phone.url, category="myLogin,CameraTakePhoto")
    bench = benches.make_bench("androidworld", *given, said=said, folder=tmp_path, agent="noop")
    assert [task.id for task in bench.tasks] == ["CameraTakePhoto_0", "CameraTakePhoto_1", "MyLogin_0", "MyLogin_1"]
    with benches.first_attempt(bench, tmp_path) as attempt, bench.lend_device(attempt):
        assert "1 task type that this run leaves out: MyCheckout" in said[-1]
    with contextlib.closing((bench := make_bench(server_urls=phone.url, sample_ids="MyLogin_1")).ledger):
        assert [task.max_steps for task in bench.tasks] == [50]
    with pytest.raises(SetupError, match="Unknown category 'MyTypo'"):
        _ = make_bench(server_urls=phone.url, category="MyTypo").tasks


def test_an_app_of_ones_own_is_offered_and_opened_by_its_package(play, phone, make_bench):
    replies = in_turn(qwen("open", text="my shop"), qwen("open", text="Weather"), FINISH)
    attempt, requests = play(phone, replies, apps={"My Shop": "com.example.shop"})
    assert (phone.actions[0]["app_name"], "My Shop" in json.dumps(requests[0])) == ("com.example.shop", True)
    assert results(attempt)[1].startswith("No action ran: no app is called 'Weather'. Apps: ")
    with pytest.raises(SetupError, match="'Shop' must be an app's name with its package"):
        make_bench(apps={"Shop": "shop; reboot"})
