"""The definition of the benchmark suite. Any change that affects results needs a new version."""

from dataclasses import dataclass
from typing import NamedTuple

POPULATIONS = ("truthful", "adaptive", "free-for-all")  # The bidder populations in a page market.
RETRAINED_AGENT = "iql-retrained"


class Trial(NamedTuple):
    """One market, protocol and budget scale. The field names are stored column names."""

    scenario: str
    mechanism: str
    protocol: str  # An evaluation protocol, or one of `POPULATIONS`.
    budget_scale: float
    days: int


@dataclass(frozen=True)
class Suite:
    """The settings of every trial. The field names are stored in a leaderboard's metadata."""

    version: str = "suite-v1"
    seed: int = 2  # Its benchmark days were held out until all pretrained weights were final.
    rivals: str = "house-v1"
    mechanism: str = "gsp"
    scenarios: tuple[str, ...] = ("sparse", "dense")
    live_days: int = 20
    threshold_days: int = 10
    budget_scales: tuple[float, ...] = (0.5, 0.75, 1.0, 1.25, 1.5)  # Under `threshold`.

    # The comparison of mechanisms, under truthful bids with no budgets.
    page_scenarios: tuple[str, ...] = ("page", "search")
    compare_seeds: int = 5
    compare_pages: int = 20_000
    regret_pages: int = 40

    # Every agent under every mechanism, on the first of `page_scenarios`.
    pages: int = 100_000
    page_days: int = 10
    page_agents: tuple[str, ...] = ("pacer", "apex", "cbd", "dt-s", "iql")  # Plus the retrained.
    retraining_days: int = 24
    retraining_steps: int = 6000

    def get_live_trial(self, scenario: str) -> Trial:
        return Trial(scenario, self.mechanism, "live", 1.0, self.live_days)

    def get_threshold_trials(self, scenario: str) -> list[Trial]:
        trial = Trial(scenario, self.mechanism, "threshold", 1.0, self.threshold_days)
        return [trial._replace(budget_scale=scale) for scale in self.budget_scales]

    def get_agent_trials(self, scenario: str) -> list[Trial]:
        return [self.get_live_trial(scenario), *self.get_threshold_trials(scenario)]

    def get_page_trial(self, mechanism: str, population: str) -> Trial:
        return Trial(self.page_scenarios[0], mechanism, population, 1.0, self.page_days)


SUITE = Suite()
