"""What any `Phone` does, on the practice phone, on the rig's plain server and on AndroidWorld's with our extension."""

import pytest

from pytest_agentbench.benchmarks.androidworld import Action, CommandFailed, Outcome
from pytest_agentbench.core.errors import SetupError
from tests.support.benches import first_attempt


@pytest.fixture(params=["practice", "rig", pytest.param("upstream", marks=pytest.mark.opt_in)])
def device(request, make_bench, rig, tmp_path):
    if request.param == "rig":
        url = rig("device").url
        bench = make_bench({"agent": "noop"}, server_urls=url, sample_ids="CameraTakePhoto_0")
    elif request.param == "upstream":
        url = request.getfixturevalue("upstream_server")
        bench = make_bench({"agent": "noop"}, server_urls=url, sample_ids="SystemWifiTurnOn_0")
    else:
        bench = make_bench({"demo": True}, limit=1)
    with first_attempt(bench, tmp_path) as attempt, bench.lend_device(attempt) as lent:
        assert lent.start(bench.tasks[0]).strip()
        lent.score_now = lambda: lent.score(bench.tasks[0])
        assert lent.is_extended == (request.param != "rig")
        yield lent


def test_looking_changes_nothing(device):
    first, second = device.screenshot(), device.screenshot()
    assert (first.image.mode, first.size[0] < first.size[1], first.png) == ("RGB", True, second.png)
    assert device.score_now() == 0


def test_it_takes_every_kind_of_action(device):
    actions = [Action(kind, x=5, y=500) for kind in ("click", "double_tap", "long_press")]
    actions += [Action(kind, direction="up") for kind in ("scroll", "swipe")]
    actions += [Action(kind, text="a b") for kind in ("input_text", "answer")]
    actions += map(Action, ("keyboard_enter", "navigate_back", "navigate_home", "wait"))
    actions += [Action("open_app", app_name="Clock"), Action("status", goal_status="complete")]
    assert {device.perform(action) for action in actions} == {Outcome.DONE}


def test_it_makes_any_gesture_or_refuses_it(device):
    actions = [Action("drag", 5, 500, x2=50, y2=500), Action("long_press", 5, 500, seconds=2)]
    actions += [Action("press_key", keycode="KEYCODE_TAB"), Action("input_text", text="a b", enter=False)]
    assert {device.perform(action) for action in actions} == {Outcome.DONE if device.is_extended else Outcome.REFUSED}


def test_with_the_extension_it_gives_elements_and_a_shell(device):
    screen = device.screenshot()
    if not device.is_extended:
        with pytest.raises(SetupError, match="does not give"):
            _ = screen.elements
        return
    assert [one.index for one in screen.elements] == list(range(len(screen.elements)))
    assert (screen.state.logical_screen_size, screen.state.orientation) == (screen.size, 0)
    left, top, right, bottom = next(one for one in screen.elements if one.label == "Settings").box_on(screen.size)
    device.adb(["shell", "input", "tap", str((left + right) // 2), str((top + bottom) // 2)])
    assert device.screenshot().state.foreground_activity_name.lower().endswith("/.settings")
    with pytest.raises(CommandFailed):
        device.adb(["shell", "false"])
