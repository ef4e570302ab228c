"""The one adapter to Flower. Its strategy classes run unmodified."""

import os

# Flower reads these as it is imported.
os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["FLWR_DISABLE_UPDATE_CHECK"] = "1"

from nwdaf_server.strategy.aggregator import Aggregator, Update, node_id

__all__ = ["Aggregator", "Update", "node_id"]
