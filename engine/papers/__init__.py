"""What each published study adds to the core: its sections, units, groups and provenance."""
