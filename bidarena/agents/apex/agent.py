"""Runs the Apex network once per decision interval, and bids on each impression."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from bidarena.agents.apex.bid_shaping import compute_value_cv, shape_bids
from bidarena.agents.apex.model import DECISION_INTERVALS, ApexInput
from bidarena.agents.policy_agent import PolicyAgent
from bidarena.learning.devices import use_threads
from bidarena.market.arrays import Float32Array, Float64Array
from bidarena.market.impressions import Impressions
from bidarena.market.observation import Observation
from bidarena.market.scale import MarketScale

_TRAFFIC_FIELDS, _CUMULATIVE_FIELDS = slice(3), slice(3, 6)  # Indices into an `ApexInput`.


class ApexAgent(PolicyAgent):
    """A `PolicyAgent` whose policy is an `Apex` network."""

    independent_rows = True

    def __init__(self, policy: Any, header: Mapping[str, Any] | None = None) -> None:
        super().__init__(policy, header)
        # Bids feed back into the inputs, which in float32 would amplify batch-dependent rounding.
        self._network = copy.deepcopy(policy).double()

    def act(self, obs: Observation, impressions: Impressions) -> Float32Array:  # type: ignore[override]
        """Bid on one tick's impressions.

        Args:
            obs: The observation of the agent's seats.
            impressions: The tick's impressions.

        Returns:
            The bids, as [seat, impression].
        """
        if obs.tick == 0:
            self.reset(obs)
        memory, last = self._memory, obs.last
        memory["wins"] = memory.get("wins", 0) + last.wins
        memory["price_sum"] = memory.get("price_sum", 0) + last.volume * last.least_winning_cost
        memory["volume"] = memory.get("volume", 0) + last.volume
        if not impressions.values.size:
            return impressions.values
        interval = obs.tick * DECISION_INTERVALS // obs.ticks
        if interval > memory.get("interval", -1):
            with use_threads(1), torch.inference_mode():
                self._run_network(obs, interval, self._compute_inputs(obs, impressions.values))
        return shape_bids(impressions.values, *memory["bid_parameters"])

    def _compute_inputs(self, obs: Observation, values: Float32Array) -> Float64Array:
        """Return the fields of an `ApexInput` as [field, seat].

        A value or price of 0 carries no information, so the previous input replaces it.
        """
        memory, value_scale = self._memory, obs.target_cpa / obs.budget
        price = memory.pop("price_sum") / np.maximum(memory.pop("volume"), 1)
        volume = obs.volume * (obs.ticks / DECISION_INTERVALS)
        traffic = (volume, obs.mean_value * value_scale, compute_value_cv(values))
        totals = (obs.spend / obs.budget, obs.expected_conversions * value_scale, memory["wins"])
        inputs = np.array([*traffic, *totals, price / obs.budget])
        inputs[1:] = np.where(inputs[1:] > 0, inputs[1:], memory.get("inputs", inputs)[1:])
        return inputs

    def _compute_exchange_rates(self, obs: Observation) -> Float64Array:
        """Return the factors that convert each seat's money to the unit of the training market.

        Weights from randomized markets use the unit of the nearest built-in scenario.
        """
        scales = list(map(MarketScale._make, obs._seats.market_scale.tolist()))
        cpas = {scale: self.training_cpa or scale.nearest_builtin_cpa for scale in set(scales)}
        return np.array([cpas[scale] / scale.target_cpa for scale in scales])

    def _run_network(self, obs: Observation, interval: int, inputs: Float64Array) -> None:
        """Advance the network to `interval`, and store the parameters of `shape_bids`.

        If a tick spans several intervals, the cumulative inputs are interpolated linearly.
        """
        memory = self._memory
        previous, last_interval = memory.get("inputs", inputs), memory.get("interval", interval - 1)
        for index in range(last_interval + 1, interval + 1):
            interpolated = inputs.copy()
            if index < interval:
                interpolated[_TRAFFIC_FIELDS] = previous[_TRAFFIC_FIELDS]
                change = (inputs - previous)[_CUMULATIVE_FIELDS] * (interval - index)
                interpolated[_CUMULATIVE_FIELDS] -= change / (interval - last_interval)
            network_input = ApexInput(*torch.from_numpy(interpolated))
            if "network" not in memory:
                rates = self._compute_exchange_rates(obs)
                campaign = torch.tensor(np.array([obs.budget, obs.target_cpa]) * rates)
                memory["network"] = self._network.make_memory(network_input, *campaign)
            output = self._network(index, network_input, memory["network"])
        log_ratio, weight, pivot = torch.stack(output).numpy()
        memory["bid_parameters"] = obs.target_cpa * np.exp(log_ratio), weight, pivot * obs.budget
        memory["interval"], memory["inputs"] = interval, inputs
