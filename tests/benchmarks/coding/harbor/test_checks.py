import contextlib
import json
import sqlite3

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_agentbench.benchmarks.coding.changes import is_test
from pytest_agentbench.benchmarks.coding.harbor import Finding, SourceCheck
from pytest_agentbench.benchmarks.coding.harbor.checks import code_of, read_rewards
from pytest_agentbench.benchmarks.coding.harbor.output_checks import read_verdict
from pytest_agentbench.benchmarks.coding.harbor.verifier import finding_of
from pytest_agentbench.core.errors import InfraError
from pytest_agentbench.models.messages import Reply, ToolCall
from tests.benchmarks.coding.harbor.support import as_bytes, check, json_lines, output, source, write_files

JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=5) | st.just("http://["),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["url", "body", "headers", "method", "score", "reward"]), inner)
    ),
    max_leaves=8,
)
RESULTS = {
    "connected/debug/device.xml": """<testsuites><testsuite>
        <testcase classname="app.Ui" name="opens"/>
        <testcase classname="app.Ui" name="crashes"><error/></testcase>
        <testcase classname="app.Ui" name="ignored"><skipped/></testcase>
        <testcase classname="app.Ui" name="twice"/></testsuite></testsuites>""",
    "unit/TEST-a.xml": """<testsuite>
        <testcase classname="app.Ui" name="twice"><failure/></testcase>
        <testcase classname="app.Sums" name="adds[0]"/>
        <testcase classname="app.Sums" name="adds[1]"><failure/></testcase>
        <testcase classname="app.Five" name="works()"/></testsuite>""",
    "broken.xml": "<testsuite",
}


@pytest.mark.parametrize(
    ("tests", "score", "note"),
    [
        (["app.Ui#opens", "app.Five#works"], 1, "2 of 2 met"),
        (["app.Ui#opens", "app.Ui#crashes"], 0.5, "app.Ui#crashes failed"),
        (["app.Ui#ignored"], 0, "was skipped"),
        (["app.Ui#absent"], 0, "broken.xml is not valid XML"),
        (["app.Ui#twice"], 0, "failed"),
        (["app.Ui"], 0.25, "failed"),
        (["app.Sums#adds"], 0.5, "failed"),
        (["app.Sums#adds[0]"], 1, "met"),
    ],
)
def test_test_results(tests, score, note):
    finding = check("tests", tests=tests).run(output(RESULTS))
    assert finding.score == score
    assert note in finding.note


def test_a_test_without_a_result_did_not_run_if_all_files_can_be_read():
    assert check("tests", tests=["a.B#c"]).run(output({"r.xml": "<testsuite/>"})).note == "a.B#c did not run"


def test_test_results_can_be_held_to_some_files():
    assert check("tests", tests="app.Ui#twice", files="connected/**/*.xml").run(output(RESULTS)).score == 1


@pytest.fixture
def database(tmp_path):
    """As Room leaves one: its rows are in the log only."""
    with contextlib.closing(sqlite3.connect(tmp_path / "app.db", isolation_level=None)) as db:
        db.executescript("""
            PRAGMA journal_mode = WAL;
            CREATE TABLE notes (id, title, done);
            INSERT INTO notes VALUES (1, 'a', 1), (2, 'b', 0);
            CREATE VIEW endless AS WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i FROM n;
        """)
        return output({name: (tmp_path / name).read_bytes() for name in ("app.db", "app.db-wal")})


@pytest.mark.parametrize(
    ("keys", "score", "note"),
    [
        ({"rows": [[2, "b", False], [1, "a", True]]}, 1, "as expected"),
        ({"rows": [[2, "b", 0], [1, "a", 1]], "ordered": True}, 0, "found"),
        ({"rows": [[1, "a", 1]]}, 0, "found"),
        ({"rows": [["1", "a", 1], ["2", "b", 0]]}, 0, "found"),
        ({"query": "SELECT * FROM tags"}, 0, "no such table"),
        ({"query": "SELECT max(i) FROM endless"}, 0, "interrupted"),
        ({"query": "DELETE FROM notes"}, 0, "readonly"),
        ({"file": "other.db"}, 0, "there is no other.db"),
        ({"file": "app.db-wal"}, 0, "not a database"),
    ],
)
def test_tables(database, monkeypatch, keys, score, note):
    monkeypatch.setattr("pytest_agentbench.benchmarks.coding.harbor.output_checks.MAX_STEPS", 100_000)
    finding = check("sqlite", **{"file": "app.db", "query": "SELECT * FROM notes", "rows": []} | keys).run(database)
    assert finding.score == score
    assert note in finding.note


SEND = {"action": "SEND", "extras": {"TEXT": "hello", "count": 1}}
VIEW = {"action": "VIEW"}


@pytest.mark.parametrize(
    ("keys", "score"),
    [
        ({"expect": [{"extras": {"TEXT": "hello"}}]}, 1),
        ({"expect": [{"extras": {"TEXT": "hullo"}}, VIEW]}, 0.5),
        ({"expect": [{"extras": {"count": True}}]}, 0),
        ({"expect": [VIEW], "once": True}, 0),
        ({"expect": [SEND, VIEW], "ordered": True}, 1),
        ({"expect": [VIEW, SEND], "ordered": True}, 0.5),
        ({"forbid": [VIEW, {"action": "CALL"}]}, 0.5),
        ({"forbid": [{"action": "CALL"}], "file": "never-written.jsonl"}, 0),
    ],
)
def test_intents(keys, score):
    recorded = ("\ufeff" + json_lines(SEND, VIEW, VIEW) + "\n").replace("\n", "\r\n").encode()
    assert check("intents", **keys).run(output({"intents.jsonl": recorded})).score == score


def test_network_calls_match_by_their_parts():
    call = {"method": "post", "url": "https://api.example/v1?q=a+b", "headers": {"X-Id": "7"}, "body": '{"a":1,"b":2}'}
    wanted = {"method": "POST", "host": "api.example", "path": "/v1", "query": {"q": "a b"}, "body": {"a": 1}}
    files = output({"network.jsonl": json_lines(call)})
    assert check("network", expect=[wanted, {"headers": {"x-id": "7"}}]).run(files).score == 1
    assert check("network", expect=[wanted | {"path": "/v2"}]).run(files).score == 0


def test_an_unreadable_event_might_be_a_forbidden_one():
    finding = check("sync", forbid=[{"path": "/secret"}]).run(output({"sync.jsonl": '{"path": "/a"}\n{"path": "/sec'}))
    assert (finding.score, finding.note) == (0, "sync.jsonl: line 2 is not a JSON object")


@given(st.lists(JSON.map(json.dumps).map(str.encode) | st.binary(max_size=9)))
def test_any_recording_gives_a_finding(lines):
    calls = check("network", expect=[{"body": {"url": [1]}}], forbid=[{"headers": {"a": "b"}}])
    assert calls.run(output({"network.jsonl": b"\n".join(lines)})).score in (0, 0.5, 1)


APP = {
    "app/build.gradle.kts": 'implementation("io.coil-kt.coil3:coil:3.1.0") // was io.coil-kt:coil:2.7.0\n',
    "app/src/main/Home.kt": '@Composable\nfun  Home() { /* TODO: hiltViewModel() */ get("https://a/b"); Text() }\n',
    "app/src/main/Old.kt": "val list = findViewById(R.id.list)\n",
}


@pytest.mark.parametrize(
    ("keys", "score"),
    [
        ({"files": "**/*.kt", "require": ["@Composable fun Home", "Text()"]}, 1),
        ({"files": "**/*.kt", "require": ["hiltViewModel", "Home"]}, 0.5),
        ({"files": "**/*.kt", "require": "Hom"}, 0),
        ({"files": "*.kts", "require": r"coil:3\.\d", "forbid": "coil:2", "regex": True}, 1),
        ({"files": "app/src", "forbid": "findViewById"}, 0),
        ({"files": "**/*.java", "forbid": "findViewById"}, 0),
    ],
)
def test_requirements(keys, score):
    assert check("source", **keys).run(source({}, APP)).score == score


@pytest.mark.parametrize(
    ("changed", "is_clean"),
    [
        ({"app/src/main/New.kt": "val a = findViewById<View>(1)"}, False),
        ({"app/src/main/ABTest.kt": "val a = findViewById<View>(1)"}, False),
        ({"app/src/main/Old.kt": APP["app/src/main/Old.kt"] * 2}, False),
        ({"app/src/main/New.kt": "/* No\nfindViewById here. */\nval a = myfindViewByIds()"}, True),
        ({"app/src/main/Old.kt": "fun a() {\n    val list = findViewById(R.id.list)\n}"}, True),
        ({"app/src/main/Old.kt": None, "app/src/main/ui/Old.kt": APP["app/src/main/Old.kt"]}, True),
        ({"app/src/main/Old.kt": "private val notes = findViewById(R.id.list)"}, True),
        ({"app/src/androidTest/A.kt": "findViewById(1)", "NOTES.md": "findViewById"}, True),
    ],
)
def test_a_forbidden_api_counts_where_the_agent_added_it(changed, is_clean):
    assert check("forbidden_api", names="findViewById").run(source(APP, changed)).score == is_clean


def test_a_forbidden_api_counts_anywhere_in_named_files():
    assert check("forbidden_api", names="findViewById", files="app/src/main").run(source(APP, {})).score == 0


@pytest.mark.parametrize(
    ("changed", "is_clean"),
    [
        ({"app/src/main/assets/index.android.bundle": "x"}, False),
        ({"app/src/main/assets/page.JS": "x"}, False),
        ({"app/src/main/assets/logic.txt": "void main() {}"}, False),
        ({"app/build.gradle": 'implementation "io.flutter:embedding:1"'}, False),
        ({"lib/main.dart": None, "app/src/main/Main.kt": "// was io.flutter.Main\nfun main() {}"}, True),
        ({"tools/lint.js": "x"}, True),
    ],
)
def test_reused_flutter_or_javascript(changed, is_clean):
    before = {"lib/main.dart": "void main() {}"}
    assert check("native_only", allow="tools").run(source(before, changed)).score == is_clean


def test_allowed_paths_cover_deletions_too():
    paths = check("paths", allow="app/src/")
    assert paths.run(source(APP, {"app/src/main/New.kt": "a"})).score == 1
    assert "app/build.gradle.kts is outside" in paths.run(source(APP, {"app/build.gradle.kts": None})).note


@pytest.mark.parametrize("run", [lambda: 1 / 0, lambda: 1, lambda: Finding(2), lambda: Finding(float("nan"))])
def test_a_faulty_kind_of_check_is_an_infra_error_that_is_not_rerun(run):
    class Faulty(SourceCheck):
        def run(self, source):
            return run()

    with pytest.raises(InfraError, match="The check 'mine'") as raised:
        finding_of(Faulty(kind="faulty", name="mine"), source({}, {}))
    assert not raised.value.rerun


def test_which_files_are_tests():
    tests = ["a/src/test/A.kt", "src/androidTestDemo/A.kt", "a/src/commonTest/A.kt", "src/testFixtures/A.kt", "tests/a"]
    others = ["a/src/main/ABTest.kt", "a/src/main/java/test/A.kt", "a/src/latest/A.kt", "contest/a.py"]
    tests += ["a_test.py", "src/domain/a_test.py", "src/main/a_test.go", "src/main/a.test.ts", "a.spec.jsx"]
    tests += ["src/__tests__/a.js", "a_unittest.cc", "lib/a_test.dart"]
    others += ["latest.go", "contest.ts", "api.spec.json", "res/layout/activity_test.xml", "src/main/cpp/ab_test.cpp"]
    assert [path for path in tests + others if is_test(path)] == tests


@given(st.sampled_from(["a.kt", "a.py", "a.xml", "a.sql"]), st.text("\"'/*#<!->\\\n a"))
def test_stripping_comments_only_removes(path, text):
    assert len(code_of(path, text.encode())) <= len(text)


@pytest.mark.parametrize(
    ("reply", "score"),
    [
        (Reply(tool_calls=(ToolCall("1", "verdict", {"score": 0.75, "reason": "r"}),)), 0.75),
        (Reply('Here:\n```json\n{"reason": "r", "score": 0}\n```'), 0),
        (Reply('{"score": 85}'), None),
        (Reply('{"score": true}'), None),
        (Reply('{"score": NaN}'), None),
        (Reply('{"score": 0} or {"score": 1}'), None),
        (Reply("1"), None),
        (Reply(tool_calls=tuple(ToolCall("1", "verdict", {"score": score}) for score in (0, 1))), None),
    ],
)
def test_verdicts(reply, score):
    assert read_verdict(reply) == (None if score is None else (score, "r"))


@given(JSON.map(json.dumps) | st.text())
def test_any_reply_gives_a_verdict_in_range_or_none(text):
    verdict = read_verdict(Reply(text))
    assert verdict is None or 0 <= verdict[0] <= 1


@pytest.mark.parametrize(
    ("files", "key", "reward"),
    [
        ({"reward.txt": b"\xef\xbb\xbf 0.5\r\n"}, None, 0.5),
        ({"reward.txt": "0", "reward.json": '{"reward": 1, "speed": 3}'}, None, 1),
        ({"reward.json": '{"accuracy": 0.25}'}, None, 0.25),
        ({"reward.json": '{"a": 0.25, "b": 1}'}, "b", 1),
    ],
)
def test_rewards(tmp_path, files, key, reward):
    assert read_rewards(as_bytes(files), tmp_path).main(key) == reward


@pytest.mark.parametrize(
    "files",
    [
        {},
        *({"reward.txt": text} for text in ("", "nan", "1e999", "yes", "1\n1")),
        *({"reward.json": text, "reward.txt": "1"} for text in ("", "{}", "1", '{"reward": "1"}', '{"reward": NaN}')),
        {"reward.json": '{"a": 1, "b": 1}'},
    ],
)
def test_an_unusable_reward_is_an_infra_error(tmp_path, files):
    with pytest.raises(InfraError) as raised:
        read_rewards(as_bytes(files), tmp_path).main(None)
    assert (raised.value.status, raised.value.rerun) == ("NO_REWARD", False)


def test_a_json_reward_that_the_tests_never_mention_is_passed_over(tmp_path):
    files = as_bytes({"reward.txt": "0", "reward.json": '{"reward": 1}'})
    write_files(tmp_path, {"test.sh": "echo 0 > /logs/verifier/reward.txt"})
    assert (read_rewards(files, tmp_path).main(None), read_rewards(files, tmp_path).planted) == (0, True)
    write_files(tmp_path, {"grade.py": "open('/logs/verifier/reward.json')"})
    assert read_rewards(files, tmp_path).main(None) == 1


@given(st.sampled_from(["reward.txt", "reward.json"]), JSON.map(json.dumps).map(str.encode) | st.binary())
def test_any_reward_file_gives_a_number_or_an_infra_error(name, data):
    with contextlib.suppress(InfraError):
        assert abs(read_rewards({name: data}, output({}).tests).main(None)) <= 1e15
