"""What a run's report shows of a CSI model."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from csi_feedback.codebook import codebook_name
from csi_feedback.geometry import Geometry
from csi_feedback.kpis import Codec, best_codebooks, transmit
from nwdaf_ml.data import Samples
from nwdaf_ml.figures import Figure, Image, Series

_MOST_SAMPLES = 1000
_EXAMPLES = {"Good": 0.9, "Median": 0.5, "Poor": 0.1}


def csi_figures(model: Codec, bits: int, geometry: Geometry, samples: Samples) -> list[Figure]:
    """Compare the model with the eType II setting of the baseline that is nearest in bits."""
    samples = samples.select(slice(None, None, math.ceil(len(samples) / _MOST_SAMPLES)))
    codebook = min(best_codebooks(bits, geometry, samples), key=lambda each: abs(each.bits - bits))
    codecs: dict[str, Codec] = {
        f"Model, {bits} bits": model,
        f"{codebook_name(geometry)}, {codebook.bits} bits": codebook,
    }
    scores = {label: transmit(codec, samples).sgcs for label, codec in codecs.items()}
    ranked = np.argsort(next(iter(scores.values()))[:, 0])
    shown = ranked[[round(share * (len(ranked) - 1)) for share in _EXAMPLES.values()]]
    return [_channels(codecs, samples.select(shown)), _distribution(scores, len(samples))]


def _channels(codecs: Mapping[str, Codec], examples: Samples) -> Figure:
    vectors = examples.arrays["eigenvectors"]
    rebuilt = {label: codec.decode(codec.encode(vectors))[:, 0] for label, codec in codecs.items()}
    images = []
    for at, (quality, original) in enumerate(zip(_EXAMPLES, vectors[:, 0], strict=True)):
        # A subband's phase is arbitrary. Align all images to the same one, so that they compare.
        original = original * np.exp(-1j * np.angle(original[:, :1]))
        scale = np.abs(original).max()
        row = [_image(f"Original\n{quality.lower()} case", original / scale)]
        for label, each in rebuilt.items():
            overlap = (each[at].conj() * original).sum(-1, keepdims=True)
            turned = each[at] * np.exp(1j * np.angle(overlap))
            row.append(_image(f"{label}\nSGCS {np.mean(abs(overlap) ** 2):.2f}", turned / scale))
        images.append(row)
    return Figure(
        name="channels",
        title="Original and reconstructed channels",
        x_label="Port",
        y_label="Subband",
        caption="The real part of the first layer, for the test samples at the 90th, 50th and "
        "10th percentile of the model's SGCS. Each subband is turned to the original's phase.",
        images=images,
    )


def _image(label: str, vectors: NDArray[Any]) -> Image:
    return Image(label=label, values=vectors.real.astype(float).clip(-1, 1).round(2).tolist())


def _distribution(scores: Mapping[str, NDArray[Any]], count: int) -> Figure:
    shares = np.linspace(0, 1, 101).round(2)
    curves = {label: np.quantile(sgcs.mean(1), shares).round(4) for label, sgcs in scores.items()}
    return Figure(
        name="sgcs-distribution",
        title="Distribution of SGCS",
        x_label="SGCS",
        y_label="Share of samples at or below",
        caption=f"On {count:,} of the consumer's test samples. Further right is better.",
        series=[
            Series(label=label, x=curve.tolist(), y=shares.tolist(), colour=2 * place)
            for place, (label, curve) in enumerate(curves.items())
        ],
    )
