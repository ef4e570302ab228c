"""Models and updates as small changes to a model that the other side already holds."""

from nwdaf_ml.compression.changes import apply_change, encode_change, is_change
from nwdaf_ml.compression.pruning import KEEP_ZEROS, pruned
from nwdaf_ml.compression.quantizer import Coding

__all__ = ["KEEP_ZEROS", "Coding", "apply_change", "encode_change", "is_change", "pruned"]
