import sys

import pytest

from pytest_agentbench.core.bundled import SUITES
from tests.support.servers import chat

NODE = "suites/test_osworld_g.py::test_osworld_g"


def listed(run):
    return [line for line in run.text.splitlines() if "::" in line]


def test_inert_unless_used(project):
    project.starts_cold = True
    project.write("agentbench.yaml", "this: [is not read")
    project.write(
        "test_plain.py",
        """
        import sys
        def test_plain():
            ours = {name.partition(".")[2] for name in sys.modules if name.startswith("pytest_agentbench.")}
            assert ours == {"core", "core.bundled", "core.errors", "core.flags", "plugin"} | {
                f"plugin.{name}" for name in ("built_in", "entry", "fixtures", "hookspecs", "internals")
            }
            assert not {"numpy", "httpx", "pydantic", "yaml", "docker", "PIL"} & sys.modules.keys()
    """,
    )
    for workers in ("-n0", "-n1"):
        run = project.pytest(workers, "-p", "no:hypothesispytest")
        assert run.code == 0, run
    assert not (project.path / ".agentbench").exists()


def test_node_ids_and_selection(project):
    collect = "--bench=OSWorld_G", "--bench-demo", "--collect-only", "-q"
    assert listed(project.pytest(*collect, "--bench-runs=2", "-k", "refusal and mail")) == [
        f"{NODE}[mail-6]",
        f"{NODE}[mail-6-run2]",
    ]
    assert listed(project.pytest(*collect, "--strict-markers", "-m", "refusal and text_matching")) == [
        f"{NODE}[{task}]" for task in ("mail-6", "sheet-5")
    ]
    assert not (project.path / ".agentbench").exists()


def test_ide_lists_and_runs_with_the_config_file_alone(project, scripted):
    server = scripted(lambda _: chat("click(50, 72)"))
    project.write(
        "agentbench.yaml", f"demo: true\nmodel: {{name: m, base_url: '{server.url}'}}\nbenchmarks:\n  osworld-g:\n"
    )
    assert len(listed(project.pytest("--collect-only", "-q", "."))) == 25
    assert project.pytest().code == 5
    assert server.requests == []
    for target in (f"{NODE}[mail-0]", f"{SUITES.parent}/{NODE}[mail-0]", f"{project.path}/{NODE}[mail-0]"):
        run = project.pytest(target)
        assert run.code == 0, run
        assert "1 of 25 tasks" in run.text
    assert len(server.requests) == len(list((project.path / ".agentbench/runs").iterdir())) == 3


def test_discovery_downloads_nothing(project, scripted):
    server = scripted(lambda _: None)
    project.write("agentbench.yaml", f"benchmarks: {{osworld-g: {{dataset_url: '{server.url}'}}}}")
    assert listed(project.pytest("--collect-only", "-q")) == [f"{NODE}[unavailable]"]
    assert "agentbench download osworld-g" in project.pytest("suites/test_osworld_g.py", "-rs").text
    assert server.requests == []


def test_without_a_model_a_named_file_skips_and_bench_refuses(project, own):
    args = own("pass", fixtures="model")
    run = project.pytest("test_own.py", "-rs")
    assert (run.code, "4 skipped" in run.text, "no model is set" in run.text) == (0, True, True)
    project.pytest(*args).refused("No model is set")
    project.pytest("--bench=osworld-g").refused("No model is set")
    assert not (project.path / "run").exists()


def test_bench_runs_that_benchmark_alone(project, own):
    project.write("test_other.py", "def test_other(): assert False")
    run = project.pytest(*own("pass"))
    assert (run.code, "4 passed, 1 deselected" in run.text) == (0, True), run


def test_conftest_overrides_the_prediction_and_no_call_is_made(project, scripted):
    project.write(
        "conftest.py",
        """
        import pytest
        from pytest_agentbench.benchmarks.grounding import REFUSAL, Prediction
        @pytest.fixture
        def prediction(task):
            return Prediction(task, [REFUSAL])
    """,
    )
    server = scripted(lambda _: chat(""))
    project.pytest("--bench=osworld-g", "--bench-demo", "--bench-out=run", *server.flags)
    assert (project.metrics()["passed"], server.requests) == (4, [])


@pytest.mark.parametrize(
    ("args", "phrases"),
    [
        (["--bench=osworld"], ["Unknown benchmark 'osworld'", "Did you mean 'osworld-g'"]),
        (
            ["--bench=osworld-g", "--bench-demo", "--bench-param=agent_profil=gpt"],
            ["'agent_profil'", "'agent_profile'"],
        ),
        (["--bench=osworld-g", "--bench-demo", "--bench-runs=0", "-n2"], ["runs", "greater than or equal to 1"]),
        (["--bench=osworld-g", "--bench-demo", "--bench-concurrency=4", "-n2"], ["Give one of the two"]),
        (["--bench=osworld-g", "--bench-demo", "--bench-agent=nowhere:agent"], ["Cannot load the agent"]),
        (["--bench=osworld-g", "--bench-demo", f"--bench-out={sys.executable}/run"], ["Cannot write to"]),
        (["--bench-demo"], ["no benchmark task is selected"]),
    ],
)
def test_usage_error(project, args, phrases):
    project.pytest(*args).refused(*phrases, code=[4])
    assert not (project.path / ".agentbench").exists()


def test_missing_certificate_file_stops_the_run_with_one_line(project, own):
    args = *own("model.ask(attempt, 'hi')", fixtures="model"), "--bench-model=m", "--bench-base-url=https://127.0.0.1:1"
    project.pytest(*args, env={"SSL_CERT_FILE": "gone.pem"}).refused("unset SSL_CERT_FILE", code=[1])
    assert project.metrics()["not_run"] == 3
