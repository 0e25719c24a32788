import pytest

from tests.campaign.plans import Blow, Trouble
from tests.campaign.suites import make_suites
from tests.campaign.trial import Trial, can_mount

CALM = {"seed": 1, "workers": 2, "model_faults": (), "revoke_after": None, "device_fault": None, "disk_kib": None}
SAMPLE = {
    "sigkill": {"suite": "grounding", "workers": 0, "model_faults": ("500", "drop"), "blows": (Blow("SIGKILL", 9, 0),)},
    "full disk": {"suite": "grounding", "disk_kib": 120, "blows": ()},
    "devices": {"suite": "devices", "device_fault": "tear-down fails", "blows": (Blow("worker killed", 1, 0),)},
}


@pytest.mark.parametrize("name", SAMPLE)
def test_fault_changes_no_score(tmp_path, name):
    trouble = Trouble(**CALM | SAMPLE[name])
    if trouble.disk_kib and not can_mount(tmp_path):
        pytest.skip("filling a disk needs the right to mount a tmpfs")
    record = Trial(trouble, make_suites(tmp_path)[trouble.suite], tmp_path / "trial").run()
    assert record.landed
    assert record.states[-1] == "true score"
