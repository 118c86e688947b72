"""The masks, encoder and pointer network of the models that fill a page slot by slot.

*Prefixes* are partial pages, [query, filled slot, prefix]. A decoder scores the *options* of each
prefix: every ad of the shortlist, followed by the option to end the page. Scores are relative to
`Shortlist.ecpm_scale`. The attribute names of the modules are checkpoint keys.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from bidarena.learning.transformer import make_feed_forward
from bidarena.market.page_rules import MAX_PAGE_SLOTS
from bidarena.mechanisms.learned.click_model import AD_FEATURE_COUNT, compute_ad_features
from bidarena.mechanisms.learned.shortlist import (
    FIXED_POINT_SCALE,
    Rules,
    Shortlist,
    gather_pages,
    gather_rows,
)

MASKED_SCORE = -1e4
_GREEDY_ECPM_WEIGHT = 0.7  # The fraction of its eCPM that the greedy rule expects an ad to add.
_INFEASIBLE_END_SCORE = -1e3  # Ending below the relevance floor empties the page.
_MAX_LOGIT = 30.0  # Keeps exponentials, and their products, within float32's normal range.
_PAIR_FEATURE_COUNT = MAX_PAGE_SLOTS + 1


class DecodingState:
    """One batch's scaled inputs, and its masks for repeats, exclusions and the relevance floor."""

    def __init__(self, shortlist: Shortlist, rules: Rules) -> None:
        self.shortlist, self.rules = shortlist, rules
        scale, self._relevance = shortlist.ecpm_scale, shortlist.fixed_point_relevance
        self.ecpm = shortlist.bids * shortlist.propensity / scale
        self.costs = (shortlist.costs / scale).clamp(max=10)
        self.page_cost = (shortlist.page_cost / scale).clamp(max=10)
        self._max_relevance = (self._relevance * shortlist.eligible).amax(1, True).clamp(min=0)
        self._same_category = shortlist.same_category.float()

    def make_empty_prefix(self) -> Tensor:
        return self._relevance.new_empty(len(self._relevance), 0, 1)

    def compute_masks(self, prefixes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the ad mask [query, prefix, ad], the end mask [query, prefix] and pair features.

        An ad may put a page below the floor if the most relevant ad could still restore the floor.
        """
        shortlist, length = self.shortlist, prefixes.shape[1]
        surplus = gather_pages(self._relevance, prefixes).sum(1) - self.rules.fixed_point_floor
        next_surplus = surplus[..., None] + self._relevance[:, None]
        slack = self._max_relevance[..., None] * (self.rules.slots - length - 1)
        ad_mask = (next_surplus >= -slack) & shortlist.eligible[:, None]
        features = self.ecpm.new_zeros(*next_surplus.shape, _PAIR_FEATURE_COUNT)
        features[..., 0] = next_surplus >= 0
        features[..., 1] = (next_surplus / FIXED_POINT_SCALE).clamp(-2, 1)
        for slot in range(length):
            ad_mask &= ~gather_rows(shortlist.conflicts, prefixes[:, slot])
            features[..., 2 + slot] = gather_rows(self._same_category, prefixes[:, slot])
        return ad_mask, (surplus >= 0) | (length == 0), features

    def get_slot_costs(self, slot: int) -> Tensor:
        """Return the cost of showing each ad in `slot`, as [query, 1, ad]."""
        return (self.costs if slot else self.costs + self.page_cost)[:, None]

    def compute_greedy_scores(self, slot: int) -> Tensor:
        """Return the scores of the greedy rule in `slot`, as [query, 1, ad]."""
        return _GREEDY_ECPM_WEIGHT * self.ecpm[:, None] - self.get_slot_costs(slot)


def mask_scores(scores: Tensor, ad_mask: Tensor, end_mask: Tensor) -> Tensor:
    """Return the masked scores as [query, prefix, option]. A feasible end scores 0."""
    ad_scores = torch.where(ad_mask, scores.float().clamp(-100, 100), MASKED_SCORE)
    return torch.cat([ad_scores, torch.where(end_mask, 0, _INFEASIBLE_END_SCORE)[..., None]], 2)


def append_argmax(scores: Tensor, prefixes: Tensor) -> Tensor:
    """Extend each of `prefixes` by its best option, or by -1 if the prefix has ended."""
    best = scores.argmax(2)
    has_ended = best == scores.shape[2] - 1
    if prefixes.shape[1]:
        has_ended |= prefixes[:, -1] < 0
    prefixes = prefixes.expand(-1, -1, best.shape[1])
    return torch.cat([prefixes, best.masked_fill(has_ended, -1)[:, None]], 1)


def compute_log_softmax(scores: Tensor, temperature: float | Tensor) -> Tensor:
    """Compute log softmax on the last axis. On a CPU, torch's is 10 x slower for so few options."""
    logits = (scores - scores.detach().amax(-1, keepdim=True)) / temperature
    return logits - logits.clamp(min=-_MAX_LOGIT).exp().sum(-1, keepdim=True).log()


class _SelfAttention(nn.Module):
    """Attention with biases for same-category and conflicting ads, and an inlined softmax."""

    def __init__(self, width: int, head_count: int) -> None:
        super().__init__()
        head_width = -(-width // head_count)
        self.heads = nn.ModuleList(nn.Linear(width, 3 * head_width) for _ in range(head_count))
        self.merge = nn.Linear(head_count * head_width, width)
        self.relations = nn.Parameter(torch.randn(head_count, 2))

    def forward(self, x: Tensor, shortlist: Shortlist) -> Tensor:
        same_category, conflicts = (
            shortlist.same_category.to(x.dtype),
            shortlist.conflicts.to(x.dtype),
        )
        outputs = []
        for head, relations in zip(self.heads, self.relations.to(x.dtype), strict=True):
            queries, keys, values = head(x).chunk(3, 2)
            bias = (same_category * relations[0]).addcmul_(conflicts, relations[1])
            logits = torch.baddbmm(bias, queries, keys.mT, alpha=keys.shape[2] ** -0.5)
            weights = logits.clamp(-_MAX_LOGIT, _MAX_LOGIT).exp_()
            outputs.append(weights / weights.sum(2, keepdim=True) @ values)
        return self.merge(torch.cat(outputs, 2))


class Encoder(nn.Module):
    """Embeds the ads and the user, and applies self-attention. Its output is [query, ad, width]."""

    def __init__(self, width: int, head_count: int, use_bids: bool) -> None:
        super().__init__()
        self._use_bids = use_bids
        self.ad = nn.Linear(AD_FEATURE_COUNT + 3 + use_bids, width)
        self.user = nn.Linear(5, width, bias=False)
        self.attention, self.feed = _SelfAttention(width, head_count), make_feed_forward(width, 1)

    def forward(self, state: DecodingState) -> Tensor:
        shortlist, floor = state.shortlist, state.rules.floor
        features = [*compute_ad_features(shortlist), state.costs, shortlist.eligible.float()]
        features += [(shortlist.relevance >= floor).float(), *[2 * state.ecpm - 2] * self._use_bids]
        query = [shortlist.user / 4, state.page_cost, torch.full_like(state.page_cost, floor / 4)]
        x = self.ad(torch.stack(features, 2)).add_(self.user(torch.cat(query, 1))[:, None]).relu_()
        x = x + self.attention(x, shortlist)
        return x + self.feed(x)


class Pointer(nn.Module):
    """Maps encoded ads, encoded prefixes and pair features to [query, prefix, ad, output].

    The outputs are near 0 at initialization. `draft` is the projection of the prefixes.
    """

    def __init__(self, width: int, prefix_width: int, output_count: int) -> None:
        super().__init__()
        self.ad = nn.Linear(width, width)
        self.pair = nn.Linear(_PAIR_FEATURE_COUNT, width, bias=False)
        self.draft = nn.Linear(prefix_width, width, bias=False)
        self.out = nn.Parameter(torch.randn(output_count, width) / 100)

    def forward(self, ads: Tensor, prefixes: Tensor, pairs: Tensor) -> Tensor:
        hidden = self.pair(pairs).add_(self.ad(ads)[:, None]).add_(self.draft(prefixes)[:, :, None])
        return functional.linear(hidden.relu_(), self.out)
