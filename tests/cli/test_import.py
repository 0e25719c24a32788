"""`agentbench import`, on folders written here in the layout of upstream's harness."""

import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_agentbench.benchmarks.coding.android_bench.scoring import Status
from pytest_agentbench.benchmarks.coding.android_bench.upstream import UpstreamRun
from pytest_agentbench.benchmarks.coding.changes import MAX_PATCH_BYTES
from tests.benchmarks.coding.android_bench.quick import write_task

AGENTS = {
    *("AGENT_NO_PATCH", "AGENT_FAILED_TO_APPLY_PATCH", "AGENT_FAILED_BUILD", "AGENT_FAILED_TEST"),
    *("AGENT_MISSING_REQUIRED_TEST_RESULTS", "AGENT_FAILED_VALIDATION"),
    *("INFRA_FAILURE_AGENT_LIMITS_EXCEEDED", "INFRA_FAILURE_AGENT_CONTEXT_EXCEEDED"),
    *("INFRA_FAILURE_AGENT_FORMAT_ERROR", "INFRA_FAILURE_AGENT_EXECUTION_TIMEOUT"),
}


def entry(status, **fields):
    return {"status": status, "score": float(status.startswith("PASSED")), "cost": "$0.0", "steps": "0", **fields}


def write_run(project, folder, scores, model="gemini/flash", name="0_to_99_scores.json"):
    project.write(f"{folder}/config.properties", f"\ufeffmodel_name = {model}\r\nrun_name={folder}\r\n")
    project.write(f"{folder}/{name}", json.dumps(scores))


def imported(project, *words):
    done = project.agentbench("import", "out", "--out=run", *words)
    assert done.code == 0, done
    return json.loads(project.agentbench("report", "--json", "run").text)["suites"]["android-bench"]


def test_every_status_is_read_with_its_blame(project):
    names = [*map(str, Status), "EVAL_ERROR"]
    assert len(set(names)) == 23 + 1
    write_run(project, "out", {name.lower(): entry(name) for name in names})
    metrics = imported(project)
    assert metrics["statuses"] == dict.fromkeys(names, 1)
    assert (metrics["passed"], metrics["scored"], metrics["errors"], metrics["complete"]) == (2, 12, 12, False)
    results = project.results()
    assert {result["status"] for result in results.values() if result["blame"] == "agent"} == AGENTS
    assert [name for name, result in results.items() if result["readings"]] == ["passed"]


def test_folders_become_repeats_and_unknown_costs_stay_unknown(project):
    write_task(project.path / "data/android_bench/tasks", "a", task_type="bugfix")
    tokens = {"prompt_tokens": 900, "completion_tokens": 100}
    write_run(project, "out/1/gemini/flash", {"a": entry("PASSED", cost="$1.25", steps="7", used_tokens=tokens)})
    write_run(project, "out/1/gemini/flash", {"b": entry("AGENT_NO_PATCH")}, name="100_to_199_scores.json")
    write_run(project, "out/2", {"a": entry("AGENT_FAILED_TEST"), "b": entry("PASSED_FLAKY", cost=2, used_tokens=5)})
    messages = [{"role": "user", "content": "Fix it."}, {"role": "assistant", "content": "ls", "usage": tokens}]
    info = {"exit_status": "LimitsExceeded", "model_stats": {"instance_cost": 10.5, "api_calls": 250}}
    project.write("out/1/gemini/flash/trajectories/b.json", json.dumps({"info": info, "messages": messages}))
    metrics = imported(project, "--data=data")
    assert (metrics["planned"], metrics["pass_at_1"], metrics["complete"]) == (4, 0.5, True)
    assert metrics["categories"]["bugfix"]["planned"] == 2
    results = project.results()
    costs = {name: result["usage"]["cost_usd"] for name, result in results.items()}
    assert costs == {"a": 1.25, "b": 10.5, "a-run2": None, "b-run2": 2}
    assert results["a-run2"]["usage"]["unpriced_calls"] == 1
    assert (results["b"]["status"], results["b"]["usage"]["input_tokens"]) == (
        "INFRA_FAILURE_AGENT_LIMITS_EXCEEDED",
        900,
    )
    trajectory = json.loads((project.path / "run/details/android-bench/b/attempt-1/trajectory.json").read_text())
    assert [step["message"] for step in trajectory["steps"]] == ["Fix it.", "ls"]


def test_the_placeholder_beside_a_patch_was_never_verified(project):
    write_run(project, "out", {"a": entry("AGENT_NO_PATCH"), "b": entry("AGENT_NO_PATCH")}, name="scores.json")
    write_run(project, "out", {"a": entry("PASSED")})  # upstream's reader prefers scores.json
    project.write("out/patches/a.patch", "diff --git a/x b/x\n")
    metrics = imported(project)
    assert (metrics["not_run"], metrics["scored"], metrics["passed"], metrics["complete"]) == (1, 1, 0, False)


def test_a_huge_patch_does_not_cost_the_verdicts_and_upstreams_date_is_kept(project):
    write_run(project, "out", {"a": entry("AGENT_FAILED_BUILD"), "b": entry("PASSED")})
    project.write("out/config.properties", "run_timestamp=2026-01-02-03-04-05")
    os.truncate(project.write("out/patches/a.patch", ""), MAX_PATCH_BYTES + 1)
    metrics = imported(project)
    assert metrics["statuses"] == {"AGENT_FAILED_BUILD": 1, "PASSED": 1}
    assert "ran on 2026-01-02." in (project.path / "run/summary.md").read_text().replace("\\", "")


def test_two_models_are_not_mixed(project):
    write_run(project, "out/1", {"a": entry("PASSED")}, model="one")
    write_run(project, "out/2", {"a": entry("AGENT_FAILED_BUILD")}, model="two")
    project.agentbench("import", "out").refused("one, two", "--only-model")
    assert imported(project, "--only-model=two")["statuses"] == {"AGENT_FAILED_BUILD": 1}
    for path in project.path.glob("out/*/config.properties"):
        path.unlink()
    project.agentbench("import", "out").refused("No config.properties")


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        (None, "has no scores.json"),
        ('{"a": ', "not valid JSON"),
        ('{"a": {"score": 1}}', "has no status"),
        ('{"a": {"status": "PASSED", "score": 0}}', "but the score 0"),
    ],
)
def test_a_bad_folder_gets_one_message_and_no_run(project, text, phrase):
    project.write("out/scores.json" if text else "out/notes.txt", text or "")
    project.agentbench("import", "out", "--out=run").refused(phrase)
    assert not (project.path / "run").exists()


ANYTHING = st.recursive(
    st.none() | st.floats() | st.integers() | st.text(),
    lambda inner: st.dictionaries(st.sampled_from(["prompt_tokens", "total_latency_seconds"]), inner) | st.lists(inner),
    max_leaves=4,
)


@given(st.dictionaries(st.sampled_from(["cost", "steps", "used_tokens", "latency_details", "diagnostics"]), ANYTHING))
def test_any_entry_with_a_status_is_a_row(tmp_path, fields):
    row = UpstreamRun(tmp_path, None, "", {"a": entry("PASSED") | fields}).row("a")
    assert row.blame is None
    assert row.usage.cost_usd is None or row.usage.cost_usd > 0
