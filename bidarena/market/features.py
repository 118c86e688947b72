"""A seat's state vectors: AuctionNet's 16 features, and 16 scaled for neural networks."""

import math

import numpy as np

from bidarena.market import totals as rows
from bidarena.market.arrays import Float32Array, Float64Array, Int64Array
from bidarena.market.cpu.jit import inline, kernel

AUCTIONNET_FEATURES = (
    "time_left",
    "budget_left",
    "mean_bid",
    "recent_bid",
    "mean_least_winning_cost",
    "mean_value",
    "mean_conversion_rate",
    "mean_win_rate",
    "recent_least_winning_cost",
    "recent_value",
    "recent_conversion_rate",
    "recent_win_rate",
    "value",
    "volume",
    "recent_volume",
    "past_volume",
)
SCALED_FEATURES = (
    "time_left",
    "budget_left",
    "target_cpa",
    "size",
    "expected_cpa",
    "cpa",
    "last_action",
    "last_pace",
    "recent_pace",
    "last_win_rate",
    "recent_win_rate",
    "value_over_price",
    "mean_value_over_price",
    "value_trend",
    "price_trend",
    "volume_trend",
)
SCALED_BOUND = 5.0
_RECENT_TICKS = 3
# The `target_cpa` feature is relative to `_REFERENCE_CPA`. In a market whose median target CPA is
# outside this range it would saturate, so there it is relative to that median.
_REFERENCE_CPA, _MIN_MARKET_CPA, _MAX_MARKET_CPA = 30.0, 0.1, 10_000.0
_MEAN_ROWS = (rows.LEAST_WINNING_COST, rows.MEAN_VALUE, rows.CONVERSION_RATE, rows.WIN_RATE)


@inline
def _sum_recent_ticks(totals: Float64Array, tick: int, row: int, seat: int) -> float:
    """Sum `row` of the totals of `seat` over the `_RECENT_TICKS` ticks before `tick`."""
    total = 0.0
    for past_tick in range(max(0, tick - _RECENT_TICKS), tick):
        total += totals[past_tick, row, seat]
    return total


@kernel
def compute_auctionnet_features(
    totals: Float64Array, sums: Float64Array, tick: int, seats: Int64Array, budget: Float64Array
) -> Float64Array:
    """Compute `AUCTIONNET_FEATURES` at `tick` as [seat, feature], for the ledger columns `seats`.

    A mean over ticks is the unweighted mean of the per-tick means, and is 0 at tick 0.
    """
    out = np.empty((len(seats), len(AUCTIONNET_FEATURES)))
    ticks, past, recent = len(totals) - 1, max(tick, 1), min(max(tick, 1), _RECENT_TICKS)
    for index in range(len(seats)):
        seat, x = seats[index], out[index]
        x[0] = (ticks - tick) / ticks
        x[1] = (budget[index] - sums[tick, rows.SPEND, seat]) / budget[index]
        x[2] = sums[tick, rows.MEAN_BID, seat] / past
        x[3] = _sum_recent_ticks(totals, tick, rows.MEAN_BID, seat) / recent
        for k in range(len(_MEAN_ROWS)):
            x[4 + k] = sums[tick, _MEAN_ROWS[k], seat] / past
            x[8 + k] = _sum_recent_ticks(totals, tick, _MEAN_ROWS[k], seat) / recent
        x[12] = totals[tick, rows.MEAN_VALUE, seat]
        x[13] = totals[tick, rows.VOLUME, seat]
        x[14] = _sum_recent_ticks(totals, tick, rows.VOLUME, seat)
        x[15] = sums[tick, rows.VOLUME, seat]
    return out


@inline
def _compute_log_ratio(numerator: float, denominator: float) -> float:
    """Return ln(numerator / denominator), or 0 unless both are positive."""
    return math.log(numerator / denominator) if numerator > 0 and denominator > 0 else 0.0


@kernel
def compute_scaled_features(
    totals: Float64Array,
    sums: Float64Array,
    tick: int,
    seats: Int64Array,
    budget: Float64Array,
    target_cpa: Float64Array,
    market_cpa: Float64Array,
    training_cpa: float,
) -> Float32Array:
    """Compute `SCALED_FEATURES` at `tick` as [seat, feature], for the ledger columns `seats`.

    All features except `target_cpa` are dimensionless. For that one, money is converted so that the
    market's median target CPA, `market_cpa`, becomes `training_cpa`. At 0, it is not converted.
    """
    out = np.empty((len(seats), len(SCALED_FEATURES)), np.float32)
    ticks, past, recent = len(totals) - 1, max(tick, 1), min(max(tick, 1), _RECENT_TICKS)
    current, cumulative = totals[tick], sums[tick]
    last = totals[tick - 1]  # At tick 0 the index -1 selects the final entry, which is all zeros.
    for index in range(len(seats)):
        seat, x, target = seats[index], out[index], target_cpa[index]
        spend, tick_budget = cumulative[rows.SPEND, seat], budget[index] / ticks
        value, price = current[rows.MEAN_VALUE, seat], last[rows.LEAST_WINNING_COST, seat]
        price_sum = cumulative[rows.LEAST_WINNING_COST, seat]
        x[0] = (ticks - tick) / ticks
        x[1] = (budget[index] - spend) / budget[index]
        median = training_cpa if training_cpa > 0 else market_cpa[index]
        reference = _REFERENCE_CPA if _MIN_MARKET_CPA <= median <= _MAX_MARKET_CPA else median
        x[2] = math.log(target * (median / market_cpa[index]) / reference) / 2
        x[3] = math.log(budget[index] / target / 100) / 2
        x[4] = 2 * _compute_log_ratio(spend, target * cumulative[rows.EXPECTED_CONVERSIONS, seat])
        x[5] = _compute_log_ratio(spend + target, target * (cumulative[rows.CONVERSIONS, seat] + 1))
        x[6] = _compute_log_ratio(last[rows.MULTIPLIER, seat], target) / math.log(4)
        x[7] = math.log(1 + last[rows.SPEND, seat] / tick_budget)
        recent_spend = _sum_recent_ticks(totals, tick, rows.SPEND, seat) / recent
        x[8] = math.log(1 + recent_spend / tick_budget)
        x[9] = math.sqrt(last[rows.WIN_RATE, seat])
        x[10] = math.sqrt(_sum_recent_ticks(totals, tick, rows.WIN_RATE, seat) / recent)
        x[11] = _compute_log_ratio(target * value, price)
        x[12] = _compute_log_ratio(target * cumulative[rows.MEAN_VALUE, seat], price_sum)
        x[13] = _compute_log_ratio(value, last[rows.MEAN_VALUE, seat])
        x[14] = _compute_log_ratio(price, price_sum / past)
        x[15] = _compute_log_ratio(current[rows.VOLUME, seat], cumulative[rows.VOLUME, seat] / past)
        for k in range(len(x)):
            x[k] = min(max(x[k], -SCALED_BOUND), SCALED_BOUND)
    return out
