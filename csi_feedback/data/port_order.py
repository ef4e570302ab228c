"""Reorders the ports of samples to match a model or other samples with the same panel."""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from csi_feedback.data.geometry_search import fits_as_well, geometry_in
from csi_feedback.geometry import Geometry
from csi_feedback.samples import vectors_name
from nwdaf_ml.data import Samples
from nwdaf_ml.errors import InputError

_Samples = TypeVar("_Samples", bound=Samples)


def in_port_order(samples: _Samples, wanted: Geometry, owner: str) -> _Samples:
    """Reorder the ports to `wanted`. Another panel is an error, whose message names `owner`."""
    own = geometry_in(samples, default=wanted)
    is_stated = bool(samples.info.get("array"))
    if own.array != wanted.array:
        advice = "" if is_stated else " (if the data's panel was misjudged, state it with `array`)"
        raise InputError(
            f"the data has a panel of {own.panel}, but {owner} has {wanted.panel}{advice}"
        )
    if own.port_order == wanted.port_order:
        return samples
    info = samples.info | {"geometry": wanted}
    # The search cannot tell an order from its mirror image. If both fit, leave the data alone.
    if not is_stated and fits_as_well(samples, wanted, own):
        return replace(samples, info=info)
    sources = np.array(own.port_order)[np.argsort(wanted.port_order)]
    name = vectors_name(samples)
    arrays = samples.arrays | {name: samples.arrays[name].take(sources, axis=-1)}
    return replace(samples, arrays=arrays, info=info)
