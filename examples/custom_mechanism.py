"""A mechanism in plain NumPy, compared with the built-in ones.

From the command line: bidarena run --mechanism examples/custom_mechanism.py:Blend:weight=0.3
"""

import numpy as np

import bidarena


class Blend:
    """Slots go in order of bid. Each pays between the next bid (weight 0) and its own (1)."""

    def __init__(self, weight=0.5):
        self.weight = weight

    def clear(self, auctions):
        slots, reserve = auctions.slots, auctions.reserve
        # Rows are advertisers and columns impressions. `auctions.rank()` sorts much faster.
        order = np.lexsort((auctions.lots, auctions.bids), axis=0)[::-1]
        bids = np.take_along_axis(auctions.bids, order, axis=0)
        winning_bids, next_bids = bids[:slots], np.pad(bids, ((0, 1), (0, 0)))[1 : slots + 1]
        prices = self.weight * winning_bids + (1 - self.weight) * np.maximum(next_bids, reserve)
        winners = np.where((winning_bids >= reserve) & (winning_bids > 0), order[:slots], -1)
        return bidarena.Allocation(winners, prices)


if __name__ == "__main__":
    bidarena.check_mechanism(Blend())
    for mechanism in ("gsp", Blend(), "first-price", "second-price"):
        days = list(bidarena.simulate_days("tiny", "pacer", mechanism, days=20))
        revenue, welfare = np.mean([(day.revenue, day.liquid_welfare) for day in days], axis=0)
        print(f"{days[0].mechanism:>12}: revenue {revenue:,.0f}, liquid welfare {welfare:,.0f}")
