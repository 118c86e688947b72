"""Runs an unmodified strategy that was written for AuctionNet or its NeurIPS 2024 competition."""

import contextlib
import copy
import random
import sys
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bidarena.errors import BidarenaError
from bidarena.market.arrays import Float32Array, to_numeric_array
from bidarena.market.impressions import Impressions, Record
from bidarena.market.ledger import compute_min_budget
from bidarena.market.observation import Observation
from bidarena.utils.torchscript import supply_jit_load


class BaseBiddingStrategy:
    """A substitute for AuctionNet's base class, for use when AuctionNet is not installed."""

    def __init__(
        self, budget: float = 100, name: str = "", cpa: float = 2, category: int = 1
    ) -> None:
        self.budget = self.remaining_budget = budget
        self.name, self.cpa, self.category = name, cpa, category


class AuctionNetAdapter:
    """An agent that calls one copy of `strategy` for each seat, as AuctionNet's simulator does.

    Strategies such as BCQ sample from global random generators. Those are seeded for each call from
    the seat's key and the tick, so that a seat's bids depend on no other seat or process.
    """

    independent_rows = True

    independent_rows = True

    def __init__(self, strategy: Any) -> None:
        self._template = strategy

    def reset(self, obs: Observation) -> None:
        """Copy the strategy for each seat, and set each copy's campaign attributes."""
        supply_jit_load()
        self._strategies: list[Any] = []
        self._histories: list[list[Any]] = [[[], [], [], [], []] for _ in range(len(obs))]
        campaigns = (obs.budget.tolist(), obs.target_cpa.tolist(), obs.category.tolist())
        with _preserve_global_generators():
            for key, *campaign in zip(obs.key.tolist(), *campaigns, strict=True):
                _seed_global_generators(key, -1)
                self._strategies.append(strategy := _copy_strategy(self._template))
                strategy.budget, strategy.cpa, strategy.category = campaign
                strategy.remaining_budget = strategy.budget
                strategy.reset()

    def act(
        self, obs: Observation, impressions: Impressions, record: Record | None
    ) -> Float32Array:
        """Call `bidding` for each seat with budget left, and return [seat, impression] bids."""
        with _preserve_global_generators():
            return self._collect_bids(obs, impressions, record)

    def _collect_bids(
        self, obs: Observation, impressions: Impressions, record: Record | None
    ) -> Float32Array:
        bids = np.zeros_like(impressions.values)
        for row, budget_left in enumerate(obs.budget_left.tolist()):
            if budget_left < compute_min_budget(obs.budget[row]):
                continue
            strategy, history = self._strategies[row], self._histories[row]
            if record is not None:
                for entries, entry in zip(history, self._convert_record(record, row), strict=True):
                    entries.append(entry)
            strategy.remaining_budget = budget_left
            values = impressions.values[row].astype(float)
            sigmas = impressions.sigmas[row].astype(float)
            _seed_global_generators(int(obs.key[row]), obs.tick)
            result = strategy.bidding(obs.tick, values, sigmas, *map(list, history))
            seat_bids = to_numeric_array(result)
            if seat_bids is None or seat_bids.shape != values.shape:
                actual = type(result).__name__ if seat_bids is None else f"shape {seat_bids.shape}"
                expected = f"{len(values)} bids in seat {obs.seat[row]}"
                raise BidarenaError(f"`bidding` must return {expected}, got {actual}.")
            bids[row] = np.fmax(seat_bids, 0)  # AuctionNet treats a negative or NaN bid as no bid.
        self._sigmas = impressions.sigmas
        return bids

    def _convert_record(self, record: Record, row: int) -> tuple[NDArray[Any], ...]:
        """Return the previous tick's entry in each of AuctionNet's five history lists.

        The lists are historyPValueInfo, historyBid, historyAuctionResult, historyImpressionResult
        and historyLeastWinningCost. As in AuctionNet, the fourth is int64 and the others float64.
        """
        slot = record.slot[row]
        return (
            np.stack([record.values[row], self._sigmas[row]], axis=1, dtype=float),
            record.bids[row].astype(float),
            np.stack([slot > 0, slot, record.price[row]], axis=1, dtype=float),
            np.stack([record.exposed[row], record.converted[row]], axis=1).astype(np.int64),
            record.least_winning_cost[row].astype(float),
        )


def _seed_global_generators(key: int, tick: int) -> None:
    random.seed(f"{key}/{tick}")
    np.random.seed(random.getrandbits(32))  # noqa: NPY002
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(random.getrandbits(32))


@contextlib.contextmanager
def _preserve_global_generators() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_rng_state, torch.get_rng_state())
        yield


def _copy_strategy(strategy: Any) -> Any:
    """Deep-copy `strategy`, including its mutable class attributes.

    AuctionNet runs a single instance, so strategies may keep per-seat state on their class.
    """
    clone = copy.deepcopy(strategy)
    if getattr(clone, "__dict__", {}).pop("__reduce_ex__", None):
        del vars(clone)["__deepcopy__"]  # Rebuilding a seat's copy would lose its state mid-day.
    for base_class in type(clone).__mro__:
        for name, value in vars(base_class).items():
            if isinstance(value, list | dict | set | deque | np.ndarray) and name[:2] != "__":
                vars(clone).setdefault(name, copy.deepcopy(value))
    return clone
