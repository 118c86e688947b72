"""The numba back end: the kernels, and the simulators that run them on a CPU."""
