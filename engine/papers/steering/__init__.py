"""Steering vectors: the search for a layer and a strength, and random vectors that get it too."""
