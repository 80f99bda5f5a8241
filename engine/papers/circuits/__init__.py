"""Circuits: components that are patched or ablated, scans of them, and papers' interventions."""
