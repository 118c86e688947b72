"""The recipe of offline learners, which train on a dataset's trajectories."""

import tempfile
from collections.abc import Collection

import numpy as np

from bidarena.agents.encoding import build_experience, concatenate_experience
from bidarena.data.dataset import Dataset
from bidarena.data.generate import generate_dataset
from bidarena.data.trajectories import Trajectories
from bidarena.errors import BidarenaError
from bidarena.learning.experience import Experience
from bidarena.training.recipe import TrainingRequest
from bidarena.training.recipes.bidder import BidderRecipe, get_training_cpa
from bidarena.utils.validation import check_memory_limit

MIN_TRAJECTORIES, MIN_STEPS = 8, 100
_STEPS_PER_CHUNK = 200_000  # The number of steps (trajectories x ticks) converted at a time.
_BYTES_PER_STEP = 100


class OfflineRecipe(BidderRecipe):
    """Trains on a dataset's trajectories, which are generated if there is no dataset."""

    def load_inputs(self, request: TrainingRequest) -> tuple[Experience]:
        dataset, settings, market = request.dataset, request.settings, request.source.market
        with tempfile.TemporaryDirectory(prefix="bidarena-") as directory:
            if dataset is None:
                assert market is not None
                dataset = generate_dataset(
                    directory, market.scenario, request.agents, market.mechanism, market.seed,
                    days=settings.days, progress=request.progress,
                )  # fmt: skip
            held_out_periods = request.source.get_held_out_periods()
            market_cpa = get_training_cpa(request)
            return (read_experience(dataset, settings.features, market_cpa, held_out_periods),)


def read_experience(
    dataset: Dataset, features: str, market_cpa: float, held_out: Collection[int] = ()
) -> Experience:
    """Convert the trajectories of `dataset`, except those whose `day` is in `held_out`.

    `market_cpa` is the median target CPA of the dataset's market.
    """
    chunks, tick_counts, path = [], set(), dataset.path
    for trajectories in map(Trajectories.from_table, dataset.tables()):
        # A trajectory may end early, so the tick count is inferred from the `time_left` feature.
        multi_step_rows = np.flatnonzero(trajectories.length > 1)
        last_steps = trajectories.length[multi_step_rows] - 1
        time_left = trajectories.state[multi_step_rows, last_steps, 0].astype(float)
        last_ticks = last_steps + trajectories.first_tick[multi_step_rows]
        with np.errstate(divide="ignore"):
            tick_counts |= set(np.rint(last_ticks / (1 - time_left)))
        tick_count = max(tick_counts, default=1)
        end_tick = (trajectories.first_tick + trajectories.length).max()
        if len(tick_counts) > 1 or not end_tick <= tick_count < np.inf:
            raise BidarenaError(f"`time_left` must decrease at one constant rate in all of {path}.")
        check_memory_limit(_BYTES_PER_STEP * tick_count * len(dataset), f"Training on {path}")
        chunk_size = _STEPS_PER_CHUNK // int(tick_count) + 1
        for start in range(0, len(trajectories), chunk_size):
            rows = slice(start, start + chunk_size)
            columns = np.flatnonzero(~np.isin(trajectories.day[rows], list(held_out)))
            ledger = trajectories.to_ledger(rows, int(tick_count))
            target_cpa = trajectories.target_cpa[rows][columns]
            market_cpas = np.full(len(columns), market_cpa)
            chunks.append(build_experience(ledger, columns, target_cpa, market_cpas, features))
            is_missing = np.arange(tick_count) < trajectories.first_tick[rows][columns, None]
            chunks[-1].live.numpy()[is_missing] = False
    data = concatenate_experience(chunks)
    if len(data) < MIN_TRAJECTORIES or len(data.valid_steps) < MIN_STEPS:
        raise BidarenaError(
            f"The dataset is too small: training requires {MIN_TRAJECTORIES} trajectories and "
            f"{MIN_STEPS} ticks with remaining budget, got {len(data)} and {len(data.valid_steps)}."
        )
    return data
