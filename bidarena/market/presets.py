"""The built-in scenarios. Each entry's target holds the settings that a scenario file would."""

from pathlib import Path
from typing import Any

import numpy as np

from bidarena.market import auctionnet_tables as tables
from bidarena.market.page_rules import PageRules
from bidarena.registry import Entry, Registry

_CURVE = tables.get_daily_curve(tables.AUCTIONNET_TICKS)
_SURGE_CURVE = _CURVE * np.repeat([1, 4, 1], [30, 6, 12])
# The published tick volumes need the curve at full precision. `_CURVE` is rounded to 6 digits.
_EXACT_CURVE = np.loadtxt(
    Path(__file__).parent / "data/base_tick_shares.csv", delimiter=",", skiprows=1
)

_DENSE = {"campaigns": "dense"}
_LOGS = {"traffic": "auctionnet-logs", "tick_shares": tuple(_EXACT_CURVE[:, 1])}
_PAGE = {"base_value": 0.0075, "page": PageRules()}  # On pages, a value is per click.
_SEARCH = _PAGE | {
    "categories": tuple(advertiser // 50 for advertiser in range(500)),
    "page": PageRules(retrieved=(50, 100)),
}
_SURGE = {
    "tick_shares": tuple(_SURGE_CURVE),
    "impressions": round(tables.AUCTIONNET_IMPRESSIONS * _SURGE_CURVE.sum()),
    "budgets": tuple(tables.load_budgets("sparse")),
}
_TINY = {
    "ticks": 24,
    "impressions": 20_000,
    "base_value": 0.01,
    "budgets": (150, 900, 300, 450, 750, 200, 600, 350),
    "target_cpas": (10, 7, 9, 8, 6, 12, 8, 11),
    "categories": (0, 0, 0, 0, 1, 1, 1, 1),
}

SCENARIOS: Registry[Entry[dict[str, Any]]] = Registry(
    "scenario",
    [
        Entry("sparse", {}, "AuctionNet's market with rare conversions, about 27 a campaign."),
        Entry("dense", _DENSE, "AuctionNet's market with ten times the conversions."),
        Entry("auctionnet-sparse", _LOGS, "sparse, on the traffic of Alibaba's published logs."),
        Entry("auctionnet-dense", _LOGS | _DENSE, "dense, on the traffic of those logs."),
        Entry("page", _PAGE, "sparse's advertisers on pages, where ads affect each other."),
        Entry("search", _SEARCH, "Pages with 500 advertisers; a query retrieves 50 to 100."),
        # No pretrained agent was trained on the next four.
        Entry("surge", _SURGE, "sparse, with four times the traffic in ticks 30 to 35."),
        Entry("shock", {"midday_shock": 2}, "sparse; a third of the values double at midday."),
        Entry("reversed", {"tick_shares": tuple(_CURVE[::-1])}, "sparse, with its day reversed."),
        Entry("crowded", {"advertisers": 200}, "sparse's budgets and traffic, 200 advertisers."),
        Entry("tiny", _TINY, "8 advertisers, 24 ticks and 20,000 impressions, for quick tests."),
    ],
)
