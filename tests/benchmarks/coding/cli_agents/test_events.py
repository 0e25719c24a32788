import copy
import json
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_agentbench.benchmarks.coding.agents import Ending
from pytest_agentbench.benchmarks.coding.agents.programs import Transcript, ending_of
from pytest_agentbench.benchmarks.coding.loose_json import parse
from pytest_agentbench.core.errors import InfraError
from pytest_agentbench.core.trajectory import Trajectory
from pytest_agentbench.models.failures import ModelError
from pytest_agentbench.runtime.containers import EngineCut, Output
from tests.benchmarks.coding.cli_agents.support import JSON, PROGRAMS

each_program = pytest.mark.parametrize("name", PROGRAMS)
FAILED, TIMED_OUT = Output(1, "an error"), Output(137, "", timed_out=True)


def recorded(name, case):
    return [
        json.loads(line) for line in (Path(__file__).parent / f"recorded/{name}-{case}.jsonl").read_text().splitlines()
    ]


def read(name, events):
    trajectory = Trajectory({}, print)
    transcript = Transcript(trajectory)
    for event in events:
        PROGRAMS[name].read_event(event, transcript)
    return transcript, trajectory.steps


def ending(name, events, output=FAILED, pending=None, was_dropped=False):
    line = SimpleNamespace(gateway=SimpleNamespace(stop=None, pending=pending), was_dropped=was_dropped)
    return ending_of(output, read(name, events)[0], line)


@each_program
def test_each_reply_is_a_step_with_its_call_and_result(name):
    transcript, steps = read(name, recorded(name, "solved"))
    assert [step["message"] for step in steps] == ["Working.", "Working.", "Done."]
    for step, command, printed in zip(steps, ["touch done", "cat absent"], ["made", "No such file"], strict=False):
        (call,), (result,) = step["tool_calls"], step["observation"]["results"]
        assert command in call["arguments"]["command"]
        assert (result["source_call_id"], printed in result["content"]) == (call["tool_call_id"], True)
    assert transcript.ending == Ending.SUBMITTED


@each_program
def test_who_is_to_blame_for_each_ending(name):
    solved, outage = recorded(name, "solved"), ModelError("the service is failing")
    assert (ending(name, solved[:-1]), ending(name, solved[:-1], TIMED_OUT)) == (Ending.CRASHED, Ending.TIME)
    assert ending(name, solved, pending=outage) == Ending.SUBMITTED
    for events in (solved[:-1], recorded(name, "overflow"), []):
        with pytest.raises(ModelError):
            ending(name, events, pending=outage)
    assert ending(name, solved[:-1], was_dropped=True) == Ending.CRASHED  # it may have killed the relay itself
    with pytest.raises(EngineCut):
        ending(name, solved[:-1], Output(1, "", cut=True), was_dropped=True)
    with pytest.raises(InfraError, match=r"did not start \(exit status 1\): an error"):
        ending(name, [])


def test_gemini_says_when_the_models_replies_were_unusable():
    assert ending("gemini-cli", [{"type": "result", "status": "error"}]) == Ending.FORMAT


def test_a_result_finds_its_call_past_a_subagents_steps():
    def call(name):
        return {"type": "assistant", "message": {"id": name, "content": [{"type": "tool_use", "id": name}]}}

    def result(name):
        return {"type": "user", "message": {"content": [{"tool_use_id": name, "content": [{"text": name}]}]}}

    _, steps = read("claude-code", [call("outer"), call("inner"), result("inner"), result("outer"), result("stray")])
    assert [step["observation"]["results"] for step in steps] == [
        [{"source_call_id": name, "content": name}] for name in ("outer", "inner")
    ]


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


@each_program
@given(st.sampled_from(["solved", "overflow"]), st.lists(st.tuples(st.integers(0), JSON), max_size=8))
def test_events_of_any_shape_make_a_valid_trajectory(name, case, changes):
    events = recorded(name, case)
    spots = [spot for event in events for spot in places(event)]
    for at, value in changes:
        holder, key = spots[at % len(spots)]
        holder[key] = copy.deepcopy(value)
    events = [parse(json.dumps(event)) for event in events]
    _, steps = read(name, events)
    json.dumps(steps, allow_nan=False)
    for step in steps:
        calls = [call["tool_call_id"] for call in step.get("tool_calls", [])]
        assert all(result["source_call_id"] in calls for result in step.get("observation", {}).get("results", []))
        assert isinstance(step["message"], str)


@given(st.text() | st.binary() | st.sampled_from(["[" * 100_000, "9" * 5000, "[1]"]))
def test_any_line_can_be_read(line):
    assert isinstance(parse(line), dict)
