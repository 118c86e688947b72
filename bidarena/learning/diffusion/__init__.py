"""A task-independent generative planner: backbones, samplers, guidance and learners."""
