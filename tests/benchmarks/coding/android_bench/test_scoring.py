"""Names, verdicts and protected paths."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_agentbench.benchmarks.coding.android_bench.scoring import Round, Seen, Tally, named
from pytest_agentbench.benchmarks.coding.android_bench.tasks import AndroidTask, TaskFile
from pytest_agentbench.benchmarks.coding.android_bench.verifier import impostors_in, protection_of
from pytest_agentbench.benchmarks.coding.changes import FileChange
from pytest_agentbench.benchmarks.coding.gradle import Case, GradleCase, GradleRun, Report
from pytest_agentbench.runtime.containers import Output

FAILED, MISSING = "AGENT_FAILED_TEST", "AGENT_MISSING_REQUIRED_TEST_RESULTS"
OUTCOMES = {"+": "passed", "-": "failed", "~": "skipped"}


def task(required=(), commands=("./gradlew test",), **fields):
    spec = {"description": "x", "repository": {"url": "x"}, "commands": {"unit_test": commands}}
    spec |= {"acceptance_criteria": {"fail_to_pass": list(required)}, **fields}
    return AndroidTask(id="x", folder=None, spec=TaskFile.model_validate(spec))


def status(required, *rounds, build_changed=False, **fields):
    """A round is words such as `+a` and `-a@:lib`, or `!` for a command that failed."""
    tally = Tally(task(required, **fields), build_changed=build_changed)
    for words in map(str.split, rounds):
        results = [Seen(word[1], word[3:] or ":app", OUTCOMES[word[0]]) for word in words if word != "!"]
        tally.add(Round(results, "!" not in words))
    return tally.status


@pytest.mark.parametrize(
    ("required", "rounds", "expected"),
    [
        ("ab", ["+a +b -c !"], "PASSED"),
        ("ab", ["+a -b"], FAILED),
        ("ab", ["+a"], MISSING),
        ("ab", ["-a"], FAILED),
        ("a", ["~a"], FAILED),
        ("a", ["~a@device"], MISSING),
        ("a", ["-a", "+a"], "PASSED_FLAKY"),
        ("ab", ["+a -b", "-a +b"], "PASSED_FLAKY"),
        ("a", ["+a@:lib -a"], "PASSED_FLAKY"),
        ("a", ["+a@:lib ~a"], "PASSED"),
        ("a", ["-a +a"], FAILED),
        ("", ["+a ~b"], "PASSED"),
        ("", ["+a -b"], FAILED),
        ("", ["+a !"], FAILED),
        ("", ["~a"], MISSING),
        ("", [""], MISSING),
        ("", ["-a !", "+a"], "PASSED_FLAKY"),
    ],
)
def test_verdicts(required, rounds, expected):
    assert status(required, *rounds) == expected


@pytest.mark.parametrize("real", ["-a", "~a"])
def test_a_namesake_in_another_module_does_not_count_once_the_build_is_changed(real):
    assert status("a", f"+a@:added {real}", build_changed=True) == FAILED


def test_a_task_without_test_commands_passes_once_it_builds():
    assert status("", "", commands=[]) == "PASSED"


def test_both_channels_give_names_in_both_schemes():
    jvm = [GradleCase(":app", "testDebugUnitTest", "Test f[(ComposableLambdaImpl@1f2e) @abc123](a.B$C)", "passed")]
    device = [Report([Case("a.Ui", "tab\there")], {"flavor": "freeDemo"}), Report([Case("Ui", "a#b")])]
    run = GradleRun(Output(0, ""), jvm, device)
    old = ["Test f[(ComposableLambdaImpl) @abc123](a.B$C)", "Test tab\\u0009here(a.Ui)", "Test a#b(Ui)"]
    tasks = ["testDebugUnitTest", "connectedFreedemoDebugAndroidTest", "connectedDebugAndroidTest"]
    assert [seen.name for seen in named(run, False)] == old
    assert [seen.name for seen in named(run, True)] == [f"{a}#{b}" for a, b in zip(tasks, old, strict=True)]
    assert Tally(task(["Test f(ComposableLambdaImpl@9a)"]), build_changed=False).required == [
        "Test f(ComposableLambdaImpl)"
    ]


PROTECTED = """build/x test/x.kt RootTest.kt app/build/x app/src/test/java/A.kt app/src/androidTest/res/a.xml
lib/src/commonTest/kotlin/Helper.kt lib/src/androidUnitTest/kotlin/Helper.kt app/src/testDebug/java/A.kt
app/src/androidTestDemo/A.kt app/src/testFixtures/A.kt feature/test/src/main/kotlin/Fake.kt tools/tests.py
core/testing/src/main/java/BaseTest.kt src/com/old/LayoutTest.java shots/a[1].png gradlew
gradle/wrapper/gradle-wrapper.jar macro/src/main/java/demo/Required.kt"""
FREE = """app/src/main/ABTest.kt app/src/main/java/demo/build/Info.kt app/src/main/java/demo/test/Speed.kt shots/a1.png
app/build.gradle build-logic/src/main/kotlin/A.kt core/testing/src/main/java/FakeRepository.kt latest/Contest.kt
app/src/commonMain/kotlin/SpeedTest.kt app/src/latest/java/A.kt gradle/wrapper/gradle-wrapper.properties"""


def test_tests_are_protected_and_the_products_code_is_not():
    protection = protection_of(task(["t#Test a(demo.Required$Inner)"], test_files=["./shots/a[1].png"]))
    assert [path for path in PROTECTED.split() if not protection.covers(path)] == []
    assert [path for path in FREE.split() if protection.covers(path)] == []


def test_a_test_library_may_be_the_product():
    changes = [FileChange(None, "A.kt", ["package io.mockk.impl"]), FileChange(None, "B.kt", ["// package org.junit"])]
    assert impostors_in(task(["Test a(demo.B)"]), changes) == {"A.kt"}
    assert impostors_in(task(["Test a(io.mockk.B)"]), changes) == set()


@given(st.lists(st.sampled_from(["src", "main", "test", "build", "", "java"]) | st.text(max_size=5)).map("/".join))
def test_any_path_has_an_answer(path):
    assert protection_of(task()).covers(path) in (True, False)
