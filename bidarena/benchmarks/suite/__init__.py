"""The benchmark suite: a fixed set of trials, and the published results on them."""
