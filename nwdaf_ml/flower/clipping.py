"""Bounds one client's influence, for differential privacy."""

import numpy as np
from flwr.supercore.differential_privacy import clip_inputs_inplace

from nwdaf_ml.training.update_vector import Vector


def clipped(update: Vector, norm: float) -> Vector:
    """Shortens `update` in place."""
    # Flower divides by the length, which may be zero.
    if np.linalg.norm(update) > norm:
        clip_inputs_inplace([update], norm)
    return update
