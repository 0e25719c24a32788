"""The agent's phase, in real containers and against scripted models."""

import base64
import io
import json

import pytest
from PIL import Image

from pytest_agentbench.benchmarks.coding.android_bench import stages
from pytest_agentbench.benchmarks.coding.android_bench.stages import as_image, fetch_picture
from pytest_agentbench.benchmarks.coding.changes import parse_patch
from pytest_agentbench.core.errors import AgentError, InfraError, SetupError
from pytest_agentbench.runtime import download
from tests.benchmarks.coding.android_bench import quick
from tests.benchmarks.coding.android_bench.models import SUBMIT, bash, following
from tests.support.benches import first_attempt
from tests.support.pictures import picture
from tests.support.servers import Answer
from tests.support.wire import check_body

pytestmark = pytest.mark.docker

FIX = f"echo right >{quick.VALUE}"


@pytest.fixture
def solve(docker, tmp_path, scripted):
    """`solve(*steps)` gives the changed paths. `solve.model` is the server, and `solve.attempt` the attempt."""

    def run(*steps, settings=None, task=None, **options):
        quick.write_task(tmp_path / "tasks", **task or {})
        quick.lay(
            tmp_path, {"agentbench.yaml": "model: {prices: {input: 1000, output: 0}, patience: 0}"}
        )  # a dollar a call
        run.model = scripted(following(*steps))
        options = {"agent": None, "model": "scripted", "base_url": f"{run.model.url}/v1", "data": tmp_path} | options
        given = quick.params(docker.image, max_retries=1, **settings or {})
        with quick.benchmark(tmp_path, *given, **options) as bench, first_attempt(bench, tmp_path) as run.attempt:
            trial = bench.new_trial(bench.tasks[0], run.attempt)
            return [change.path for change in parse_patch(trial.solve(bench.agent, trial.container))]

    yield run
    assert docker.containers() == []


def observations(attempt):
    return [
        result["content"]
        for step in attempt.trajectory.steps
        for result in step.get("observation", {}).get("results", ())
    ]


@pytest.mark.parametrize("protocol", ["openai-chat", "openai-responses", "anthropic"])
def test_the_shell_agent_works_on_each_protocol_and_sees_the_tasks_pictures(solve, scripted, protocol):
    site = scripted(lambda request: Answer(picture()) if request.path == "/shot" else Answer(status=404))
    task = {"image_urls": [f"{site.url}/shot", f"{site.url}/gone"], "description": "Use {{ x }} and ${HOME}."}
    assert solve(bash(f"{FIX}; echo $((6 * 7)); exit 3"), SUBMIT, task=task, protocol=protocol) == [quick.VALUE]
    first, second = solve.model.requests
    assert base64.b64encode(picture()) in first.body
    assert b"Use {{ x }} and ${HOME}." in first.body
    assert b"Exit code 3.\\n42" in second.body
    check_body(protocol, second.json)
    assert (solve.attempt.details["ending"], solve.attempt.flags) == ("submitted", {"image_missing"})
    assert solve.attempt.usage.cost_usd == 2


def test_fenced_blocks_and_what_the_model_is_told_when_things_go_wrong(solve):
    commands = ["seq 99999", "echo early; sleep 3000", f"{FIX}; kill -9 -1; sleep 30", "submit"]
    steps = ["I think it is done.", *(f"Next.\n```bash\n{command}\n```" for command in commands)]
    assert solve(*steps, settings={"tool_interface": "fenced", "command_timeout": 3}) == [quick.VALUE]
    no_block, long, slow, fatal = observations(solve.attempt)
    assert "0 bash blocks" in no_block
    assert long.startswith("Exit code 0.\n1\n2\n") and long.endswith("99999\n") and len(long) < 10_100
    assert slow == "Killed after 3 s.\nearly\n"
    assert "started again" in fatal
    assert "tools" not in solve.model.requests[0].json


@pytest.mark.parametrize(
    ("step", "settings", "status", "calls"),
    [
        (SUBMIT, {}, "AGENT_NO_PATCH", 1),
        (bash("true"), {"step_limit": 2}, "INFRA_FAILURE_AGENT_LIMITS_EXCEEDED", 2),
        (bash("true"), {"cost_limit": 2.5}, "INFRA_FAILURE_AGENT_LIMITS_EXCEEDED", 3),
        (bash("sleep 3000"), {"time_limit": 1}, "INFRA_FAILURE_AGENT_EXECUTION_TIMEOUT", 1),
        (("bash", {"cmd": 1}), {"cost_limit": None}, "INFRA_FAILURE_AGENT_FORMAT_ERROR", 10),
    ],
    ids=["nothing", "steps", "cost", "time", "format"],
)
def test_an_ending_without_a_patch_is_the_agents_failure(solve, step, settings, status, calls):
    with pytest.raises(AgentError) as raised:
        solve(step, settings=settings)
    assert raised.value.status == status
    assert len(solve.model.requests) == calls or ("time_limit" in settings and not solve.model.requests)


def test_work_done_before_a_limit_is_kept(solve):
    assert solve(bash(FIX), settings={"step_limit": 1}) == [quick.VALUE]
    assert (solve.attempt.details["ending"], solve.attempt.flags) == ("step_limit", {"out_of_budget"})


@pytest.mark.parametrize(
    ("words", "status"), [("context_length_exceeded", "INFRA_FAILURE_AGENT_CONTEXT_EXCEEDED"), ("no", None)]
)
def test_a_refused_conversation_without_a_patch_is_the_agents_failure(solve, words, status):
    with pytest.raises(AgentError) as raised:
        refusal = Answer({"error": {"message": words}}, 400)
        solve(bash("true"), *[refusal] if status else [refusal, SUBMIT, refusal], SUBMIT)  # a control comes between
    assert (raised.value.status, words in solve.attempt.details["cut_short"]["message"]) == (status, True)


@pytest.mark.parametrize(
    ("code", "status"),
    [
        (400, "UNSUPPORTED_PARAMS"),
        (401, "AUTH_ERROR"),
        (403, "PERMISSION_DENIED"),
        (404, "NOT_FOUND"),
        (500, "API_ERROR"),
    ],
)
def test_a_failure_of_the_model_service_is_no_verdict(solve, tmp_path, code, status):
    with pytest.raises(InfraError) as raised:
        solve(bash(FIX), Answer({"error": {"message": "No such model."}}, code))
    assert raised.value.status == f"INFRA_FAILURE_AGENT_{status}"
    assert "+right" in next(tmp_path.glob("run/details/*/*/*/artifacts/unfinished.diff")).read_text()


def test_an_agent_of_the_users_that_raises_keeps_its_work(solve, tmp_path):
    code = "def solve(workspace):\n    assert not workspace.run('echo x > made.txt').ok, 'oops'\n"
    quick.lay(tmp_path, {"raising_agent.py": code})
    assert solve(SUBMIT, agent="raising_agent.py:solve") == ["made.txt"]
    assert solve.attempt.details["cut_short"]["status"] == "AGENT_CRASHED"
    assert "AssertionError: oops" in solve.attempt.details["cut_short"]["message"]


def test_an_agent_whose_code_never_ran_is_not_scored(solve, tmp_path):
    quick.lay(tmp_path, {"yielding_coder.py": "def solve(workspace): yield"})
    with pytest.raises(SetupError, match="is a generator"):
        solve(SUBMIT, agent="yielding_coder.py:solve")


def test_the_agent_finds_no_future_no_hidden_file_and_no_key(solve, tmp_path, monkeypatch):
    monkeypatch.setenv("MODEL_API_KEY", "sk-never-in-a-container")
    repo = tmp_path / "repo"

    def commit(files, tag):
        quick.lay(repo, files)
        (repo / "gradlew").chmod(0o755)
        quick.git(repo, "add", "-A")
        quick.git(repo, "commit", "-m", tag)
        quick.git(repo, "tag", "-a", "-m", tag, tag)
        return quick.git(repo, "rev-parse", "HEAD").decode().strip()

    quick.git(tmp_path, "init", "repo")
    first = commit(quick.FILES, "v1")
    side = commit({"side.txt": "TELLTALE"}, "older-but-elsewhere")
    quick.git(repo, "checkout", "-b", "trunk", first)
    base = commit({"README": "base"}, "v2")
    future = commit(quick.FIX | {"notes.txt": "TELLTALE"}, "v3")
    link = "https://example.com/team/app/pull/7"
    task = {"repository": {"url": str(repo)}, "before_commit": {"sha": base}, "after_commit": {"sha": future}}
    task |= {"name": "team__app-pr_7", "pull_request": {"url": link}, "description": f"See {link}/files, not {link}0."}
    looks = [
        "git log --all --reflog --format=%s; git tag; git remote; git status --short",
        "git cat-file --batch-all-objects --batch | grep -ac TELLTALE",
        f"grep -rlE '{future}|{side}|pr_7' .git /etc/hostname /proc/1/environ; env | grep -E 'sk-never|pr_7'",
        "find / -xdev -name fixed.sh -o -name '*.patch' -o -name task.yaml -o -name 'mirror.git' -o -name docker.sock",
    ]
    with pytest.raises(AgentError):
        solve(*map(bash, looks), SUBMIT, task=task)
    assert [text.partition("\n")[2] for text in observations(solve.attempt)] == ["v2\nv1\nv1\nv2\n", "0\n", "", ""]
    sent = json.dumps(solve.model.requests[0].json)
    assert f"See [removed], not {link}0." in sent
    assert "pr_7" not in sent
    assert "demo.Unit" not in sent


def test_a_picture_that_fails_for_good_is_left_out_and_an_outage_is_no_verdict(scripted, tmp_path, monkeypatch):
    monkeypatch.setattr(stages, "MAX_PICTURE_BYTES", 10)
    monkeypatch.setattr(download, "TRIES", 1)
    monkeypatch.setattr(download, "PATIENCE_SECONDS", 0)
    site = scripted(lambda request: Answer(picture(), int(request.path[1:])))
    for url in (*(f"{site.url}/{status}" for status in (200, 403, 404, 410)), "shots/a.png"):
        assert fetch_picture(url, tmp_path, print) is None
    for status in (408, 429, 503):
        with pytest.raises(InfraError, match=f"HTTP {status}"):
            fetch_picture(f"{site.url}/{status}", tmp_path, print)


def test_a_picture_is_made_fit_for_any_provider():
    assert as_image(picture("JPEG")).media_type == "image/jpeg"
    assert as_image(picture("GIF")).media_type == "image/jpeg"
    assert Image.open(io.BytesIO(as_image(picture(size=(9000, 90))).data)).size == (2000, 20)
    assert as_image(b"<html>Sign in</html>") is None
    assert as_image(picture()[:45]) is None
