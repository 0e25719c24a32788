"""Tasks shaped like the published ones whose sources give trouble, on real containers."""

import json
import shutil
from pathlib import Path
from uuid import uuid4

import pytest

from pytest_agentbench.benchmarks.coding.android_bench.images import ImageBuilder
from pytest_agentbench.benchmarks.coding.android_bench.tasks import WORKDIR
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.runtime.containers import ownership
from tests.benchmarks.coding.android_bench import quick
from tests.benchmarks.coding.android_bench.models import SUBMIT, bash, following
from tests.benchmarks.coding.android_bench.quick import FILES, FIX, HIDDEN, VALUE, diff, git, lay, write_task
from tests.benchmarks.coding.android_bench.test_history import add_large_file, commit
from tests.support.benches import first_attempt

pytestmark = pytest.mark.docker

ABSENT = "f" * 40
NOTE = "Only 3 of 4 tasks can be run. Left out, because the repository's host does not have the base commit: b."


def repository(folder, files=FILES):
    """Its commit is new each time, so that no earlier test has built its images."""
    lay(folder, files)
    git(folder, "init")
    (folder / "gradlew").chmod(0o755)
    git(folder, "add", "-A")
    return commit(folder, uuid4().hex)


def task_at(root, name, origin, sha, **more):
    return write_task(root / "tasks", name, repository={"url": origin.as_uri()}, before_commit={"sha": sha}, **more)


def publish(root):
    names = [path.parent.name for path in root.glob("tasks/*/task.yaml")]
    lay(root, {"tasks/v1_tasks.yaml": json.dumps(names)})


def four_tasks(root):
    """The host lacks the base commit of the second."""
    sha = repository(origin := root / "origin")
    for name in "abcd":
        task_at(root, name, origin, ABSENT if name == "b" else sha)
    return origin


def pointer(digit):
    return f"version https://git-lfs.github.com/spec/v1\noid sha256:{digit * 64}\nsize 9\n"


def image_of_the_task(base_image, root):
    with quick.benchmark(root, *quick.params(base_image)) as bench:
        return ImageBuilder(bench).digests_of(bench.tasks[0])["task"]


def in_the_image(docker, root, script, base_image=None):
    container = docker.start(image_of_the_task(base_image or docker.image, root))
    return container.run(script, workdir=WORKDIR, timeout=300).check("look").text


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(autouse=True)
def without_images_afterwards(docker):
    yield
    for image in docker.engine.image_store.own_images():
        if ownership.is_in_scope(image.tag):
            docker.own(image.tag)


def test_a_published_task_without_its_base_commit_is_left_out_and_every_report_says_so(project, docker):
    origin, flags = four_tasks(project.path), [*quick.flags(docker.image), "--bench-agent=oracle"]
    publish(project.path)
    listed = project.pytest(*flags, "--collect-only", "-q")
    assert listed.text.count("::test_android_bench[") == 4, listed
    assert "Looking for" not in listed.text

    done = project.pytest(*flags, "-n2", "--bench-fail-under=100", "--junitxml=own.xml")
    assert done.code == 0, done
    assert done.text.count("Looking for the base commits") == 1
    metrics = project.metrics()
    assert (metrics["complete"], metrics["planned"], metrics["passed"]) == (True, 3, 3)
    assert (list(metrics["left_out"]), metrics["notes"]) == (["b"], [NOTE])
    assert sorted(project.results()) == ["a", "c", "d"]

    shutil.rmtree(origin)  # the host is out of reach from here on
    resumed = project.pytest(*flags, "--bench-resume")
    assert resumed.code == 0, resumed
    rebuilt = project.agentbench("report", "own.xml")
    compared = project.agentbench("compare", "run", "own.xml", "--out=board")
    pages = ("run/summary.md", "run/report.html", "board/leaderboard.html", "board/leaderboard.csv")
    texts = [one.text for one in (done, resumed, rebuilt, compared)] + [(project.path / p).read_text() for p in pages]
    for text in texts:
        assert "Only 3 of 4 tasks can be run" in " ".join(text.split()), text
    assert "3 of 4 tasks, few tasks), 3/3" in done.text


def test_shards_keep_their_tasks_when_only_one_finds_a_commit_absent(project, docker):
    four_tasks(project.path)
    publish(project.path)
    (project.path / "parts").mkdir()
    for shard in "12":
        done = project.pytest(*quick.flags(docker.image), "--bench-agent=oracle", f"--bench-shard={shard}/2")
        assert done.code == 0, done
        (project.path / "run").rename(project.path / "parts" / shard)
    assert [path.name for path in project.path.glob("parts/2/details/*/*")] == ["d"]
    merged = " ".join(project.agentbench("report", "parts").text.split())
    assert "3 planned, 3 scored, 3 passed" in merged
    assert NOTE in merged


def test_a_host_that_is_away_leaves_nothing_out_and_a_resume_asks_again(project, docker):
    origin, flags = four_tasks(project.path), [*quick.flags(docker.image, max_reruns=0), "--bench-agent=oracle"]
    publish(project.path)
    away = origin.rename(project.path / "away")
    project.pytest(*flags, "--bench-param=sample_ids=a,b")
    assert [project.metrics().get(name) for name in ("planned", "errors", "left_out")] == [2, 2, None]
    away.rename(origin)
    assert (done := project.pytest(*flags, "--bench-param=sample_ids=a,b", "--bench-resume")).code == 0, done
    assert [project.metrics()[name] for name in ("planned", "passed", "complete")] == [1, 1, True]


def test_a_score_is_kept_when_its_task_loses_its_base_commit(project, docker):
    flags = [*quick.flags(docker.image, remove_images=True), "--bench-agent=oracle"]
    for name in "ab":
        task_at(project.path, name, origin := project.path / name, repository(origin))
    publish(project.path)
    project.pytest(*flags)
    for folder in (origin, Path(project.env["XDG_CACHE_HOME"], "agentbench/repositories")):
        shutil.rmtree(folder)
    repository(origin)  # its history was rewritten
    assert (resumed := project.pytest(*flags, "--bench-resume")).code == 0, resumed
    assert (project.metrics()["passed"], project.metrics()["notes"]) == (2, [])
    (project.path / "run").rename(project.path / "earlier")
    project.pytest(*flags)
    assert list(project.metrics()["left_out"]) == ["b"]
    assert "2 planned, 2 scored, 2 passed" in project.agentbench("report", "earlier", "run").text


@pytest.mark.parametrize("workers", ["-n0", "-n2"])
def test_a_users_own_task_without_its_base_commit_is_refused_before_anything_is_paid(
    project, docker, scripted, workers
):
    four_tasks(project.path)
    model = scripted(following(SUBMIT))
    done = project.pytest(*quick.flags(docker.image), *model.flags, workers)
    assert done.code == pytest.ExitCode.USAGE_ERROR, done
    assert "does not have the base commit: b. Push the commit" in " ".join(done.text.split())
    assert "Traceback" not in done.text
    assert (model.requests, (project.path / "run").exists()) == ([], False)


def test_a_task_whose_image_is_built_needs_no_commit_from_its_host(docker, tmp_path):
    task_at(tmp_path, "a", origin := tmp_path / "origin", repository(origin))
    image_of_the_task(docker.image, tmp_path)
    for folder in (origin, tmp_path / "cache/agentbench/repositories"):
        shutil.rmtree(folder)
    repository(origin)  # its history was rewritten
    with quick.benchmark(tmp_path, *quick.params(docker.image)) as bench:
        assert bench.left_out == {}
        for recipe in bench.images_of(bench.tasks[0])[0].lineage():
            bench.images.remove(recipe)
    with quick.benchmark(tmp_path, *quick.params(docker.image)) as bench, pytest.raises(SetupError, match="commit: a"):
        _ = bench.left_out


def test_no_agent_is_paid_for_a_task_whose_own_patch_does_not_apply(project, docker, scripted):
    stale = diff(FIX, base={VALUE: "another base\n"})
    write_task(project.path / "tasks", "tests", hidden=stale)
    write_task(project.path / "tasks", "solution", golden=stale)
    write_task(project.path / "tasks", "sound")
    model = scripted(following(bash(f"test ! -e /tmp/test.patch && echo right >{VALUE}"), SUBMIT))
    done = project.pytest(*quick.flags(docker.image), *model.flags)
    results = project.results()
    assert (results["sound"]["status"], len(model.requests)) == ("PASSED", 2), done
    for name, patch in (("tests", "test.patch"), ("solution", "golden.patch")):
        assert (results[name]["status"], results[name]["blame"]) == ("INFRA_FAILURE_SETUP_ISSUE", "infra")
        assert patch in results[name]["message"]


def test_a_published_task_keeps_its_many_lfs_pointers_and_its_tests_edit_two(docker, tmp_path):
    """No host has the content of these files."""
    shots = {f"app/src/test/snapshots/{number}.png": pointer("1") for number in range(1500)}
    base = FILES | shots | {".gitattributes": "*.png filter=lfs diff=lfs merge=lfs -text\n"}
    first, second, *_, last = shots
    tests = {first: pointer("2"), second: pointer("3"), "app/src/test/old.sh": f"grep -q sha256:1 {last}\n"}
    hidden = diff(HIDDEN | tests, base=FILES | {first: shots[first], second: shots[second]})
    task_at(tmp_path, "a", origin := tmp_path / "origin", repository(origin, base), hidden=hidden)
    publish(tmp_path)
    with quick.benchmark(tmp_path, *quick.params(docker.image)) as bench, first_attempt(bench, tmp_path) as attempt:
        assert bench.new_trial(bench.tasks[0], attempt).verify(diff(FIX)).passed


def test_a_users_own_task_gets_the_content_of_lfs_files_but_for_those_whose_pointer_a_patch_edits(docker, tmp_path):
    repository(origin := tmp_path / "origin", FILES | {"edited.bin": pointer("1")})
    add_large_file(origin, "other.bin", b"content")
    hidden = diff(HIDDEN | {"edited.bin": pointer("2")}, base=FILES | {"edited.bin": pointer("1")})
    task_at(tmp_path, "a", origin, sha := commit(origin, "large"), hidden=hidden)
    assert in_the_image(docker, tmp_path, "cat edited.bin other.bin") == f"{pointer('1')}content"
    publish(tmp_path)  # and so has another image of the same commit
    assert in_the_image(docker, tmp_path, "cat other.bin").encode() == git(origin, "show", f"{sha}:other.bin")


def test_the_image_of_a_base_that_does_not_build_holds_the_wrappers_gradle(docker, tmp_path):
    """The real wrapper and distribution. A file stands for the download, and is gone once the agent starts."""
    url = "--gradle-distribution-url=file:///opt/gradle-bin.zip --no-validate-url"
    pack = "jar -c0Mf /opt/gradle-bin.zip -C /opt gradle"
    commands = {"before_build": [pack, f"gradle --offline --no-daemon wrapper {url}"], "build": ["./gradlew absent"]}
    files = {"../project/build.gradle": "", "../project/settings.gradle": ""}
    write_task(tmp_path / "tasks", commands=commands, testing_type="BUILD", files=files)
    script = "rm /opt/gradle-bin.zip && grep distributionUrl gradle/wrapper/*.properties && ./gradlew --version"
    assert "Launcher JVM" in in_the_image(docker, tmp_path, script, docker.gradle_image)


def test_a_wrapper_that_the_task_does_not_use_need_not_work(docker, tmp_path):
    files = {"../project/gradlew": "exit 1", "../project/gradle/wrapper/gradle-wrapper.jar": ""}
    commands = {"build": ["gradle assemble"], "unit_test": ["gradle test"]}
    write_task(tmp_path / "tasks", commands=commands, testing_type="BUILD", files=files)
    assert in_the_image(docker, tmp_path, "cat gradlew") == "exit 1"


CURRENCY = """class Money {
    public static void main(String[] words) {
        var locale = java.util.Locale.getDefault();
        System.out.print(locale + " " + System.getProperty("file.encoding") + " ");
        System.out.print(locale.getCountry().isEmpty() ? "none" : java.util.Currency.getInstance(locale));
    }
}"""


@pytest.mark.parametrize(("is_published", "expected"), [(True, "en_US UTF-8 USD"), (False, "en UTF-8 none")])
def test_the_jvm_has_upstreams_locale_unless_task_and_base_image_are_the_users(
    docker, tmp_path, is_published, expected
):
    write_task(tmp_path / "tasks", files={"../project/Money.java": CURRENCY})
    if is_published:
        publish(tmp_path)
    assert in_the_image(docker, tmp_path, "java Money.java", docker.gradle_image) == expected  # it sets LANG=C.UTF-8
