"""Tests of evaluations, the benchmark suite and tournaments."""
