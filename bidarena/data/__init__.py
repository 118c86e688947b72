"""Datasets of trajectories and recorded days: generation, import, storage and export."""
