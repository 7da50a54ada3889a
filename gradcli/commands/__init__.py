"""A request to an outcome. The command line, batch jobs and cluster workers all come through here."""
