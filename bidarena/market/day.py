"""The result of simulating one day of one market."""

from dataclasses import dataclass, field

from bidarena.market.ledger import History
from bidarena.market.outcomes import CampaignOutcomes
from bidarena.market.random import DayId


@dataclass(frozen=True, eq=False)
class Day(CampaignOutcomes):
    """The result of one simulated day.

    The arrays inherited from `CampaignOutcomes`, such as `spend` and `score`, have one element per
    advertiser.

    Attributes:
        id: The seed, index and split of the day.
        scenario: The name of the scenario.
        mechanism: The name of the mechanism.
        agent: The name of the agent in each seat.
        weights: For each seat, the scenario on which its learned agent was trained, or None.
        history: The totals of every seat and tick.
    """

    id: DayId
    scenario: str
    mechanism: str
    agent: tuple[str, ...] = field(repr=False)
    weights: tuple[str | None, ...] = field(repr=False)
    history: History = field(repr=False)

    @property
    def revenue(self) -> float:
        """The total spend of all advertisers."""
        return float(self.spend.sum())

    @property
    def welfare(self) -> float:
        """The sum over advertisers of target CPA x expected conversions."""
        return float(self.campaign_welfare.sum())

    @property
    def liquid_welfare(self) -> float:
        """The welfare with each advertiser's term capped at its budget."""
        return float(self.campaign_liquid_welfare.sum())

    @property
    def least_winning_cost(self) -> float:
        """The mean least winning cost over the day's impressions."""
        volume = self.history.volume[0]
        return float((self.history.least_winning_cost[0] * volume).sum() / max(volume.sum(), 1))
