"""Evaluations of agents, comparisons of mechanisms, the benchmark suite and tournaments."""
