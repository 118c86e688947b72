"""`EpisodeBatch`: the simulation state behind every environment."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bidarena.envs.spaces import ACTION_BASE, EnvObservation, Info, SpaceConfig
from bidarena.errors import AgentError
from bidarena.market.agent import BidBatch, validate_bids
from bidarena.market.arrays import Float64Array, Int64Array, to_numeric_array
from bidarena.market.outcomes import CampaignOutcomes
from bidarena.market.simulator import Simulator
from bidarena.market.totals import VOLUME

AGENT_NAME = "learner"


class EpisodeBatch:
    """Episodes that are stepped together: one for each seat that the learner controls.

    Args:
        simulator: The simulator, in which no agent is bound to the seats in `columns`.
        columns: The ledger columns of the learner's seats.
        config: The observation, action and reward types.
        **labels: Constant arrays with one element per seat, which are added to `infos`.

    Attributes:
        observations: The observations, with one row per seat. Each step creates new arrays.
        infos: The info arrays, with one element per seat. Each step creates new arrays.
    """

    observations: EnvObservation
    infos: dict[str, NDArray[Any]]

    def __init__(
        self, simulator: Simulator, columns: Int64Array, config: SpaceConfig, **labels: Int64Array
    ) -> None:
        self.simulator, self.seats = simulator, simulator.select_seats(columns)
        self._config, self._bounds, self._labels = config, config.action_bounds, labels
        if config.action == "bids":  # The number of impressions in a tick differs between days.
            days = simulator.day_index[columns]
            groups = [np.flatnonzero(days == day) for day in np.unique(days)]
            self._day_groups = [(rows, simulator.select_seats(columns[rows])) for rows in groups]
        self._update_outputs()

    @property
    def done(self) -> bool:
        """Whether the episodes have ended."""
        return self.simulator.done

    def validate_actions(
        self, actions: object, batch_shape: tuple[int, ...], row: int = 0, name: str = AGENT_NAME
    ) -> NDArray[Any]:
        """Return `actions` with one row per seat, clipped to the action space. No state changes.

        Args:
            actions: The actions of consecutive seats.
            batch_shape: The expected dimensions that precede those of a single action.
            row: The index in `seats` of the first of those seats.
            name: The agent's name in error messages.

        Raises:
            AgentError: If `actions` is not numeric, not finite, or has the wrong shape.
            BidarenaError: If the episodes have ended.
        """
        self.simulator.check_not_done()
        array, width = to_numeric_array(actions), self._config.action_shape[0]
        shape = (*batch_shape, width)
        if array is None or not (array.shape == shape or (width, array.shape) == (1, batch_shape)):
            actual = type(actions).__name__ if array is None else f"shape {array.shape}"
            raise self._make_error(name, row, f"numeric actions of shape {shape}, got {actual}")
        array = array.reshape(-1, width)
        if not (is_finite := np.isfinite(array)).all():
            offset, column = np.argwhere(~is_finite)[0]
            problem = f"finite actions, got {array[offset, column]}"
            raise self._make_error(name, row + offset, problem)
        return np.minimum(np.maximum(array, self._bounds[0]), self._bounds[1])

    def step(self, actions: NDArray[Any]) -> Float64Array:
        """Simulate one tick with the result of `validate_actions`, and return the rewards."""
        previous_returns = self._returns
        self.simulator.step([*self._decode_actions(actions), *self.simulator.collect_bids()])
        self._update_outputs()
        return self._returns - previous_returns

    def render(self, rows: slice | list[int] = slice(None)) -> NDArray[np.uint8]:
        """Plot the settled ticks, summed over the seats at `rows`."""
        from bidarena.envs.rendering import render_day  # matplotlib is slow to import.

        ledger = self.simulator.ledger
        history = ledger.get_history(self.seats.columns[rows], ledger.tick)
        return render_day(history, ledger.ticks, float(self.seats.budget[rows].sum()))

    def _decode_actions(self, actions: NDArray[Any]) -> Iterator[BidBatch]:
        if self._config.action == "bids":
            ledger = self.simulator.ledger
            for rows, seats in self._day_groups:
                volume = int(ledger.current_totals[VOLUME, seats.columns[0]])
                yield validate_bids(actions[rows, :volume], AGENT_NAME, seats, ledger.tick, volume)
            return
        multipliers = actions[:, 0].astype(float)
        if self._config.action == "scaled":
            multipliers = self.seats.target_cpa * ACTION_BASE**multipliers
        yield BidBatch(self.seats, multipliers)

    def _update_outputs(self) -> None:
        """Set `observations`, `infos` and the cumulative rewards for the current tick."""
        config, obs = self._config, self.simulator.get_observation(self.seats)
        totals = obs.spend.copy(), obs.conversions.copy(), obs.expected_conversions.copy()
        outcomes = CampaignOutcomes(obs.budget.copy(), obs.target_cpa.copy(), *totals)
        self.infos = {
            **{name: label.copy() for name, label in self._labels.items()},
            "seat": obs.seat.copy(),
            "tick": np.full(len(obs), obs.tick),
            **vars(outcomes),
            "score": outcomes.score,
            "expected_score": outcomes.expected_score,
        }
        self._returns: Float64Array = self.infos[config.reward].copy()
        state = (obs.scaled if config.observation == "scaled" else obs.features).astype(np.float32)
        self.observations = state
        if config.action == "bids":
            value, sigma = np.zeros((2, len(obs), *config.action_shape), np.float32)
            for rows, seats in [] if self.done else self._day_groups:
                impressions = self.simulator.get_impressions(seats)
                width = impressions.values.shape[1]
                value[rows, :width], sigma[rows, :width] = impressions.values, impressions.sigmas
            volume = obs.volume.astype(np.int64)[:, None]
            self.observations = {"state": state, "volume": volume, "value": value, "sigma": sigma}

    def _make_error(self, name: str, row: int, problem: str) -> AgentError:
        seat, tick = self.seats.advertiser[row], self.simulator.tick
        return AgentError(f"Agent {name!r} in seat {seat} at tick {tick} must provide {problem}.")


def split_observations(batch: EnvObservation) -> Sequence[EnvObservation]:
    """Split a `batch` with one row per seat into one observation per seat."""
    if isinstance(batch, dict):
        return [dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True)]
    return list(batch)


def split_infos(infos: dict[str, NDArray[Any]]) -> list[Info]:
    """Split the arrays of `infos` into one dict of Python scalars per seat."""
    columns = [column.tolist() for column in infos.values()]
    return [dict(zip(infos, row, strict=True)) for row in zip(*columns, strict=True)]
