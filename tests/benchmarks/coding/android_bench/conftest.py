import pytest

from tests.benchmarks.coding.android_bench import quick
from tests.support.benches import first_attempt


@pytest.fixture
def verify(docker, tmp_path, tmp_path_factory):
    """`verify(changes, settings={}, **task)` sends a patch through the verifier. `verify.notes` is its attempt."""

    def run(changes, settings=None, agent="noop", **task):
        quick.write_task(tmp_path / "tasks", **task)
        patch = changes if isinstance(changes, bytes) else quick.diff(changes)
        given, folder = (
            quick.params(docker.image, **{"test_attempts": 1} | (settings or {})),
            tmp_path_factory.mktemp("run"),
        )
        with quick.benchmark(tmp_path, *given, agent=agent) as bench, first_attempt(bench, folder) as attempt:
            files = bench.ledger.folder.attempt_path(attempt.key) / "artifacts"
            try:
                return bench.new_trial(bench.tasks[0], attempt).verify(patch)
            finally:
                run.notes = attempt
                attempt.files = {str(p.relative_to(files)): p.read_bytes() for p in files.rglob("*.*")}

    yield run
    assert docker.containers() == []
