"""A CSI model and the eType II codebook as a consumer sees them."""

import numpy as np
from numpy.typing import NDArray

from csi_feedback.codebook import legal_codebooks
from csi_feedback.data.port_order import in_port_order
from csi_feedback.kpis import Codec
from csi_feedback.life_cycle.cqi import channel_quality
from csi_feedback.life_cycle.features import channel_features
from csi_feedback.model.codec import LearnedCodec
from csi_feedback.model.cost import cost_of
from csi_feedback.samples import Eigenvectors, check_no_zero_vector, check_shape, unit_norm
from nwdaf_ml.data import Samples
from nwdaf_ml.errors import InputError
from nwdaf_ml.two_sided import Scheme, SchemeCost, TwoSided, Values


class CsiSides(TwoSided):
    """Adapts a CSI model for the consumer. An input is (layers, subbands, ports, re and im)."""

    def __init__(self, codec: LearnedCodec) -> None:
        module = codec.module
        geometry = self._geometry = module.geometry
        rank, subbands = module.settings.rank, module.subbands
        layer = cost_of(module)
        cost = SchemeCost(layer.parameters, rank * layer.encoder_flops, rank * layer.decoder_flops)
        self.learned = _scheme(codec, rank * module.settings.payload_bits, cost)
        codebooks = legal_codebooks(geometry, subbands, rank)
        self.fallbacks = {
            f"etype2-{each.combination}": _scheme(each, each.bits) for each in codebooks
        }
        self.shape = (rank, subbands, geometry.ports, 2)
        self.configuration = {
            "rank": rank,
            "subbands": subbands,
            "array": [geometry.columns, geometry.rows],
            "portOrder": geometry.port_order,
        }

    def inputs_of(self, samples: Samples) -> Values:
        _, subbands, ports, _ = self.shape
        check_shape(samples, subbands, ports, "the data", "the model")
        return _real(in_port_order(samples, self._geometry, "the model").arrays["eigenvectors"])

    def checked(self, values: Values) -> Values:
        vectors = unit_norm(values[..., 0] + 1j * values[..., 1])
        check_no_zero_vector(vectors)
        return _real(vectors)

    def scores(self, inputs: Values, outputs: Values) -> Values:
        overlaps = (_complex(outputs).conj() * _complex(inputs)).sum(-1)
        return np.asarray((np.abs(overlaps) ** 2).clip(max=1).mean((1, 2)), np.float64)

    def features(self, inputs: Values) -> Values:
        return channel_features(_complex(inputs), self._geometry)

    def cqi(
        self, inputs: Values, outputs: Values, snr_db: Values
    ) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        full = inputs.shape[:3]
        if snr_db.shape not in (full[:0], full[:1], full[:2], full):
            raise InputError(f"its shape must be {list(full)}, or the start of that")
        each = snr_db.reshape(snr_db.shape + (1,) * (len(full) - snr_db.ndim))
        return channel_quality(_complex(inputs), _complex(outputs), np.broadcast_to(each, full))


def _scheme(codec: Codec, bits: int, cost: SchemeCost | None = None) -> Scheme:
    return Scheme(
        bits,
        lambda inputs: codec.encode(_complex(inputs)),
        lambda reports: _real(codec.decode(reports)),
        cost,
    )


def _complex(values: Values) -> Eigenvectors:
    return np.ascontiguousarray(values, np.float32).view(np.complex64)[..., 0]


def _real(vectors: Eigenvectors) -> Values:
    return np.ascontiguousarray(vectors, np.complex64)[..., None].view(np.float32)
