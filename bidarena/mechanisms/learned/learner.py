"""The base learner of page auctions, which shows pages and stores clicks in a replay buffer."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Protocol

import torch
from torch import Tensor, nn

from bidarena.learning.learner import Losses, Trainable
from bidarena.mechanisms.learned.base import Auction
from bidarena.mechanisms.learned.click_model import compute_log_loss, predict_click_rates
from bidarena.mechanisms.learned.decoder import DecodingState, append_argmax, mask_scores
from bidarena.mechanisms.learned.shortlist import Rules, Shortlist, meets_floor

_UNIFORMS_PER_QUERY = 10
# For each constraint price: the probability that it is non-zero, and its maximum in typical eCPMs.
_PRICE_DISTRIBUTIONS = ((0.9, 1.2), (0.25, 2.0), (0.25, 0.8), (0.25, 0.6))
_BUFFER_KEYS = ("queries", "luck", "page", "seen", "clicks")  # `PageSamples` in a checkpoint.


class ClickEnvironment(Protocol):
    """The interface between a learner and its market."""

    queries: Shortlist
    rules: Rules

    def sample_clicks(self, shown: Shortlist, filled: Tensor) -> Tensor:
        """Sample 0 or 1 for each [query, slot], for the ads `shown` in the `filled` slots."""

    def to_device(self, device: torch.device) -> None: ...


class PageSamples(NamedTuple):
    """Rows of the replay buffer."""

    queries: Tensor  # Indices into `ClickEnvironment.queries`.
    uniforms: Tensor  # The random numbers that determine the constraint prices and the lowered bid.
    page: Tensor  # [query, slot], as the auction filled it.
    is_shown: Tensor  # [query, slot]; all false for a page that ended below the relevance floor.
    clicks: Tensor  # [query, slot]


class AuctionLearner(Trainable):
    """In each step, shows new pages and fits a click model to a batch from the replay buffer.

    The buffer is the submodule `memory`, whose name is a checkpoint key.
    """

    auction_type: ClassVar[type[Auction]]
    price_distributions: Tensor
    step: Tensor  # A tensor, so that one CUDA graph serves all steps.

    def __init__(self, settings: Any, environment: ClickEnvironment) -> None:
        super().__init__(settings)
        self.environment, self.rules = environment, environment.rules
        distributions = torch.tensor(_PRICE_DISTRIBUTIONS).T
        self.register_buffer("price_distributions", distributions, persistent=False)
        self.register_buffer("step", torch.tensor(0), persistent=False)
        self.memory, self._buffer_steps = nn.Module(), max(settings.memory // settings.shown, 1)
        example = self._collect_samples(1, self._sample_greedy_page)
        for key, tensor in zip(_BUFFER_KEYS, example, strict=True):
            zeros = tensor.new_zeros(self._buffer_steps * settings.shown, *tensor.shape[1:])
            self.memory.register_buffer(key, zeros)

    @classmethod
    def make_policy(cls, settings: Any, shape: Any) -> Auction:
        return cls.auction_type(settings)

    @property
    def evaluator(self) -> nn.Module:
        """The click model that is being fitted."""
        return self.policy.evaluator

    def sample_page(self, state: DecodingState) -> Tensor:
        """Sample the behavior policy's page for each query, as [query, slot]."""
        return self._sample_greedy_page(state)

    def compute_policy_losses(self) -> Losses:
        """Return the losses other than the click model's."""
        return {}

    def _sample_greedy_page(self, state: DecodingState) -> Tensor:
        prefixes = state.make_empty_prefix()
        for slot in range(self.rules.slots):
            ad_mask, end_mask, _ = state.compute_masks(prefixes.clamp(min=0))
            scores = mask_scores(state.compute_greedy_scores(slot), ad_mask, end_mask)
            prefixes = append_argmax(self.add_noise(scores), prefixes)
        return prefixes[..., 0]

    def add_noise(self, scores: Tensor) -> Tensor:
        """Add Gaussian exploration noise, with a random standard deviation for each prefix."""
        std = self.settings.noise * torch.rand_like(scores[..., :1]).square()
        return torch.addcmul(scores, std.clamp(max=10), torch.randn_like(scores))

    def before_step(self, step: int) -> None:
        self.step.fill_(step)

    def compute_losses(self, step: int) -> Losses:
        size = self.settings.shown
        rows = self.step % self._buffer_steps * size + torch.arange(size, device=self.step.device)
        samples = self._collect_samples(size, self.sample_page)
        for key, tensor in zip(_BUFFER_KEYS, samples, strict=True):
            self.memory.get_buffer(key).index_copy_(0, rows, tensor)
        batch = self.sample_buffer(self.settings.click_batch)
        shown_ads = self.environment.queries.select_queries(batch.queries).select_ads(batch.page)
        rates = predict_click_rates(self.evaluator(shown_ads), make_identity_page(batch.is_shown))
        click_loss = compute_log_loss(rates[..., 0], batch.clicks).mean()
        return {"click": click_loss, **self.compute_policy_losses()}

    def sample_buffer(self, batch_size: int) -> PageSamples:
        """Sample `batch_size` rows of the replay buffer, uniformly with replacement."""
        row_count = (self.step + 1).clamp(max=self._buffer_steps) * self.settings.shown
        rows = torch.randint(2**62, (batch_size,), device=row_count.device) % row_count
        tensors = map(self.memory.get_buffer, _BUFFER_KEYS)
        return PageSamples(*(tensor.index_select(0, rows) for tensor in tensors))

    def make_state(self, queries: Tensor, uniforms: Tensor) -> DecodingState:
        """Create the state of `queries`, at the prices and lowered bid that `uniforms` select."""
        shortlist = self.environment.queries.select_queries(queries)
        probabilities, max_prices = self.price_distributions
        prices = (uniforms[:, :4] < probabilities) * uniforms[:, 4:8].square() * max_prices
        shortlist = shortlist.apply_prices(prices * shortlist.ecpm_scale)
        is_lowered = uniforms[:, 8] < getattr(self.settings, "lowered_share", 0)
        lowered_ads = torch.where(is_lowered, (6 * uniforms[:, 9].square()).long(), -1)
        return DecodingState(shortlist.lower_bids(lowered_ads, self.rules.reserve), self.rules)

    @torch.no_grad()
    def _collect_samples(self, size: int, policy: Callable[[DecodingState], Tensor]) -> PageSamples:
        """Show the pages of `policy` to `size` random queries, and sample their clicks."""
        query_count, device = len(self.environment.queries.bids), self.step.device
        queries = torch.randint(query_count, (size,), device=device)
        uniforms = torch.rand(size, _UNIFORMS_PER_QUERY, device=device)
        page = policy(state := self.make_state(queries, uniforms))
        is_shown = (page >= 0) & meets_floor(state.shortlist, page[..., None], self.rules)
        clicks = self.environment.sample_clicks(state.shortlist.select_ads(page), is_shown)
        return PageSamples(queries, uniforms, page, is_shown, clicks)

    def to_device(self, device: torch.device) -> None:
        super().to_device(device)
        self.environment.to_device(device)


def make_identity_page(mask: Tensor) -> Tensor:
    """Return the single page that shows ad i in slot i, wherever `mask`, [query, slot], is true."""
    return torch.where(mask, torch.arange(mask.shape[1], device=mask.device), -1)[..., None]
