"""Importing this package readies Flower for use without its own runtime. Do so before Flower."""

import logging
import os

# Flower reads these as it is imported.
os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["FLWR_DISABLE_UPDATE_CHECK"] = "1"

from flwr.supercore.task_identity import TaskIdentity


def ready_flower() -> None:
    # Process-wide, and a Message cannot be made without them. Nothing is routed by them.
    TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1
    flower_log = logging.getLogger("flwr")
    flower_log.handlers.clear()
    flower_log.setLevel(logging.WARNING)
