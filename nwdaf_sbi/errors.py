"""The error that keeps an NF from starting."""


class SetupError(ValueError):
    """The settings or the surroundings rule out starting. Its one-line message says why."""
