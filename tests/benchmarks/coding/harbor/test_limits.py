"""The limits on what a Harbor task may hold. The large ones are lowered, so that the tests stay small."""

import io
import json
from types import SimpleNamespace

import pytest

from pytest_agentbench.benchmarks.coding.harbor import checks, transfer, verifier
from pytest_agentbench.benchmarks.coding.harbor.checks import read_rewards
from pytest_agentbench.benchmarks.coding.harbor.recipe import read_recipe
from pytest_agentbench.benchmarks.coding.harbor.rubric import read_rubric
from pytest_agentbench.benchmarks.coding.harbor.tasks import load_task
from pytest_agentbench.core.errors import InfraError, SetupError
from pytest_agentbench.core.files import MIB
from pytest_agentbench.runtime.containers import Container, TooLarge, archives
from tests.benchmarks.coding.harbor.support import KINDS, check, output, screen, write_files, write_task


class Holding(Container):
    """Gives these files for any path, as the engine would."""

    def __init__(self, **files):
        self._packed = archives.pack({f"top/{name}": data for name, data in files.items()}, 0o644)

    def read_archive(self, path, read):
        return read(io.BytesIO(self._packed))


def test_services(tmp_path, compose):
    def recipe(number):
        text = json.dumps({"services": {f"s{n}": {"image": "a"} for n in range(1, number)}})
        return read_recipe(load_task(write_task(tmp_path, files={"environment/docker-compose.yaml": text})))

    assert "s31" in recipe(32).agent.services
    with pytest.raises(SetupError, match="at most 32"):
        recipe(33)


def test_checks(tmp_path):
    def rubric(number):
        text = "[weights]\nfunctional = 1\n" + '[[checks]]\nkind = "reward"\ncomponent = "functional"\n' * number
        return read_rubric(write_files(tmp_path, {"scoring.toml": text}) / "scoring.toml", KINDS)

    assert len(rubric(1000).checks) == 1000
    with pytest.raises(SetupError, match="at most 1000"):
        rubric(1001)


@pytest.mark.parametrize(("limit", "size"), [("MAX_SOURCE_BYTES", 6), ("MAX_SOURCE_FILES", 2)])
def test_the_repository(monkeypatch, limit, size):
    monkeypatch.setattr(transfer, limit, size)
    assert len(transfer.read_source(Holding(a=b"123", b=b"123"), "/top", {})) == 2
    with pytest.raises(TooLarge):
        transfer.read_source(Holding(a=b"123", b=b"123", c=b"1"), "/top", {})


def test_a_change_past_the_inspected_part_of_a_file_is_still_a_change(monkeypatch):
    monkeypatch.setattr(transfer, "MAX_SOURCE_FILE_BYTES", 4)
    files = transfer.read_source(Holding(a=b"head" + b"1" * 500, b=b"head" + b"2" * 500), "/top", {})
    assert files["a"] != files["b"]
    assert [(data[:4], len(data) < 100) for data in files.values()] == [(b"head", True)] * 2


def test_an_artifact_counts_without_what_is_excluded(monkeypatch):
    monkeypatch.setattr(transfer, "MAX_ARTIFACT_BYTES", 4000)
    container = Holding(huge=b"1" * 5000, small=b"1")
    assert transfer.pack(container, "/top", ["huge"])
    with pytest.raises(TooLarge, match="/top has more than 4,000 bytes"):
        transfer.pack(container, "/top")


@pytest.mark.parametrize(("limit", "unit"), [("MAX_OUTPUT_BYTES", "bytes"), ("MAX_OUTPUT_FILES", "files")])
def test_the_verifiers_output(monkeypatch, limit, unit):
    monkeypatch.setattr(verifier, limit, 1)
    running = verifier.Verifier(SimpleNamespace(main=Holding(a=b"1", b=b"1")), None, None, None)
    with pytest.raises(TooLarge, match=f"/logs/verifier has more than 1 {unit}"):
        running._save_output()


def test_a_reward_file(tmp_path):
    assert read_rewards({"reward.txt": b"1".ljust(MIB)}, tmp_path).values == {"reward": 1}
    with pytest.raises(InfraError, match="one finite number"):
        read_rewards({"reward.txt": b"1".ljust(MIB + 1)}, tmp_path)


@pytest.mark.parametrize("limit", [f"{checks.__name__}.MAX_IMAGE_BYTES", "pytest_agentbench.core.pictures.MAX_PIXELS"])
def test_an_image(monkeypatch, limit):
    assert checks.as_image(screen(1))
    monkeypatch.setattr(limit, 100)
    assert checks.as_image(screen(1)) is None


def test_an_accessibility_dump():
    with pytest.raises(InfraError, match="limit of 500,000 characters"):
        check("accessibility", file="dump").run(output({"dump": b"a" * 500_001}))
