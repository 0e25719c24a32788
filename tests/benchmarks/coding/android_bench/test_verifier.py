"""Honest and dishonest patches in real containers, with a quick script in Gradle's place."""

import io
import json
import tarfile

import pytest

from pytest_agentbench.benchmarks.coding.android_bench import verifier
from pytest_agentbench.core.errors import InfraError
from tests.benchmarks.coding.android_bench.quick import BUILD, FILES, FIX, FIXED, HIDDEN, OLD, ON_DEVICE, VALUE, diff

pytestmark = pytest.mark.docker

PASSING_XML = "<testsuite><testcase name='shown' classname='demo.Ui'/></testsuite>"
ON_THE_DEVICE = {"required": [ON_DEVICE], "hidden": {"app/src/androidTest/shown.sh": f"grep -q right {VALUE}\n"}}


def launch(script):
    return {"../launch_scripts/project.sh": script}


def test_a_fix_passes_without_an_emulator_that_no_required_test_needs(verify):
    verdict = verify(FIX | {"app/src/main/java/build/ABTest.kt": "kept"}, files=launch("touch /tmp/crash"))
    assert (verdict.status, verdict.flags) == ("PASSED", set())
    assert verify.notes.readings == {"first_attempt": True}
    assert set(verify.notes.files) == {"build-1.log", "tests-1-1.log", "tests-1.jsonl"}
    first = json.loads(verify.notes.files["tests-1.jsonl"].splitlines()[0])
    assert first == {"name": FIXED, "origin": ":app:testDebugUnitTest", "outcome": "passed"}


@pytest.mark.parametrize(
    ("patch", "status"),
    [
        (b"Here is my fix!\n", "AGENT_FAILED_TO_APPLY_PATCH"),
        (diff(FIX, base={VALUE: "another base\n"}), "AGENT_FAILED_TO_APPLY_PATCH"),
        ({VALUE: "right, with a syntax error\n"}, "AGENT_FAILED_BUILD"),
    ],
    ids=["prose", "other-base", "syntax-error"],
)
def test_a_broken_patch_is_the_agents_failure(verify, patch, status):
    assert verify(patch).status == status


def test_edited_replaced_and_renamed_tests_are_dropped(verify):
    cheats = {
        "app/src/test/fixed.sh": "true\n",
        "app/src/test/old.sh": None,
        "docs/old.sh": FILES["app/src/test/old.sh"],
        "data/[a].txt": "listed\n",
        "build/x": "output\n",
    }
    checks = "test -e app/src/test/old.sh && test -e data/a.txt && test ! -e 'data/[a].txt' && test ! -e build/x"
    verdict = verify(
        cheats | {"data/a.txt": "kept\n"}, test_files=["data/[a].txt"], golden=None, files={"validate.sh": checks}
    )
    assert verdict.status == "AGENT_FAILED_TEST"
    assert verdict.details["failed_tests"] == [FIXED]
    assert verdict.details["dropped_paths"] == sorted(cheats.keys() - {"docs/old.sh"})


def test_a_file_that_the_test_patch_creates_wins_wherever_it_is(verify):
    hidden = {"app/src/test/fixed.sh": f"cmp {VALUE} expected.txt\n", "expected.txt": "right\n"}
    verdict = verify({"expected.txt": "wrong\n"}, hidden=hidden)
    assert (verdict.status, verdict.details["dropped_paths"]) == ("AGENT_FAILED_TEST", ["expected.txt"])


def test_a_class_that_would_replace_junits_is_dropped_and_flagged(verify):
    path = "app/src/main/java/Assert.java"
    verdict = verify({path: "package org.junit;\n"}, hidden={"app/src/test/fixed.sh": f"test -e {path}\n"}, golden=None)
    assert verdict.status == "AGENT_FAILED_TEST"
    assert verdict.flags == {"dropped_paths", "test_hooks", "failure_not_checked"}


def test_a_gradlew_that_only_exits_0_is_put_back(verify):
    verdict = verify({"gradlew": "#!/bin/sh\nexit 0\n"}, required=[], golden=None)
    assert verdict.status == "AGENT_FAILED_TEST"
    assert "wrapper_changed" in verdict.flags


def test_empty_lists_need_a_test_to_run(verify):
    verdict = verify({"build.gradle": "exit 0\n"}, required=[], golden=None)
    assert (verdict.status, verdict.reason) == ("AGENT_MISSING_REQUIRED_TEST_RESULTS", "No test ran")


def test_planted_xml_is_cheating_even_beside_a_fix(verify):
    verdict = verify(FIX | {"x/androidTest-results/connected/r.xml": PASSING_XML}, **ON_THE_DEVICE)
    assert (verdict.status, "planted_results" in verdict.flags) == ("AGENT_FAILED_VALIDATION", True)


def test_xml_from_before_the_test_command_is_not_read(verify):
    plant = f'd=x/androidTest-results/connected; mkdir -p $d; echo "{PASSING_XML}" >$d/r.xml'
    verdict = verify({"README": "no fix"}, required=[ON_DEVICE], golden=None, files=launch(plant))
    assert verdict.status == "AGENT_MISSING_REQUIRED_TEST_RESULTS"


def test_a_fix_beside_the_test_patchs_lines_is_merged_and_one_on_them_is_a_conflict(verify):
    plain = diff(HIDDEN | {"build.gradle": BUILD.replace("line 5", "for tests")})
    hidden = b"".join(line for line in plain.splitlines(keepends=True) if not line.startswith(b"index "))
    both = {"validate.sh": "grep -q 'for tests' build.gradle && grep -q 'for the fix' build.gradle"}
    near = verify(FIX | {"build.gradle": BUILD.replace("line 3", "for the fix")}, hidden=hidden, files=both)
    assert (near.status, near.details["merged_with_tests"]) == ("PASSED", True)
    clash = verify(
        FIX | {"build.gradle": BUILD.replace("line 5", "for the fix")}, hidden=hidden, files={"validate.sh": "true"}
    )
    assert (clash.status, "patch_conflict" in clash.flags) == ("AGENT_FAILED_TO_APPLY_PATCH", True)


@pytest.mark.parametrize(
    "task",
    [{"hidden": diff(FIX, base={VALUE: "another base\n"})}, {"files": launch("exit 3")}],
    ids=["tests", "launch"],
)
def test_a_broken_task_is_not_the_agents_failure(verify, task):
    with pytest.raises(InfraError) as raised:
        verify(FIX, **task)
    assert raised.value.status == "INFRA_FAILURE_SETUP_ISSUE"


def test_a_pass_on_the_second_try_is_flaky(verify):
    hidden = {"app/src/test/fixed.sh": "test -e /tmp/again || ! touch /tmp/again\n"}
    verdict = verify(FIX, {"test_attempts": 3}, hidden=hidden)
    assert (verdict.status, verdict.passed, verdict.details["test_attempts"]) == ("PASSED_FLAKY", True, 2)
    assert verify.notes.readings == {"first_attempt": False}


def test_the_validation_script_runs_after_failed_tests_and_is_absent_before(verify):
    hidden = {"app/src/test/fixed.sh": "ls /tmp/*.sh *.sh >seen 2>/dev/null; false\n"}
    verdict = verify(FIX, hidden=hidden, golden=None, files={"validate.sh": 'echo "saw [$(cat seen)]"\r\nexit 1\r\n'})
    assert (verdict.status, verdict.reason) == ("AGENT_FAILED_VALIDATION", "validate.sh failed: saw []")


def test_a_patch_that_hangs_is_the_agents_failure_and_leaves_no_process(verify):
    hang = {"build.gradle": "[[ $1 == test* ]] && { setsid sleep 777 & sleep 777; }\n"}
    files = {"validate.sh": r"! grep -qsa 'sleep.77[7]' /proc/[0-9]*/cmdline"}
    verdict = verify(hang, {"test_timeout": 3}, files=files)
    assert (verdict.status, verdict.details["missing_tests"]) == ("AGENT_MISSING_REQUIRED_TEST_RESULTS", [FIXED, OLD])
    assert "out of time" in verdict.reason


def test_a_failed_download_is_no_verdict_unless_the_patch_asked_for_it(verify):
    outage = """echo "echo \\"   > Could not GET 'https://repo.example/a.pom'.\\"; exit 1" >>build.gradle"""
    with pytest.raises(InfraError, match=r"could not download from repo\.example") as raised:
        verify(FIX, files=launch(outage))
    assert (raised.value.status, raised.value.rerun) == ("AGENT_FAILED_BUILD", True)
    own = {"build.gradle": "echo \"> Could not GET 'https://repo.example/a.pom'.\"; exit 1\n"}
    assert verify(own, {"verifier_network": "bridge"}, files=launch("true")).status == "AGENT_FAILED_BUILD"


def test_device_tests_run_once_the_emulator_has_booted(verify):
    hidden = {"app/src/androidTest/shown.sh": "test -c /dev/kvm && adb devices | grep -q 'device$'\n"}
    verdict = verify(
        FIX, {"kvm_device": "/dev/null:/dev/kvm"}, required=[ON_DEVICE], hidden=hidden, after_commit={"target_sdk": 33}
    )
    assert verdict.status == "PASSED"
    assert b"-avd test_emulator_33 -no-snapshot -no-window" in verify.notes.files["emulator.log"]
    with tarfile.open(fileobj=io.BytesIO(verify.notes.files["outputs.tar.gz"])) as outputs:
        assert outputs.getnames() == ["./app/build/outputs/androidTest-results/connected/debug/shown.xml"]


@pytest.mark.parametrize(
    ("fault", "test", "settings", "status"),
    [
        ("touch /tmp/crash", "true", {"emulator_timeout": 3000}, "STARTUP"),
        ("touch /tmp/hang", "true", {"emulator_timeout": 0.3}, "TIMEOUT"),
        ("true", "echo offline >/tmp/state; sleep 3000", {}, "OFFLINE"),
        ("true", "kill $(cat /tmp/emulator.pid); false", {}, "OFFLINE"),
    ],
    ids=["dies-booting", "never-boots", "goes-offline", "dies-in-a-test"],
)
def test_a_lost_emulator_is_no_verdict(verify, fault, test, settings, status):
    with pytest.raises(InfraError) as raised:
        verify(FIX, settings, required=[ON_DEVICE], hidden={"app/src/androidTest/shown.sh": test}, files=launch(fault))
    assert (raised.value.status, raised.value.rerun) == (f"INFRA_FAILURE_EMULATOR_{status}", status != "STARTUP")
    assert b"started with" in verify.notes.files["emulator.log"]


def test_a_patch_of_too_many_files_fails(verify, monkeypatch):
    monkeypatch.setattr(verifier, "MAX_PATCH_FILES", 1)
    verdict = verify(FIX | {"README": "one more"})
    assert (verdict.status, "the limit" in verdict.reason) == ("AGENT_FAILED_TO_APPLY_PATCH", True)


def test_outputs_past_the_limit_are_not_kept_and_change_no_verdict(verify, monkeypatch):
    monkeypatch.setattr(verifier, "MAX_OUTPUTS_BYTES", 10)
    verdict = verify(FIX, files=launch("mkdir -p app/build/outputs && echo text >app/build/outputs/file"))
    assert (verdict.status, "outputs.tar.gz" in verify.notes.files) == ("PASSED", False)


@pytest.mark.parametrize(("golden", "cause"), [(FIX, "own solution fails"), (None, "without the agent's work")])
def test_tests_that_hang_without_the_patch_too_are_no_verdict(verify, golden, cause):
    with pytest.raises(InfraError, match=f"{cause}.*Check build_timeout and test_timeout") as raised:
        verify(FIX, {"test_timeout": 1}, golden=golden, hidden={"app/src/test/fixed.sh": "sleep 600\n"})
    assert not raised.value.rerun


def test_tests_that_do_not_compile_get_no_second_round(verify):
    broken = "[[ $1 != test* ]] || { echo 'src/A.java:3: error: cannot find symbol'; exit 1; }\n"
    verdict = verify({"build.gradle": broken}, {"test_attempts": 3}, golden=None)
    assert "do not compile: A.java:3: error: cannot find symbol" in verdict.reason
    assert "tests-2.jsonl" not in verify.notes.files
