"""The options and the learner names that the training tests share."""

from bidarena.agents import AGENTS, LearnedAgentEntry

SMOKE_OPTIONS = {"preset": "smoke", "device": "cpu", "steps": 12}
# The agents that have separate pretrained weights for each scenario.
LEARNER_NAMES = [
    name
    for name, entry in AGENTS.filter_entries(LearnedAgentEntry).items()
    if not entry.weights_from and not entry.has_universal_weights
]
