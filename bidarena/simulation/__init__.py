"""Resolves specs to scenarios, agents and mechanisms, and simulates days with them."""
