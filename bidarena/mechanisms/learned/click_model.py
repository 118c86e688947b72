"""The learned click model, and the objective of a page under it.

A model outputs a table of *effects*, [query, ad, other ad, ad's slot, other ad's slot]: the term
that the other ad adds to the ad's log odds of getting the page's single click. An ad's effect on
itself is its log odds when shown alone. One table covers every page of a shortlist, at any bids.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from bidarena.market.cpu.pages.traffic import TYPICAL_PROPENSITY
from bidarena.market.page_rules import MAX_PAGE_SLOTS
from bidarena.mechanisms.learned.shortlist import Shortlist, gather_pages

AD_FEATURE_COUNT = 3
MAX_LOG_ODDS = 30


def compute_ad_features(shortlist: Shortlist) -> list[Tensor]:
    """Return the features that do not depend on bids, each as [query, ad]."""
    log_propensity = (shortlist.propensity / TYPICAL_PROPENSITY).clamp(min=1e-4).log()
    return [log_propensity, shortlist.relevance, shortlist.relevance.abs()]


class Evaluator(nn.Module):
    """Additive attention between ads, with an output head for each absolute and relative position.

    Attribute names are checkpoint keys. `alike` is the embedding of a same-category pair. If
    `use_context` is false, the effects between different slots are 0.
    """

    def __init__(self, width: int, use_context: bool = True) -> None:
        super().__init__()
        self._use_context = use_context
        self.embed = nn.Linear(AD_FEATURE_COUNT + 3, 2 * width + 1)
        self.alike = nn.Parameter(torch.randn(width) / 2)
        self.absolute = nn.Parameter(torch.zeros(MAX_PAGE_SLOTS, 1, width + 1))
        self.relative = nn.Parameter(torch.zeros(2 * MAX_PAGE_SLOTS - 1, width + 1))

    def forward(self, shortlist: Shortlist) -> Tensor:
        """Return the table of effects."""
        query_count, size = shortlist.bids.shape
        ad_features = torch.stack(compute_ad_features(shortlist), 2)
        user_features = shortlist.user[:, None].expand(-1, size, -1)
        embeddings = self.embed(torch.cat([ad_features, user_features], 2))
        targets, sources = embeddings[..., 1:].chunk(2, 2)
        pairs = targets[:, :, None] + sources[:, None]
        pairs.addcmul_(
            shortlist.same_category[..., None].to(pairs.dtype), self.alike.to(pairs.dtype)
        )

        slots = torch.arange(MAX_PAGE_SLOTS, device=pairs.device)
        heads = self.absolute + self.relative[slots - slots[:, None] + MAX_PAGE_SLOTS - 1]
        if not self._use_context:
            heads = heads * (slots == slots[:, None])[..., None]
        heads = heads.flatten(0, 1)
        effects = functional.linear(pairs.relu_(), heads[:, 1:] / 4, heads[:, 0]).float()
        diagonal = effects.view(query_count, size * size, -1)[:, :: size + 1, :: MAX_PAGE_SLOTS + 1]
        diagonal += embeddings[..., :1] - 2.5  # The offset is about the log odds of a typical ad.
        return effects.view(query_count, size, size, MAX_PAGE_SLOTS, MAX_PAGE_SLOTS)


def predict_click_rates(effects: Tensor, pages: Tensor) -> Tensor:
    """Return the click rates of `pages` as [query, slot, page]. Queries may share `pages`."""
    size, slots = effects.shape[1], torch.arange(pages.shape[1], device=pages.device)[:, None]
    offsets, mask = pages.clamp(min=0) * MAX_PAGE_SLOTS**2, (pages >= 0).float()
    indices = (offsets * size + slots * MAX_PAGE_SLOTS)[:, :, None] + (offsets + slots)[:, None]
    terms = effects.flatten(1).gather(1, indices.flatten(1).expand(len(effects), -1))
    log_odds = (terms.view(-1, *indices.shape[1:]) * mask[:, None]).sum(2)
    odds = log_odds.clamp(max=MAX_LOG_ODDS).exp() * mask
    return odds / (1 + odds.sum(1, keepdim=True))


def compute_log_loss(rates: Tensor, clicks: Tensor) -> Tensor:
    """Return each query's negative log likelihood. `rates` and `clicks` are [query, slot]."""
    likelihood = (rates * clicks).sum(1) + (1 - rates.sum(1)) * (1 - clicks.sum(1))
    return -likelihood.clamp(min=1e-9).log()


def compute_objective(shortlist: Shortlist, pages: Tensor, rates: Tensor) -> Tensor:
    """Return the sum of bid x click rate minus the constraint prices, as [query, page]."""
    gains = rates * gather_pages(shortlist.bids, pages) - gather_pages(shortlist.costs, pages)
    return gains.sum(1) - shortlist.page_cost * (pages[:, 0] >= 0)
