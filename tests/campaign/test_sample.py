import pytest

from tests.campaign.plans import Blow, Trouble
from tests.campaign.trial import TRUE_SCORE, Trial, can_mount

SAMPLE = {
    "SIGKILL": Trouble(
        1,
        "grounding",
        24,
        variants=("a", "b"),
        streams=True,
        model_faults=("stream cut",),
        blows=(Blow("SIGKILL", 18, 0),),
    ),
    "full disk": Trouble(1, "grounding", 24, workers=2, disk_kib=120),
    "worker killed": Trouble(
        1, "devices", 4, workers=2, device_fault="tear-down fails", blows=(Blow("worker killed", 4, 0),)
    ),
}


@pytest.mark.parametrize("name", SAMPLE)
def test_fault_changes_no_score(tmp_path, name):
    if SAMPLE[name].disk_kib and not can_mount(tmp_path):
        pytest.skip("filling a disk needs the right to mount a tmpfs")
    record = Trial(SAMPLE[name], tmp_path / "trial").run()
    assert record.landed
    assert record.states[-1] == TRUE_SCORE


@pytest.mark.docker
@pytest.mark.usefixtures("docker")
def test_a_removed_container_changes_no_score(tmp_path):
    trouble = Trouble(1, "harbor", 2, place="docker", blows=(Blow("container removed", 1, 0),))
    record = Trial(trouble, tmp_path / "trial").run()
    assert (list(record.landed), record.states[-1]) == (["container removed"], TRUE_SCORE)
