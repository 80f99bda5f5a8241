"""Parallel corpora and their splits."""
