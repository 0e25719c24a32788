import pytest

from tests.benchmarks.coding.android_bench import quick


@pytest.fixture
def verify(docker, tmp_path):
    """`verify(changes, settings={}, **task)` sends a patch through the verifier. `verify.notes` is what it stored."""

    def run(changes, settings=None, **task):
        quick.write_task(tmp_path / "tasks", **task)
        patch = changes if isinstance(changes, bytes) else quick.diff(changes)
        run.notes = quick.Notes()
        with quick.benchmark(tmp_path, *quick.params(docker.image, **{"test_attempts": 1} | (settings or {}))) as bench:
            (only,) = bench.tasks
            return bench.verify(only, bench.image(only), patch, run.notes)

    yield run
    assert docker.containers() == []
