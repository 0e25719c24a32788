"""The shape that docs/architecture/overview.md describes. import-linter checks the order of the layers."""

import graphlib
import json
import shutil

import grimp
import pytest

from pytest_agentbench.benchmarks.planning import make_plan
from tests.support.benches import make_bench
from tests.support.project import ROOT
from tests.support.servers import chat

RELEASED = [json.loads(line) for line in (ROOT / "tests/report/formats/1/setups.jsonl").read_text().splitlines()]


def test_no_file_imports_itself_by_any_path():
    graph = grimp.build_graph("pytest_agentbench", cache_dir=None, exclude_type_checking_imports=True)
    graphlib.TopologicalSorter(
        {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    ).prepare()
    assert len(graph.modules) > 100


@pytest.mark.parametrize("stored", RELEASED, ids=lambda one: f"{one['suite']} {one['setup']['agent']}")
def test_a_run_of_the_first_release_has_the_same_setup_and_so_resumes(stored):
    flags = dict(stored["flags"])
    has_another_default = stored["suite"] == "android-bench" and flags.get("agent") not in ("oracle", "noop")
    params = [*flags.pop("param", ()), *["agent_network=bridge"] * has_another_default]  # as the changelog says
    bench = make_bench(stored["suite"], *params, demo=True, **flags)
    plan = make_plan(bench, "test")
    revised = {"profile_revision", "prompt_sha256"} if "agent_style=gemini3" in params else set()  # as it says too
    assert plan.differences(plan.model_copy(update={"setup": stored["setup"]})).keys() == revised


@pytest.fixture
def clone(project):
    """The project's commands use a copy of the package, to which a test can add a file."""
    for name in ("pytest_agentbench", "suites", "fixtures"):
        shutil.copytree(ROOT / name, project.path / "clone" / name)
    project.env["PYTHONPATH"] = str(project.path / "clone")
    return lambda name, text: project.write(f"clone/pytest_agentbench/{name}", text)


def test_a_model_family_is_one_file(project, clone, scripted):
    clone(
        "profiles/families/acme.yaml",
        """
        grounding: {coordinates: thousandths, system: "Point, Acme."}
        phone: {extends: base}
        """,
    )
    server = scripted(lambda _: chat("<action>terminate('success')</action>"))
    params = "--bench-param=agent_profile=ACME", "--bench-param=agent_style=acme", "--bench-param=limit=1"
    run = project.pytest("--bench=osworld-g,androidworld", "--bench-demo", *server.flags, *params)
    assert sorted(b"Point, Acme." in request.body for request in server.requests) == [False, True], run


def test_an_agent_is_one_file(project, clone):
    clone(
        "benchmarks/grounding/agents/corner.py",
        """
        from pytest_agentbench.benchmarks.agent import Agent

        class Corner(Agent):
            name = "corner"

            def solve(self, screen):
                return screen.size
        """,
    )
    run = project.pytest("--bench=osworld-g", "--bench-demo", "--bench-agent=corner", "--bench-out=run", "-k", "mail-0")
    assert project.results()["mail-0"]["details"]["points"] == [[1920, 1080]], run
