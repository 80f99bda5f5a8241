"""The paired bootstrap and the verdicts drawn from it."""
