"""The ablations, figures and published results of the CBD paper."""
