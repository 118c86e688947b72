"""The timing helpers of `bidarena speed`, on a fake clock."""

from types import SimpleNamespace

import pytest

from bidarena.perf import run, timing
from bidarena.perf.timing import Measurement


@pytest.fixture
def make_workload(monkeypatch):
    """Return a factory of workloads that advance a fake clock by `durations[seed]` seconds."""
    elapsed = []
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: sum(elapsed)))
    return lambda *durations: lambda seed: elapsed.append(durations[seed])


@pytest.mark.parametrize(
    ("unit", "target", "expected"),
    [
        ("s", None, None),
        ("s", 3, True),
        ("s", 2, True),
        ("x simulate", 1, False),
        ("pages a second", 1, True),
        ("x faster than the yardstick", 3, False),
    ],
)
def test_target_comparison_depends_on_unit(unit, target, expected):
    assert Measurement("workload", 2, unit, target).met is expected


def test_time_median_excludes_warm_up(make_workload):
    assert timing.time_median(make_workload(100, 1, 2, 9), 3) == 2


def test_time_against_baseline_returns_median_of_paired_ratios(make_workload):
    workload, baseline = make_workload(100, 2, 6, 20), make_workload(1, 1, 1, 5)
    assert timing.time_against_baseline(workload, baseline, 3) == (6, 4)


def test_only_measurements_in_seconds_are_divided_by_baseline(make_workload, monkeypatch):
    measurements = [Measurement("time", 6, "s"), Measurement("memory", 6, "MB")]
    monkeypatch.setattr(run, "run_baseline", make_workload(9, 2, 2, 2))
    monkeypatch.setitem(run.PARTS, "market", lambda repeats, full: measurements)
    rows = [
        (row.name, row.value, row.yardsticks) for row in run.run_measurements(["market"], 1, False)
    ]
    assert rows == [("yardstick", 2000, None), ("time", 6, 3), ("memory", 6, None)]
