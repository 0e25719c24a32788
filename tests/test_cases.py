"""What real services have been reported to do, each with its right outcome. tests/rig/cases.py plays them."""

import json
from dataclasses import astuple

import pytest

from tests.rig import cases
from tests.support.project import ROOT

CASES = {path.stem: json.loads(path.read_bytes()) for path in sorted((ROOT / "tests/cases").glob("*.json"))}


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, id=name, marks=[pytest.mark.docker] * (case["kind"] == "harbor"))
        for name, case in CASES.items()
    ],
)
def test_case(case, project, request, monkeypatch):
    if case["kind"] == "harbor":
        project.env |= request.getfixturevalue("docker").env
    else:
        project.skip_waits()
    monkeypatch.setattr(cases, "run_pytest", lambda _, args: astuple(project.pytest(*args, timeout=900)))
    got = cases.play(case, project.path)
    assert [key for key, wanted in case["expect"].items() if not cases.agrees(key, wanted, got)] == [], got["output"]
