"""Diffusion planners as bidding agents: CBD, its baselines and its ablations."""
