"""GenAuction's Generator: an encoder, a pointer network for each slot, and beam search."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from bidarena.market.page_rules import MAX_PAGE_SLOTS
from bidarena.mechanisms.learned import decoder
from bidarena.mechanisms.learned.decoder import MASKED_SCORE, DecodingState
from bidarena.mechanisms.learned.shortlist import gather_rows, meets_floor


class Generator(nn.Module):
    """Scores the options of page prefixes; with `use_prior`, as a residual on the greedy rule."""

    def __init__(self, width: int, head_count: int, use_prior: bool) -> None:
        super().__init__()
        self._use_prior, self.encoder = use_prior, decoder.Encoder(width, head_count, use_bids=True)
        self.selectors = nn.ModuleList(
            decoder.Pointer(width, width * max(slot, 1), 1) for slot in range(MAX_PAGE_SLOTS)
        )

    def forward(self, state: DecodingState, encoded: Tensor, prefixes: Tensor) -> Tensor:
        """Return [query, prefix, option] scores. The empty prefix is encoded as the mean ad."""
        slot, prefixes = prefixes.shape[1], prefixes.clamp(min=0)
        ad_mask, end_mask, pairs = state.compute_masks(prefixes)
        context = gather_rows(encoded, prefixes.mT).flatten(2) if slot else encoded.mean(1, True)
        scores = self.selectors[slot](encoded, context, pairs)[..., 0]
        if self._use_prior:
            scores = scores + state.compute_greedy_scores(slot)
        return decoder.mask_scores(scores, ad_mask, end_mask)

    def score_page(self, state: DecodingState, page: Tensor) -> Tensor:
        """Return the scores at each slot of `page`, [query, slot], as [query, slot, option]."""
        encoded, slots = self.encoder(state), range(page.shape[1])
        return torch.cat([self(state, encoded, page[:, :slot, None]) for slot in slots], 1)

    def run_beam_search(
        self, state: DecodingState, beam: int, temperature: float
    ) -> tuple[Tensor, Tensor]:
        """Find the `beam` most probable pages of each length, and the empty page.

        Returns:
            The pages and their log probabilities, which are minus infinity for infeasible pages.
        """
        encoded, prefixes = self.encoder(state), state.make_empty_prefix()
        size, log_probs = encoded.shape[1], state.ecpm.new_zeros(len(encoded), 1)
        ended_pages, ended_log_probs, slot_count = [], [], state.rules.slots
        for slot in range(slot_count):
            scores = self(state, encoded, prefixes)
            steps = decoder.compute_log_softmax(scores, temperature)
            totals = steps.masked_fill(scores == MASKED_SCORE, -torch.inf) + log_probs[..., None]
            ended_pages.append(functional.pad(prefixes, (0, 0, 0, slot_count - slot), value=-1))
            ended_log_probs.append(totals[..., -1])
            extensions = totals[..., :-1].flatten(1)
            log_probs, indices = extensions.topk(min(beam, extensions.shape[1]))
            parents = (indices // size)[:, None].expand(-1, slot, -1)
            prefixes = torch.cat([prefixes.gather(2, parents), (indices % size)[:, None]], 1)
        pages = torch.cat([*ended_pages, prefixes], 2)
        invalid = ~meets_floor(state.shortlist, pages, state.rules)
        return pages, torch.cat([*ended_log_probs, log_probs], 1).masked_fill(invalid, -torch.inf)
