"""GenAuction (Ma et al., AAAI 2025), and a training loop that is adapted from Algorithm 1."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import torch
from torch import Tensor
from torch.nn import functional

from bidarena.learning.learner import Losses
from bidarena.learning.networks import make_target_network, polyak_update
from bidarena.learning.settings import Fraction, Range
from bidarena.mechanisms.learned import learner
from bidarena.mechanisms.learned.base import DecoderSettings, EvaluatedAuction, PaymentSettings
from bidarena.mechanisms.learned.click_model import compute_objective, predict_click_rates
from bidarena.mechanisms.learned.decoder import DecodingState, append_argmax, compute_log_softmax
from bidarena.mechanisms.learned.generator import Generator
from bidarena.mechanisms.learned.shortlist import Rules, Shortlist, meets_floor


@dataclass(frozen=True)
class GenAuctionSettings(DecoderSettings, PaymentSettings):
    beam: Annotated[int, Range(1, 1024)] = 3
    """The beam width: the number of pages of each length that the Generator proposes."""
    chooser: Literal["evaluator", "generator"] = "evaluator"
    """The network that selects one of the proposed pages."""
    ddpg: bool = True
    """Whether to train the Generator. Otherwise only the Evaluator is trained."""
    prior: bool = True
    """Whether the Generator's scores are a residual on the greedy rule's."""
    reward: Literal["evaluator", "clicks"] = "evaluator"
    """Whether the reward multiplies bids by the Evaluator's click rates or by sampled clicks."""
    target_rate: Fraction = 0.02
    """The coefficient of the Polyak update of the target networks."""

    inference_fields: ClassVar[tuple[str, ...]] = ("shortlist", "beam", "chooser", "payment")


class GenAuction(EvaluatedAuction):
    """An auction whose Generator proposes pages by beam search."""

    proposals_depend_on_bids = True

    def __init__(self, settings: GenAuctionSettings) -> None:
        super().__init__(settings)
        self.generator = Generator(settings.width, settings.heads, settings.prior)

    def propose_pages(self, ads: Shortlist, rules: Rules, effects: Tensor) -> tuple[Tensor, Tensor]:
        state, beam = DecodingState(ads, rules), self.settings.beam
        pages, log_probs = self.generator.run_beam_search(state, beam, self.settings.temperature)
        if self.settings.chooser == "evaluator":
            return pages, log_probs > -torch.inf
        return pages, log_probs == log_probs.amax(1, keepdim=True)

    def estimate_peak_elements(self, size: int) -> int:
        settings = self.settings
        return size * max(2 * settings.beam * settings.width, size * settings.click_width)


class GenAuctionLearner(learner.AuctionLearner):
    """Actor-critic training: an episode is one page, a step one slot, and the action the scores.

    A slot takes the option with the highest masked score, so the critic outputs a value for each
    option. Q(s, a) is the mean of these values under the softmax of the scores a. It is
    differentiable in a, and tends to the value of the best option. `slow_critic` and `slow_actor`
    are the target networks; their names are checkpoint keys.
    """

    settings_type = GenAuctionSettings
    auction_type = GenAuction

    def __init__(self, settings: GenAuctionSettings, environment: learner.ClickEnvironment) -> None:
        super().__init__(settings, environment)
        self.critic = Generator(settings.width, settings.heads, settings.prior)
        self.slow_critic = make_target_network(self.critic)
        self.slow_actor = make_target_network(self.policy.generator)
        for network in (self.policy.generator, self.critic):
            network.requires_grad_(settings.ddpg)
            network.selectors[self.rules.slots :].requires_grad_(False)

    def sample_page(self, state: DecodingState) -> Tensor:
        actor, prefixes = self.policy.generator, state.make_empty_prefix()
        encoded = actor.encoder(state)
        for _ in range(self.rules.slots):
            prefixes = append_argmax(self.add_noise(actor(state, encoded, prefixes)), prefixes)
        return prefixes[..., 0]

    def compute_policy_losses(self) -> Losses:
        if not self.settings.ddpg:
            return {}
        batch = self.sample_buffer(self.settings.batch_size)
        state, page = self.make_state(batch.queries, batch.uniforms), batch.page
        targets = self._compute_td_targets(state, page, batch.clicks)
        q_values, is_filled = self.critic.score_page(state, page), page >= 0
        td_errors = q_values.gather(2, page.clamp(min=0)[..., None])[..., 0] - targets
        is_reached = functional.pad(is_filled[:, :-1], (1, 0), value=True)

        temperature = self.settings.compute_temperature(self.step)
        log_probs = compute_log_softmax(self.policy.generator.score_page(state, page), temperature)
        q_values = q_values.detach()  # Subtracting their maximum leaves the gradient unchanged.
        regrets = (q_values.amax(2, keepdim=True) - q_values).clamp(max=10)
        probs = log_probs.clamp(min=-30).exp()
        actor_losses = (probs * (regrets + temperature * log_probs.clamp(min=-30))).sum(2)
        critic_loss = torch.where(is_filled, td_errors, 0).square().mean()
        return {"critic": critic_loss, "actor": (actor_losses * is_reached).mean()}

    @torch.no_grad()
    def _compute_td_targets(self, state: DecodingState, page: Tensor, clicks: Tensor) -> Tensor:
        """Return [query, slot]. A reward is the ad's increment to the page's Lagrangian."""
        shortlist, slots = state.shortlist, torch.arange(self.rules.slots, device=page.device)
        shown_ads = shortlist.select_ads(page)
        prefixes = torch.where(slots[:, None] <= slots, learner.make_identity_page(page >= 0), -1)
        if self.settings.reward == "clicks":
            rates = clicks[..., None]
        else:
            rates = predict_click_rates(self.evaluator(shown_ads), prefixes)
        objectives = compute_objective(shown_ads, prefixes, rates) / shortlist.ecpm_scale

        next_actions = self.slow_actor.score_page(state, page)[:, 1:].argmax(2, keepdim=True)
        next_q = self.slow_critic.score_page(state, page)[:, 1:].gather(2, next_actions)[..., 0]
        done = functional.pad(next_actions[..., 0] == shortlist.bids.shape[1], (0, 1), value=True)
        # A page that ends below the relevance floor is emptied, which cancels its rewards.
        penalties = -objectives * ~meets_floor(shown_ads, prefixes, self.rules)
        rewards = objectives - functional.pad(objectives[:, :-1], (1, 0))
        return rewards + torch.where(done, penalties, functional.pad(next_q, (0, 1)))

    def after_step(self, step: int) -> None:
        polyak_update(self.slow_critic, self.critic, self.settings.target_rate)
        polyak_update(self.slow_actor, self.policy.generator, self.settings.target_rate)
