"""The dual variables (prices) of the constraints across pages, which every mechanism shares.

Prices are updated at fixed page numbers, by dual ascent on the settled pages. Each price targets an
even use of its remaining cap over the remaining pages, less a safety margin. A page that would
still exceed a cap is left empty, and the price of an exhausted cap is infinite.
"""

import numpy as np
from numpy.typing import NDArray

from bidarena.market.arrays import Float32Array, Float64Array, make_readonly
from bidarena.market.cpu.jit import kernel, stack_alloc
from bidarena.market.page_auctions import PageAuctions
from bidarena.market.page_rules import ADS, KPIS, NEGATIVE, POSITIVE, WITH_ADS

_MIN_INTERVAL, _MAX_INTERVAL = 16, 4096  # The number of pages between price updates.
# Steps are large at the start, with little data, and at the end, with few pages left. Under a tight
# cap, the ad count falls steeply with the price, so a step above `_MAX_STEP` would oscillate.
_EARLY_GAIN, _LATE_GAIN, _MAX_STEP = 3.0, 12.0, 0.2
_MIN_TARGET_USAGE = 8.0  # An interval with a lower target is mostly noise, so its step is damped.
_SAFETY_MARGIN = 3.0  # In standard deviations of the remaining pages' usage.


class DualController:
    """Updates the constraint prices, and enforces the caps, over a run of pages.

    Args:
        bounds: The upper bound on the per-page mean of each of `KPIS`, or infinity.
        page_count: The number of pages in the run.
        fixed_prices: A constant price for each of `KPIS`, or NaN where the controller sets it.

    Attributes:
        caps: The upper bound on the run's total of each of `KPIS`.
        usage: The totals of `KPIS` over the settled pages.
        settled_count: The number of settled pages.
        prices: The current price of each of `KPIS`.
    """

    def __init__(
        self, bounds: Float64Array, page_count: int, fixed_prices: Float64Array | None = None
    ) -> None:
        prices = np.full(len(KPIS), np.nan) if fixed_prices is None else fixed_prices
        self._is_controlled = np.isnan(prices) & np.isfinite(bounds)
        self.caps = np.where(self._is_controlled, np.floor(bounds * page_count), np.inf)
        self.usage, self.settled_count = np.zeros(len(KPIS)), 0
        self.prices = make_readonly(np.where(self.caps == 0, np.inf, np.nan_to_num(prices)))
        self._page_count, self._ecpm_sum = page_count, 0.0
        self._start_interval()

    @property
    def pages_until_update(self) -> int:
        """The number of pages that remain to be cleared at the current prices."""
        return self._interval_end - self.settled_count

    def enforce_caps(self, auctions: PageAuctions, winners: NDArray[np.int32]) -> None:
        """Set `winners` [slot, page] to -1, in place, on each page that would exceed a cap."""
        if (self.caps - self.usage < len(winners) * len(auctions)).any():
            _add_usage(winners, *_get_tables(auctions), len(auctions), self.usage.copy(), self.caps)

    def record_pages(
        self, auctions: PageAuctions, winners: NDArray[np.int32], page_count: int
    ) -> None:
        """Count `page_count` pages as settled, and update the prices after each update interval."""
        tables = _get_tables(auctions)
        self._ecpm_sum += _add_usage(winners, *tables, page_count, self.usage, self.caps)
        self.settled_count += page_count
        if self.settled_count == self._interval_end and self.settled_count < self._page_count:
            self._update_prices()
            self._start_interval()

    def _start_interval(self) -> None:
        size = min(self.settled_count, self._page_count - self.settled_count) // 16
        self._interval_size = min(max(size, _MIN_INTERVAL), _MAX_INTERVAL)
        self._interval_end = min(self.settled_count + self._interval_size, self._page_count)
        self._initial_usage = self.usage.copy()

    def _update_prices(self) -> None:
        mask, size = self._is_controlled, self._interval_size
        pages_left, cap_left = self._page_count - self.settled_count, (self.caps - self.usage)[mask]
        margin = _SAFETY_MARGIN * np.sqrt(np.minimum(cap_left, pages_left)) / 2
        target_usage = np.maximum(cap_left - margin, cap_left / 2) / pages_left * size
        excess = (self.usage - self._initial_usage)[mask] - target_usage
        step = min(size * max(_EARLY_GAIN / self.settled_count, _LATE_GAIN / pages_left), _MAX_STEP)
        change = np.minimum(excess * step / np.maximum(target_usage, _MIN_TARGET_USAGE), 1)
        prices = self.prices.copy()
        # A step is proportional to the mean eCPM of a page, so it is independent of the currency.
        old_prices = np.where(cap_left > 0, prices[mask], 0)
        new_prices = old_prices + change * (old_prices + 0.15 * self._ecpm_sum / self.settled_count)
        prices[mask] = np.where(cap_left > 0, np.maximum(new_prices, 0), np.inf)
        self.prices = make_readonly(prices)


def _get_tables(auctions: PageAuctions) -> tuple[Float32Array, Float32Array, Float32Array]:
    return auctions._pages.relevance, auctions._bids, auctions._pages.propensity


@kernel
def _add_usage(
    winners: NDArray[np.int32],
    relevance: Float32Array,
    bids: Float32Array,
    propensity: Float32Array,
    page_count: int,
    usage: Float64Array,
    caps: Float64Array,
) -> float:
    """Add the first `page_count` pages to `usage`, and empty each page that would exceed `caps`.

    Returns:
        The sum of bid x propensity over the pages' winners, before any page is emptied.
    """
    page_usage, ecpm_sum = stack_alloc(4, np.float64), 0.0
    for page in range(page_count):
        page_usage[:] = 0
        for slot in range(len(winners)):
            winner = winners[slot, page]
            if winner >= 0:
                page_usage[ADS] += 1
                page_usage[WITH_ADS] = 1
                page_usage[POSITIVE] += relevance[page, winner] > 0
                page_usage[NEGATIVE] += relevance[page, winner] < 0
                ecpm_sum += bids[page, winner] * propensity[page, winner]
        is_feasible = True
        for kpi in range(4):
            is_feasible &= usage[kpi] + page_usage[kpi] <= caps[kpi]
        for kpi in range(4):
            usage[kpi] += page_usage[kpi] * is_feasible
        for slot in range(len(winners)):
            winners[slot, page] = winners[slot, page] if is_feasible else -1
    return ecpm_sum
