"""A batch of queries as tensors: each query's ads with the highest eCPMs, and the page rules.

An ad's eCPM is its bid x its click propensity. *Pages* are indices into the shortlist, with shape
[query, slot, page]. A page fills from the top, and -1 marks an empty slot.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from bidarena.market.page_auctions import PageAuctions
from bidarena.market.page_rules import ADS, NEGATIVE, POSITIVE, WITH_ADS

FIXED_POINT_SCALE = 2.0**40  # Relevance is summed in fixed point: rounding could violate the floor.
_HASH_MULTIPLIER = 0x2545F4914F6CDD1D


class Rules(NamedTuple):
    """The slot count, relevance floor and reserve price of a page auction."""

    slots: int
    floor: float
    reserve: float

    @classmethod
    def from_auctions(cls, auctions: PageAuctions) -> Rules:
        return cls(auctions.slots, auctions.rules.relevance_floor, auctions.reserve)

    @property
    def fixed_point_floor(self) -> int:
        return math.ceil(self.floor * FIXED_POINT_SCALE)


class Shortlist(NamedTuple):
    """The ads that each query keeps. Tensors are [query, ad] unless a comment gives the shape."""

    bids: Tensor
    propensity: Tensor
    relevance: Tensor
    eligible: Tensor
    costs: Tensor  # The sum of the constraint prices that showing the ad incurs.
    page_cost: Tensor  # [query, 1]: the constraint price of a non-empty page.
    user: Tensor  # [query, 3]: the user features.
    same_category: Tensor  # [query, ad, ad]: whether two ads have the same category.
    conflicts: Tensor  # [query, ad, ad]: whether two ads exclude each other, or are the same ad.

    @property
    def fixed_point_relevance(self) -> Tensor:
        return (self.relevance * FIXED_POINT_SCALE).floor().long()

    @property
    def ecpm_scale(self) -> Tensor:
        """The root mean square eCPM, [query, 1]. Networks see amounts only relative to it."""
        ecpm = self.bids * self.propensity
        maximum = ecpm.amax(1, keepdim=True).clamp(min=1e-35)  # Raw squares could overflow float32.
        return maximum * (ecpm / maximum).square().mean(1, keepdim=True).clamp(min=1e-4).sqrt()

    def select_queries(self, queries: Tensor) -> Shortlist:
        return Shortlist(*(tensor.index_select(0, queries) for tensor in self))

    def select_ads(self, page: Tensor) -> Shortlist:
        """Return the shortlist of the ads in `page`, [query, slot], in slot order."""
        page = page.clamp(min=0)
        columns = page[:, None].expand(-1, page.shape[1], -1)
        pair_tensors = [gather_rows(tensor, page).gather(2, columns) for tensor in self[-2:]]
        ad_tensors = [tensor.gather(1, page) for tensor in self[:5]]
        return Shortlist._make([*ad_tensors, self.page_cost, self.user, *pair_tensors])

    def apply_prices(self, prices: Tensor) -> Shortlist:
        """Set the costs from constraint `prices`, [query, 4]. An infinite cost bars an ad."""
        ad_cost, page_cost = prices[:, ADS, None], prices[:, WITH_ADS, None]
        costs = ad_cost + _get_relevance_costs(self.relevance, prices)
        eligible = self.eligible & (costs + page_cost).isfinite()
        costs, page_cost = costs.nan_to_num(posinf=0), page_cost.nan_to_num(posinf=0)
        bids = self.bids * eligible
        return self._replace(bids=bids, eligible=eligible, costs=costs, page_cost=page_cost)

    def lower_bids(self, ads: Tensor, reserve: float) -> Shortlist:
        """Set the bid of each query's ad in `ads`, [query], to `reserve`. -1 selects no ad."""
        is_selected = torch.arange(self.bids.shape[1], device=ads.device) == ads[:, None]
        return self._replace(bids=self.bids.masked_fill(is_selected & self.eligible, reserve))


class CandidateBatch(NamedTuple):
    """The inputs that are read from `PageAuctions`, as NumPy arrays or as tensors."""

    bids: Any  # This and the next three are [query, candidate].
    propensity: Any
    relevance: Any
    ads: Any
    tie_break_keys: Any  # [query]
    user: Any  # [query, 3]
    prices: Any  # [1, 4]
    category: Any  # [advertiser]
    excluded: Any  # [advertiser, advertiser]

    @classmethod
    def from_auctions(cls, auctions: PageAuctions) -> CandidateBatch:
        tables = auctions.bids.T, auctions.propensity.T, auctions.relevance.T, auctions.candidates.T
        keys, user = auctions.tie_break_keys.view(np.int64), auctions.features.T.copy()
        prices = auctions.constraint_prices.astype(np.float32)[None]
        return cls(*tables, keys, user, prices, auctions.category, auctions.excluded)

    def to_tensors(self, device: torch.device) -> CandidateBatch:
        return CandidateBatch(*(torch.tensor(array, device=device) for array in self))

    def select_top_ads(self, size: int, reserve: float) -> tuple[Shortlist, Tensor]:
        """Return the `size` eligible ads with the highest eCPMs, and their candidate indices.

        Ties are broken by a hash of the advertiser, so the order of the candidates has no effect.
        """
        bids, propensity, relevance, ads, tie_break_keys, user, prices, category, excluded = self
        eligible = bids >= max(reserve, float(np.finfo(np.float32).tiny))
        if not prices.is_cpu or prices.isinf().any():
            eligible &= _get_relevance_costs(relevance, prices).isfinite()
        hashes = (tie_break_keys[:, None] + ads) * _HASH_MULTIPLIER
        hashes = hashes.bitwise_xor_(hashes >> 29).mul_(_HASH_MULTIPLIER)
        ecpm_bits = (bids * propensity * eligible).view(torch.int32)  # They sort as the floats do.
        sort_keys = ((hashes >> 34) + 2**29).add_(ecpm_bits, alpha=2**30)
        rows = sort_keys.topk(min(size, ads.shape[1])).indices

        ads, bids, propensity, relevance, eligible = (
            tensor.gather(1, rows) for tensor in (ads, bids, propensity, relevance, eligible)
        )
        ads = ads.long().clamp(min=0)
        conflicts = excluded[ads[:, :, None], ads[:, None]] | (ads[:, :, None] == ads[:, None])
        pairs = (categories := category[ads])[:, :, None] == categories[:, None], conflicts
        unpriced = Shortlist(bids, propensity, relevance, eligible, bids, bids, user, *pairs)
        return unpriced.apply_prices(prices.expand(len(bids), -1)), rows


def make_shortlist(
    auctions: PageAuctions, size: int, device: torch.device
) -> tuple[Shortlist, Tensor]:
    """Return the shortlist of `auctions` on `device`, and its ads' candidate indices."""
    candidates = CandidateBatch.from_auctions(auctions).to_tensors(device)
    return candidates.select_top_ads(size, auctions.reserve)


def _get_relevance_costs(relevance: Tensor, prices: Tensor) -> Tensor:
    negative_costs = torch.where(relevance < 0, prices[:, NEGATIVE, None], 0)
    return torch.where(relevance > 0, prices[:, POSITIVE, None], negative_costs)


def gather_rows(table: Tensor, ads: Tensor) -> Tensor:
    """Index `table`, [query, ad, column], by `ads`, [query, ...], giving [query, ..., column]."""
    starts = torch.arange(0, len(table) * table.shape[1], table.shape[1], device=ads.device)
    rows = ads + starts.view(-1, *[1] * (ads.ndim - 1))
    return table.flatten(0, 1).index_select(0, rows.flatten()).view(*ads.shape, table.shape[2])


def gather_pages(values: Tensor, pages: Tensor) -> Tensor:
    """Index `values`, [query, ad], by `pages`, with 0 in empty slots. Queries may share `pages`."""
    padded = torch.nn.functional.pad(values, (1, 0))
    indices = (pages + 1).flatten(1).expand(len(values), -1)
    return padded.gather(1, indices).view(len(values), *pages.shape[1:])


def meets_floor(shortlist: Shortlist, pages: Tensor, rules: Rules) -> Tensor:
    """Return whether each page is empty or meets the relevance floor, as [query, page]."""
    total_relevance = gather_pages(shortlist.fixed_point_relevance, pages).sum(1)
    return (total_relevance >= rules.fixed_point_floor) | (pages[:, 0] < 0)
