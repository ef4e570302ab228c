"""Model files, which NFs pass to each other by URL."""
