"""Loads a learned agent from a checkpoint."""

import os
from collections.abc import Mapping
from typing import Any

from bidarena.agents import AGENTS
from bidarena.agents.entry import LearnedAgentEntry
from bidarena.agents.policy_agent import PolicyAgent
from bidarena.learning.restoring import restore_policy
from bidarena.market.scale import PRETRAINED_SCENARIOS
from bidarena.registry import resolve_reference


def load_policy_agent(
    weights: str | os.PathLike[str],
    entry: LearnedAgentEntry | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> PolicyAgent:
    """Load a checkpoint as an agent.

    Args:
        weights: A checkpoint, a run directory or, with an `entry`, the name of a scenario for
            which it has pretrained weights.
        entry: The method to run. The default is the checkpoint's.
        overrides: New values for settings that can change without retraining.

    Returns:
        An instance of the method's agent class.

    Raises:
        BidarenaError: If the checkpoint is missing, corrupt or holds another method, or an
            override is invalid.
    """
    if entry and weights in PRETRAINED_SCENARIOS:
        weights = entry.get_weights_path(str(weights))
    restored, overrides = restore_policy(weights, AGENTS, entry), dict(overrides or {})
    if entry and entry.name != restored.entry.name:
        # A variant applies the settings in which it differs from the method that was trained.
        variant = vars(entry.load_target().settings_type())
        trained = vars(restored.entry.load_target().settings_type())
        differences = {name: value for name, value in variant.items() if value != trained[name]}
        overrides = differences | overrides
    agent_class = resolve_reference(restored.entry.wrapper)
    return agent_class(restored.policy, restored.header).replace(overrides)
