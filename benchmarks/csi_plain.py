"""The model's fixed front end with a plain quantizer and no network: what learning adds to."""

import numpy as np
import torch
from scipy.stats import norm

from csi_feedback.bits import pack, unpack
from csi_feedback.model.autoencoder import Autoencoder
from csi_feedback.model.codec import real_layers
from csi_feedback.samples import Eigenvectors

_WIDEST_FIELD = 6
_LLOYD_STEPS = 15


class PlainCodec:
    """Principal components of the front end's features, each with a Lloyd-Max quantizer."""

    def __init__(self, module: Autoencoder, training: Eigenvectors) -> None:
        self.module = module
        self.side_widths = [*module.shift.widths, *module.peaks.widths]
        features = self._analyse(training)[1]
        self.mean = features.mean(0)
        variances, axes = np.linalg.eigh(np.cov(features.T))
        widths = np.zeros(len(variances), int)
        # Each bit goes where it removes the most error, were the components Gaussian.
        normal = norm.ppf((np.arange(4096) + 0.5) / 4096)
        errors = [_error(normal, _lloyd_max(normal, n)) for n in range(_WIDEST_FIELD + 1)]
        savings = np.append(-np.diff(errors), 0)
        for _ in range(module.settings.payload_bits - sum(self.side_widths)):
            widths[(variances * savings[widths]).argmax()] += 1
        self.axes, self.widths = axes[:, widths > 0], widths[widths > 0].tolist()
        components = ((features - self.mean) @ self.axes).T
        self.levels = [_lloyd_max(*each) for each in zip(components, self.widths, strict=True)]

    def encode(self, eigenvectors: Eigenvectors) -> np.ndarray:
        side, features = self._analyse(eigenvectors)
        components = ((features - self.mean) @ self.axes).T
        codes = [_nearest(*each) for each in zip(components, self.levels, strict=True)]
        bits = pack(np.column_stack([side, *codes]), self.side_widths + self.widths)
        return bits.reshape(len(eigenvectors), -1)

    def decode(self, bits: np.ndarray) -> Eigenvectors:
        module, sides = self.module, len(self.side_widths)
        layers = bits.reshape(-1, module.settings.payload_bits)
        fields = unpack(layers, self.side_widths + self.widths)
        components = [each[code] for each, code in zip(self.levels, fields.T[sides:], strict=True)]
        features = torch.tensor(np.transpose(components) @ self.axes.T + self.mean).float()
        side = torch.tensor(fields[:, :sides])
        shifted = module.peaks.rebuild(side[:, len(module.shift.widths) :], features)
        vectors = module.port_order.restore(module.shift.restore(shifted, side)).numpy()
        return vectors.view(np.complex64).reshape(len(bits), -1, *vectors.shape[1:3])

    def _analyse(self, eigenvectors: Eigenvectors) -> tuple[np.ndarray, np.ndarray]:
        blocks = torch.tensor(real_layers(eigenvectors)).split(128)
        parts = zip(*(self.module.front_end(block)[1:] for block in blocks), strict=True)
        shifts, where, features = map(np.concatenate, parts)
        return np.hstack([shifts, where]), features


def _lloyd_max(values: np.ndarray, bits: int) -> np.ndarray:
    levels = np.quantile(values, (np.arange(2**bits) + 0.5) / 2**bits)
    for _ in range(_LLOYD_STEPS * bits):
        cells = _nearest(values, levels)
        counts = np.bincount(cells, minlength=len(levels))
        means = np.bincount(cells, values, len(levels)) / counts.clip(1)
        levels = np.where(counts, means, levels)
    return levels if bits else values.mean(keepdims=True)


def _nearest(values: np.ndarray, levels: np.ndarray) -> np.ndarray:
    return np.searchsorted((levels[1:] + levels[:-1]) / 2, values)


def _error(values: np.ndarray, levels: np.ndarray) -> float:
    return float(((values - levels[_nearest(values, levels)]) ** 2).mean())
