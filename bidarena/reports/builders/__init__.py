"""Builders, which convert each result type to a `Report`."""
