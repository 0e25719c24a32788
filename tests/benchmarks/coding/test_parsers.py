"""Patches, test results and fenced blocks: right on real input, and never an exception on any."""

import hmac
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_agentbench.benchmarks.coding import gradle
from pytest_agentbench.benchmarks.coding.agents.shell import fenced_blocks
from pytest_agentbench.benchmarks.coding.changes import FileChange, parse_patch
from pytest_agentbench.benchmarks.coding.gradle import Case, GradleCase, Heard, read_junit, read_listener
from tests.benchmarks.coding.android_bench.quick import diff

MAILED = b"""Subject: [PATCH] Fix it
---
Index: app/A.kt
===================================================================
--- a/app/A.kt\t(revision 1)
+++ b/app/A.kt\t(date 2)
@@ -1,3 +1,3 @@
--- a removed comment
+++ an added one

 same
--- /dev/null
+++ b/new.txt
@@ -0,0 +1 @@
+new
\\ No newline at end of file
-- 
2.39.5
"""  # noqa: W291


def soup(*pieces):
    return st.lists(st.sampled_from(pieces) | st.binary(max_size=6), max_size=30).map(b"".join)


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_a_patch_without_git_headers(newline):
    assert parse_patch(MAILED.replace(b"\n", newline)) == [
        FileChange("app/A.kt", "app/A.kt", ["++ an added one"], ["-- a removed comment"]),
        FileChange(None, "new.txt", ["new"]),
    ]


def test_renames_deletions_and_binary_files():
    base = {"old name": "text\n", "gone": "bye\n"}
    patch = diff({"old name": None, "né": "text\n", "gone": None, "a b.png": "\0\1", "empty": ""}, base)
    assert parse_patch(patch) == [
        FileChange(None, "a b.png", binary=True),
        FileChange(None, "empty"),
        FileChange("gone", None, removed=["bye"]),
        FileChange("old name", "né"),
    ]


@settings(max_examples=25)
@given(
    st.text('ab é"\\\t[', min_size=1, max_size=6), st.lists(st.sampled_from(["", "++ b/x", "-- a/x", "@@ -1 +1 @@"]))
)
def test_what_git_writes_is_read_back(name, lines):
    assert parse_patch(diff({name: "".join(f"{line}\n" for line in lines)}, {})) == [FileChange(None, name, lines)]


@given(
    soup(b"\ndiff --git ", b"\n--- ", b"\n+++ ", b"\n@@ -1,2 +1 @@", b"\n+", b"\nrename from ", b'"', b"\\377", b"\n")
)
def test_any_bytes_are_a_patch(data):
    assert all(isinstance(change.path, str) for change in parse_patch(data))


def test_junit_outcomes():
    report = read_junit(
        b"""<testsuite><properties><property name="flavor" value="demo"/></properties>
        <testcase classname="A" name="ok"><system-out><failure/></system-out></testcase>
        <testcase classname="A" name="error"><error/></testcase>
        <testcase classname="A" name="skip"><skipped/></testcase>
        <testsuite><testcase classname="B" name="deep"><failure/><skipped/></testcase></testsuite></testsuite>"""
    )
    assert report.properties == {"flavor": "demo"}
    assert report.cases == [
        Case("A", "ok"),
        Case("A", "error", "failed"),
        Case("A", "skip", "skipped"),
        Case("B", "deep", "failed"),
    ]


@pytest.mark.parametrize(
    "data",
    [
        b'<testsuite><testcase name="cut short"/>',
        b'<!DOCTYPE a [<!ENTITY b "b">]><testcase name="&b;"/>',
        b"<a>" * 65 + b"</a>" * 65,
        b'<?xml version="1.0" encoding="nonsense"?><a/>',
        b"<a>" + b" " * 1000 + b"</a>",
    ],
    ids=["cut", "entity", "deep", "encoding", "large"],
)
def test_xml_that_is_broken_or_past_a_limit_gives_no_results(data, monkeypatch):
    monkeypatch.setattr(gradle, "MAX_RESULT_BYTES", 1000)
    assert read_junit(data) is None


@given(soup(b"<testcase>", b"</testcase>", b"<failure/>", b"<property/>", b"<a>", b"</a>"))
def test_any_bytes_may_be_offered_as_xml(data):
    report = read_junit(data)
    assert report is None or len(report.cases) <= data.count(b"<testcase")


def signed(key="key", **entry):
    text = json.dumps({"module": ":a", "task": "test"} | entry).encode()
    return hmac.new(key.encode(), text, "sha256").hexdigest().encode() + b" " + text + b"\n"


@given(st.text(), soup(b"{", b"}", b"[", b'"result":', b'"SUCCESS"', b"\n", b"null"))
def test_any_name_survives_the_listeners_file_and_noise_adds_none(name, noise):
    heard = read_listener(noise + b"\n" + signed(test=name, result="FAILURE") + noise, "key")
    assert heard.cases == [GradleCase(":a", "test", name, "failed")]


def test_a_pass_counts_only_if_it_is_signed_and_its_process_reached_its_end():
    passed, ended = signed(test="a", result="SUCCESS"), signed(result="ENDED")
    assert read_listener(passed + ended + passed[:70], "key") == Heard([GradleCase(":a", "test", "a", "passed")])
    assert read_listener(passed + signed(task="other", result="ENDED"), "key") == Heard(died=[":a:test"])
    heard = read_listener(signed("guess", test="a", result="SUCCESS") + passed.replace(b'"a"', b'"b"') + ended, "key")
    assert (heard.cases, len(heard.forged)) == ([], 2)


@pytest.mark.parametrize(
    ("text", "blocks"),
    [
        ("Look.\r\n```Bash \r\nls\r\npwd\r\n```\r\n", ["ls\npwd"]),
        ("```kotlin\nval a\n```\n```bash\nls\n```", ["ls"]),
        ("```bash\ncat <<E\n```kotlin\na\n```\nE\n```", ["cat <<E\n```kotlin\na\n```\nE"]),
        ("```bash\nrm -rf cut/short", []),
    ],
)
def test_fenced_blocks(text, blocks):
    assert fenced_blocks(text) == blocks


@given(st.lists(st.sampled_from(["```", "```bash", "\n"]) | st.text(max_size=4)).map("".join))
def test_any_reply_has_blocks_or_none(text):
    assert len(fenced_blocks(text)) <= text.count("```") // 2


def test_failed_downloads_are_told_from_missing_dependencies_and_failing_tests():
    wrapper = 'Downloading https://a.example/g.zip\n\nException in thread "main" java.net.UnknownHostException: a\n'
    library = "      > Could not GET 'https://b.example/x.pom'. Received status code 503 from server\n"
    neither = "> Could not find a:b:1.\nFetchTest > loads FAILED\n    java.net.UnknownHostException: c.example\n"
    for absent in ("FileNotFoundException: g.zip", "IOException: Server returned HTTP response code: 404 for URL"):
        neither += f'Downloading https://d.example/g.zip\n\nException in thread "main" java.io.{absent}\n'
    assert gradle.unreachable_hosts(wrapper + library + neither) == {"a.example", "b.example"}


@given(st.text())
def test_any_address_in_a_log_is_read(text):
    assert len(gradle.unreachable_hosts(f"> Could not GET 'https://{text}'")) <= 1
