"""Rule-based agents, which need no training."""
