"""Plain Python reference implementations, against which the tests check the kernels."""
