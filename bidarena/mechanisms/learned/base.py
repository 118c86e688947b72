"""The settings and base classes of learned auctions, which map shortlists to pages and prices."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import torch
from torch import Tensor, nn

from bidarena.learning.settings import (
    Fraction,
    LayerSize,
    NonNegativeFloat,
    PositiveInt,
    Range,
    RunSettings,
    SmallInt,
)
from bidarena.mechanisms.learned import click_model
from bidarena.mechanisms.learned.shortlist import Rules, Shortlist, gather_pages

PageCount = Annotated[int, Range(100, 5_000_000)]


@dataclass(frozen=True)
class AuctionSettings(RunSettings):
    """The hyperparameters of every learned auction. Field names are checkpoint keys and flags."""

    steps: PositiveInt = 4000
    learning_rate: NonNegativeFloat = 1e-2
    validations: Annotated[int, Range(1, 10_000)] = 8
    shortlist: Annotated[int, Range(1, 128)] = 12
    """The number of ads that each query keeps, by eCPM."""
    click_width: LayerSize = 16
    """The hidden size of the click model."""
    context: bool = True
    """Whether the click model conditions on the other ads of a page."""
    shown: Annotated[int, Range(1, 100_000)] = 256
    """The number of pages shown to users in each step."""
    click_batch: Annotated[int, Range(1, 100_000)] = 1024
    """The batch size of the click model."""
    memory: PageCount = 100_000
    """The capacity of the replay buffer, in pages."""
    queries: PageCount = 200_000
    """The number of distinct training queries. Each impression samples new prices and clicks."""
    days: Annotated[int, Range(1, 1000)] = 8
    """With --agents or --mechanism, the number of days that are simulated to collect bids."""
    noise: NonNegativeFloat = 0.5
    """The maximum standard deviation of the exploration noise on a score, in typical eCPMs."""
    validation_pages: PageCount = 10_000
    """The number of pages in each validation."""

    base_smoke_overrides: ClassVar[Mapping[str, Any]] = dict(
        RunSettings.base_smoke_overrides, days=1, memory=2000, queries=2000, validation_pages=500
    )
    paper_overrides: ClassVar[Mapping[str, Any]] = {
        "steps": 5000,  # 5 million pages.
        "shown": 1000,
        "batch_size": 4096,
        "click_batch": 16_384,
        "memory": 1_000_000,
        "queries": 1_000_000,
        "shortlist": 16,
        "mixed_precision": True,
    }
    inference_fields: ClassVar[tuple[str, ...]] = ("shortlist",)
    keep_best_checkpoint: ClassVar[bool] = False  # Validation uses the true click rates.


@dataclass(frozen=True)
class DecoderSettings(AuctionSettings):
    """The hyperparameters of the auctions that decode a page slot by slot."""

    width: LayerSize = 16
    """The hidden size of the encoder and decoder."""
    heads: SmallInt = 2
    """The number of attention heads."""
    temperature: Annotated[float, Range(0.001, 10)] = 0.03
    """The softmax temperature of the scores, which is also the weight of the entropy bonus."""
    lowered_share: Fraction = 0.3
    """The fraction of training queries in which a top ad bids the reserve, as in a VCG payment."""

    paper_overrides: ClassVar[Mapping[str, Any]] = dict(
        AuctionSettings.paper_overrides, width=128, heads=4, learning_rate=2e-3
    )

    def compute_temperature(self, step: Tensor) -> Tensor:
        """Anneal from 10 x `temperature`, since a softmax that saturates early has no gradient."""
        return self.temperature * 10 ** (1 - 2 * step / self.steps).clamp(min=0)


@dataclass(frozen=True)
class PaymentSettings:
    payment: Literal["vcg", "first-price"] = "vcg"
    """The payment rule."""


class Auction(nn.Module):
    """The policy of a learned page mechanism."""

    def __init__(self, settings: Any) -> None:
        super().__init__()
        self.settings = settings

    def clear(self, shortlist: Shortlist, rules: Rules) -> tuple[Tensor, Tensor]:
        """Return each query's page and prices, both as [query, slot]."""
        raise NotImplementedError

    def estimate_peak_elements(self, size: int) -> int:
        """Estimate the element count of the largest tensor, for one query with `size` ads."""
        raise NotImplementedError


class Proposal(NamedTuple):
    pages: Tensor  # [query, slot, page]
    rates: Tensor  # [query, slot, page]
    objectives: Tensor  # [query, page]; minus infinity for an infeasible page.


class EvaluatedAuction(Auction):
    """An auction whose Evaluator selects one of the proposed pages and computes VCG payments."""

    proposals_depend_on_bids: ClassVar[bool]

    def __init__(self, settings: Any) -> None:
        super().__init__(settings)
        self.evaluator = click_model.Evaluator(settings.click_width, settings.context)

    def propose_pages(self, ads: Shortlist, rules: Rules, effects: Tensor) -> tuple[Tensor, Tensor]:
        """Return pages and a feasibility mask, [query, page], with at least one true per query."""
        raise NotImplementedError

    def clear(self, shortlist: Shortlist, rules: Rules) -> tuple[Tensor, Tensor]:
        effects = self.evaluator(shortlist)
        pages, rates, objectives = self._evaluate_pages(shortlist, rules, effects)
        optimum, best = objectives.max(1, keepdim=True)
        index = best[:, None].expand(-1, rules.slots, 1)
        page, page_rates = pages.expand_as(rates).gather(2, index), rates.gather(2, index)[..., 0]
        bids, page = gather_pages(shortlist.bids, page)[..., 0], page[..., 0]
        if self.settings.payment == "first-price":
            return page, bids
        # [query, slot]: the best objective if that slot's winner bids the reserve.
        winner_rates = (rates[:, None] * (pages[:, None] == page[..., None, None])).sum(2)
        lowered = (objectives[:, None] - winner_rates * (bids - rules.reserve)[..., None]).amax(2)
        if self.proposals_depend_on_bids:
            lowered = self._search_lowered_bids(shortlist, rules, effects, page, lowered)
        prices = bids - (optimum - lowered) / page_rates.clamp(min=1e-30)
        return page, prices.clamp(min=rules.reserve).minimum(bids)

    def _evaluate_pages(self, shortlist: Shortlist, rules: Rules, effects: Tensor) -> Proposal:
        pages, is_feasible = self.propose_pages(shortlist, rules, effects)
        rates = click_model.predict_click_rates(effects, pages)
        objectives = click_model.compute_objective(shortlist, pages, rates)
        return Proposal(pages, rates, torch.where(is_feasible, objectives, -torch.inf))

    def _search_lowered_bids(
        self, shortlist: Shortlist, rules: Rules, effects: Tensor, page: Tensor, bounds: Tensor
    ) -> Tensor:
        """Improve `bounds`, [query, slot], with new proposals for each winner at the reserve."""
        slots = torch.arange(page.numel(), device=page.device)
        if page.is_cpu:  # On other devices, skipping empty slots would synchronize with the host.
            slots = slots[page.flatten() >= 0]
            if not len(slots):
                return bounds
        queries = slots // rules.slots
        lowered = shortlist.select_queries(queries).lower_bids(page.flatten()[slots], rules.reserve)
        *_, objectives = self._evaluate_pages(lowered, rules, effects.index_select(0, queries))
        return bounds.flatten().scatter_reduce(0, slots, objectives.amax(1), "amax").view_as(bounds)
