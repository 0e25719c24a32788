"""A task's first answer decides its verdict, or else the report counts the task as retried, whatever goes wrong."""

import itertools
import random
import signal
from collections import defaultdict

import pytest

from tests.faults.service import TOKEN
from tests.faults.worlds import AndroidBench, AndroidWorld, Grounding, Harbor
from tests.support.servers import chat, error, is_probe

# What may become of an answer. After the last two, the harness cannot know what the answer was worth.
FATES = ("right", "wrong", "crash", "timeout", "unparsed", "server error", "kill")
SECOND_CHANCES = FATES[-2:]
AGENT = """
import os, pathlib, signal, time
import pytest

@pytest.fixture
def agent(agent):
    def solve(work):
        answer = agent.solve(work)
        for order in pathlib.Path().glob("order-*"):
            order.unlink()
            if order.name == "order-crash":
                raise ValueError("I cannot find it")
            work.attempt.clock.refund(-1000)  # pytest's timer has run out
            os.kill(os.getpid(), signal.SIGALRM)
            time.sleep(60)
        return answer
    return solve
"""


class StochasticModel:
    """Draws a fate each time that it is asked for a task's deciding step. Each fate is some task's first."""

    def __init__(self, world, project, seed):
        self._world, self._project, chance = world, project, random.Random(f"{type(world).__name__} {seed}")
        self.firsts = chance.sample(FATES, len(FATES))
        self._later = iter(lambda: chance.choice(FATES), None)
        # The first server error's retry pays off. With every other seed, a kill comes in the middle of that retry.
        self._script = ["kill", "right"] if seed % 2 else ["right"]
        self.drawn = defaultdict(list)  # by task
        self.running = None

    def __call__(self, request):
        if is_probe(request):
            return chat("ok")
        index, step = int(TOKEN.search(request.body)[1]), self._world.step_of(request)
        drawn = self.drawn[index]
        if step != self._world.steps // 2 or "unparsed" in drawn:  # which the agent is told of, and goes on from
            return self._world.reply(index, step, False)
        if not drawn:
            drawn.append(self.firsts[index])
        else:
            drawn.append(self._script.pop(0) if drawn[0] == "server error" and self._script else next(self._later))
        if drawn[-1] in ("crash", "timeout"):
            self._project.write(f"order-{drawn[-1]}", "")
        elif drawn[-1] == "kill":
            return self.running.send(signal.SIGKILL)
        elif drawn[-1] == "server error":
            return error(500, "upstream hiccup")
        elif drawn[-1] == "unparsed":
            return error(500, "error parsing tool call: raw='{\"x\": ', err=unexpected end of JSON input")
        return self._world.reply(index, step, drawn[-1] == "right")


@pytest.mark.parametrize(
    ("kind", "seed"),
    [
        *itertools.product([Grounding, AndroidWorld], range(5)),
        *(
            pytest.param(kind, seed, marks=[pytest.mark.docker, pytest.mark.slow] if seed else pytest.mark.docker)
            for kind, seed in itertools.product([AndroidBench, Harbor], range(5))
        ),
    ],
)
def test_the_first_answer_decides_or_the_report_counts_a_retry(kind, seed, request, project, scripted):
    world = kind(request)
    model = StochasticModel(world, project, seed)
    ids, args = world.lay(len(FATES))
    args = [*args, *scripted(model).flags, "--bench-out=run", "--timeout=1000"]
    if kind is AndroidWorld:
        args += ["--bench-param=action_pause=0"]
    project.write("conftest.py", world.conftest + AGENT)
    for resumes in range(10):
        model.running = project.start(*args, *["--bench-resume"][:resumes])
        if (run := model.running.wait(900)).code >= 0 and project.metrics()["complete"]:
            break

    results, metrics, retried_passes = project.results(), project.metrics(), 0
    for index, task in enumerate(ids):
        *earlier, last = drawn = model.drawn[index]
        assert set(earlier) <= set(SECOND_CHANCES), (task, drawn)
        assert results[task]["correct"] == (last == "right"), (task, drawn, run)
        assert any(retry["kind"] != "wait" for retry in results[task].get("retries", ())) == bool(earlier), task
        retried_passes += bool(earlier) and last == "right"
    assert metrics["retries"]["passes"] == retried_passes > 0
    assert metrics["retries"]["without_retried"]["pass_at_1"] == pytest.approx(1 / len(FATES))
    for text in (run.text, project.agentbench("report", "run/junit.xml").text):
        assert "needed another try. Without" in text
        assert f"1/{len(FATES)}." in text
