"""What counts as healthy, for every detector: the training clips, their usual levels, and the thresholds."""
