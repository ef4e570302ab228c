"""The whole model: eigenvectors to a bit string, and back."""

import torch
from torch import Tensor

from csi_feedback.bits import bit_positions
from csi_feedback.geometry import Geometry
from csi_feedback.model.backbones import Shape
from csi_feedback.model.front_end import (
    MIRRORS,
    BeamShift,
    Constants,
    PortOrder,
    align_subbands,
    fix_first_port,
    mirror,
    smooth_basis,
    strongest_products,
)
from csi_feedback.model.networks import Decoder, Encoder
from csi_feedback.model.pair import Pair, sgcs
from csi_feedback.model.peaks import PeakSearch
from csi_feedback.model.quantizers import Quantizer, ScalarQuantizer, VectorQuantizer
from csi_feedback.model.trellis import TrellisQuantizer
from csi_feedback.settings import CsiSettings
from nwdaf_ml.errors import InputError

_FEWEST_LATENT_BITS = 12
KNOBS = {"smooth": 48, "gain": 16, "peakgain": 0.9, "beams": 0}


class Autoencoder(Constants):
    """One layer at a time. Outside, a batch is (samples, subbands, ports, real and imaginary)."""

    smooth: Tensor
    origin: Tensor
    bit_fields: Tensor
    bit_places: Tensor
    bit_values: Tensor

    def __init__(self, settings: CsiSettings, geometry: Geometry, subbands: int) -> None:
        super().__init__()
        self.settings, self.geometry, self.subbands = settings, geometry, subbands
        sparse = settings.front_end == "sparse"
        self.port_order = PortOrder(geometry)
        self.shift = BeamShift(geometry) if sparse else None
        default_peaks = max(1, settings.payload_bits // 30 - 1) if sparse else 0
        peaks = default_peaks if settings.peaks is None else settings.peaks
        self.peaks = PeakSearch(geometry, subbands, peaks)
        self.shift_fields = len(self.shift.widths) if self.shift else 0
        side_widths = [*(self.shift.widths if self.shift else []), *self.peaks.widths]
        self.quantizer = _quantizer(settings, settings.payload_bits - sum(side_widths))
        self.widths = [*side_widths, *self.quantizer.widths]
        self._add_tables()

        width, latents = settings.hidden_width, self.quantizer.latents
        deeper = settings.depth + 1 if settings.decoder_depth is None else settings.decoder_depth
        encoder, decoder = (
            Shape(subbands, geometry.ports, width, depth, settings.heads)
            for depth in (settings.depth, deeper)
        )
        features = self.peaks.feature_count
        if settings.backbone == "mlp":
            features += 2 * self.smooth.shape[1] if sparse else 2 * subbands * geometry.ports
        self.encoder = Encoder(settings.backbone, encoder, self.peaks, features, latents)
        self.decoder = Decoder(settings.backbone, decoder, self.peaks, latents)

    def encode(self, vectors: Tensor) -> Tensor:
        """The UE's side: (samples, payload bits) of 0 and 1."""
        beams, codes = self._search_plan()
        samples, shifts = self._normalise(vectors, beams)
        where, features = self.describe(samples)
        choices = self.quantizer.encode(self.encoder(samples, features, where), codes)
        side = torch.cat([shifts, where], 1)[:, None].expand(-1, choices.shape[1], -1)
        fields = torch.cat([side, choices], 2).flatten(0, 1)
        if (tries := beams * choices.shape[1]) > 1:
            decoded = self._decode_shifted(fields).unflatten(0, (-1, choices.shape[1]))
            best = sgcs(decoded, samples[:, None]).reshape(-1, tries).argmax(1)
            best = best[:, None, None].expand(-1, 1, fields.shape[1])
            fields = fields.unflatten(0, (-1, tries)).gather(1, best)[:, 0]
        return (fields.index_select(1, self.bit_fields) // self.bit_places % 2).to(torch.uint8)

    def decode(self, bits: Tensor) -> Tensor:
        """The base station's side: unit-norm eigenvectors from the bits alone."""
        fields = (bits.float() @ self.bit_values).round().long()
        samples = self._decode_shifted(fields)
        if self.shift:
            samples = self.shift.restore(samples, fields)
        return self.port_order.restore(samples)

    def prepare(self, vectors: Tensor) -> dict[str, Tensor]:
        """What `loss` needs of the fixed front end, for every mirror image. Stored compactly."""
        samples, _ = self._normalise(vectors, 1)
        images = range(MIRRORS if self.settings.augment else 1)
        described = [self.describe(mirror(samples, self.geometry, image)) for image in images]
        where, features = (torch.stack(parts, 1) for parts in zip(*described, strict=True))
        return {"samples": samples.half(), "where": where.short(), "features": features.half()}

    def loss(self, prepared: dict[str, Tensor]) -> Tensor:
        """1 - SGCS, on one mirror image of the batch."""
        image = int(torch.randint(prepared["where"].shape[1], ()))
        samples = mirror(prepared["samples"].float(), self.geometry, image)
        where, features = prepared["where"][:, image].long(), prepared["features"][:, image].float()
        latents, penalty = self.quantizer(self.encoder(samples, features, where))
        return torch.as_tensor(1 - sgcs(self.decoder(latents, where), samples).mean() + penalty)

    def describe(self, samples: Tensor) -> tuple[Tensor, Tensor]:
        """The peaks' positions, and the encoder's features at about unit scale."""
        where, features = samples[:, 0, :0].long(), [samples[:, 0, :0]]
        gain = KNOBS["gain"] / self.subbands**0.5
        if self.settings.backbone == "mlp" and self.shift:
            offset = Pair.unpack(samples - self.origin)
            features = [gain * offset.map(lambda part: part.flatten(1) @ self.smooth).pack()]
        elif self.settings.backbone == "mlp":
            features = [self.geometry.ports**0.5 * samples.flatten(1)]
        if self.peaks.count:
            where, gains = self.peaks(samples)
            features = [
                *(part for part in features if part.shape[1]),
                KNOBS["peakgain"] * gain * gains,
            ]
        return where, torch.cat(features, 1)

    def _normalise(self, vectors: Tensor, beams: int) -> tuple[Tensor, Tensor]:
        fix_phases = fix_first_port if self.settings.front_end == "none" else align_subbands
        samples = fix_phases(self.port_order(vectors))
        return self.shift(samples, beams) if self.shift else (samples, samples[:, 0, :0].long())

    def _decode_shifted(self, fields: Tensor) -> Tensor:
        first_latent = self.shift_fields + self.peaks.count
        latents = self.quantizer.decode(fields[:, first_latent:])
        return torch.as_tensor(self.decoder(latents, fields[:, self.shift_fields : first_latent]))

    def _search_plan(self) -> tuple[int, int]:
        """How many beams the UE tries, and how many codes for each."""
        tries = max(self.settings.search, 1)
        beams = KNOBS["beams"] or round(tries**0.5) if self.shift else 1
        return beams, tries // beams

    def _add_tables(self) -> None:
        geometry = self.geometry
        axes = [
            smooth_basis(self.subbands, 0.8),
            (torch.eye(2), torch.tensor([1, 0.8]).double()),
            smooth_basis(geometry.rows, 0.6),
            smooth_basis(geometry.columns, 0.75),
        ]
        self.constant("smooth", strongest_products(axes, KNOBS["smooth"]))
        half = geometry.ports // 2
        self.constant("origin", 0.6 / half**0.5 * (torch.arange(4 * half) < half))
        fields, places = map(torch.tensor, bit_positions(self.widths))
        self.constant("bit_fields", fields)
        self.constant("bit_places", places)
        in_field = fields[:, None] == torch.arange(len(self.widths))
        self.constant("bit_values", (in_field * places[:, None]).float())


def _quantizer(settings: CsiSettings, bits: int) -> Quantizer:
    if bits < _FEWEST_LATENT_BITS:
        raise InputError(
            f"the beam and `peaks` leave {max(bits, 0)} of the {settings.payload_bits} "
            f"`payload_bits` for the latents, which need {_FEWEST_LATENT_BITS}"
        )
    in_training = settings.quantization == "in-training"
    latents = settings.latents or (bits if settings.quantizer == "trellis" else bits // 2)
    if bits > 8 * latents or (settings.quantizer == "scalar" and latents > bits):
        raise InputError(f"{latents} `latents` cannot share {bits} bits")
    if settings.quantizer == "scalar":
        return ScalarQuantizer(bits, latents, in_training)
    if settings.quantizer == "vector":
        return VectorQuantizer(bits, latents, in_training, settings.segment_bits)
    return TrellisQuantizer(bits, latents, in_training)
