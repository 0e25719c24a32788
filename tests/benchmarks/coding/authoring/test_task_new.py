"""`agentbench task new` and `validate --write`, on a project whose Gradle is a quick script."""

import os
import signal

import pytest
import yaml

from tests.benchmarks.coding.android_bench import quick
from tests.benchmarks.coding.android_bench.quick import FIXED, OLD, VALUE
from tests.benchmarks.coding.authoring.support import add_submodule, commit, files_of, made, report, scores, start
from tests.support.project import wait_for

pytestmark = pytest.mark.docker

TESTS, API = "app/src/test", "app/src/main/Api.kt"
EVERY_OTHER_TIME = "rm /tmp/{0} 2>/dev/null || ! touch /tmp/{0}\n"
LUCKY = f"[ -e app/src/main/tidy.txt ] || {EVERY_OTHER_TIME.format('lucky')}"  # steady in the later commits
COMPILER = f"""case $1 in test*)
    if grep -qs newLimit {TESTS}/* && [ ! -e {API} ]; then echo 'Compilation failed'; exit 1; fi
esac
"""
ODD_NAME = 'app/src/main/-it\'s $(touch ran) "é" [1].txt'
ODD_SUBJECT = "Right the value: $(touch ran) {{ x }} \x1b[31m (#12)"
MESSAGE = f"{ODD_SUBJECT}\n\nIt was wrong, and people who read it were misled.\n\nSigned-off-by: A <a@example.com>\n"


def name(test):
    return f"test#Test {test}(demo.Unit)"


def history(folder):
    """Returns the range of all but the first commit."""
    app = start(folder / "app", quick.FILES | {"build.gradle": COMPILER})
    add_submodule(app, start(folder / "library", {"word.txt": "right\n"}), "library")
    commit(app, "Add the library", {})
    commit(app, "Test the cache", {f"{TESTS}/flaky.sh": EVERY_OTHER_TIME.format("flaky"), f"{TESTS}/lucky.sh": LUCKY})
    commit(app, MESSAGE, quick.FIX | {ODD_NAME: "a\r\n", f"{TESTS}/fixed.sh": f"cmp {VALUE} library/word.txt\n"})
    commit(app, "Describe it", {"README.md": "An app.\n"})
    commit(app, "Tidy up", {"app/src/main/tidy.txt": "\n", f"{TESTS}/old.sh": f"[ -s {VALUE} ]\n"})
    commit(app, "Explain", {"app/src/main/tidy.txt": "why\n"})
    code = "fun newLimit(level: Int) =\n    minOf(level, MOST_LEVEL)\n"
    commit(
        app, "Add a limit\n\nUse minOf(level, MOST_LEVEL).", {API: code, f"{TESTS}/limit.sh": f"grep newLimit {API}\n"}
    )
    commit(app / "library", "Add a word", {"other.txt": "\n"})
    commit(app, "Update the library", {f"{TESTS}/other.sh": "test -e library/other.txt\n"})
    commit(app, "Break it", {VALUE: "syntax error\n", f"{TESTS}/broken.sh": "true\n"})
    return "HEAD~9..HEAD"


def test_a_history_becomes_valid_tasks_and_an_interrupted_command_goes_on(project, docker):
    commits, tasks = history(project.path), project.path / "tasks"
    before = files_of(project.path / "app")
    given = "--runs=2", f"--param=base_image={docker.image}", "--param=verifier_network=none"
    first = project.agentbench("task", "new", "app", commits, *given, "--limit=1")
    assert (first.code, list(made(tasks))) == (0, ["add-a-limit"]), first
    assert "9 commits: 1 valid task in tasks, 2 left out, 6 past the limit" in first.text
    assert name("lucky") in made(tasks)["add-a-limit"]["acceptance_criteria"]["pass_to_pass"]
    edited = next(tasks.glob("add-a-limit-*/task.yaml"))
    edited.write_text(f"# Read, and found fair.\n{edited.read_text()}")

    hanging = project.start(
        "task", "new", "app", "HEAD~6", *given, "--test=sleep 3000; gradle", module="pytest_agentbench.cli"
    )

    def is_building():  # os.walk, because a glob fails when a folder is removed under it
        return any("right-the-value" in path and "build-1.log" in names for path, _, names in os.walk(tasks / ".work"))

    wait_for(lambda: is_building() or hanging.process.poll() is not None)
    project.agentbench("task", "new", "app", commits, *given).refused("Another command is making tasks")
    hanging.send(signal.SIGINT)
    hanging.wait().refused("The same command goes on", code=(130,))
    docker.wait_until_clean()
    assert list(made(tasks)) == ["add-a-limit"]

    done = project.agentbench("task", "new", "app", commits, *given, "-n2")
    said, specs = report(done), made(tasks)
    assert done.code == 0, done
    assert "9 commits: 2 valid tasks in tasks, 1 made now, 7 left out" in done.text
    assert (done.text.count("Trying"), edited.read_text()[:6]) == (2, "# Read"), done
    expected = {
        "Break it": ["left out: with the fix, the build failed", "logs: "],
        "Update the library": ["left out: its change is to library, and a patch cannot change a submodule"],
        "Add a limit": ["kept add-a-limit-", "give the fix away", "minOf(level, MOST_LEVEL)", "not name newLimit"],
        "Explain": ["left out: it changes no test"],
        "Tidy up": ["left out: no test fails without the fix and passes with it, as in a refactoring"],
        "Describe it": ["left out: it changes only documentation"],
        ODD_SUBJECT.replace("\x1b", r"\x1b"): ["made right-the-value", f"dropped 2 tests as flaky: {name('flaky')}"],
        "Test the cache": ["left out: it changes only tests"],
        "Add the library": ["left out: its change is to library"],
    }
    assert [(s, phrase) for s, phrases in expected.items() for phrase in phrases if phrase not in said[s]] == [], done

    value = specs.pop(next(key for key in specs if key.startswith("right")))
    assert value["acceptance_criteria"] == {"fail_to_pass": [name("fixed")], "pass_to_pass": [name("old")]}
    assert specs["add-a-limit"]["acceptance_criteria"] == {
        "fail_to_pass": [name("limit")],
        "pass_to_pass": [name("fixed"), name("old")],
    }
    subject = r"Right the value: $(touch ran) {{ x }} \x1b[31m"
    assert value["description"] == f"{subject}\n\nIt was wrong, and people who read it were misled.\n"
    assert (files_of(project.path / "app"), list(project.path.rglob("ran"))) == (before, [])

    assert scores(project, docker.image, "oracle") == [(1, None)] * 2
    assert scores(project, docker.image, "noop") == [(0, "agent")] * 2
    result = next(result for task, result in project.results("oracle").items() if task.startswith("right"))
    look = "git log --all --format=%s; git cat-file --batch-all-objects --batch; git -C library log --all; ls -R"
    seen = docker.start(result["details"]["images"]["task"]).run(look, timeout=60, limit=1 << 20).text
    assert "Test the cache" in seen
    assert [later for later in ("misled", "fixed.sh", "MOST_LEVEL", "Add a word") if later in seen] == []


def test_write_fills_in_the_lists_and_keeps_the_rest_of_the_file(project, docker):
    root = project.path / "tasks"
    hidden = quick.HIDDEN | {f"{TESTS}/flaky.sh": EVERY_OTHER_TIME.format("flaky"), f"{TESTS}/never.sh": "false\n"}
    commands = quick.COMMANDS | {"android_test": []}
    file = quick.write_task(root, "new", hidden=hidden, commands=commands, acceptance_criteria=None) / "task.yaml"
    file.write_text(f"# A licence\n{file.read_text()}")
    unfixed = (
        quick.write_task(root, "unfixed", golden={VALUE: "other\n"}, required=["?"], commands=commands) / "task.yaml"
    )
    old, flags = unfixed.read_text(), [f"--param={param}" for param in quick.params(docker.image)]
    done = project.agentbench("validate", "--write", "--runs=2", *flags, "--param=test_attempts=1")
    assert done.code == 1, done
    assert "new: wrote 1 test to fix and 1 to keep passing into task.yaml\nnew: dropped 1 test as flaky" in done.text
    assert "new: dropped 1 test as always failing" in done.text
    assert "new: ok" in done.text
    assert "unfixed: error: its lists are not written: no test fails without the fix and passes with it" in done.text
    assert yaml.safe_load(file.read_text())["acceptance_criteria"] == {"fail_to_pass": [FIXED], "pass_to_pass": [OLD]}
    assert (file.read_text().startswith("# A licence\n"), unfixed.read_text()) == (True, old)
