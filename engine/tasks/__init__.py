"""Tasks: the examples of each setting, and the metrics that score them."""
