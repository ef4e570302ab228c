"""What some tests and benchmarks need from the machine. Without it a test skips, except in CI."""

import os
import shutil
from unittest import SkipTest


def lacking(what):
    if os.environ.get("CI"):
        raise RuntimeError(f"CI must provide {what}")
    raise SkipTest(f"needs {what}")


def need(program):
    """Return the path of a program."""
    return shutil.which(program) or lacking(f"{program} on the PATH")
