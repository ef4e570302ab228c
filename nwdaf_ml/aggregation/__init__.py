"""The one adapter to Flower. Its strategy classes run unmodified."""

import nwdaf_ml.flower  # noqa: F401 (it must come before Flower)
from nwdaf_ml.aggregation.aggregator import Aggregator, Update, node_id

__all__ = ["Aggregator", "Update", "node_id"]
