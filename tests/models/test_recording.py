"""What a trajectory keeps of the model's calls."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.core.secrets import remember
from pytest_agentbench.core.trajectory import ModelCalls, Trajectory, calls_in, is_cut
from pytest_agentbench.models.messages import Image, Tool, User
from pytest_agentbench.report.export import as_sent
from tests.support.pictures import picture
from tests.support.servers import chat, error, in_turn

RULES = "".join(f"Rule {number} is to be followed.\n" for number in range(100))


def user(*texts):
    return {"role": "user", "content": [{"type": "text", "text": text} for text in texts]}


def said(step):
    return {"role": "assistant", "content": f"Reply {step:03}. " * 9}


def history(step, joiner):
    return joiner.join(f"at step {number:03} nothing of any note came of the action" for number in range(step))


HISTORIES = {
    "a conversation": lambda n: [user(RULES), *(one for k in range(n) for one in (said(k), user("Done.")))],
    "turns that lose their pictures": lambda n: [
        one for k in range(n + 1) for one in (said(k), user(f"Step {k:03}", *["picture"] * (k > n - 3)))
    ],
    "lines in one prompt": lambda n: [user(f"{RULES}Step {n:03}.\n" + history(n, "\n"))],
    "one long line": lambda n: [user(f"{RULES}Step {n:03}. So far: " + history(n, "; "))],
    "two agents in turn": lambda n: [user(str(n % 2), RULES), *(said(k) for k in range(n % 2, n, 2)), user("Go.")],
}


def stored(ledger, attempt):
    return json.loads((ledger.folder.attempt_path(attempt.key) / "trajectory.json").read_bytes())


@pytest.mark.parametrize("request_at", HISTORIES.values(), ids=HISTORIES)
def test_each_step_costs_the_same_however_the_history_is_sent(request_at):
    written = []
    trajectory = Trajectory({}, lambda steps, offset, data, *_: written.append(len(data)))
    calls = [[*request_at(step), said(step)] for step in range(120)]
    for messages in calls:
        trajectory.calls.add(messages)
        trajectory.agent_step("")
        trajectory.save()
    assert sum(written[100:]) / sum(written[10:30]) == pytest.approx(1, abs=0.1)
    assert [call["messages"] for call in calls_in(json.loads(json.dumps({"steps": trajectory.steps})))] == calls


TEXTS = st.lists(st.sampled_from([RULES[:700], RULES[500:], "a. ", "\n", "é" * 120]), max_size=5).map("".join)


@given(st.lists(st.lists(st.lists(TEXTS, max_size=2), min_size=1, max_size=4), max_size=5))
def test_any_calls_come_back_as_they_were(texts):
    calls, packed = [[user(*parts) for parts in call] for call in texts], ModelCalls()
    for messages in calls:
        packed.add(messages)
    assert [call["messages"] for call in calls_in({"extra": {"model_calls": packed.take()}})] == calls


def test_keys_are_masked_and_a_huge_text_is_cut(connect, run, monkeypatch):
    monkeypatch.setattr("pytest_agentbench.core.trajectory.MAX_CHARACTERS", 5000)
    (attempt, ledger), key = run, "sk-recorded.0123456789"
    remember(key)
    model = connect(lambda _: chat(key))
    texts = [f"{key}\n{RULES}{ending}" for ending in ("one", "two", "x" * 9000)]
    for text in texts:
        model.complete(attempt, [User(text)])
    attempt.finish(None)
    trajectory = stored(ledger, attempt)
    assert key not in json.dumps(trajectory)
    *whole, cut = (call["messages"] for call in calls_in(trajectory))
    assert [messages[0]["content"] for messages in whole] == [text.replace(key, "[secret]") for text in texts[:2]]
    assert (len(cut[0]["content"]), is_cut(cut), is_cut(whole[0])) == (5000, True, False)


def test_a_call_that_is_paid_once_keeps_its_record_and_its_picture(connect, run):
    (first, ledger), model = run, connect(lambda _: chat("Red."))
    question = [User("Colour?", Image(picture()))]
    first.once("answer", lambda: model.complete(first, question).text)
    again = Attempt(first.key, ledger.run, {"name": "model"})
    again.once("answer", pytest.fail)
    model.complete(again, question, system="Be sure.")
    again.finish(None)
    calls = [call["messages"] for call in calls_in(stored(ledger, again))]
    assert [[one["role"] for one in messages[:-2]] for messages in calls] == [[], ["system"]]
    for messages in calls:
        assert (ledger.folder.attempt_path(first.key) / messages[-2]["content"][1]["path"]).read_bytes() == picture()


def test_the_record_is_of_the_request_that_was_answered(connect, attempt):
    call = '<tool_call>{"name": "look", "arguments": {}}</tool_call>'
    model = connect(in_turn(error(400, "tools are not supported"), chat(call)))
    model.complete(attempt, [User("Go.")], tools=[Tool("look", "Looks.", {})])
    (conversation,) = as_sent({"extra": {"model_calls": attempt.trajectory.calls.take()}})
    assert conversation.entries == [*model.requests[-1].json["messages"], {"role": "assistant", "content": call}]
