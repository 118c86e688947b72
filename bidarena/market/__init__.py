"""The market model: scenarios, traffic, auctions, budgets, observations and the tick loop."""
