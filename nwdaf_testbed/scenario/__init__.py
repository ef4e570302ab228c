"""A scenario: its keys, and reading one."""
