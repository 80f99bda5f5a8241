"""Running a study: from its plan to requests, and from their results to series of scores."""
