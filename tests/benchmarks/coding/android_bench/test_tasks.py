"""Loading, downloading and selecting tasks. None of it needs Docker."""

import io
import zipfile
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_agentbench.benchmarks.coding.android_bench import tasks as dataset
from pytest_agentbench.benchmarks.coding.android_bench.images import task_steps
from pytest_agentbench.benchmarks.coding.android_bench.tasks import TaskFile, read_patch, read_task
from pytest_agentbench.benchmarks.coding.android_bench.verifier import impostors_in, is_result_file, protection_of
from pytest_agentbench.benchmarks.coding.changes import parse_patch
from pytest_agentbench.benchmarks.coding.doubts import survey
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.settings import validated
from tests.benchmarks.coding.android_bench.quick import FIX, ON_DEVICE, benchmark, diff, lay, write_task
from tests.support.benches import make_bench
from tests.support.servers import Answer

NO_DOCKER = {"DOCKER_HOST": "unix:///absent/docker.sock"}


def test_the_published_tasks_collect(project, third_party):
    data = third_party("android_bench").parent
    done = project.pytest("--bench=android-bench", f"--bench-data={data}", "--collect-only", "-q", env=NO_DOCKER)
    assert done.code == 0, done
    assert done.text.count("::test_android_bench[") == 70
    with benchmark(project.path, data=data) as bench:
        tasks = {task.id: task for task in bench.tasks}
    assert sum(len(task.required) for task in tasks.values()) == 201 + 34_248
    assert Counter(task.names_gradle_tasks for task in tasks.values() if task.required) == {True: 57, False: 7}
    assert len({task.spec.repository.full_name for task in tasks.values()}) == 32
    assert "pull/3970" not in tasks["Automattic__pocket-casts-android-pr_3970"].instruction
    assert not any("canary GUID" in task.instruction for task in tasks.values())
    assert "30 tasks without a folder" in bench.notes[0]


@pytest.fixture
def three(tmp_path):
    root = tmp_path / "android_bench" / "dataset" / "tasks"
    first = {"repository": {"url": "https://example.com/Team/One.git"}, "before_commit": {"sha": "a" * 40}}
    write_task(root, "a", task_type="bugfix", category_ids=["compose"], app_category="Library", **first)
    write_task(root, "b", task_type="feature", app_category="News & Magazines")
    write_task(root, "c", task_type="bugfix", required=[ON_DEVICE])
    lay(tmp_path, {"list.yaml": "\ufeff# ours\r\n- A \r\n\r\n- c\r\n", "plain.txt": "a\nb\n"})
    return tmp_path


@pytest.mark.parametrize(
    ("param", "ids"),
    [
        ("sample_ids=b,c", "bc"),
        ("task_list=list.yaml", "ac"),
        ("exclude_list=plain.txt", "c"),
        ("category=Compose", "a"),
        ("category=library", "a"),
        ("category=no-emulator", "ab"),
        ("task_type=BugFix", "ac"),
        ("app_category=news & magazines", "b"),
        ("repository=team/one", "a"),
        ("tasks_dir=android_bench/dataset/tasks/b", "b"),
    ],
)
def test_selection(three, param, ids):
    with benchmark(three, param, data=three) as bench:
        assert [task.id for task in bench.tasks] == list(ids)


def test_an_unknown_choice_names_the_nearest(three):
    with benchmark(three, "task_type=bugfx", data=three) as bench, pytest.raises(SetupError, match="'bugfix'"):
        _ = bench.tasks


def test_a_choice_that_no_task_makes_is_refused(tmp_path):
    write_task(tmp_path / "tasks")
    with benchmark(tmp_path, "tasks_dir=tasks", "task_type=x") as bench, pytest.raises(SetupError, match="No task"):
        _ = bench.tasks


def test_ready_patches_have_no_limits_to_show_and_a_misnamed_one_is_noted(three):
    lay(three, {"ready/A.patch": "", "ready/bb.patch": ""})
    with benchmark(three, "patches=ready", data=three, agent=None) as bench:
        assert (len(bench.tasks), bench.agent.name) == (3, "patches")
    assert bench.notes[1:] == ["These patches are named after no task, and are not used: bb.patch."]
    assert bench.shown == ("version",)


def test_a_file_saved_another_way_is_the_same_task(tmp_path):
    folder = write_task(tmp_path, files={"validate.sh": "true\n"})
    clean = read_task(folder).checksum()
    text = (folder / "task.yaml").read_text().replace("commands:", "Commands:  ") + "\nnotes: x\ntest_files:\n"
    (folder / "task.yaml").write_text(text)
    for name in ("task.yaml", "test.patch", "validate.sh"):
        (folder / name).write_bytes(b"\xef\xbb\xbf" + (folder / name).read_bytes().replace(b"\n", b"\r\n"))
    assert read_task(folder).checksum() == clean
    (folder / "test.patch").write_bytes(diff(FIX))
    assert read_task(folder).checksum() != clean


def test_a_patch_for_a_crlf_file_is_left_alone_and_utf16_is_refused(tmp_path):
    patch, path = diff({"run.bat": "two\r\n"}, {"run.bat": "one\r\n"}), tmp_path / "x.patch"
    path.write_bytes(patch)
    assert read_patch(path) == patch
    path.write_bytes(patch.decode().encode("utf-16"))
    with pytest.raises(SetupError, match="UTF-16"):
        read_patch(path)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"description": None}, "description: Field required"),
        ({"acceptance_criteria": None}, "acceptance_criteria: Field required"),
        ({"before_commit": {"sha": "--upload-pack=x"}}, "before_commit.sha"),
        ({"validation_script": "../../secret"}, "in the task's folder"),
        ({"repository": {"url": "../.."}}, "has no before_commit.sha"),
        ({"repository": {"url": ".."}}, "has no before_commit.sha"),
    ],
)
def test_a_bad_task_is_refused_by_name(tmp_path, fields, message):
    write_task(tmp_path / "tasks", **fields)
    with benchmark(tmp_path, "tasks_dir=tasks") as bench, pytest.raises(SetupError, match=message):
        bench.dataset()


def test_a_misnamed_task_file_is_not_silently_left_out(three):
    folder = three / "android_bench/dataset/tasks/b"
    (folder / "task.yaml").rename(folder / "task.yml")
    with benchmark(three, data=three) as bench, pytest.raises(SetupError, match="no file named task"):
        _ = bench.tasks


@pytest.mark.parametrize(
    ("fields", "meant"),
    [
        ({"acceptance_criteria": {"fail_to_pas": ["Test a(B)"]}}, "fail_to_pass"),
        ({"acceptance_criteria": {}, "fail_to_pass": ["Test a(B)"]}, "acceptance_criteria.fail_to_pass"),
        ({"acceptance_criteria": {"test_files": ["a"]}}, "test_files"),
        ({"commands": {"unit": "./gradlew test"}}, "unit_test"),
        ({"before_commit": {"jdk_version": 21}}, "java_version"),
        ({"java_version": 21}, "before_commit.java_version"),
    ],
)
def test_a_misspelt_or_misplaced_key_stops_a_run_that_would_score_without_it(tmp_path, fields, meant):
    write_task(tmp_path / "tasks", **fields)
    with benchmark(tmp_path, "tasks_dir=tasks") as bench, pytest.raises(SetupError, match=f"did you mean {meant}"):
        bench.checks()["data"]()


KEYS = st.sampled_from([*TaskFile.model_fields, "url", "sha", "build", "fail_to_pass"]) | st.integers()
VALUES = st.recursive(
    st.none() | st.integers() | st.text(), lambda v: st.lists(v) | st.dictionaries(KEYS, v), max_leaves=8
)


@given(st.dictionaries(KEYS, VALUES, max_size=2))
def test_any_data_is_a_task_or_gets_a_message(changes):
    sound = {"description": "x", "repository": {"url": "x"}, "commands": {}, "acceptance_criteria": {}}
    try:
        assert validated(TaskFile, sound | changes, "task.yaml").description
    except SetupError as problem:
        assert str(problem).startswith("task.yaml: ")


def test_a_command_cannot_add_to_the_dockerfile_and_a_broken_base_is_not_built(tmp_path):
    commands = {"before_build": "a\nFROM other", "build": "./gradlew build"}
    folder = write_task(tmp_path, commands=commands, testing_type="BUILD", before_commit={"java_version": "21"})
    dockerfile = task_steps(read_task(folder))
    assert [line.split()[0] for line in dockerfile.splitlines()] == ["ENV", "RUN", "RUN", "RUN"]
    assert "java-21-openjdk" in dockerfile
    assert "gradlew build" not in dockerfile


def test_absent_tasks_are_downloaded_once(project, scripted, tmp_path):
    folder, packed = write_task(tmp_path), io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.write(folder / "task.yaml", "android-bench-13b0/dataset/tasks/quick/task.yaml")
        archive.writestr("android-bench-13b0/LICENSE", "terms")
        archive.writestr("android-bench-13b0/harness/main.py", "")
    site = scripted(lambda _: Answer(packed.getvalue()))
    for _ in range(2):
        done = project.agentbench("download", "android-bench", "--data=data", f"--param=dataset_url={site.url}/a.zip")
        assert "1 task ready" in done.text, done
    assert len(site.requests) == 1
    assert sorted(path.name for path in (project.path / "data/android_bench").iterdir()) == ["LICENSE", "tasks"]


@pytest.mark.parametrize(
    ("check", "params", "options", "message"),
    [
        ("KVM", ["kvm_device=/dev/absent"], {}, "category=no-emulator"),
        ("agent", ["patches=tasks"], {"agent": None}, "no patch for any selected task"),
        ("data", [], {}, "no golden.patch for quick"),
    ],
)
def test_what_a_run_lacks_is_said_before_it_starts(tmp_path, monkeypatch, check, params, options, message):
    monkeypatch.delenv("DOCKER_HOST", raising=False)
    write_task(tmp_path / "tasks", required=[ON_DEVICE], golden=None)
    with benchmark(tmp_path, "tasks_dir=tasks", *params, **options) as bench, pytest.raises(SetupError, match=message):
        bench.all_checks()[check]()


def test_kvm_may_come_from_another_device(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", "")
    write_task(tmp_path / "tasks", required=[ON_DEVICE])
    with benchmark(tmp_path, "tasks_dir=tasks", "kvm_device=/dev/null:/dev/kvm") as bench:
        assert bench.checks()["KVM"]() == "/dev/null:/dev/kvm, for 1 task"


@pytest.mark.parametrize("name", ["android-bench", "harbor"])
def test_the_home_of_an_unknown_user_is_a_folder_that_does_not_exist(name):
    with pytest.raises(SetupError, match="~no-such-user/tasks"):
        make_bench(name, "tasks_dir=~no-such-user/tasks", agent="oracle").load()


def test_no_published_golden_patch_is_rejected_and_few_have_lines_to_review(third_party):
    tasks = [task for task in dataset.read_tasks(third_party("android_bench")) if task.patch("golden.patch")]
    if not tasks:
        pytest.skip("third-party data: this copy of android_bench has no golden patches")
    to_review = []
    for task in tasks:
        changes, protection = parse_patch(task.patch("golden.patch")), protection_of(task)
        found = survey(change for change in changes if not protection.covers(change.path))
        assert not (impostors_in(task, changes) or found.hooks or any(is_result_file(c.path) for c in changes)), task.id
        to_review += [task.id] * bool(found.logic)
    assert len(to_review) <= 7, to_review
