"""The rules of an FL process, as state machines that do no I/O."""
