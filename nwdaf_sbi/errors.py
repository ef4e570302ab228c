"""The errors that keep an NF from starting, or from working for a while."""


class SetupError(ValueError):
    """The settings or the surroundings rule out starting. Its one-line message says why."""


class DamagedFile(ValueError):
    """A file of the NF's state is missing, or not what was stored. The message names it."""


class Unavailable(Exception):
    """Shared storage is down, or another replica has taken the work over. This is temporary."""

    def __init__(self, message: str, cause: str = "") -> None:
        super().__init__(message)
        self.cause = cause
        """Only for the log, because it may contain internal addresses."""
