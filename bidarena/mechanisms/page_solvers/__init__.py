"""Kernels that select and price the ads of a page."""
