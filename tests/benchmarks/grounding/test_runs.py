import json
import os
from xml.etree import ElementTree

import pytest

from pytest_agentbench.core.trajectory import calls_in
from tests.support.project import ROOT
from tests.support.servers import chat

KEY = "sk-test-0123456789abcdef"
DEMO = ("--bench=osworld-g", "--bench-demo", "--bench-out=run")


def command(folder, server, profile="qwen3vl"):
    return (
        "--bench=osworld-g",
        f"--bench-data={folder}",
        *server.flags,
        f"--bench-param=agent_profile={profile}",
        "--bench-out=run",
    )


@pytest.mark.parametrize("parallel", ["--bench-concurrency=32", pytest.param("-n2", marks=pytest.mark.slow)])
def test_rig_score(project, rig, rig_data, parallel):
    folder, expected = rig_data
    server = rig("model", "--data", folder / "osworld_g")
    run = project.pytest(*command(folder, server), parallel, "--junitxml=own.xml")
    assert run.code == 1, run
    assert "423/564" in run.text
    metrics, stats = project.metrics(), server.stats()
    assert (metrics["passed"], metrics["planned"], metrics["complete"], metrics["pass_at_1"]) == (423, 564, True, 0.75)
    assert (metrics["ci_method"], metrics["bootstrap"]["stratified"]) == ("bootstrap", True)
    sizes = {
        name: {"hits": rates["passed"], "total": rates["planned"]} for name, rates in metrics["categories"].items()
    }
    assert sizes == expected["by_category"]
    assert (stats["requests"], metrics["usage"]["calls"], metrics["usage"]["input_tokens"]) == (564, 564, 564 * 2000)
    assert stats["connections"] <= 32
    assert (metrics["usage"]["cost_usd"], metrics["warnings"]) == (None, [])
    assert len(ElementTree.parse(project.path / "run/junit.xml").findall(".//failure")) == 141
    stored = json.loads((project.path / "run/metrics.json").read_bytes())
    for source in ("run", "own.xml"):
        assert json.loads(project.agentbench("report", "--json", source).text) == stored


def test_revoked_key_is_incomplete_and_a_resume_gives_the_true_score(project, rig, rig_data):
    folder, _ = rig_data
    revoking = rig("model", "--data", folder / "osworld_g", "--api-key", KEY, "--revoke-after", 100)
    project.env["MODEL_API_KEY"] = KEY
    run = project.pytest(*command(folder, revoking), "--bench-fail-under=1", "--junitxml=own.xml")
    first = project.metrics()
    assert run.code == 1, run
    assert (first["complete"], first["scored"], first["planned"]) == (False, 100, 564)
    assert first["pass_at_1"] == first["passed"] / 564
    assert revoking.stats()["requests"] <= 100 + 2 * 16  # each call under way, and its control
    assert run.text.count("refused the key") == 1
    assert "INCOMPLETE" in run.text
    assert KEY not in run.text
    assert not [path for path in project.path.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]

    healthy = rig("model", "--data", folder / "osworld_g")
    project.pytest(*command(folder, healthy, "gpt"), "--bench-resume").refused("agent_profile was 'qwen3vl', now 'gpt'")
    assert project.metrics() == first
    assert project.pytest(*command(folder, healthy), "--bench-resume", "--bench-fail-under=75").code == 0
    assert (project.metrics()["passed"], project.metrics()["reruns"]) == (423, first["errors"])
    assert healthy.stats()["requests"] == 464
    assert len(list(project.path.glob("run/details/*/*/attempt-1/retries/1/result.json"))) == first["errors"]


def test_transient_faults_do_not_change_the_score(project, rig, rig_data):
    folder, _ = rig_data
    faults = [f"--fault={kind}=0.06" for kind in ("429", "500", "drop", "hang", "empty", "malformed")]
    server = rig("model", "--data", folder / "osworld_g", "--style=base", "--retry-after=2", *faults)
    project.write("agentbench.yaml", "model: {timeout: 4}\nbenchmarks: {osworld-g: {limit: 40, max_retries: 8}}")
    project.pytest(*command(folder, server, "claude"))
    answers = json.loads((folder / "osworld_g/rig_key.json").read_bytes())["answers"].values()
    assert {task: r["correct"] for task, r in project.results().items()} == {
        a["id"]: a["hit"] for a in list(answers)[:40]
    }
    assert project.metrics()["complete"]
    assert len(server.stats()["outcomes"]) == 7
    assert server.stats()["retries_before_retry_after"] == 0


def test_oracle_and_noop(project):
    assert project.pytest(*DEMO).code == 0
    assert project.metrics("osworld-g-practice")["passed"] == 25
    assert project.metrics()["setup"]["agent"] == "oracle"
    run = project.pytest(*DEMO[:-1], "--bench-agent=noop", "--bench-out=noop")
    assert (run.code, project.metrics(out="noop")["passed"], project.metrics(out="noop")["complete"]) == (1, 0, True)
    project.agentbench("report", "run", "noop").refused("cannot be merged", "agent")


def test_own_agent(project):
    run = project.pytest(*DEMO, f"--bench-agent={ROOT / 'examples/grounding_agent.py'}:locate", "-m", "refusal")
    assert "4 of 25 tasks" in run.text
    assert project.results()["mail-6"]["details"]["points"] == [[960, 540]]


def test_result_and_both_readings(project, scripted):
    replies = {"Start a new": "click(900, 900); click(50, 72)", "Look for": "I do not know."}
    server = scripted(lambda request: chat(next(v for k, v in replies.items() if k.encode() in request.body)))
    project.pytest(*DEMO, *server.flags, "--bench-param=limit=2", "--bench-model-param=stream=true")
    hit, unread = project.results()["mail-0"], project.results()["mail-1"]
    assert (hit["status"], hit["blame"], hit["score"]) == ("PASSED", None, 1)
    assert (hit["details"]["points"], hit["details"]["ignored_params"]) == ([[900, 900], [50, 72]], ["stream"])
    assert (unread["status"], unread["blame"], unread["score"]) == ("RUN_ERROR", "agent", 0)
    metrics = project.metrics()
    assert (metrics["pass_at_1"], metrics["readings"]["first_candidate"]["value"], metrics["complete"]) == (
        0.5,
        0,
        True,
    )
    trajectory = (project.path / "run/details/osworld-g-practice/mail-0/attempt-1/trajectory.json").read_text()
    assert os.path.isfile(json.loads(trajectory)["steps"][0]["message"][1]["source"]["path"])  # noqa: PTH113
    assert len(trajectory) < 2000


def test_wrong_profile_is_named_and_rescored_without_a_call(project, rig, rig_data):
    folder, _ = rig_data
    server = rig("model", "--data", folder / "osworld_g", "--style=qwen3vl-text")
    run = project.pytest(*command(folder, server, "base"), "--bench-param=limit=40")
    assert "With the replies read as thousandths of the image" in run.text
    answers = list(json.loads((folder / "osworld_g/rig_key.json").read_bytes())["answers"].values())[:40]
    rescored = project.agentbench("rescore", "run", "--profile=qwen3vl", "--out=again")
    assert rescored.code == 0, rescored
    before, after = project.metrics(), project.metrics(out="again")
    assert before["passed"] < after["passed"] == sum(answer["hit"] for answer in answers)
    assert (after["usage"], after["warnings"], server.stats()["requests"]) == (before["usage"], [], 40)
    assert "asked_with_profile base" in rescored.text
    assert not any("abandoned_usage" in result for result in project.results("again").values())
    paths = (min((project.path / out).glob("details/*/*/*/trajectory.json")) for out in ("run", "again"))
    asked, kept = (list(calls_in(json.loads(path.read_bytes()))) for path in paths)
    assert (len(kept), kept) == (1, asked)
    project.agentbench("report", "run", "--jenkins=again/junit.xml").refused("holds another run")
    project.agentbench("rescore", "run", "--profile=qwen").refused("Did you mean 'qwen3vl'")
    project.agentbench("rescore", "run", "--profile=gpt", "--out=again").refused("already holds a run")


def test_clicks_outside_the_image_are_reported(project, scripted):
    run = project.pytest(*DEMO, *scripted(lambda _: chat("click(5000, 5000)")).flags)
    assert "25 of 25 scored attempts: a click is outside the image" in run.text


@pytest.mark.opt_in
def test_real_vision_model(project, real_data):
    if not (url := os.environ.get("AGENTBENCH_TEST_VLM_URL")):
        pytest.skip("opt-in: set AGENTBENCH_TEST_VLM_URL and AGENTBENCH_TEST_VLM_MODEL to a served vision model")
    model = f"--bench-model={os.environ['AGENTBENCH_TEST_VLM_MODEL']}", f"--bench-base-url={url}"
    limits = "--bench-model-param=max_tokens=40", "--bench-model-param=temperature=0", "--bench-concurrency=1"
    project.pytest(
        "--bench=osworld-g",
        f"--bench-data={real_data}",
        "--bench-out=run",
        "-k=DF6iNtXc3T",
        *model,
        *limits,
        timeout=900,
    )
    assert (project.metrics()["planned"], project.metrics()["complete"]) == (4, True)
    assert all(result["details"]["reply"]["text"] for result in project.results().values())


@pytest.mark.parametrize("parallel", ["--bench-concurrency=16", "-n2"])
def test_a_gate_that_is_far_from_the_rigs_score_settles_on_few_calls(project, rig, rig_data, parallel):
    folder, _ = rig_data
    server = rig("model", "--data", folder / "osworld_g")
    run = project.pytest(*command(folder, server), parallel, "--bench-fail-under=25", "--bench-stop-early")
    assert (run.code, "SETTLED" in run.text) == (0, True), run
    assert project.metrics()["scored"] == server.stats()["requests"] < 150
