"""Live page markets: budgets, clicks and conversions, under the constraints across pages."""

from typing import Any

import numpy as np
from numpy import float32, int16, int32, uint64
from numpy.typing import NDArray

from bidarena.market import impressions, totals
from bidarena.market.arrays import Float32Array, Float64Array, Int64Array, make_readonly
from bidarena.market.cpu import response
from bidarena.market.cpu.jit import kernel
from bidarena.market.cpu.live import DayState, LiveSimulator
from bidarena.market.cpu.pages.dual_controller import DualController
from bidarena.market.cpu.pages.traffic import PageTraffic
from bidarena.market.cpu.ranking import BidTable
from bidarena.market.page_auctions import PageAuctions, compute_true_click_rates
from bidarena.market.page_validation import call_mechanism, count_violations
from bidarena.market.random import DayId
from bidarena.market.scenario import Scenario

_BATCH_SIZE = 2048  # In pages. Each exhausted budget wastes half a batch on average.


class PageSimulator(LiveSimulator):
    """A `LiveSimulator` of page markets. `controllers` has each market's `DualController`."""

    def __init__(self, scenario: Scenario, *args: Any) -> None:
        super().__init__(scenario, *args)
        assert scenario.page is not None
        bounds = scenario.page.get_bounds(scenario.slots)
        self.controllers = [DualController(bounds, scenario.impressions) for _ in self.days]

    def _make_traffic(self, day: DayId) -> PageTraffic:
        return PageTraffic(self.scenario, day)

    def _get_values(self, state: DayState) -> Float32Array:
        """Return an empty table. `PageTraffic.values` is built only if an agent requests it."""
        return make_readonly(np.empty((0, 0), float32))

    def _clear_tick(
        self, market: int, state: DayState, table: BidTable, tick_totals: Float64Array
    ) -> None:
        scenario, model, controller = self.scenario, state.response, self.controllers[market]
        tick, volume, start = self.tick, state.traffic.volume, 0
        seats = slice(market * scenario.advertisers, (market + 1) * scenario.advertisers)
        market_totals = tick_totals[:, seats].copy()
        while start < volume:
            batch_size = min(_BATCH_SIZE, controller.pages_until_update)
            pages = state.traffic.pages.take(slice(start, start + batch_size))
            candidates = (pages.ads, pages.values, pages.propensity)
            bids, costs = _compute_bids(*candidates, *table[1:], start, scenario.slots)
            auctions = PageAuctions(scenario, pages, make_readonly(bids), controller.prices, tick)
            winners, prices = allocation = call_mechanism(self._mechanism, auctions)
            count_violations(self._mechanism, auctions, allocation, tolerated=False)
            controller.enforce_caps(auctions, winners)
            click_rates = compute_true_click_rates(auctions, winners)
            outcomes = np.full(len(bids), -1, np.int8)
            settled_count, exhausted_advertiser = _settle_pages(
                winners, prices, click_rates, pages.ads, pages.values, start, tick,
                model.keys, model.sigma_level, model.bias,
                self.ledger.budget_left[seats], market_totals, outcomes,
            )  # fmt: skip
            cost_sum = costs[:settled_count].sum(dtype=float)
            market_totals[totals.LEAST_WINNING_COST] += cost_sum / volume
            for recorder, rows in self._market_recorders[market]:
                _record_outcomes(
                    recorder.float_fields, recorder.flags, rows, start, start + settled_count,
                    volume, *candidates, bids, costs, winners, prices, outcomes,
                )  # fmt: skip
            controller.record_pages(auctions, winners, settled_count)
            start += settled_count
            if exhausted_advertiser >= 0:
                table.multipliers[exhausted_advertiser] = 0
        tick_totals[:, seats] = market_totals


@kernel
def _compute_bids(
    ads: NDArray[int16],
    values: Float32Array,
    propensity: Float32Array,
    impression_bids: Float32Array,
    bid_rows: Int64Array,
    multipliers: Float32Array,
    start: int,
    slots: int,
) -> tuple[Float32Array, Float32Array]:
    """Compute the bids per click, as [page, candidate], and each page's least winning cost.

    The least winning cost is the (`slots` + 1)-th highest eCPM, which is bid x propensity.
    """
    bids, least_winning_cost = np.zeros(ads.shape, float32), np.empty(len(ads), float32)
    for page in range(len(ads)):
        top0 = top1 = top2 = top3 = float32(0)
        for j in range(ads.shape[1]):
            ad, q = ads[page, j], propensity[page, j]
            if ad < 0:
                break
            row = bid_rows[uint64(ad)]
            base_bid = values[page, j] if row < 0 else impression_bids[row, start + page] / q
            bid = multipliers[uint64(ad)] * base_bid
            bids[page, j], ecpm = bid, bid * q
            top3, top2 = max(top3, min(top2, ecpm)), max(top2, min(top1, ecpm))
            top1, top0 = max(top1, min(top0, ecpm)), max(top0, ecpm)
        least_winning_cost[page] = (top0, top1, top2, top3)[slots]
    return bids, least_winning_cost


@kernel
def _settle_pages(
    winners: NDArray[int32],
    prices: Float32Array,
    click_rates: Float64Array,
    ads: NDArray[int16],
    values: Float32Array,
    start: int,
    tick: int,
    keys: NDArray[uint64],
    sigma_level: Float32Array,
    bias: Float32Array,
    budget_left: Float64Array,
    market_totals: Float64Array,
    outcomes: NDArray[np.int8],
) -> tuple[int, int]:
    """Settle pages up to the first that a winner cannot afford.

    A clicked page's entry of `outcomes` is set to 2 x the clicked slot + whether the ad converted.

    Returns:
        The number of settled pages, and the advertiser that could not pay, or -1.
    """
    click_key, conversion_key, sigma_key = response.derive_tick_keys(keys, tick)
    for page in range(len(ads)):
        for slot in range(len(winners)):
            winner, price = winners[slot, page], prices[slot, page]
            ad = ads[page, winner]
            if winner >= 0 and market_totals[totals.SPEND, ad] + price > budget_left[ad]:
                return page, int(ad)
        i = start + page
        click_uniform = np.float64(response.sample_exposure_uniform(click_key, i))
        for slot in range(len(winners)):
            winner = winners[slot, page]
            if winner < 0:
                continue
            ad = int(ads[page, winner])
            market_totals[totals.WINS, ad] += 1
            if 0 <= click_uniform < click_rates[slot, page]:
                value = values[page, winner]
                uniform = response.sample_conversion_uniform(conversion_key, i, ad)
                converted = response.sample_conversion(
                    uniform, value, sigma_key, i, ad, sigma_level[ad], bias[ad]
                )
                market_totals[totals.SPEND, ad] += prices[slot, page]
                market_totals[totals.EXPECTED_CONVERSIONS, ad] += value
                market_totals[totals.CONVERSIONS, ad] += converted
                outcomes[page] = 2 * slot + converted
            click_uniform -= click_rates[slot, page]
    return len(ads), -1


@kernel
def _record_outcomes(
    numbers: Float32Array,
    flags: NDArray[np.int8],
    record_rows: Int64Array,
    start: int,
    stop: int,
    volume: int,
    ads: NDArray[int16],
    values: Float32Array,
    propensity: Float32Array,
    bids: Float32Array,
    least_winning_cost: Float32Array,
    winners: NDArray[int32],
    prices: Float32Array,
    outcomes: NDArray[np.int8],
) -> None:
    """Write pages `start` to `stop` into a recorder's `numbers` and `flags`.

    `record_rows` has each advertiser's row, or -1. Values and bids are recorded per impression,
    that is, times the propensity. Prices are recorded per click.
    """
    width = numbers.shape[2]
    for column in range(-(-start * width // volume), -(-stop * width // volume)):
        page = column * volume // width - start
        cost, outcome = least_winning_cost[page], outcomes[page]
        for row in record_rows:
            if row >= 0:
                numbers[impressions.RECORD_LEAST_WINNING_COST, row, column] = cost
        for j in range(ads.shape[1]):
            row, q = record_rows[ads[page, j]], propensity[page, j]
            if ads[page, j] < 0 or row < 0:
                continue
            numbers[impressions.RECORD_VALUES, row, column] = values[page, j] * q
            numbers[impressions.RECORD_BIDS, row, column] = bids[page, j] * q
            for slot in range(len(winners)):
                if winners[slot, page] == j:
                    numbers[impressions.RECORD_PRICE, row, column] = prices[slot, page]
                    flags[impressions.RECORD_SLOT, row, column] = slot + 1
                    flags[impressions.RECORD_EXPOSED, row, column] = outcome >> 1 == slot
                    flags[impressions.RECORD_CONVERTED, row, column] = outcome == 2 * slot + 1
