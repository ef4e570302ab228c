"""Makes a client as slow as its `link` and `compute` settings say."""
