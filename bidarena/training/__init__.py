"""`train`, and the recipes that supply each learner with its data and its validation."""
