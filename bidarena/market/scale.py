"""The scale of a market, by which learned agents become independent of the currency."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from bidarena.market import auctionnet_tables as tables

PRETRAINED_SCENARIOS = ("sparse", "dense")


class MarketScale(NamedTuple):
    """The unit of money and the supply of conversions in a market.

    Attributes:
        target_cpa: The median target CPA, which is proportional to the unit of money.
        conversions: The expected conversions of one advertiser's equal share of a day's
            impressions. It depends neither on the unit of money nor on the budgets.
    """

    target_cpa: float
    conversions: float

    def find_nearest_scenario(self, scenarios: Sequence[str] = PRETRAINED_SCENARIOS) -> str:
        """Return the name in `scenarios` whose `conversions` are nearest on a log scale."""
        supplies = np.array([get_builtin_scale(name).conversions for name in scenarios])
        return scenarios[int(np.abs(np.log(supplies / max(self.conversions, 1e-9))).argmin())]

    @property
    def nearest_builtin_cpa(self) -> float:
        """The median target CPA of the nearest built-in scenario."""
        return get_builtin_scale(self.find_nearest_scenario()).target_cpa


@cache
def get_builtin_scale(campaigns: str) -> MarketScale:
    """Return the scale of AuctionNet's `sparse` or `dense` campaigns."""
    impressions = tables.AUCTIONNET_IMPRESSIONS / tables.AUCTIONNET_ADVERTISERS
    target_cpa = float(np.median(tables.load_target_cpas(campaigns)))
    return MarketScale(target_cpa, impressions * tables.BASE_VALUES[campaigns])
