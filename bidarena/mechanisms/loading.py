"""Loads a learned mechanism from checkpoints."""

import copy
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from bidarena.learning.devices import find_device
from bidarena.learning.restoring import override_settings, restore_policy
from bidarena.market.mechanism import Allocation, Auctions
from bidarena.market.mechanism_runner import get_capabilities
from bidarena.market.page_auctions import PageAuctions
from bidarena.market.terms import AuctionTerms
from bidarena.mechanisms import MECHANISMS
from bidarena.mechanisms.entry import LearnedMechanismEntry, select_pretrained_scenario
from bidarena.registry import resolve_reference


class LearnedMechanism:
    """A mechanism that runs a checkpoint, or the pretrained weights that suit each market.

    Args:
        weights: A checkpoint, a run directory, or the name of a scenario for which `entry` has
            pretrained weights. None selects among the pretrained weights by market.
        entry: The method to run. The default is the checkpoint's.
        device: The torch device that clears the auctions.
        overrides: New values for settings that can change without retraining.

    Raises:
        BidarenaError: If a checkpoint is missing, corrupt or holds another method, or an
            override is invalid.
    """

    def __init__(
        self,
        weights: str | os.PathLike[str] | None = None,
        entry: LearnedMechanismEntry | None = None,
        device: str = "cpu",
        overrides: Mapping[str, Any] | None = None,
    ) -> None:
        paths: dict[str | None, Any] = {None: weights}
        if entry and weights is None:
            scenarios = entry.pretrained_scenarios or (None,)
            paths = {scenario: entry.get_weights_path(scenario) for scenario in scenarios}
        elif entry and weights in entry.pretrained_scenarios:
            paths = {None: entry.get_weights_path(str(weights))}
        self._variants: dict[str | None, tuple[Any, str]] = {}
        for scenario, path in paths.items():
            restored = restore_policy(path, MECHANISMS, entry)
            policy = copy.deepcopy(override_settings(restored.policy, overrides or {}))
            mechanism_class = resolve_reference(restored.entry.wrapper)
            mechanism = mechanism_class(policy.to(find_device(device)), restored.header)
            self._variants[scenario] = mechanism, restored.header["trained_for"]
        self.capabilities = get_capabilities(mechanism)
        if device != "cpu":  # A GPU is fastest on undivided batches, and its graphs share buffers.
            self.capabilities = replace(self.capabilities, is_thread_safe=False)

    def get_mechanism(self, terms: AuctionTerms) -> Any:
        """Return the wrapped mechanism that clears a market with these `terms`."""
        return self._select_variant(terms)[0]

    def get_trained_for(self, terms: AuctionTerms) -> str:
        """Return the scenario on which the weights for this market were trained."""
        return self._select_variant(terms)[1]

    def clear(self, auctions: Auctions | PageAuctions) -> Allocation:
        """Clear `auctions` with the weights for their market."""
        return self.get_mechanism(auctions.terms).clear(auctions)

    def _select_variant(self, terms: AuctionTerms) -> tuple[Any, str]:
        first_variant = next(iter(self._variants.values()))
        return self._variants.get(select_pretrained_scenario(terms), first_variant)
