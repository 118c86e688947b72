"""EdgeNet (Shen et al., CIKM 2023): an encoder over the ads, and a recurrent decoder over slots."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from bidarena.learning.learner import Losses
from bidarena.learning.settings import Fraction, SmallInt
from bidarena.mechanisms.learned import click_model, decoder
from bidarena.mechanisms.learned.base import Auction, DecoderSettings
from bidarena.mechanisms.learned.learner import AuctionLearner, ClickEnvironment
from bidarena.mechanisms.learned.shortlist import (
    Rules,
    Shortlist,
    gather_pages,
    gather_rows,
    meets_floor,
)


@dataclass(frozen=True)
class EdgeNetSettings(DecoderSettings):
    samples: SmallInt = 8
    """The number of pages sampled for each training query. Their mean reward is the baseline."""
    lowered_share: Fraction = 0.0


class EdgeNet(Auction):
    """An auction in which only the decoder sees bids, and an ad's score is linear in its bid."""

    def __init__(self, settings: EdgeNetSettings) -> None:
        super().__init__(settings)
        self.encoder = decoder.Encoder(width := settings.width, settings.heads, use_bids=False)
        self.pointer, self.decoder = decoder.Pointer(width, width, 2), nn.GRUCell(width + 1, width)

    def decode_pages(
        self, state: decoder.DecodingState, perturb_scores: Callable[[Tensor], Tensor]
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return pages, their scores [query, slot, page, option] and the scores' slopes in eCPM."""
        encoded, prefixes, steps = self.encoder(state), state.make_empty_prefix(), []
        decoder_inputs = torch.cat([encoded, state.ecpm[..., None].to(encoded.dtype)], 2)
        hidden = encoded.mean(1, keepdim=True)
        for slot in range(state.rules.slots):
            if slot:
                inputs = gather_rows(decoder_inputs, prefixes[:, -1].clamp(min=0))
                hidden = hidden.expand(-1, inputs.shape[1], -1).flatten(0, 1)
                hidden = self.decoder(inputs.flatten(0, 1), hidden).unflatten(0, inputs.shape[:2])
            ad_mask, end_mask, pairs = state.compute_masks(prefixes.clamp(min=0))
            offsets, slopes = self.pointer(encoded, hidden, pairs).float().unbind(3)
            slopes = functional.softplus(slopes) + 1e-3
            scores = offsets + slopes * state.ecpm[:, None] - state.get_slot_costs(slot)
            scores = decoder.mask_scores(scores, ad_mask, end_mask)
            prefixes = decoder.append_argmax(perturb_scores(scores.detach()), prefixes)
            steps.append([tensor.expand(-1, prefixes.shape[2], -1) for tensor in (scores, slopes)])
        scores, slopes = (torch.stack(tensors, 1) for tensors in zip(*steps, strict=True))
        return prefixes, scores, slopes

    def clear(self, shortlist: Shortlist, rules: Rules) -> tuple[Tensor, Tensor]:
        """Decode greedily, and charge the bid at which a winner's score equals the runner-up's."""
        state = decoder.DecodingState(shortlist, rules)
        pages, scores, slopes = self.decode_pages(state, lambda scores: scores)
        first, second = scores[:, :, 0].topk(2).values.unbind(2)
        bid_terms = slopes[:, :, 0].gather(2, pages.clamp(min=0)) * gather_pages(state.ecpm, pages)
        pages = pages.masked_fill(~meets_floor(shortlist, pages, rules)[:, None], -1)
        bids = gather_pages(shortlist.bids, pages)[..., 0]
        prices = bids * (1 - (first - second) / bid_terms[..., 0].clamp(min=1e-30)).clamp(min=0)
        return pages[..., 0], prices.clamp(min=rules.reserve).minimum(bids)

    def estimate_peak_elements(self, size: int) -> int:
        return size * max(3 * self.settings.width, size * self.settings.heads)


class EdgeNetLearner(AuctionLearner):
    """REINFORCE with GenAuction's reward, from a click model that is used only in training."""

    settings_type = EdgeNetSettings
    auction_type = EdgeNet

    def __init__(self, settings: EdgeNetSettings, environment: ClickEnvironment) -> None:
        super().__init__(settings, environment)
        self.click_model = click_model.Evaluator(settings.click_width, settings.context)
        self.policy.decoder.requires_grad_(self.rules.slots > 1)

    @property
    def evaluator(self) -> nn.Module:
        return self.click_model

    def sample_page(self, state: decoder.DecodingState) -> Tensor:
        return self.policy.decode_pages(state, self.add_noise)[0][..., 0]

    def compute_policy_losses(self) -> Losses:
        temperature = self.settings.compute_temperature(self.step)
        batch = self.sample_buffer(self.settings.batch_size)
        state = self.make_state(batch.queries, batch.uniforms)

        def add_gumbel_noise(scores: Tensor) -> Tensor:
            uniforms = torch.rand_like(scores.expand(-1, self.settings.samples, -1))
            return scores - temperature * uniforms.clamp(min=1e-9).log().neg().log()

        pages, scores, _ = self.policy.decode_pages(state, add_gumbel_noise)
        log_probs = decoder.compute_log_softmax(scores, temperature)
        action_log_probs = log_probs.gather(3, (pages % log_probs.shape[3])[..., None])[..., 0]
        is_reached = functional.pad(pages[:, :-1] >= 0, (0, 0, 1, 0), value=True)
        log_likelihood, shortlist = (action_log_probs * is_reached).sum(1), state.shortlist
        with torch.no_grad():
            rates = click_model.predict_click_rates(self.evaluator(shortlist), pages)
            rewards = click_model.compute_objective(shortlist, pages, rates) / shortlist.ecpm_scale
            rewards = rewards * meets_floor(shortlist, pages, self.rules)
            rewards = rewards - temperature * log_likelihood
        return {"actor": -((rewards - rewards.mean(1, keepdim=True)) * log_likelihood).mean()}
