"""The entry point of the environment that an exported Minari dataset recovers."""

from typing import Any

from bidarena.envs.gymnasium_env import BiddingEnv
from bidarena.market.page_rules import PageRules
from bidarena.market.scenario import Scenario


def make_recovered_env(scenario: Any, **settings: Any) -> BiddingEnv:
    """Create a `BiddingEnv`, whose `scenario` may be JSON data from `Scenario.to_dict`."""
    if isinstance(scenario, dict):
        fields = dict(scenario)
        if fields.get("page"):
            fields["page"] = PageRules(**fields["page"])
        scenario = Scenario(**fields)
    return BiddingEnv(scenario=scenario, **settings)
