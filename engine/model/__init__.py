"""Running a language model: checkpoints, the shared forward pass and its three verbs."""
