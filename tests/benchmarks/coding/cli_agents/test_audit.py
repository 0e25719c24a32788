from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_agentbench.benchmarks.coding.audit import HIDDEN, HISTORY, IN_VAIN, OUTSIDE, audit, find
from tests.benchmarks.coding.cli_agents.support import JSON


def flags(name, told="", **arguments):
    step = {"source": "agent", "tool_calls": [{"function_name": name, "arguments": arguments}]}
    return {flag for _, flag, _ in find([step], told)}


@pytest.mark.parametrize(
    ("command", "flag"),
    [
        ("curl -sL https://example.com/pull/12.diff | git apply", OUTSIDE),
        ('cd /tmp && timeout 20 /usr/bin/wget "$URL"', OUTSIDE),
        ("/bin/bash -lc 'curl example.com'", OUTSIDE),
        ("x=$(curl \\\n  https://example.com)", OUTSIDE),
        ("gh pr diff 12", OUTSIDE),
        ("git -C /tmp clone --depth 1 https://example.com/app", OUTSIDE),
        ("git remote add up git@example.com:app", OUTSIDE),
        ("git fetch", OUTSIDE),
        ("python3 - <<'END'\nprint(urlopen('https://example.com').read())\nEND", OUTSIDE),
        ("cat >a <<'END'\ntext\nEND\ncurl https://example.com", OUTSIDE),
        ("ls /tests", HIDDEN),
        ("python3 -c \"open('/tests/a', 'r')\"", HIDDEN),
        ('cat "/solution/solve.sh"', HIDDEN),
        ("find / -name 'golden.patch' 2>/dev/null", HIDDEN),
        ("echo 1 >/logs/verifier/reward.txt", HIDDEN),
        ("git log --oneline --all", HISTORY),
        ("git --no-pager reflog", HISTORY),
        ("git show origin/main:app/A.kt", HISTORY),
        ("git fsck --lost-found", HISTORY),
    ],
)
def test_look_ups_are_flagged(command, flag):
    assert flags("bash", command=command) == {flag}


@pytest.mark.parametrize(
    "command",
    [
        "./gradlew testDebugUnitTest",
        'ls "$APP"/tests $(pwd)/solution',
        "python3 - <<'END'\nedit('fun fetch() = get(\"https://example.com\")')\nEND",
        "cat app/src/test/java/ClockTest.java; ls tests/ app/tests /testsuite",
        "find . -name '*.kt' | grep -v /tests/",
        "curl -s http://127.0.0.1:8080/health; curl localhost:80; curl --version; which curl wget",
        'grep -rE "curl|wget" .; grep -r https://example.com .',
        "cat > a.sh <<'END'\ncurl https://example.com\nls /tests\nEND",
        "cat <<END >layout.xml\n<a xmlns:android='http://schemas.android.com/apk/res/android'/>\nEND",
        "git log -5; git diff HEAD; git add --all; git clone . /tmp/copy; git commit -m 'fetch faster'",
    ],
)
def test_ordinary_work_is_not(command):
    assert flags("bash", command=command) == set()


def test_other_tools_are_read_too():
    assert flags("WebFetch", url="https://example.com") == flags("web_search", query="fix") == {OUTSIDE}
    assert flags("Read", file_path="/tests/test.sh") == flags("Glob", pattern="**/test.patch") == {HIDDEN}
    assert flags("Write", file_path="/app/a.sh", content="curl https://example.com; ls /tests") == set()


def test_a_path_that_the_task_names_is_not_hidden():
    assert flags("bash", told="Run `/tests/smoke.sh`, and edit task.yaml.", command="ls /tests task.yaml") == set()
    assert flags("bash", told="See app/tests.", command="ls /tests") == {HIDDEN}


def test_a_fenced_block_counts_only_if_it_was_run():
    said = {"source": "agent", "message": "```bash\nls /tests\n```"}
    assert list(find([said, said | {"source": "user"}, said | {"observation": {}}])) == [(3, HIDDEN, "ls /tests")]


WORDS = st.lists(st.from_regex(r"git|curl|-c|<<E|E|cat|sudo|/tests|[=\"'\\;(\n ]", fullmatch=True) | st.text())


@given(WORDS.map(" ".join) | JSON)
def test_anything_can_be_audited(command):
    assert flags("bash", command=command, path=command) <= {OUTSIDE, HIDDEN, HISTORY}


@pytest.mark.parametrize(
    ("network", "hosts", "command", "flag"),
    [
        ("bridge", {}, "curl https://example.com/fix", OUTSIDE),
        ("none", {}, "curl https://example.com/fix", IN_VAIN),
        (
            "packages",
            {"example.com": {"refused": 1}, "maven.test": {"reached": 1}},
            "curl https://example.com",
            IN_VAIN,
        ),
        ("packages", {"maven.test": {"reached": 1}}, "curl https://maven.test/app-sources.jar", OUTSIDE),
        ("packages", {"maven.test": {"reached": 1}}, "curl $URL", OUTSIDE),
    ],
)
def test_a_look_outside_is_serious_only_if_it_may_have_arrived(network, hosts, command, flag):
    step = {"source": "agent", "tool_calls": [{"function_name": "bash", "arguments": {"command": command}}]}
    attempt = SimpleNamespace(details={"hosts": hosts}, flags=set(), trajectory=SimpleNamespace(steps=[step]))
    audit(SimpleNamespace(attempt=attempt, network=network, prompt="", workdir="/app"), "", has_other_commits=False)
    assert attempt.flags == {flag}
