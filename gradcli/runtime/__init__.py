"""Running a finished graph, and explaining what was suspect about the run."""
