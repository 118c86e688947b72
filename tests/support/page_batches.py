"""A Hypothesis strategy for small batches of pages, with ties and all constraint types."""

import numpy as np
from hypothesis import strategies as st

from bidarena import PageAuctions, PageRules, Scenario
from bidarena.market.arrays import make_readonly
from bidarena.market.cpu.pages.traffic import PageBatch

PAGE_COUNT = 12


@st.composite
def draw_page_auctions(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    candidate_count, is_quantized = draw(st.integers(1, 6)), draw(st.booleans())
    rules = PageRules(
        context=draw(st.sampled_from([0, 1, 2])),
        relevance_floor=draw(st.sampled_from([-3, 0, 0.5, 1])),
        exclusion_rate=draw(st.sampled_from([0, 0.3])),
    )
    scenario = Scenario(
        categories=rng.integers(0, 3, 9),
        slots=draw(st.sampled_from([1, 2, 3, 3, 3])),
        reserve=draw(st.sampled_from([0, 0.0001, 0.5])),
        page=rules,
    )

    def sample_table(low, high):
        values = rng.uniform(low, high, (PAGE_COUNT, candidate_count))
        return np.float32(np.round(values * 4) / 4 if is_quantized else values)  # Causes ties.

    ads = np.int16([rng.permutation(9)[:candidate_count] for _ in range(PAGE_COUNT)])
    bids, features = sample_table(0, 2) ** 2, np.zeros(PAGE_COUNT, np.float32)
    tie_break_keys = rng.integers(0, 2**63, PAGE_COUNT).astype(np.uint64)
    propensity, relevance = sample_table(0.15, 0.6), sample_table(-1, 1)
    arrays = (ads, bids / 8, propensity, relevance, features, features, tie_break_keys)
    pages = PageBatch(*map(make_readonly, arrays))
    prices = rng.choice([0, 0, 0.03, 0.1, 0.3, np.inf], 4, p=[0.25, 0.2, 0.3, 0.15, 0.07, 0.03])
    return PageAuctions(scenario, pages, make_readonly(bids), make_readonly(prices), 0)
