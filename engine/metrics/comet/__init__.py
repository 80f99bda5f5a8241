"""COMET, in this process or in an environment that has unbabel-comet."""
