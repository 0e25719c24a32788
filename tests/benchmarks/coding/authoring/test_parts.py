"""Drafts, lists and notes, which need no container."""

import tomllib

import pytest
import yaml

from pytest_agentbench.benchmarks.coding.android_bench.lint import doubts, lint
from pytest_agentbench.benchmarks.coding.android_bench.tasks import read_task
from pytest_agentbench.benchmarks.coding.authoring.drafts import Choices, History, LeftOut, draft, task_id
from pytest_agentbench.benchmarks.coding.authoring.lists import Measurement, write_lists
from pytest_agentbench.benchmarks.coding.changes import parse_patch
from pytest_agentbench.benchmarks.coding.gradle import failure_in, is_gradle_command
from pytest_agentbench.cli.main import main
from pytest_agentbench.core.errors import SetupError
from tests.benchmarks.coding.android_bench.quick import git
from tests.benchmarks.coding.authoring.support import commit, start

CODE, TEST, ON_DEVICE = "app/src/main/Clock.kt", "app/src/test/ClockTest.kt", "app/src/androidTest/UiTest.kt"
BOTH = {CODE: "val hours = seconds / 3600\n", TEST: "fun showsHours() {}\n"}
LISTS = {"fail_to_pass": ['t#Test a "b" ] # \\ é\x7f(C)'], "pass_to_pass": []}
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 1\n"


@pytest.fixture
def app(tmp_path):
    return start(tmp_path / "app", {"settings.gradle": "", CODE: "val hours = 0\n"})


def drafted(app, revision="HEAD", **how):
    history = History.open(str(app), app, app)
    return draft(history, history.commits(revision)[0], Choices(), **{"has_emulator": False} | how)


def paths(patch):
    return [change.path for change in parse_patch(patch)]


def test_a_commit_is_split_whatever_the_users_settings(app):
    for setting in ("diff.noprefix", "diff.renames", "color.ui", "log.showSignature", "grep.lineNumber"):
        git(app, "config", setting, "always" if setting == "color.ui" else "true")
    trap = {"docs/a b.md": f"diff --git a/{TEST} b/{TEST}\n", "icon.png": "\0\1", "app/src/test/big.png": POINTER}
    commit(app, "Fix", BOTH | trap)
    made = drafted(app)
    assert (paths(made.fix), paths(made.tests)) == ([CODE, "docs/a b.md", "icon.png"], [TEST])
    assert ("big.png is left out" in made.omissions[0], made.spec["test_files"]) == (True, [TEST])
    git(app, "checkout", "HEAD~")
    (app / "all.patch").write_bytes(made.fix + made.tests)
    git(app, "apply", "all.patch")
    assert (app / "icon.png").read_bytes() == b"\0\1"


def test_the_commands_and_the_jdk_come_from_the_project(tmp_path):
    script = "plugins { id 'com.android.application' }\nkotlin { jvmToolchain(19) }\n"
    app = start(tmp_path / "app", {"my app/gradlew": "", "my app/app/build.gradle": script})
    commit(app, "Fix", BOTH | {ON_DEVICE: "\n"})
    spec, gradle = drafted(app, has_emulator=True).spec, "cd './my app' && bash gradlew"
    assert spec["before_commit"]["java_version"] == 21
    assert spec["commands"] == {
        "build": [f"{gradle} assembleDebug"],
        "unit_test": [f"{gradle} test --continue"],
        "android_test": [f"{gradle} connectedDebugAndroidTest --continue"],
    }
    assert "android_test" not in drafted(app).spec["commands"]
    commit(app, "Fix more", {CODE: "\n", ON_DEVICE: "more\n"})
    with pytest.raises(LeftOut, match="no KVM"):
        drafted(app)


def test_a_merged_pull_request_is_one_task_whose_description_says_each_thing_once(app):
    git(app, "checkout", "-b", "side")
    commit(app, "Show hours.\n\nThey were lost after an hour.", BOTH)
    commit(app, "Test more\n\n- 3605 gives 1:00:05", {TEST: "more\n"})
    commit(app, "Pad the minutes", {CODE: "padded\n", TEST: "padded\n"})
    git(app, "checkout", "main")
    git(app, "merge", "--no-ff", "side", "-m", "Merge pull request #4 from a/b\n\nShow hours")
    (merge,), made = History.open(".", app, app).commits("HEAD~..HEAD"), drafted(app)
    assert merge.subject == "Merge pull request #4 from a/b"
    assert made.spec["description"] == "Show hours\n\nThey were lost after an hour.\n\nPad the minutes\n"
    assert (b"+padded" in made.fix, b"+padded" in made.tests) == (True, True)


@pytest.mark.parametrize(
    ("command", "is_gradles"),
    [
        ("./gradlew test --tests 'a|b' 2>&1", True),
        ("cd app && JAVA_OPTS=-Xmx1g bash gradlew \\\n test", True),
        ("/opt/gradle/bin/gradle test", True),
        ("mvn test", False),
        ("./gradlew test | tee log", False),
        ("cat build.gradle", False),
    ],
)
def test_a_command_must_end_in_gradle(command, is_gradles):
    assert is_gradle_command(command) == is_gradles


def test_the_lint_repeats_that_hidden_tests_need_the_fixs_words_until_the_description_gives_them(app):
    fix = 'throw Refusal("Hours must not be negative: $hours")\nlog("Checked the hours")\n'
    commit(app, FAIR, {CODE: fix, TEST: 'assertEquals("Hours must not be negative: -1", refusal.message)\n'})
    made, folder = drafted(app), app.parent / "task"
    made.spec["acceptance_criteria"] = {"fail_to_pass": ["test#Test a(ClockTest)"]}

    def linted():
        made.write(folder)
        return [remark.message for remark in lint(read_task(folder))]

    assert linted() == []  # a person wrote it
    (folder / "notes.txt").touch()
    assert linted() == [
        'the hidden tests require text from the fix that the instruction does not give: "Hours must not be negative"'
    ]
    made.spec["description"] += "Refuse with: Hours must not\nbe negative: N."
    assert linted() == []


@pytest.mark.parametrize(
    "error", ["Clock.java:7: error: cannot find symbol", "e: file:///app/Clock.kt:7:1 Unresolved reference: hours"]
)
def test_the_compilers_own_error_is_quoted(error):
    summary = "* What went wrong:\nCompilation failed; see the compiler error output for details.\n* Try:"
    assert failure_in(f"> Task :compile FAILED\n{error}\n1 error\n{summary}") == error


def test_the_instruction_is_the_message_without_its_bookkeeping(app):
    rest = "Fixes #3\nSee https://example.com/a/b/pull/4/files\nChange-Id: I12\nCo-authored-by: A <a@example.com>"
    sha = commit(app, f"../時計: hours (#4)\r\n\r\n---\r\nkey: [value\r\nFix 3 clocks\r\n\r\n{rest}", BOTH)
    drafted(app).write(app.parent / "task")
    assert read_task(app.parent / "task").instruction == "../時計: hours\n\n---\nkey: [value\nFix 3 clocks\n\nSee"
    assert task_id(History.open(".", app, app).commits("HEAD")[0]) == f"hours-{sha[:8]}"


FAIR = "After an hour the clock under the seek bar starts again from zero, though it should go on."


def test_doubts(app):
    cases = {
        FAIR: None,
        f"{FAIR} Use `hours = seconds / 3600`.": "give the fix away, since it has `val hours = seconds / 3600`",
        f"{FAIR} It is in Clock.kt.": "since it has `Clock.kt`",
        f"{FAIR} See #12.": "refers to an issue",
        f"{FAIR}\n\nThis reverts commit 0123abc.": "the fix is in the history",
        f"{FAIR} Added showsHours.": "names hidden tests: showsHours",
        "Fix": "the instruction is short",
    }
    commit(app, "Fix", BOTH)
    made, found = drafted(app), {}
    for message in cases:
        lists = {"fail_to_pass": ["test#Test showsHours(ClockTest)"]}
        made.spec.update(description=message, acceptance_criteria=lists)
        made.write(app.parent / "task")
        found[message] = list(doubts(read_task(app.parent / "task"), compiles_on_base=True))
    assert {m: [cases[m] in one for one in said] for m, said in found.items()} == {
        m: [True] * (m != FAIR) for m in cases
    }


def rounds(**tests):
    """A letter for each round: passed, failed, skipped, both passed and failed, or `-` for no result."""
    kinds = {"p": {"passed"}, "f": {"failed"}, "s": {"skipped"}, "b": {"passed", "failed"}}
    columns = zip(*tests.values(), strict=True)
    return [{f"{name}(C)": kinds[k] for name, k in zip(tests, one, strict=True) if k != "-"} for one in columns]


def test_only_steady_tests_are_listed():
    base = rounds(fixed="ff", new="--", enabled="ss", old="pp", racy="fp", flaky="pp", shared="pp", broken="pp")
    solved = rounds(fixed="pp", new="pp", enabled="pp", old="pp", racy="pp", flaky="p-", shared="bb", broken="ff")
    measured = Measurement(base, solved, [])
    assert measured.lists == {"fail_to_pass": ["enabled(C)", "fixed(C)", "new(C)"], "pass_to_pass": ["old(C)"]}
    assert list(measured.dropped()) == [
        "dropped 3 tests as flaky: flaky(C), racy(C), shared(C)",
        "dropped 1 test as broken by the fix: broken(C)",
    ]


def test_no_test_is_called_both_flaky_and_always_failing():
    assert list(Measurement(rounds(a="pf"), rounds(a="ff"), []).dropped()) == ["dropped 1 test as flaky: a(C)"]


def test_a_renamed_class_has_no_new_test():
    measured = Measurement([{}], [{"t#Test a(New)": {"passed"}}], [{"t#Test a(Old)": {"passed"}}])
    assert measured.lists == {"fail_to_pass": [], "pass_to_pass": ["t#Test a(New)"]}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yaml", "# kept\nacceptance_criteria:\n  fail_to_pass:\n  - x\n\n  pass_to_pass: [y]\n# kept\nz: 1"),
        ("a.yaml", "\ufeff# kept\r\nz: 1\r\nacceptance_criteria: {Fail-To-Pass: [x]}\r\n"),
        ("a.yaml", '# kept\n{"z": 1, "acceptance_criteria": null}\n'),
        (
            "a.toml",
            "z = 1\n[acceptance_criteria] # kept\nfail_to_pass = [\n \"]\", # ]\n]\n# kept\npass_to_pass = ['y']",
        ),
        ("a.toml", "# kept\r\nz = 1\r\n"),
        ("a.toml", "z = 1\n[acceptance_criteria]\nFail-To-Pass = ['x']\n# kept\n"),
        ("a.toml", "acceptance_criteria = { fail_to_pass = [], pass_to_pass = ['y'] } # kept\nz = 1\n"),
        ("a.toml", "acceptance_criteria.fail_to_pass = ['x'] # kept\nz = 1\n"),
    ],
)
def test_lists_are_written_into_files_as_people_save_them(tmp_path, name, text):
    (path := tmp_path / name).write_bytes(text.encode())
    write_lists(path, LISTS)
    new = path.read_bytes().decode()
    assert (tomllib.loads if name == "a.toml" else yaml.safe_load)(new) == {"z": 1, "acceptance_criteria": LISTS}
    marks = [(one.count("# kept"), "\r\n" in one, one[0] == "\ufeff") for one in (text, new)]
    assert marks[0] == marks[1]


def test_a_file_that_cannot_be_amended_is_left_alone(tmp_path, monkeypatch):
    monkeypatch.setattr("tomlkit.TOMLDocument.as_string", lambda self: "z = 1\n")  # an edit that goes wrong
    (path := tmp_path / "a.toml").write_text(text := "acceptance_criteria = { fail_to_pass = [] }\n")
    with pytest.raises(SetupError, match="cannot be amended"):
        write_lists(path, LISTS)
    assert path.read_text() == text


def test_bad_input_gets_one_message_and_nothing_lands_in_the_repository(app, monkeypatch, capsys):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(app.parent.parent))
    monkeypatch.chdir(app)
    commit(app, "Describe it", {"README.md": "\n"})
    cases = {
        "task new absent HEAD": (2, "There is no folder"),
        "task new .. HEAD": (2, "Give a git repository"),
        "task new . nowhere": (2, "Give a commit, or a range"),
        "task new . HEAD..HEAD~": (2, "Name the older end first"),
        "task new . HEAD --out=tasks": (2, "is inside the repository"),
        "task new . HEAD --runs=0": (2, "runs"),
        "task new . HEAD --param=base_imag=x": (2, "Did you mean 'base_image'?"),
        "task new https://me:secret-word@127.0.0.1/a HEAD": (2, "Give https://127.0.0.1/a, and let git log in"),
        "task new . HEAD --test=mvn": (2, "`mvn` does not end in a call of gradle"),
        "task new . HEAD~": (1, "it has no parent"),
        "task new app/src HEAD": (1, f"0 valid tasks in {app}-tasks, 1 left out"),
        f"task new file://{app} HEAD~..main --out=../tasks --data=../data": (1, "it changes only documentation"),
        "validate --write --lint": (2, "cannot go with --lint"),
        "validate --write": (2, "--param tasks_dir=FOLDER"),
    }
    for command, (code, phrase) in cases.items():
        assert (main(command.split()), phrase in (said := "".join(capsys.readouterr()))) == (code, True), said
    assert git(app, "status", "--porcelain", "--ignored") == b""
