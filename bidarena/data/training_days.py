"""Identifies the days that a checkpoint trained on by their traffic.

A campaign's fingerprint is [advertiser, first tick, end tick, impressions, total value]. A raw log
and the trajectories derived from it have the same fingerprints, whatever their paths and periods.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from bidarena.market.arrays import Float64Array
from bidarena.market.recorded_day import RecordedDay

if TYPE_CHECKING:
    from bidarena.data.dataset import Dataset

HEADER_KEY = "training_campaigns"  # The key of the fingerprints in a checkpoint's header.
LOG_DESCRIPTION = "imported logs"
_VALUE_TOLERANCE = 1e-6  # Relative. Trajectories store mean values as float32.


def compute_fingerprints(dataset: Dataset, held_out: Collection[int]) -> list[list[float]]:
    """Return the fingerprint of each trajectory whose `day` is not in `held_out`."""
    from bidarena.data.trajectories import find_starts  # Arrow is slow to import.

    fingerprints = []
    for table in dataset.tables():
        day, advertiser, tick, volume, value = (
            table[name].to_numpy().astype(float)
            for name in ("day", "advertiser", "tick", "volume", "value")
        )
        starts = find_starts(table)
        tick_range = tick[starts], np.maximum.reduceat(tick, starts) + 1
        sums = np.add.reduceat([volume, volume * value], starts, axis=1)
        rows = np.column_stack([advertiser[starts], *tick_range, *sums])
        fingerprints += rows[~np.isin(day[starts], list(held_out)) & (sums[1] > 0)].tolist()
    return fingerprints


def get_checkpoint_headers(agents: Iterable[object]) -> list[Mapping[str, Any]]:
    """Return the headers of those `agents` that were loaded from a checkpoint."""
    headers = (getattr(agent, "about", None) for agent in agents)
    return [header for header in headers if isinstance(header, Mapping)]


def has_unknown_training_days(header: Mapping[str, Any]) -> bool:
    """Return whether a checkpoint trained on logs, but does not list their campaigns."""
    return header.get("trained_for") == LOG_DESCRIPTION and header.get(HEADER_KEY) is None


def contains_campaign(day: RecordedDay, fingerprints: Float64Array) -> bool:
    """Return whether any of `fingerprints`, which is [campaign, 5], is of a campaign of `day`."""
    is_candidate = np.isin(fingerprints[:, 0], day.advertiser)
    candidates = fingerprints[is_candidate & (fingerprints[:, 2] <= len(day.ticks))]
    advertiser, start, stop = candidates[:, :3].T.astype(np.int64)
    order = np.argsort(day.advertiser)
    rows = order[np.searchsorted(day.advertiser, advertiser, sorter=order)]
    volumes = np.cumsum([0, *(len(tick.seen) for tick in day.ticks)])
    tick_values = (len(tick.seen) * tick.mean_value for tick in day.ticks)
    values = np.cumsum([np.zeros(len(order)), *tick_values], axis=0)
    value_errors = np.abs((values[stop, rows] - values[start, rows]) / candidates[:, 4] - 1)
    has_equal_volume = volumes[stop] - volumes[start] == candidates[:, 3]
    return bool((has_equal_volume & (value_errors < _VALUE_TOLERANCE)).any())
