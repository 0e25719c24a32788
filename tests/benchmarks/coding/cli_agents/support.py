import json

from hypothesis import strategies as st

from pytest_agentbench.benchmarks.agent import agents_in
from pytest_agentbench.benchmarks.coding.base import CodingBenchmark


def flags(agent, out="run", **params):
    given = [f"--bench-param={key}={json.dumps(value)}" for key, value in params.items()]
    return [f"--bench-agent={agent}", f"--bench-out={out}", *given]


def trajectory(project, task):
    (path,) = project.path.glob(f"run/details/*/{task}/attempt-1/trajectory.json")
    return json.loads(path.read_bytes())


def everything_stored(project):
    return "".join(path.read_text(errors="replace") for path in (project.path / "run").rglob("*") if path.is_file())


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=5,
)


PROGRAMS = {name: kind for name, kind in agents_in(CodingBenchmark.agent_homes).items() if hasattr(kind, "read_event")}
