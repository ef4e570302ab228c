"""The error that blames a user's input."""


class InputError(ValueError):
    """A setting, data file or model file cannot be used. Its one-line message says why."""
