"""The `tests` check, on what real test runners wrote."""

import pytest

from tests.benchmarks.coding.harbor.support import check, output
from tests.support.project import ROOT

RUNNERS = ROOT / "tests/benchmarks/coding/runners"

JUNIT_5 = {
    "shop.CartTest#passes": 1,
    "shop.CartTest#fails": 0,
    "shop.CartTest#skips": 0,
    "shop.CartTest#disabled": 0,
    "shop.CartTest#takesInfo": 1,
    "shop.CartTest#takesInfo(TestInfo)": 1,
    "shop.CartTest#named": 1 / 2,
    "shop.CartTest#pass": 0,
    "shop.Cart": 0,
    "shop.OuterTest": 1 / 2,
    "shop.OuterTest#passes": 1,
    "shop.OuterTest$Inner": 0,
}
WITH_METHODS = {
    "shop.CartTest": 9 / 14,
    "shop.CartTest#displayed": 1,
    "shop.CartTest#allPass": 1,
    "shop.CartTest#allPass(int, int)": 1,
    "shop.CartTest#halfPass": 1 / 2,
    "shop.CartTest#repeats": 1,
}
JUNIT_4 = {"shop.OldTest#halfPass": 1 / 2, "shop.OldTest#halfPass[0: n=1]": 1}
GOOGLETEST = {
    "Cart": 1 / 4,
    "Cart#Passes": 1,
    "Cart#Fails": 0,
    "Cart#Skips": 0,
    "Cart#DISABLED_Off": 0,
    "Tax": 1 / 2,
    "Tax#HalfPass": 1 / 2,
    "Small/Tax#HalfPass": 1 / 2,
    "Small/Tax#HalfPass/0": 1,
    "Size#HalfPass": 1 / 2,
    "Size/0#HalfPass": 1,
}
JEST = {
    "stands alone": 1,
    "Cart#passes": 1,
    "Cart#passes (or not)": 0,
    "Cart#fails": 0,
    "Cart#skips": 0,
    "Cart#counts 1": 1,
    "Cart#counts": 0,
    "Cart#has one name": 0,
    "Outer Inner#fails": 0,
}
SCORES = {
    "junit-console": JUNIT_5 | WITH_METHODS | JUNIT_4 | {"shop.TeardownTest": 0},
    "surefire": JUNIT_5 | WITH_METHODS | {"shop.TeardownTest": 1 / 2},
    "surefire-junit4": JUNIT_4 | {"shop.FlakyTest": 1},
    "gradle": JUNIT_5 | JUNIT_4 | {"shop.TeardownTest": 1 / 2, "shop.CartTest#has a name of its own": 1},
    "pytest": {
        "cart": 3 / 9,
        "cart#test_passes": 1,
        "cart#test_fails": 0,
        "cart#test_skips": 0,
        "cart#test_is_expected_to_fail": 0,
        "cart#test_breaks_in_teardown": 0,
        "cart#test_half_pass": 1 / 2,
        "cart#test_half_pass[a.b]": 1,
        "cart.TestOuter": 1 / 2,
        "cart.TestOuter#test_passes": 1,
    },
    "googletest": GOOGLETEST,
    "googletest-1.18": GOOGLETEST | {"Broken": 1 / 2},
    "jest": JEST | {"Cart passes": 1, "Cart passes#Cart passes": 1, "Outer": 0},
    "jest-classes": JEST | {"Outer": 1 / 2},
}


def finding(runner, name):
    files = {path.name: path.read_bytes() for path in (RUNNERS / runner).iterdir()}
    return check("tests", tests=[name]).run(output(files))


def score(cases, name):
    return check("tests", tests=[name]).run(output({"r.xml": f"<testsuite>{cases}</testsuite>"})).score


@pytest.mark.parametrize("runner", SCORES)
def test_what_a_runner_wrote(runner):
    assert {name: finding(runner, name).score for name in SCORES[runner]} == SCORES[runner]


@pytest.mark.parametrize(
    ("runner", "name", "note"),
    [
        ("googletest", "Cart#DISABLED_Off", "was skipped"),
        ("junit-console", "shop.OuterTest", "failed"),
        ("junit-console", "shop.CartTest#absent", "did not run"),
        ("gradle", "shop.CartTest#allPass", 'like "[2] 2, 3"; then list the whole class'),
    ],
)
def test_the_note_says_why_a_test_did_not_pass(runner, name, note):
    assert finding(runner, name).note.endswith(note)


@pytest.mark.parametrize(
    ("marks", "passes"),
    [
        ('status="disabled">', False),
        ('status=" NotRun ">', False),
        ('status="run" result="skipped">', False),
        ('status="run" result="interrupted">', False),
        ('status="FAILED">', False),
        ("><ignored/>", False),
        ('status="passed"><failure/>', False),
        ('status="PASSED">', True),
        ('status="">', True),
    ],
)
def test_a_case_that_states_its_own_outcome(marks, passes):
    assert score(f'<testcase classname="A" name="b" {marks}</testcase>', "A#b") == passes


@pytest.mark.parametrize(
    "name", ["adds(int[], String)[1] [2, 3]", "adds[f(1)]", "adds[]", "adds(1, 2) [0]", "adds/Big"]
)
def test_other_forms_of_a_parameterized_name(name):
    cases = f'<testcase classname="A" name="{name}"><failure/></testcase><testcase classname="A" name="adds"/>'
    assert score(cases, "A#adds") == 1 / 2


def test_a_package_does_not_pass_if_a_module_of_it_could_not_be_collected():
    cases = '<testcase classname="t.a" name="b"/><testcase classname="" name="t.c"><error/></testcase>'
    assert (score(cases, "t"), score(cases, "t.a")) == (1 / 2, 1)


@pytest.mark.parametrize(
    ("classname", "name"), [("adds twice", "adds twice"), ("", "adds twice"), ("adds twice", "Cart adds twice")]
)
def test_a_longer_title_does_not_stand_in_for_a_test_that_did_not_run(classname, name):
    case = f'<testcase classname="{classname}" name="{name}"/>'
    assert (score(case, "adds"), score(case, "adds twice")) == (0, 1)
