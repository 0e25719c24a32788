import itertools
import random
from collections import Counter

import pytest

from tests.faults import worlds
from tests.faults.service import LASTING, PASSING, Case, Service

STOPS_THE_RUN = {"key refused", "no credit", "phone refuses actions"}  # the last leaves no device
LOSES_THE_EPISODE = {"phone restarts"}  # which a control confirms
PARTS = 6  # of a coding benchmark's cases, so that workers can share them
SAMPLE = {(worlds.AndroidBench, 0), (worlds.Harbor, 3)}  # the two formats share a pipeline, and get each fault once


def parts():
    yield from [(worlds.Grounding, None), (worlds.AndroidWorld, None)]
    for pair in itertools.product([worlds.AndroidBench, worlds.Harbor], range(PARTS)):
        marks = [pytest.mark.docker] if pair in SAMPLE else [pytest.mark.docker, pytest.mark.slow]
        yield pytest.param(*pair, marks=marks)


def is_the_agents(case):
    """Whether the fault ends the agent's turn, and its work so far is scored."""
    return case.fault == "filtered" or (case.fault == "refused" and case.step > 0)


def true_score(case, world):
    return case.solves and not (is_the_agents(case) and case.step < max(world.steps - 1, 1))


def is_unscored(case):
    return case.fault in STOPS_THE_RUN or (case.fault in LASTING and not is_the_agents(case))


@pytest.mark.parametrize(("kind", "part"), list(parts()))
def test_no_fault_at_any_step_changes_a_score_or_buys_a_second_chance(kind, part, request, project, scripted):
    world, chance = kind(request), random.Random(kind.__name__)
    faults = [*PASSING, *LASTING, *world.faults]
    cases = [Case(*pair, solves=chance.random() < 0.7) for pair in itertools.product(faults, range(world.steps))]
    if part is not None:  # every other fault, at each step in turn
        cases = [case for case in cases if (faults.index(case.fault) + 2 * case.step) % PARTS == part]
    chance.shuffle(cases)
    cases.sort(key=lambda case: case.fault in STOPS_THE_RUN)  # or each resume would try the unscored ones again
    cases.insert(0, Case("500", 0, solves=True))  # a 404 before anything has worked stops the run
    ids, args = world.lay(len(cases))
    service = Service(world, cases)
    project.write("conftest.py", world.conftest)
    args += [*scripted(service).flags, "--bench-out=run", "--bench-param=max_reruns=2"]
    if kind is worlds.AndroidWorld:
        args += ["--bench-param=action_pause=0", "--bench-param=health_check_interval_seconds=0.01"]

    def run_and_check(*more):
        service.answered.clear()
        service.pending.clear()  # a run that stops at its first request sends no control
        run = project.pytest(*args, *more, timeout=900)
        results, steps = project.results(), Counter()
        for (index, _), times in service.answered.items():
            steps[index] = max(steps[index], times)
        assert [cases[i] for i, times in steps.items() if times > 1 + (cases[i].fault in LOSES_THE_EPISODE)] == [], run
        scored = {ids.index(name): result["correct"] for name, result in results.items() if result["blame"] != "infra"}
        assert [cases[i] for i, correct in scored.items() if correct != true_score(cases[i], world)] == [], run
        assert ("INCOMPLETE" in run.text) == (len(scored) < len(cases)) == (not project.metrics()["complete"]), run
        return [case for index, case in enumerate(cases) if index not in scored]

    unscored = run_and_check()
    while waiting := [name for name, case in zip(ids, cases, strict=True) if not case.struck]:
        unscored = run_and_check("--bench-resume", "-k", " or ".join(f"[{name}]" for name in waiting))
        assert sum(not case.struck for case in cases) < len(waiting)
    assert unscored == list(filter(is_unscored, cases))
    service.healed = True
    assert run_and_check("--bench-resume") == []
