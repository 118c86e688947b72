"""Generic torch training code: learners, policies, the training loop and checkpoints."""
