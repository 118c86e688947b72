"""AuctionNet's campaign tables and daily traffic curve (Su et al., NeurIPS 2024, Apache-2.0)."""

from functools import cache
from pathlib import Path

import numpy as np

from bidarena.market.arrays import Float64Array, make_readonly

# The dimensions of the market that the tables describe.
AUCTIONNET_ADVERTISERS, AUCTIONNET_TICKS, AUCTIONNET_IMPRESSIONS = 48, 48, 500_000
BASE_VALUES = {"sparse": 0.0005, "dense": 0.005}


@cache
def _read_table(name: str) -> Float64Array:
    path = Path(__file__).with_name("data") / f"{name}.csv"
    return make_readonly(np.loadtxt(path, delimiter=",", skiprows=1))


def load_budgets(campaigns: str) -> Float64Array:
    """Return each advertiser's budget in the table `campaigns`, "sparse" or "dense"."""
    return _read_table(f"advertisers_{campaigns}")[:, 2]


def load_target_cpas(campaigns: str) -> Float64Array:
    """Return each advertiser's target CPA in the table `campaigns`, "sparse" or "dense"."""
    return _read_table(f"advertisers_{campaigns}")[:, 3]


@cache
def get_daily_curve(ticks: int) -> Float64Array:
    """Return each tick's share of a typical day's traffic, for a day of `ticks` equal intervals."""
    cumulative = np.append(0, _read_table("tick_shares")[:, 1].cumsum())
    boundaries = np.linspace(0, AUCTIONNET_TICKS, ticks + 1)
    shares = np.diff(np.interp(boundaries, np.arange(AUCTIONNET_TICKS + 1), cumulative))
    return make_readonly(shares / shares.sum())
