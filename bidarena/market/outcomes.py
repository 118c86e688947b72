"""The totals of finished campaigns, and every metric that is derived from them."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bidarena.market.arrays import Float64Array
from bidarena.market.metrics import compute_cpa_ratio, compute_expected_score, compute_score


@dataclass(frozen=True, eq=False)
class CampaignOutcomes:
    """Arrays of one shape, with an element for each campaign: one seat on one day.

    Attributes:
        budget: The maximum spend of the campaign.
        target_cpa: The campaign's target cost per conversion.
        spend: The sum of its payments.
        conversions: Its realized conversions.
        expected_conversions: The sum of the conversion probabilities of its exposed ads.
    """

    budget: Float64Array = field(repr=False)
    target_cpa: Float64Array = field(repr=False)
    spend: Float64Array = field(repr=False)
    conversions: NDArray[Any] = field(repr=False)
    expected_conversions: Float64Array = field(repr=False)

    @property
    def score(self) -> Float64Array:
        """The competition score: conversions x min(1, (target CPA / realized CPA)^2)."""
        return compute_score(np.asarray(self.conversions, float), self.spend, self.target_cpa)

    @property
    def expected_score(self) -> Float64Array:
        """The mean score over a Poisson number of conversions, at the actual spend."""
        return compute_expected_score(self.expected_conversions, self.spend, self.target_cpa)

    @property
    def cpa_ratio(self) -> Float64Array:
        """The realized CPA divided by the target. Zero conversions count as one."""
        return compute_cpa_ratio(self.conversions, self.spend, self.target_cpa)

    @property
    def over_target(self) -> NDArray[np.bool_]:
        """Whether the realized CPA exceeds the target, as any spend without a conversion does."""
        return self.spend > self.target_cpa * self.conversions

    @property
    def campaign_welfare(self) -> Float64Array:
        """Each campaign's target CPA x expected conversions."""
        return self.target_cpa * self.expected_conversions

    @property
    def campaign_liquid_welfare(self) -> Float64Array:
        """Each campaign's `campaign_welfare`, capped at the budget."""
        return np.minimum(self.campaign_welfare, self.budget)

    def select_campaigns(self, index: Any) -> CampaignOutcomes:
        """Return the outcomes at `index`, which is any NumPy index.

        Args:
            index: The index that is applied to each array.
        """
        return CampaignOutcomes(*(getattr(self, name)[index] for name in OUTCOME_FIELDS))

    @staticmethod
    def concatenate(parts: Iterable[CampaignOutcomes]) -> CampaignOutcomes:
        """Join `parts` along their last axis.

        Args:
            parts: The outcomes to join, whose other axes must have equal sizes.
        """
        rows = ([getattr(part, name) for name in OUTCOME_FIELDS] for part in parts)
        arrays = zip(*rows, strict=True)
        return CampaignOutcomes(*(np.concatenate(group, axis=-1) for group in arrays))


OUTCOME_FIELDS = tuple(outcome_field.name for outcome_field in fields(CampaignOutcomes))
