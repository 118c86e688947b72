"""VCG over every page of the shortlist, under a click model that is fitted to logged clicks."""

from dataclasses import dataclass
from functools import cache
from itertools import combinations, permutations
from typing import Annotated, ClassVar

import torch
from torch import Tensor

from bidarena.learning.settings import Range
from bidarena.mechanisms.learned.base import AuctionSettings, EvaluatedAuction, PaymentSettings
from bidarena.mechanisms.learned.enumeration import find_vcg_pages
from bidarena.mechanisms.learned.learner import AuctionLearner
from bidarena.mechanisms.learned.shortlist import Rules, Shortlist, gather_pages, meets_floor


@dataclass(frozen=True)
class LearnedVCGSettings(AuctionSettings, PaymentSettings):
    shortlist: Annotated[int, Range(1, 32)] = 12

    inference_fields: ClassVar[tuple[str, ...]] = ("shortlist", "payment")


class LearnedVCG(EvaluatedAuction):
    """An auction that searches all pages of the shortlist."""

    proposals_depend_on_bids = False

    def propose_pages(self, ads: Shortlist, rules: Rules, effects: Tensor) -> tuple[Tensor, Tensor]:
        if not effects.is_cpu:
            return propose_all_pages(ads, rules)
        pages = find_vcg_pages(ads, rules, effects)  # On a CPU, this is several times faster.
        return pages, torch.ones_like(pages[:, 0], dtype=torch.bool)

    def estimate_peak_elements(self, size: int) -> int:
        is_on_cpu = all(parameter.is_cpu for parameter in self.parameters())
        return size**2 * (self.settings.click_width if is_on_cpu else 9 * size)


def propose_all_pages(shortlist: Shortlist, rules: Rules) -> tuple[Tensor, Tensor]:
    """Return every page, as [1, slot, page], and a feasibility mask, as [query, page]."""
    size = shortlist.bids.shape[1]
    pages = _list_all_pages(size, rules.slots, shortlist.bids.device)
    is_feasible = meets_floor(shortlist, pages, rules)
    is_feasible &= ~gather_pages(~shortlist.eligible, pages).any(1)
    for upper_ads, lower_ads in combinations(pages[0], 2):
        pairs = torch.where(lower_ads < 0, -1, upper_ads * size + lower_ads)
        is_feasible &= ~gather_pages(shortlist.conflicts.flatten(1), pairs[None, None])[:, 0]
    return pages, is_feasible


@cache
def _list_all_pages(size: int, slot_count: int, device: torch.device) -> Tensor:
    orderings = (ads for n in range(slot_count + 1) for ads in permutations(range(size), n))
    pages = [(*ads, *[-1] * (slot_count - len(ads))) for ads in orderings]
    return torch.tensor(pages, device=device).T.contiguous()[None]


class LearnedVCGLearner(AuctionLearner):
    """Fits only the click model, on pages from the noisy greedy rule."""

    settings_type = LearnedVCGSettings
    auction_type = LearnedVCG
