import pytest

from tests.soak.callers import POLITE, RUDE
from tests.soak.rig import PATHS
from tests.soak.run import soak

CALLS = 2400


@pytest.mark.timeout(300)
async def test_the_promises_hold_through_a_mix_of_calls_and_faults(anyio_backend):
    report = await soak(CALLS, seed=1)
    print(*report.lines, sep="\n")
    assert report.violations == []
    assert len(report.records) >= CALLS
    assert {record.behaviour for record in report.records} == {*POLITE, *RUDE}
    assert all(report.faults[transport] for transport in PATHS)
    assert sum(bool(record.session) for record in report.records) > CALLS / 2
