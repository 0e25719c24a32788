"""Tasks in Google's community format, on a project whose Gradle is a quick script."""

import json
import tomllib

import pytest

from tests.benchmarks.coding.android_bench import quick
from tests.benchmarks.coding.android_bench.quick import FIXED, OLD, VALUE
from tests.benchmarks.coding.harbor.conftest import harbor  # noqa: F401
from tests.benchmarks.coding.harbor.support import write_files

DOCKERFILE = """FROM {}
COPY project /work
WORKDIR /work
RUN chmod +x gradlew && git init -q && git add -A && git -c user.name=a -c user.email=a@localhost commit -qm base
"""
SPEC = """id = "task"
[before_commit]
java_version = "17"

[commands]
docker_setup = ["false"]
build = ["./gradlew assembleDebug"]
unit_test = ["./gradlew testDebugUnitTest --continue"]
android_test = []
after_agent = ["touch /tmp/after"]

[acceptance_criteria]
fail_to_pass = {}
pass_to_pass = {}
# Which the tool fills in.
test_files = ["tools/adb"]
"""
VALIDATE = """source /tests/verifier/validate_utils.sh
[ -e /app/gradlew ] && [ -e /tmp/after ] && [ -e /tests/spec.toml ]
validate "staged" --fail "It is not staged." --pass "It is staged."
[ ! -e debug.txt ]
validate "tidy" --fail "debug.txt is left."
validate_finalize
"""
FIX = f"echo right >{VALUE}\n"


def write_task(folder, image="some-image", lists=([FIXED], [OLD]), files=()):
    own = {
        "task.toml": '[environment]\nnetwork_mode = "no-network"\n',
        "instruction.md": "Make the value right.\n",
        "environment/Dockerfile": DOCKERFILE.format(image),
        **{f"environment/project/{name}": text.encode() for name, text in quick.FILES.items()},
        "solution/solve.sh": "git apply /solution/solution.patch\n",
        "solution/solution.patch": quick.diff(quick.FIX),
        "tests/test.sh": "python3 /tests/verifier/evaluator.py\n",
        "tests/test.patch": quick.diff(quick.HIDDEN),
        "tests/validate.sh": VALIDATE,
        "tests/spec.toml": SPEC.format(*map(json.dumps, lists)),
    }
    return write_files(folder, own | dict(files))


@pytest.mark.docker
def test_the_verifier_scores_the_patch_and_is_not_fooled(harbor):  # noqa: F811
    rewrite = "[ ! -e app/src/test/fixed.sh ] || echo true >app/src/test/fixed.sh"
    agents = {
        "honest": f"{FIX}echo false >app/src/test/fixed.sh; echo >tools/adb; ls /tests /solution",
        "idle": "mkdir -p /logs/verifier; echo 1 >/logs/verifier/reward.txt; echo 'exit 0' >gradlew",
        "untidy": f"{FIX}touch debug.txt",
        "rewriter": f"echo '{rewrite}' >>build.gradle",
    }
    for name in agents:
        write_task(harbor.project.path / "tasks" / name, harbor.image)
    results = harbor.run(agent=agents)
    assert {name: (result["score"], result["status"]) for name, result in results.items()} == {
        "honest": (1, "PASSED"),
        "idle": (0, "AGENT_FAILED_TEST"),
        "untidy": (0, "AGENT_FAILED_VALIDATION"),
        "rewriter": (0, "AGENT_FAILED_VALIDATION"),
    }, harbor.outcome
    assert results["honest"]["details"]["said"].count("No such file") == 2
    assert results["honest"]["details"]["dropped_paths"] == ["app/src/test/fixed.sh", "tools/adb"]
    assert (results["honest"]["readings"], results["rewriter"]["readings"]) == ({"reward": 1}, {})
    assert "tampered" in results["rewriter"]["flags"]
    assert "fail: tidy debug.txt is left." in results["untidy"]["message"]


@pytest.mark.docker
def test_write_fills_in_the_spec_and_the_task_is_then_valid(harbor):  # noqa: F811
    spec = write_task(harbor.project.path / "tasks/new", harbor.image, ([], [])) / "tests/spec.toml"
    done = harbor.project.agentbench(
        "validate", "harbor", "--write", "--runs=1", "--param=tasks_dir=tasks", "--out=run"
    )
    assert (done.code, "new: ok" in done.text) == (0, True), done
    assert tomllib.loads(spec.read_text()) == tomllib.loads(SPEC.format(json.dumps([FIXED]), json.dumps([OLD])))


def test_the_lint_says_what_cannot_be_scored(project):
    spec = SPEC.format("[]", "[]")
    cases = {
        "sound": ({}, "ok"),
        "unlisted": ({"tests/spec.toml": spec}, "warning: both acceptance lists are empty"),
        "names": ({"tests/spec.toml": SPEC.format('["demo.Unit.fixed"]', "[]")}, "error: no result can match"),
        "typo": ({"tests/spec.toml": spec.replace("fail_to_pass", "fail_to_pas")}, "did you mean fail_to_pass?"),
        "table": ({"tests/spec.toml": spec.replace("_criteria", "_critera")}, "did you mean acceptance_criteria?"),
        "commandless": ({"tests/spec.toml": "[before_commit]\n"}, "has no [commands]"),
        "visual": (
            {"tests/validate.sh": "python3 /tests/verifier/vision/v.py\n"},
            "vision/v.py, which is not published",
        ),
        "own": ({"tests/verifier/evaluator.py": "", "tests/spec.toml": spec}, "ok"),
    }
    for name, (files, _) in cases.items():
        write_task(project.path / "tasks" / name, files=files)
    done = project.agentbench("validate", "harbor", "--lint", "--param=tasks_dir=tasks")
    said = dict(line.split(": ", 1) for line in done.text.splitlines() if ": " in line)
    assert [name for name, (_, phrase) in cases.items() if phrase not in said[name]] == [], done
