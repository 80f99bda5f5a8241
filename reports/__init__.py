"""The report of a run: its schema, its files and its closing table."""
