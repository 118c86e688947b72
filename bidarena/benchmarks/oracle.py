"""The hindsight oracle: the best expected score that each seat could reach on a recorded day.

The oracle knows every value and opponent bid, but not the exposures or conversions. On each
impression it takes at most one slot, at the bid of the opponent that it displaces. The LP of this
multiple-choice knapsack is solved greedily (Sinha and Zoltners 1979): keep each impression's upper
convex hull of (cost, value), and take the hulls' segments in order of cost per value. That traces
the maximum value for every spend. The oracle is the point on this frontier, within the budget, with
the best expected score. Its CPA may exceed the target.

A constant bid multiplier traces a frontier in the same way, but must take each slot as soon as its
bid exceeds the opponent's.
"""

from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass, replace
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bidarena.market.arrays import Float32Array, Float64Array, make_readonly
from bidarena.market.cpu.jit import borrow_array, float_to_bits, kernel
from bidarena.market.metrics import compute_expected_score
from bidarena.market.recorded_day import (
    RecordedDay,
    RecordedTick,
    find_rank,
    get_competing_bid,
    select_contested,
)

_SAMPLE_SIZE = 4000  # The impressions used to estimate the ratio at which the budget is exhausted.
_MAX_SORTED_SEGMENTS = 20_000
_MAX_KINKS = 2000
_MERGED_TICK_COUNT = 48


@dataclass(frozen=True)
class OracleResult:
    """The hindsight optimum, as arrays of shape [campaign].

    Attributes:
        score: The oracle's expected score.
        spend: The oracle's expected spend.
        expected_conversions: The oracle's expected conversions.
        constant_score: The expected score of the best constant bid multiplier.
        constant_multiplier: The best constant bid multiplier.
    """

    score: Float64Array
    spend: Float64Array
    expected_conversions: Float64Array
    constant_score: Float64Array
    constant_multiplier: Float64Array

    @classmethod
    def concatenate(cls, results: Iterable[OracleResult]) -> OracleResult:
        """Join `results` along the campaign axis."""
        return cls(*np.concatenate([astuple(result) for result in results], axis=1))


class Frontier(NamedTuple):
    """The vertices of a piecewise linear curve of value against cost, starting at the origin.

    Attributes:
        ratio: The cost per value, or the bid multiplier, of the segment that ends at the vertex.
        cost: The cumulative expected cost.
        value: The cumulative expected conversions.
    """

    ratio: Float64Array
    cost: Float64Array
    value: Float64Array


def solve_oracle(day: RecordedDay, budget_scale: float = 1.0) -> OracleResult:
    """Solve the oracle of every seat of `day`, which is already converted to its protocol."""
    results, day = [], _merge_ticks(day)
    for row, budget in enumerate(day.budget * budget_scale):
        optimal, constant = (compute_frontier(day, row, budget, flag) for flag in (False, True))
        spend, score = _maximize_score(optimal, budget, day.target_cpa[row])
        constant_spend, constant_score = _maximize_score(constant, budget, day.target_cpa[row])
        vertex = min(int(np.searchsorted(constant.cost, constant_spend)), len(constant.cost) - 1)
        conversions = np.interp(spend, optimal.cost, optimal.value)
        results.append((score, spend, conversions, constant_score, constant.ratio[vertex]))
    return OracleResult(*np.array(results).T.copy())


def _merge_ticks(day: RecordedDay) -> RecordedDay:
    """Merge consecutive ticks, as the oracle ignores time and each tick costs a call per seat."""
    if (group_size := len(day.ticks) // _MERGED_TICK_COUNT) < 2:
        return day

    def concatenate_ticks(ticks: Sequence[RecordedTick]) -> RecordedTick:
        arrays: dict[str, Any] = {}
        for name in ("values", "bids", "bidders", "seen"):
            arrays[name] = make_readonly(np.hstack([getattr(tick, name) for tick in ticks]))
        return replace(ticks[0], **arrays)

    groups = batched(day.ticks, group_size, strict=False)
    return replace(day, ticks=list(map(concatenate_ticks, groups)))


def compute_frontier(day: RecordedDay, row: int, budget: float, is_constant: bool) -> Frontier:
    """Compute the frontier of seat `row`, up to a cost of at least `budget` or to its end.

    With `is_constant`, the seat bids one constant multiplier, and otherwise selects slots freely.
    """
    fraction = _SAMPLE_SIZE / max(sum(len(tick.seen) for tick in day.ticks), 1)
    cutoffs = [np.inf]
    if fraction < 0.25:  # Only the few segments within the budget matter.
        sample = _build_frontier(day, row, is_constant, np.inf, fraction)
        sample_budgets = [1.15 * budget * fraction, 3 * budget * fraction]
        vertices = np.searchsorted(sample.cost, sample_budgets) + 10
        cutoffs[:0] = sample.ratio[vertices[vertices < len(sample.ratio)]]
    for cutoff in cutoffs:
        frontier = _build_frontier(day, row, is_constant, cutoff, 1.0)
        if frontier.cost[-1] >= budget:
            break
    return frontier


def _build_frontier(
    day: RecordedDay, row: int, is_constant: bool, cutoff: float, fraction: float
) -> Frontier:
    """Build the frontier up to the ratio `cutoff`, from the first `fraction` of each tick."""
    assert day.rule is not None
    parts, seat_arguments = [], (row, day.reach, is_constant, cutoff)
    for tick in day.ticks:
        values = tick.values[row, : round(fraction * len(tick.seen))]
        parts.append(_find_segments(values, tick.bids, tick.bidders, *seat_arguments))
    segments = np.concatenate(parts)
    is_large = len(segments) > _MAX_SORTED_SEGMENTS
    segments = _bin_segments(segments) if is_large else segments[segments[:, 0].argsort()]
    ratio, cost, value = np.vstack([np.zeros(3), segments]).T
    value = value.cumsum()
    pays_bid = day.rule.first_price and is_constant
    return Frontier(ratio, ratio * value if pays_bid else cost.cumsum(), value)


def _maximize_score(frontier: Frontier, budget: float, target_cpa: float) -> tuple[float, float]:
    """Return the spend with the best expected score, and that score, by grid refinement."""
    max_spend = min(budget, frontier.cost[-1])
    spends = np.linspace(0, max_spend, 65)
    if max_spend / target_cpa < _MAX_KINKS:  # The score has a kink at each multiple of the target.
        spends = np.union1d(spends, np.arange(0, max_spend, target_cpa))
    for _ in range(4):
        conversions = np.interp(spends, frontier.cost, frontier.value)
        scores = compute_expected_score(conversions, spends, np.array(target_cpa))
        best = int(scores.argmax())
        optimum = float(spends[best]), float(scores[best])
        low, high = spends[max(best - 1, 0)], spends[min(best + 1, len(spends) - 1)]
        spends = np.unique(np.append(np.linspace(low, high, 32), spends[best]))
    return optimum


@kernel
def _find_segments(
    values: Float32Array,
    bids: Float32Array,
    bidders: NDArray[np.int32],
    seat: int,
    exposure_rates: Float64Array,
    is_constant: bool,
    cutoff: float,
) -> Float64Array:
    """Return one tick's segments with a ratio up to `cutoff`: [segment, (ratio, cost, value)]."""
    bids, bidders, slot_count = borrow_array(bids), borrow_array(bidders), len(exposure_rates)
    contested = np.empty(len(values), np.uint32)
    max_multiplier = np.float32(min(cutoff * 1.000001, 1e38))
    # The highest recorded bid without a slot is a lower bound on every slot's price.
    contested_count = select_contested(values, max_multiplier, bids[slot_count], contested)
    segments, segment_count = np.empty((contested_count * slot_count, 3)), 0
    for index in range(contested_count):
        impression = contested[index]
        value, rank = np.float64(values[impression]), find_rank(bidders, seat, impression)
        slot, exposure, cost = slot_count, 0.0, 0.0
        while slot > 0 and value > 0:
            best, price = slot - 1, np.float64(get_competing_bid(bids, rank, slot - 1, impression))
            if not is_constant:  # Select the higher slot with the lowest cost per added exposure.
                price = np.float64(np.inf)
                for higher in range(slot - 1, -1, -1):
                    bid = get_competing_bid(bids, rank, higher, impression)
                    if bid > min(price, cutoff * value):  # All remaining slopes are at least `bid`.
                        break
                    rate = exposure_rates[higher]
                    slope = (rate * bid - cost) / (rate - exposure)
                    if rate > exposure and slope <= price:
                        best, price = higher, slope
            if price > cutoff * value or price == np.inf:
                break
            rate = exposure_rates[best]
            added_cost = rate * get_competing_bid(bids, rank, best, impression) - cost
            segments[segment_count, 0], segments[segment_count, 1] = price / value, added_cost
            segments[segment_count, 2] = (rate - exposure) * value
            slot, exposure, cost, segment_count = best, rate, cost + added_cost, segment_count + 1
    return segments[:segment_count]


@kernel
def _bin_segments(segments: Float64Array) -> Float64Array:
    """Order `segments` by ratio without sorting, by merging those within 0.05% of each other.

    Every vertex is still on the frontier, and the relative error between vertices is under 1e-6.
    """
    bins = np.empty(len(segments), np.int32)
    for index in range(len(segments)):
        bins[index] = float_to_bits(np.float32(max(segments[index, 0], 1e-12))) >> 12
    first_bin = bins.min()
    merged = np.zeros((bins.max() - first_bin + 1, 3))
    for index in range(len(segments)):
        row = bins[index] - first_bin
        merged[row, 0] = max(merged[row, 0], segments[index, 0])
        merged[row, 1] += segments[index, 1]
        merged[row, 2] += segments[index, 2]
    nonempty_count = 0
    for row in range(len(merged)):
        for column in range(3):
            merged[nonempty_count, column] = merged[row, column]
        nonempty_count += (merged[row, 1] != 0) | (merged[row, 2] != 0)
    return merged[:nonempty_count]
