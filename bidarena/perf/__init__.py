"""The performance measurements behind `bidarena speed`."""
