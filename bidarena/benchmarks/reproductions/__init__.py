"""Reproductions of the experiments in published papers."""
