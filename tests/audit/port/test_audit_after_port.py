from pathlib import Path

import pytest

from bridge.audit import audit

SERVERS = Path(__file__).with_name("servers")


@pytest.mark.parametrize(
    ("name", "verdict", "state"), [("pantry.py", "needs-session", ["shelf"]), ("ledger.py", "stateless", [])]
)
def test_port_neither_hides_state_nor_adds_any(port, tmp_path, name, verdict, state):
    assert port((SERVERS / name).read_bytes()).status == 0
    [report] = audit([tmp_path])
    assert report.verdict == verdict
    assert [finding.symbol for finding in report.state] == state
    assert [finding.message for finding in report.findings if finding.rule.kind == "sdk"] == []
    assert "change-notification" not in [finding.rule.id for finding in report.findings]
