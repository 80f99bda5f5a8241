"""Finding the features that recur across settings, on the discovery split alone."""
