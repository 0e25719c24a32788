"""Every published task against its real repository. It takes a quarter of an hour, and uses no network.

AGENTBENCH_TEST_CLONES names a folder of clones from GitHub, each at OWNER/NAME. It holds android-bench/android-bench,
with its files checked out, and any of the tasks' repositories and their submodules.
"""

import os
import shutil
from pathlib import Path

import pytest

from pytest_agentbench.benchmarks.coding.android_bench import tasks as dataset
from pytest_agentbench.benchmarks.coding.android_bench.images import ImageBuilder
from pytest_agentbench.benchmarks.coding.android_bench.verifier import Checkout
from pytest_agentbench.runtime.mirror import CHECK_OUT
from tests.benchmarks.coding.android_bench import quick

FOLDER = os.environ.get("AGENTBENCH_TEST_CLONES")
CLONES = Path(FOLDER or "").resolve()
TASKS = dataset.task_folders(CLONES / "android-bench" / "android-bench") if FOLDER else []
NEVER_PUBLISHED = {"nowinandroid-adaptive-1", "pocketcasts-room-1", "pocketcasts-room-2", "pocketcasts-room-4"}

pytestmark = [
    pytest.mark.docker,
    pytest.mark.opt_in,
    pytest.mark.skipif(not FOLDER, reason="opt-in: set AGENTBENCH_TEST_CLONES to a folder of the tasks' repositories"),
]


@pytest.fixture(autouse=True)
def clones_for_github(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")
    monkeypatch.setenv("GIT_CONFIG_COUNT", "1")
    monkeypatch.setenv("GIT_CONFIG_KEY_0", f"url.{CLONES.as_uri()}/.insteadOf")
    monkeypatch.setenv("GIT_CONFIG_VALUE_0", "https://github.com/")
    yield
    shutil.rmtree(tmp_path / "cache", ignore_errors=True)


@pytest.mark.parametrize("folder", TASKS, ids=lambda folder: folder.name)
def test_the_base_is_exported_and_both_patches_apply(folder, docker, tmp_path):
    with quick.benchmark(tmp_path, *quick.params(docker.image, tasks_dir=str(folder))) as bench:
        builder, [task] = ImageBuilder(bench), bench.tasks
        if not (CLONES / task.spec.repository.full_name).exists():
            pytest.skip(f"there is no clone of {task.spec.repository.full_name}")
        is_absent = bool(builder.without_base_commit([task]))
        if is_absent and task.id not in NEVER_PUBLISHED:
            pytest.skip(f"the clone of {task.spec.repository.full_name} lacks the base commit; fetch its pull requests")
        assert is_absent == (task.id in NEVER_PUBLISHED)
        if is_absent:
            return
        container = docker.start()
        with builder.recipe_of(task).parent.context() as context:
            container.copy_in(context / "testbed", task.workdir)
    container.run(["bash", "-c", CHECK_OUT], workdir=task.workdir, timeout=600).check("check out")
    Checkout(container, task).apply_own_patches()
    assert container.run("git status --porcelain", workdir=task.workdir, timeout=600).check("list changes").text
