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
    damped,
    sum_of_products,
)
from csi_feedback.model.front_end import Constants, smooth_basis
from csi_feedback.model.pair import Pair
from csi_feedback.model.peaks import PeakSearch

# The smooth terms by which a peak may depart from a pure tone, over subbands and over columns.
KNOBS = {"course": 3, "spread": 2}


class PeakEmbedding(nn.Module):
    """The sum of a learned vector for each peak's delay and one for its angle."""

    def __init__(self, peaks: PeakSearch, width: int) -> None:
        super().__init__()
        self.delays, self.angles = peaks.delays, peaks.angles
        rows = peaks.count * (self.delays + self.angles)
        self.table = nn.Parameter(0.02 * torch.randn(rows, width))

    def forward(self, where: Tensor) -> Tensor:
        starts = (self.delays + self.angles) * torch.arange(where.shape[1], device=where.device)
        delay, angle = where // self.angles, where % self.angles
        rows = torch.cat([starts + delay, starts + self.delays + angle], 1)
        return functional.embedding(rows, self.table).sum(1)


class Encoder(nn.Module):
    def __init__(
        self, backbone: str, shape: Shape, peaks: PeakSearch, features: int, latents: int
    ) -> None:
        super().__init__()
        self.width = shape.width
        self.features = nn.Linear(features, shape.width) if features else None
        self.peaks = PeakEmbedding(peaks, shape.width) if peaks.count else None
        self.backbone = MlpEncoder(shape) if backbone == "mlp" else TokenEncoder(backbone, shape)
        self.latents = nn.Linear(self.backbone.summary_size, latents)

    def forward(self, sample: Tensor, features: Tensor, where: Tensor) -> Tensor:
        context = self.features(features) if self.features else _no_context(sample, self.width)
        if self.peaks:
            context = context + self.peaks(where)
        return torch.as_tensor(self.latents(self.backbone(sample, context)))


class PeakSynthesis(Constants):
    """Each peak as its tones, shaped by gains that the decoder predicts."""

    courses: Tensor
    spreads: Tensor
    delay_tones: Tensor
    angle_tones: Tensor

    def __init__(self, peaks: PeakSearch, width: int) -> None:
        super().__init__()
        self.count, self.planes, self.angles = peaks.count, peaks.planes, peaks.angles
        for name, phases, terms in (
            ("courses", peaks.delay_phases, KNOBS["course"]),
            ("spreads", peaks.angle_phases, KNOBS["spread"]),
        ):
            length = phases.shape[1]
            self.constant(name, smooth_basis(length, 0)[0][:, :terms].T * length**0.5)
        self.constant("delay_tones", Pair.phasor(peaks.delay_phases).pack())
        self.constant("angle_tones", Pair.phasor(peaks.angle_phases).pack())
        terms = len(self.courses) + self.planes * len(self.spreads)
        self.gains = damped(nn.Linear(width, self.count * 2 * terms))
        with torch.no_grad():
            self.gains.bias.zero_().view(self.count, -1)[:, 0] = 1

    def forward(self, summary: Tensor, where: Tensor) -> Tensor:
        gains = Pair.unpack(self.gains(summary).unflatten(1, (self.count, -1)))
        split = len(self.courses)
        courses = gains.map(lambda part: part[..., :split] @ self.courses)
        spreads = gains.map(lambda p: p[..., split:].unflatten(2, (self.planes, -1)) @ self.spreads)
        courses = courses * Pair.unpack(self.delay_tones[where // self.angles])
        spreads = spreads * Pair.unpack(self.angle_tones[where % self.angles][:, :, None])
        return sum_of_products(courses, spreads.map(lambda part: part.flatten(2)))


class Decoder(nn.Module):
    def __init__(self, backbone: str, shape: Shape, peaks: PeakSearch, latents: int) -> None:
        super().__init__()
        self.width = shape.width
        self.peaks = PeakEmbedding(peaks, shape.width) if peaks.count else None
        self.backbone = (
            MlpDecoder(shape, latents)
            if backbone == "mlp"
            else TokenDecoder(backbone, shape, latents)
        )
        self.synthesis = PeakSynthesis(peaks, shape.width) if peaks.count else None

    def forward(self, latents: Tensor, where: Tensor) -> Tensor:
        context = self.peaks(where) if self.peaks else _no_context(latents, self.width)
        summary, sample = self.backbone(latents, context)
        return torch.as_tensor(
            sample + self.synthesis(summary, where) if self.synthesis else sample
        )


def _no_context(batch: Tensor, width: int) -> Tensor:
    return batch.new_zeros(batch.shape[0], width)
