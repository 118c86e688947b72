"""The recipe that trains Apex on a differentiable surrogate of recorded days."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch

from bidarena.agents.apex.model import Apex, ApexSettings
from bidarena.agents.apex.surrogate import CAMPAIGN_BYTES, SurrogateMarket, compute_surrogate_score
from bidarena.agents.entry import LearnedAgentEntry
from bidarena.agents.loading import load_policy_agent
from bidarena.data.day_source import DaySource
from bidarena.errors import BidarenaError
from bidarena.learning.checkpoint import Tensors, compute_checksum
from bidarena.learning.settings import RunSettings
from bidarena.market.auctionnet_tables import AUCTIONNET_ADVERTISERS
from bidarena.market.random import Split
from bidarena.parallel.executor import map_ordered
from bidarena.training.recipe import MARKET_OPTIONS, Recipe, TrainingPlan, TrainingRequest
from bidarena.training.recipes.bidder import check_imported_data
from bidarena.training.recipes.varied_markets import record_random_day
from bidarena.utils.validation import check_memory_limit

_RANDOM_MARKETS = "varied markets"  # Checkpoints store this description.
_PRETRAINED, _FROM_SCRATCH = "apex", "none"  # The values of `start` that are not paths.


class SurrogateRecipe(Recipe):
    """Fine-tunes for the market that the options select, or trains anew on random markets."""

    def check_request(self, request: TrainingRequest) -> None:
        check_imported_data(request)
        start = request.settings.start
        if not request.explicit_options and start not in (_PRETRAINED, _FROM_SCRATCH):
            raise BidarenaError(f"To fine-tune `start` {start!r}, pass `data` or `scenario`.")

    def adjust_defaults(self, settings: RunSettings, options: Mapping[str, Any]) -> RunSettings:
        """Apply the fine-tuning defaults, except to fields that the preset has changed."""
        assert isinstance(settings, ApexSettings)
        has_market = any(options.get(key) for key in MARKET_OPTIONS)
        if not has_market or (options.get("start") or settings.start) == _FROM_SCRATCH:
            return settings
        unchanged = dict(vars(settings).items() & vars(type(settings)()).items())
        return settings.replace(
            {k: v for k, v in settings.fine_tuning_overrides.items() if k in unchanged}
        )

    def get_run_label(self, request: TrainingRequest) -> str:
        return super().get_run_label(request) if request.explicit_options else "varied"

    def make_plan(self, request: TrainingRequest) -> TrainingPlan:
        settings, initial_weights = request.settings, None
        identity: dict[str, Any] = {"scenario": _RANDOM_MARKETS}
        description, training_cpa = _RANDOM_MARKETS, None
        if request.explicit_options:
            identity, description = request.get_market_identity(), request.source.description
            training_cpa = request.source.market_scale.nearest_builtin_cpa
            if settings.start != _FROM_SCRATCH:
                initial_weights = _load_initial_weights(request)
                identity["starting weights"] = compute_checksum({}, initial_weights)
        validation_days = _record_days(request, "validation", settings.validation_days)
        training_days = _record_days(request, "train", settings.days)
        identity["data"] = compute_checksum({}, {"opening": training_days.interval_statistics})
        make_learner = partial(request.learner_class, settings, training_days, initial_weights)
        validate = partial(_compute_mean_score, validation_days)
        return TrainingPlan(
            make_learner, validate, identity, description, description, training_cpa
        )


def _load_initial_weights(request: TrainingRequest) -> Tensors:
    entry, settings = request.entry, request.settings
    assert isinstance(entry, LearnedAgentEntry)
    path = entry.get_weights_path(None) if settings.start == _PRETRAINED else settings.start
    policy = load_policy_agent(path, entry).policy
    if policy.settings.width != settings.width:
        raise BidarenaError(
            f"`width` must equal the width of the initial weights, {policy.settings.width}, got "
            f"{settings.width}. Pass start='none' to train from scratch."
        )
    return policy.state_dict()


def _record_days(request: TrainingRequest, split: Split, day_count: int) -> SurrogateMarket:
    """Record days of the requested market or, if no market option is set, of random markets."""
    if request.explicit_options:
        source = request.source.select_split(split, day_count)
        day_count, seat_count = source.day_count, source.seat_count
        record_day = partial(
            _record_source_day, source, request.source.market_scale.nearest_builtin_cpa
        )
    else:
        seed, seat_count = request.seed if split == "train" else 0, AUCTIONNET_ADVERTISERS
        record_day = partial(record_random_day, seed, split, request.settings.varied)
    check_memory_limit(day_count * seat_count * CAMPAIGN_BYTES, f"Training on {day_count:,} days")
    days = map_ordered(record_day, range(day_count), None)
    return SurrogateMarket.concatenate(request.progress(days, day_count, "Recording days"))


def _record_source_day(source: DaySource, training_cpa: float, index: int) -> SurrogateMarket:
    """Tabulate a day, with money converted so that the median target CPA is `training_cpa`."""
    if source.market and not source.is_replayable:
        raise BidarenaError(
            "This agent trains on replayed days, which require a built-in position auction and "
            f"no pages, got {source.description}. Its pretrained weights run in any market."
        )
    day = source.get_recorded_day(index)
    protocol = "replay" if day.rule else "threshold"
    market = SurrogateMarket.from_recorded_day(day.adapt_to_protocol(protocol))
    rate = training_cpa / day.market_scale.target_cpa
    return market._replace(budget=market.budget * rate, target_cpa=market.target_cpa * rate)


@torch.no_grad()
def _compute_mean_score(days: SurrogateMarket, policy: Apex) -> float:
    """Average the scores relative to each day's baseline, and multiply by the mean baseline."""
    rows = torch.arange(len(days.baseline_score))
    scores = compute_surrogate_score(*days.simulate_campaigns(policy, rows, torch.ones(len(rows))))
    return float((scores / days.baseline_score).mean() * days.baseline_score.mean())
