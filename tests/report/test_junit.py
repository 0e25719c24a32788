import json
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.records import to_json
from pytest_agentbench.report.junit import junit_xml, read_junit
from pytest_agentbench.report.loading import load_runs
from pytest_agentbench.report.metrics import metrics_document, suite_metrics
from tests.support.runs import made_up_run

RUN = made_up_run({"a": "PF", "b": "E-"})
XML = junit_xml([RUN])
FORMATS = Path(__file__).parent / "formats"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    def from_bytes(data):
        (path := tmp_path_factory.getbasetemp() / "read.xml").write_bytes(data)
        return read_junit(path)

    return from_bytes


def test_one_testcase_per_planned_attempt():
    cases = ElementTree.fromstring(XML).findall(".//testcase")
    assert {case.get("name"): [child.tag for child in case][1:] for case in cases} == {
        "test_s[a]": [],
        "test_s[a-run2]": ["failure"],
        "test_s[b]": ["error"],
        "test_s[b-run2]": ["skipped"],
    }


@given(st.text(st.characters(), min_size=1), st.booleans())
def test_any_task_name_survives(read, name, strict):
    run = made_up_run({name: "PFE"}, {name: [name]})
    (found,) = read(junit_xml([run], strict=strict))
    assert (found.plan, found.results) == (run.plan, run.results)


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + XML,
        b"\r\n\r\n " + XML.replace(b"\n", b" \r\n\r\n"),
        ElementTree.tostring(ElementTree.fromstring(XML), "utf-16"),
        ElementTree.tostring(ElementTree.fromstring(XML)[0]),
    ],
    ids=["bom", "crlf", "utf-16", "bare-testsuite"],
)
def test_file_saved_another_way(read, saved):
    assert read(saved)[0].results == RUN.results


def test_lost_testcases_make_the_run_incomplete(read):
    xml = junit_xml([made_up_run({"a": "P", "b": "F"})])
    metrics = suite_metrics(read(re.sub(rb"<testcase[^\n]*\[b\].*\n", b"", xml))[0])
    assert (metrics["pass_at_1"], metrics["not_run"], metrics["complete"]) == (0.5, 1, False)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (XML[:-40], "not a usable junit file"),
        (b"", "not a usable junit file"),
        (b"<testsuites><testsuite><testcase/></testsuite></testsuites>", "holds no benchmark results"),
        (b'<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>', "DOCTYPE"),
        (b"<a>" * 100, "nested more than"),
        (XML.replace(b'"format":1', b'"format":2'), "Upgrade pytest-agentbench"),
        (XML.replace(b'"runs":2', b'"runs":2000000000'), "runs: .* 1000"),
        (XML.replace(b"agentbench.plan", b"other"), "has been removed"),
        (XML.replace(b'"score":1.0', b'"score":NaN'), "score"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_file(read, data, message):
    with pytest.raises(SetupError, match=message):
        read(data)


@given(st.integers(0, len(XML)), st.integers(0, 12), st.sampled_from([b"", b"0", b"[]", b"null", b'"', b"-1", b"\xff"]))
def test_damage_gives_a_report_or_a_message(read, start, length, filler):
    try:
        document = metrics_document(read(XML[:start] + filler + XML[start + length :]))
    except SetupError as problem:
        assert "read.xml" in str(problem)
    else:
        assert all(metrics["passed"] <= 1 for metrics in document["suites"].values())


@pytest.mark.parametrize("stored", sorted(FORMATS.iterdir()), ids=lambda path: path.name)
def test_runs_of_every_released_format_still_open(stored, tmp_path):
    """Each folder was written by the release that introduced its format, and must never be edited."""
    killed = shutil.copytree(stored / "run", tmp_path / "killed", ignore=shutil.ignore_patterns("junit.xml"))
    expected = json.loads((stored / "run" / "metrics.json").read_bytes())["suites"]
    for source in (stored / "run", stored / "own.xml", killed):
        found = json.loads(to_json(metrics_document(load_runs([source]))))["suites"]
        for name, metrics in expected.items():
            for key in ("planned", "scored", "passed", "errors", "reruns", "pass_at_1", "statuses", "usage", "setup"):
                assert found[name][key] == metrics[key]
            assert found[name]["ci95"] == pytest.approx(metrics["ci95"])
