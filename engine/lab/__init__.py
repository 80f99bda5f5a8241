"""Running a study: its feature, its generations and their scores."""
