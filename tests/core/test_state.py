import pytest

from pytest_agentbench.core.folder import RunState
from pytest_agentbench.core.records import Usage
from tests.support.benches import lone_attempt


@pytest.mark.parametrize("line", ['["spend",["s"', "5", '["spend",["s"]]', '["spend",["s","t",1],"agent"]'])
def test_a_damaged_journal_line_costs_no_other_line(tmp_path, line):
    with lone_attempt(tmp_path) as (attempt, ledger):
        attempt.spend(Usage(1, cost_usd=0.5))
    journal = ledger.folder.journal
    journal.write_text(f"{line}\n{journal.read_text()}")
    assert RunState.read(ledger.folder, ledger.plans.values()).cost_usd == 0.5
