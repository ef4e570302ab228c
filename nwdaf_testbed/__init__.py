"""The command line, scenarios and the launcher that runs them."""
