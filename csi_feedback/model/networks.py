"""The two trained halves: the UE's encoder and the base station's decoder."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from csi_feedback.model.backbones import (
    MlpDecoder,
    MlpEncoder,
    Shape,
    TokenDecoder,
    TokenEncoder,
    shrink_weights,
)
from csi_feedback.model.peaks import Peaks

# Brings a peak's terms to the scale of the layer that makes them.
_TERM_GAIN = 8


class PeakEmbedding(nn.Module):
    """The sum of a learned vector for each peak's delay and one for its angle."""

    def __init__(self, peaks: Peaks, width: int) -> None:
        super().__init__()
        self.delays, self.angles = peaks.delays, peaks.angles
        rows = peaks.count * (self.delays + self.angles)
        self.table = nn.Parameter(0.02 * torch.randn(rows, width))

    def forward(self, positions: Tensor) -> Tensor:
        starts = (self.delays + self.angles) * torch.arange(
            positions.shape[1], device=positions.device
        )
        delay, angle = positions // self.angles, positions % self.angles
        rows = torch.cat([starts + delay, starts + self.delays + angle], 1)
        return functional.embedding(rows, self.table).sum(1)


class Encoder(nn.Module):
    """The UE's network: from the front end's outputs to the latents."""

    def __init__(self, backbone: str, shape: Shape, peaks: Peaks | None, latents: int) -> None:
        super().__init__()
        self.width = shape.width
        self.features = nn.Linear(peaks.feature_count, shape.width) if peaks else None
        self.places = PeakEmbedding(peaks, shape.width) if peaks and peaks.count else None
        self.backbone = (
            MlpEncoder(shape, reads_sample=peaks is None)
            if backbone == "mlp"
            else TokenEncoder(backbone, shape)
        )
        self.latents = nn.Linear(self.backbone.summary_size, latents)

    def forward(self, sample: Tensor, positions: Tensor, features: Tensor) -> Tensor:
        context = self.features(features) if self.features else _no_context(sample, self.width)
        if self.places:
            context = context + self.places(positions)
        return torch.as_tensor(self.latents(self.backbone(sample, context)))


class Decoder(nn.Module):
    """The base station's network: from the latents and the peak positions to the sample."""

    def __init__(self, backbone: str, shape: Shape, peaks: Peaks | None, latents: int) -> None:
        super().__init__()
        self.width = shape.width
        self.backbone = (
            MlpDecoder(shape, latents)
            if backbone == "mlp"
            else TokenDecoder(backbone, shape, latents)
        )
        self.peaks = peaks if peaks and peaks.count else None
        if self.peaks:
            self.places = PeakEmbedding(self.peaks, shape.width)
            self.terms = shrink_weights(nn.Linear(shape.width, self.peaks.term_count))

    def forward(self, latents: Tensor, positions: Tensor) -> Tensor:
        if not self.peaks:
            return torch.as_tensor(self.backbone(latents, _no_context(latents, self.width))[1])
        summary, sample = self.backbone(latents, self.places(positions))
        return torch.as_tensor(
            sample + self.peaks.synthesise(positions, _TERM_GAIN * self.terms(summary))
        )


def _no_context(batch: Tensor, width: int) -> Tensor:
    return batch.new_zeros(batch.shape[0], width)
