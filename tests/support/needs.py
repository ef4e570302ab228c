"""What some tests need from the machine. Without it they skip, except in CI."""

import os
import shutil

import pytest


def lacking(what):
    if os.environ.get("CI"):
        pytest.fail(f"CI must provide {what}")
    pytest.skip(f"needs {what}")


def need(program):
    """Return the path of a program."""
    return shutil.which(program) or lacking(f"{program} on the PATH")
