"""The recipe of learned page mechanisms: their training queries and their validation."""

from functools import partial

from bidarena.errors import BidarenaError
from bidarena.learning.learner import Trainable
from bidarena.learning.restoring import override_settings
from bidarena.market.mechanism_runner import MechanismRunner
from bidarena.market.random import DayId
from bidarena.market.scenario import Scenario
from bidarena.mechanisms.learned.base import Auction
from bidarena.mechanisms.learned.mechanism import LearnedPageMechanism
from bidarena.parallel.fingerprint import compute_fingerprint
from bidarena.simulation.page_run import run_pages
from bidarena.simulation.run import simulate_market_days
from bidarena.training.recipe import Recipe, TrainingPlan, TrainingRequest
from bidarena.training.recipes.click_environment import PageClickEnvironment, sample_daily_bids

_VALIDATION_DAYS = 2


class PageClickRecipe(Recipe):
    """Trains a page mechanism on simulated clicks on the pages that it allocates."""

    default_scenario = "search"
    validation_metric = "welfare per page"

    def check_request(self, request: TrainingRequest) -> None:
        if request.dataset is not None:
            raise BidarenaError("This mechanism trains online and takes no data. Omit `data`.")
        assert request.source.market is not None
        if (scenario := request.source.market.scenario).page is None:
            raise BidarenaError(
                "This mechanism learns on pages, so `scenario` must have pages, as page and search "
                f"do, got {scenario.name!r}."
            )

    def make_plan(self, request: TrainingRequest) -> TrainingPlan:
        market, settings = request.source.market, request.settings
        assert market is not None
        scenario, identity = market.scenario, request.get_market_identity()
        if request.explicit_options & {"agents", "mechanism"}:
            days = simulate_market_days(market, settings.days)
            multipliers = [day.history.multiplier for day in days]
            bids = [(market.get_day_id(index), table) for index, table in enumerate(multipliers)]
            identity["bidding"] = compute_fingerprint(multipliers)
        else:
            bids = sample_daily_bids(scenario, market.seed, settings.queries)
            identity["bidding"] = "scattered"

        def make_learner() -> Trainable:
            environment = PageClickEnvironment(scenario, bids, settings.queries, settings.shortlist)
            return request.learner_class(settings, environment)

        validate = partial(_compute_welfare, scenario, settings.validation_pages)
        return TrainingPlan(make_learner, validate, identity, scenario.name, scenario.name)


def _compute_welfare(scenario: Scenario, page_count: int, auction: Auction) -> float:
    """Return the mean welfare per validation page, under the shared dual controller."""
    if "payment" in auction.settings.inference_fields:
        # Payments dominate the run time and do not affect welfare, so use the cheapest rule.
        auction = override_settings(auction, {"payment": "first-price"})
    runner = MechanismRunner(LearnedPageMechanism(auction), "learner")
    pages_per_day = page_count // _VALIDATION_DAYS
    days = (DayId(0, index, "validation") for index in range(_VALIDATION_DAYS))
    welfare = sum(run_pages(scenario, runner, day, pages_per_day).welfare for day in days)
    return welfare / _VALIDATION_DAYS / pages_per_day
