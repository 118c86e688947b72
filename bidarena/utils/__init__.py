"""Helpers for validation, files, text and plots, with no dependency on the market."""
