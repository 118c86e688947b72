"""Offline reinforcement learning algorithms, which train MLPs on logged transitions."""
