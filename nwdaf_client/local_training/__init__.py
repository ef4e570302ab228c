"""A client's work for one request: download, train or score, and report."""
