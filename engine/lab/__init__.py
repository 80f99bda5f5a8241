"""The public front: the core, together with every paper."""
