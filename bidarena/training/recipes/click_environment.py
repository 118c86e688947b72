"""The queries and the simulated clicks that a page mechanism trains on, as tensors."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from bidarena.learning.devices import use_threads
from bidarena.market import random
from bidarena.market.arrays import Float64Array, make_readonly
from bidarena.market.cpu.pages.click_model import get_context_factors
from bidarena.market.cpu.pages.traffic import PageBatch, PageTraffic
from bidarena.market.page_auctions import PageAuctions
from bidarena.market.page_rules import KPIS, MAX_PAGE_SLOTS
from bidarena.market.random import DayId, RandomStream
from bidarena.market.scenario import Scenario
from bidarena.mechanisms.learned.click_model import predict_click_rates
from bidarena.mechanisms.learned.learner import make_identity_page
from bidarena.mechanisms.learned.shortlist import Rules, Shortlist, make_shortlist
from bidarena.utils.validation import check_memory_limit

_QUERIES_PER_DAY = 1000  # A few queries from each of many days give diverse values.
_MAX_BID_STD = 0.4  # The maximum standard deviation of the log bid multiplier.
_QUERIES_PER_BATCH = 20_000
DailyBids = list[tuple[DayId, Float64Array]]  # Days and their multipliers, [advertiser, tick].


def sample_daily_bids(scenario: Scenario, seed: int, query_count: int) -> DailyBids:
    """Sample log-normal bid multipliers around the target CPAs, for enough days for `query_count`.

    On some days many multipliers are 0, as for advertisers whose budgets are exhausted.
    """
    daily_bids, seat_count = [], scenario.advertisers
    for day in (DayId(seed, index) for index in range(-(-query_count // _QUERIES_PER_DAY))):
        key = day.get_key(RandomStream.TRAINING_BIDS)
        bits = random.generate_random_bits(key, 3, max(seat_count, 2))
        relative_std, dropout = random.to_uniform_array(bits[:1])[0, :2]
        normals = random.to_normal_array(bits[1:2])[0, :seat_count]
        ratios = np.exp(_MAX_BID_STD * relative_std * normals)
        ratios *= random.to_uniform_array(bits[2:])[0, :seat_count] >= 0.95 * dropout**4
        multipliers = (scenario.target_cpa * ratios)[:, None]
        daily_bids.append((day, np.broadcast_to(multipliers, (seat_count, scenario.ticks))))
    return daily_bids


class PageClickEnvironment:
    """About `query_count` queries from the days of `bids`, each with a shortlist of `size` ads."""

    def __init__(self, scenario: Scenario, bids: DailyBids, query_count: int, size: int) -> None:
        assert scenario.page is not None
        size = min(size, scenario.page.get_max_candidates(scenario.advertisers))
        description = f"{query_count:,} queries of {size} ads"
        check_memory_limit(query_count * size * (2 * size + 17), description)
        shortlists, queries_per_day = [], -(-query_count // len(bids))
        with use_threads(1):
            for day, multipliers in bids:
                for auctions in _generate_batches(scenario, day, multipliers, queries_per_day):
                    shortlists.append(make_shortlist(auctions, size, torch.device("cpu"))[0])
        self.queries = Shortlist(*map(torch.cat, zip(*shortlists, strict=True)))
        self.rules, self._click_model = Rules.from_auctions(auctions), TrueClickModel(scenario)

    def sample_clicks(self, shown: Shortlist, filled: Tensor) -> Tensor:
        """Sample at most one click per query on the ads `shown`, in slots where `filled` is True.

        Both `filled` and the result, which is 0 or 1, have shape [query, slot].
        """
        rates = predict_click_rates(self._click_model(shown), make_identity_page(filled))[..., 0]
        has_clicked = (rates.cumsum(1) > torch.rand_like(rates[:, :1])).float()
        return has_clicked.diff(prepend=0 * has_clicked[:, :1]).clamp(min=0) * filled

    def to_device(self, device: torch.device) -> None:
        self.queries = Shortlist(*(tensor.to(device) for tensor in self.queries))
        self._click_model.to(device)


class TrueClickModel(torch.nn.Module):
    """The simulator's click model in torch, with the output format of a learned click model.

    Attributes:
        position_bias: The exposure probability of each slot, as [slot, 1].
        similar_factor: The factor on pCTR due to an ad of the same category, as [slot, slot].
        irrelevant_factor: The factor on pCTR due to an irrelevant ad, as [slot, slot].
        diagonal: The boolean identity matrix, as [slot, slot].
    """

    position_bias: Tensor
    similar_factor: Tensor
    irrelevant_factor: Tensor
    diagonal: Tensor

    def __init__(self, scenario: Scenario) -> None:
        super().__init__()
        assert scenario.page is not None
        slots = np.arange(MAX_PAGE_SLOTS)
        factors = get_context_factors(scenario.page.context).reshape(2, 2)
        similar, irrelevant = factors.T[:, (slots > slots[:, None]).astype(int)]
        bias = np.resize(scenario.reach, MAX_PAGE_SLOTS)[:, None]
        tables = {"position_bias": bias, "similar_factor": similar, "irrelevant_factor": irrelevant}
        for name, table in tables.items():
            self.register_buffer(name, torch.tensor(table, dtype=torch.float32))
        self.register_buffer("diagonal", torch.eye(MAX_PAGE_SLOTS, dtype=torch.bool))

    def forward(self, shortlist: Shortlist) -> Tensor:
        """Return the log of each ad's base pCTR and of its pairwise context factors."""
        base_rates = shortlist.propensity[:, :, None, None, None] * self.position_bias
        negative_relevance = shortlist.relevance.clamp(max=0)[:, None, :, None, None]
        similarity = torch.where(shortlist.same_category[..., None, None], self.similar_factor, 1)
        context_factors = similarity * (1 + (1 - self.irrelevant_factor) * negative_relevance)
        return torch.where(self.diagonal, base_rates, context_factors).clamp(min=1e-30).log()


def _generate_batches(
    scenario: Scenario, day: DayId, multipliers: Float64Array, query_count: int
) -> Iterator[PageAuctions]:
    traffic = PageTraffic(scenario, day, query_count)
    nonempty_ticks = np.flatnonzero(traffic.volumes)
    batch_count = min(-(-query_count // _QUERIES_PER_BATCH), len(nonempty_ticks))
    for ticks in np.array_split(nonempty_ticks, batch_count):
        parts = [traffic.sample_pages(int(tick), 0, int(traffic.volumes[tick])) for tick in ticks]
        pages = PageBatch(*map(make_readonly, map(np.concatenate, zip(*parts, strict=True))))
        query_ticks = np.repeat(ticks, traffic.volumes[ticks])[:, None]
        bids = make_readonly(pages.values * multipliers[pages.ads, query_ticks].astype(np.float32))
        yield PageAuctions(scenario, pages, bids, make_readonly(np.zeros(len(KPIS))), 0)
