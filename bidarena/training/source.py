"""Selects the market that a run trains for, from its options and its dataset."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bidarena.data import training_days
from bidarena.data.dataset import RAW_LOGS, RECORDED_DAYS, Dataset
from bidarena.data.day_source import (
    DaySource,
    LoggedDays,
    SimulatedDays,
    check_periods,
    make_day_source,
)
from bidarena.data.trajectories import Trajectories
from bidarena.errors import BidarenaError
from bidarena.learning import checkpoint
from bidarena.market.features import AUCTIONNET_FEATURES
from bidarena.market.page_rules import PageRules
from bidarena.market.scale import MarketScale
from bidarena.market.scenario import Scenario, compute_stored_cpa
from bidarena.market.traffic_models import TRAFFIC_MODELS
from bidarena.mechanisms import MECHANISMS
from bidarena.registry import Registry
from bidarena.simulation.assignment import AgentsSpec
from bidarena.simulation.loading import MechanismSpec, ScenarioSpec, resolve_agent
from bidarena.specs import SpecKind, parse_spec
from bidarena.training.recipe import TrainingRequest


def make_training_source(
    dataset: Dataset | None,
    scenario: ScenarioSpec | None,
    mechanism: MechanismSpec | None,
    agents: AgentsSpec | None,
    seed: int,
    periods: Iterable[int] | None = None,
) -> DaySource:
    """Create the source of a run's days, taking omitted options from `dataset` where possible."""
    held_out: set[int] = set()
    if periods is not None:
        if dataset is None or dataset.manifest["origin"] == "generated":
            raise BidarenaError("`periods` selects logged days, so `data` must be imported.")
        days = {day for table in dataset.tables() for day in np.unique(table["day"]).tolist()}
        periods = check_periods(periods, days)
        held_out = days - periods
    if dataset is not None and dataset.manifest["origin"] == "generated":
        settings, path = dataset.manifest["settings"], dataset.path
        if (split := settings["split"]) != "train":
            raise BidarenaError(f"`data` must use the train split, got {split} days in {path}.")
        scenario = scenario or _load_dataset_scenario(dataset)
        if not mechanism and not _is_registered(name := settings["mechanism"], MECHANISMS):
            raise BidarenaError(f"Pass `mechanism`: {path} uses the unregistered {name!r}.")
        mechanism = mechanism or settings["mechanism"]
    elif dataset is not None:
        if len(dataset.get_files(RECORDED_DAYS)) > 1 and not (scenario or mechanism or agents):
            logged = LoggedDays(dataset.path)
            if periods is None:
                return logged
            # Validating on logs takes two raw days. Other periods may have only trajectories.
            raw_periods = set(logged.periods) - held_out
            if len(raw_periods) > 1 and held_out <= set(logged.periods):
                return LoggedDays(dataset.path, periods=raw_periods)
        if not scenario:
            scenario = compute_dataset_scale(dataset).find_nearest_scenario()
    source = make_day_source(None, scenario, agents, mechanism, seed, "train", None, 1)
    assert isinstance(source, SimulatedDays)
    return replace(source, held_out_periods=tuple(sorted(held_out)))


def restore_training_days(request: TrainingRequest, progress_file: Path) -> TrainingRequest:
    """Return `request` with no benchmark days if it resumes a run that 0.2.0 began on logs."""
    source, dataset = request.source, request.dataset
    if not (dataset and isinstance(source, LoggedDays) and progress_file.exists()):
        return request
    header = checkpoint.load(progress_file, checkpoint.PROGRESS)[1]
    # Once resumed, such a run lists its campaigns, and they include the benchmark days.
    campaigns = header.get(training_days.HEADER_KEY)
    all_days = replace(request, source=LoggedDays(dataset.path, periods=source.periods))
    is_from_earlier_release = campaigns is None or campaigns == _list_campaigns(all_days)
    return all_days if is_from_earlier_release else request


def describe_training_days(request: TrainingRequest) -> dict[str, Any]:
    """Return the header entry that lists the logged campaigns that a run trains on, if any."""
    campaigns = _list_campaigns(request)
    return {training_days.HEADER_KEY: campaigns} if campaigns else {}


def _list_campaigns(request: TrainingRequest) -> list[list[float]]:
    """List the fingerprints of the dataset, and those of a teacher or of starting weights."""
    campaigns, dataset, source = [], request.dataset, request.source
    if dataset and (dataset.manifest["origin"] != "generated" or dataset.get_files(RAW_LOGS)):
        campaigns = training_days.compute_fingerprints(dataset, source.get_held_out_periods())
    specs = (getattr(request.settings, name, "none") for name in ("teacher", "start"))
    parents = [resolve_agent(spec, source.market_scale)[0] for spec in specs if spec != "none"]
    for header in training_days.get_checkpoint_headers(parents):
        campaigns += header.get(training_days.HEADER_KEY, [])
    return campaigns


def compute_dataset_scale(dataset: Dataset) -> MarketScale:
    """Estimate the scale of the market of `dataset` from its first part."""
    trajectories = Trajectories.from_table(next(dataset.tables()))
    value, volume = (
        trajectories.state[..., AUCTIONNET_FEATURES.index(name)] for name in ("value", "volume")
    )
    conversions = float((value * volume).sum(axis=1).mean()) / len(
        set(trajectories.advertiser.tolist())
    )
    if dataset.manifest["origin"] == "generated":
        return MarketScale(
            compute_stored_cpa(dataset.manifest["settings"]["scenario"]), conversions
        )
    return MarketScale(float(np.median(trajectories.target_cpa)), conversions)


def describe_dataset_market(dataset: Dataset) -> str:
    """Describe the market that produced the trajectories of `dataset`, as checkpoints store it."""
    if dataset.manifest["origin"] != "generated":
        return training_days.LOG_DESCRIPTION
    settings = dataset.manifest["settings"]
    return f"{settings['scenario']['name']} under {settings['mechanism']}"


def _load_dataset_scenario(dataset: Dataset) -> Scenario:
    fields = dataset.manifest["settings"]["scenario"]
    if fields["traffic"] and not _is_registered(fields["traffic"], TRAFFIC_MODELS):
        raise BidarenaError(f"Pass `scenario`: {dataset.path} uses an unregistered traffic model.")
    page_fields = {"page": PageRules(**fields["page"])} if "page" in fields else {}
    return Scenario(**fields | page_fields)


def _is_registered(spec: str, registry: Registry[Any]) -> bool:
    """Test whether `spec` is a registered name. A manifest must never cause a file to execute."""
    try:
        return parse_spec(spec, registry).kind is SpecKind.NAME
    except BidarenaError:
        return False
