"""How any agent's turn ends, which is the same in every benchmark."""

import pytest

from tests.faults import worlds

pytestmark = pytest.mark.parametrize(
    "kind",
    [
        worlds.Grounding,
        worlds.AndroidWorld,
        pytest.param(worlds.AndroidBench, marks=pytest.mark.docker),
        pytest.param(worlds.Harbor, marks=pytest.mark.docker),
    ],
)
AGENT = """
    import sys
    from pytest_agentbench import AgentError, InfraError

    def crash(): 1 / 0
    def leave(): sys.exit(0)
    def give_up(): raise AgentError("too hard")
    def lack_a_service(): raise InfraError("my own service is down", rerun=False)
    ENDINGS = iter([lambda: None, give_up, crash, leave, lack_a_service])

    {define} solve(work):
        print("turn", file=open("turns", "a"))
        next(ENDINGS)()
"""


@pytest.mark.parametrize("define", ["def", "async def"])
def test_only_a_turn_that_the_agent_ends_is_scored_and_none_is_taken_twice(kind, define, request, project):
    ids, args = kind(request).lay(5)
    project.write("mine.py", AGENT.format(define=define))
    run = project.pytest(*args, "--bench-agent=mine.py:solve", "--bench-out=run")
    results = project.results()
    assert [results[name]["blame"] for name in ids] == ["agent"] * 4 + ["infra"], run
    assert [results[name]["status"] for name in ids[2:4]] == ["AGENT_CRASHED"] * 2
    assert (project.path / "turns").read_text().split() == ["turn"] * 5
    assert len(list(project.path.glob("run/details/**/agent-traceback.txt"))) == 2
    assert "INCOMPLETE" in run.text
