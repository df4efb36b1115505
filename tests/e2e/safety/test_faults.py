"""A short run of the fault test. `python -m harness.chaos` runs a long one."""

import pytest

from harness.chaos.faults import FAULTS
from harness.chaos.run import run


@pytest.mark.parametrize(("server", "seed"), [("postgres", 1), ("mariadb", 2)])
def test_the_promises_hold_under_every_kind_of_fault(server, seed, tmp_path):
    report = run(server, 20, seed, tmp_path)

    assert report.has_passed, f"\n{report}"
    assert report.counts["faults"].keys() == {fault.name for fault in FAULTS}
    assert report.counts["attempts"]["LEASE_LOST"] > 0 and report.counts["tasks"]["COMMITTED"] > 0
