"""The practice phone, and agents other than the built-in styles."""

import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_agentbench.benchmarks.androidworld.practice import drawing, simulator
from pytest_agentbench.benchmarks.androidworld.practice.tasks import APPS, KINDS, instance
from tests.benchmarks.androidworld.support import attempt_folder, run_flags
from tests.support.benches import first_attempt
from tests.support.project import ROOT
from tests.support.servers import chat, in_turn


@pytest.mark.parametrize("name", KINDS)
def test_a_task_needs_every_step_of_its_solution(name):
    for seed in range(20):
        task = instance(name, seed % 2, seed)
        phone, scores = task.new_phone(), []
        for _, body in task.rehearse():
            scores.append(task.challenge.score(phone))
            phone.perform(body)
        assert (scores[0], scores[-1]) == (0, 1)
        assert max(scores[:-1]) == (0.5 if name == "SettingsWifiOffBluetoothOn" else 0)


GESTURES = st.one_of(
    st.fixed_dictionaries(
        {
            "action_type": st.sampled_from(["click", "click", "double_tap", "long_press"]),
            "x": st.sampled_from([40, 270, 470]),
            "y": st.sampled_from([96, 200, 310, 420, 700, 850, 1090]),
        }
    ),
    st.fixed_dictionaries({"action_type": st.just("input_text"), "text": st.text(max_size=90)}),
    st.sampled_from([{"action_type": "scroll", "direction": "down"}, {"action_type": "navigate_back"}]),
)


@settings(max_examples=60)
@given(st.sampled_from(APPS), st.lists(GESTURES, min_size=5, max_size=30))
def test_no_gestures_break_the_phone(app, gestures):
    phone = instance("AppOpen", 0, 0).new_phone()
    phone.open_app(app.name)
    for body in gestures:
        phone.perform(body)
    assert drawing.picture(phone).size == simulator.SIZE


def test_the_demo_passes_every_task(project):
    outcome = project.pytest("--bench", "androidworld", "--bench-demo", "-n", 4, "--bench-out=run")
    metrics = project.metrics("androidworld-practice")
    assert (outcome.code, metrics["passed"], metrics["planned"]) == (0, 28, 28), outcome
    assert {"easy", "medium", "hard", "typing", "scrolling", "answering"} <= metrics["categories"].keys()
    sent = {
        action["action_type"]
        for r in project.results().values()
        for s in r["details"]["steps"]
        for action in s["actions"]
    }
    assert {"click", "long_press", "input_text", "scroll", "open_app", "answer", "navigate_back"} <= sent


def test_doing_nothing_passes_none(project):
    outcome = project.pytest(*run_flags("--bench-demo", "--bench-agent=noop", limit=2))
    metrics = project.metrics()
    assert (outcome.code, metrics["passed"], metrics["scored"], metrics["complete"]) == (1, 0, 2, True), outcome


def test_the_example_agent(make_bench, scripted, tmp_path):
    model = scripted(in_turn(*map(chat, ["OPEN Weather", "OPEN Clock", "TAP the Start button", "270, 708", "DONE"])))
    agent = f"{ROOT / 'examples' / 'phone_agent.py'}:TwoStepAgent"
    flags = {"demo": True, "agent": agent, "model": "scripted", "base_url": model.url}
    bench = make_bench(flags, sample_ids="ClockStartStopwatch_0")
    with first_attempt(bench, tmp_path) as attempt, bench.lend_device(attempt) as device:
        score = bench.start(bench.tasks[0], device, attempt).play(bench.agent)
    assert (score, attempt.usage.calls, len(attempt.details["steps"])) == (1, 5, 4)


def test_an_agent_of_the_users_gets_no_second_chance_and_no_extra_steps(project):
    project.write(
        "mine.py",
        """
        import sys
        from pytest_agentbench.benchmarks.androidworld import Action

        def solve(episode):
            assert "photo" not in episode.goal, "no cameras"
            if "stopwatch" in episode.goal:
                sys.exit(0)
            while True:
                episode.act(Action("wait"))
        """,
    )
    tasks = ["AppOpen_0", "CameraSnap_0", "ClockStartStopwatch_0"]
    project.pytest(*run_flags("--bench-demo", "--bench-agent=mine:solve", sample_ids=tasks, max_steps=3))
    endless, crashed, exited = (project.results()[task] for task in tasks)
    assert (exited["status"], exited["reruns"]) == ("AGENT_CRASHED", 0)
    assert (endless["status"], endless["blame"], len(endless["details"]["steps"])) == ("OUT_OF_STEPS", "agent", 3)
    assert (crashed["status"], crashed["blame"], crashed["reruns"]) == ("AGENT_CRASHED", "agent", 0)
    assert "no cameras" in (attempt_folder(project, "CameraSnap_0") / "artifacts/agent-traceback.txt").read_text()


def test_an_agent_that_cannot_be_loaded_is_refused_before_the_run(project):
    project.pytest(*run_flags("--bench-demo", "--bench-agent=absent:Agent")).refused("Cannot load the agent")
    assert not (project.path / "run").exists()


@pytest.mark.opt_in
def test_a_real_vision_model_plays_a_practice_task(project):
    if not (url := os.environ.get("AGENTBENCH_TEST_VLM_URL")):
        pytest.skip("set AGENTBENCH_TEST_VLM_URL and AGENTBENCH_TEST_VLM_MODEL to a vision model's server")
    model = f"--bench-model={os.environ['AGENTBENCH_TEST_VLM_MODEL']}", f"--bench-base-url={url}"
    flags = run_flags("--bench-demo", *model, sample_ids="CameraSnap_0", agent_style="base", max_steps=2, max_tokens=32)
    outcome = project.pytest(*flags, timeout=900)
    (result,) = project.results().values()
    assert project.metrics()["complete"], outcome
    assert result["usage"]["input_tokens"] > 0
    assert result["details"]["steps"][0]["reply"]
