"""Domain randomization for Apex: days of AuctionNet's two scenarios and of random markets."""

from dataclasses import replace

import numpy as np

from bidarena.agents.apex.surrogate import SurrogateMarket
from bidarena.market.auctionnet_tables import get_daily_curve
from bidarena.market.random import DayId, RandomStream, Split
from bidarena.market.scenario import Scenario
from bidarena.simulation.market_spec import MarketSpec

_CONTROLLERS = ("pid", "pacer", "online-lp")
_OPPONENTS = ("house", "constant", *_CONTROLLERS, *(f"{name}:cpa_limit=2" for name in _CONTROLLERS))
_MAX_IMPRESSIONS = 150_000  # A larger day is subsampled, because tabulating a landscape is slow.
_THRESHOLD_PROBABILITY = 0.15  # The probability of the `threshold` protocol instead of `replay`.


def record_random_day(seed: int, split: Split, probability: float, index: int) -> SurrogateMarket:
    """Sample a market for day `index`, and record that day.

    With `probability`, the mechanism, the opponents and usually the scenario are randomized.
    Otherwise the market is `sparse` or `dense`, under `gsp` against `house`.
    """
    rng = np.random.default_rng(int(DayId(seed, index, split).get_key(RandomStream.RANDOM_MARKET)))
    scenario = Scenario(campaigns=str(rng.choice(["sparse", "dense"])))
    mechanism, opponents = "gsp", ["house"]
    if rng.random() < probability:
        scenario = _sample_scenario(rng, scenario) if rng.random() < 0.6 else scenario
        mechanism = str(rng.choice(["gsp", "first-price", "second-price"], p=[0.55, 0.35, 0.1]))
        opponents = rng.choice(_OPPONENTS, rng.integers(1, 4)).tolist()
    scale = max(scenario.impressions / _MAX_IMPRESSIONS, 1)
    impressions = min(scenario.impressions, _MAX_IMPRESSIONS)
    scenario = replace(scenario, impressions=impressions, budgets=tuple(scenario.budget / scale))
    day = MarketSpec.load(scenario, opponents, mechanism, seed, split).record_day(index)
    protocol = "threshold" if rng.random() < _THRESHOLD_PROBABILITY else "replay"
    return SurrogateMarket.from_recorded_day(day.adapt_to_protocol(protocol), scale)


def _sample_scenario(rng: np.random.Generator, base: Scenario) -> Scenario:
    def sample_log_uniform(low: float, high: float, size: int | None = None) -> np.ndarray:
        return np.exp(rng.uniform(np.log(low), np.log(high), size))

    seat_count, slot_count = int(sample_log_uniform(6, 100)), int(rng.integers(1, 6))
    impressions = int(sample_log_uniform(10_000, 2_000_000))
    base_value = float(sample_log_uniform(2e-4, 0.02))
    base_cpa = float(sample_log_uniform(0.02, 0.15)) / base_value
    target_cpas = base_cpa * sample_log_uniform(0.7, 1.45, seat_count)
    # The first four factors approximate the cost of all slots at truthful bids.
    budget = impressions * base_cpa * base_value * slot_count**0.7 * sample_log_uniform(0.5, 4)
    noise = np.interp(np.arange(48), np.linspace(0, 47, 7), rng.normal(0, rng.uniform(0, 0.5), 7))
    shares = get_daily_curve(48) ** rng.uniform(0, 1.2) * np.exp(noise)
    shares = np.roll(shares, rng.integers(48) * (rng.random() < 0.7))  # Shifts the time zone.
    max_ratio = rng.uniform(1.2, 4)
    budgets = budget / seat_count * sample_log_uniform(1 / max_ratio, max_ratio, seat_count)
    categories = rng.integers(0, rng.integers(1, seat_count + 1), seat_count)
    top_exposure = rng.uniform(0.5, 1) if rng.random() < 0.3 else 1
    return replace(
        base, advertisers=seat_count, slots=slot_count, impressions=impressions,
        base_value=base_value, target_cpas=target_cpas.tolist(), budgets=budgets.tolist(),
        categories=categories.tolist(), tick_shares=shares.tolist(),
        exposure=(top_exposure, *rng.uniform(0.5, 1, slot_count - 1)),
        shared_value_spread=rng.uniform(0, 0.5) * (rng.random() < 0.3),
    )  # fmt: skip
