"""Online learning algorithms, which collect rollouts in the simulator as they train."""
