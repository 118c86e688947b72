"""Tournaments: pairings, matches, stored results and standings."""
