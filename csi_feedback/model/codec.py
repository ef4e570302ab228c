"""An autoencoder behind the same interface as the codebook."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from csi_feedback.bits import Bits
from csi_feedback.model.autoencoder import Autoencoder
from csi_feedback.samples import Eigenvectors

# Large enough to be efficient, and small enough for the CPU's cache.
_VECTORS_AT_ONCE = 128


@dataclass(frozen=True)
class LearnedCodec:
    """An autoencoder as a `Codec`. A report is the concatenation of the layers' bit strings."""

    module: Autoencoder

    @torch.no_grad()
    def encode(self, eigenvectors: Eigenvectors) -> Bits:
        step = max(1, _VECTORS_AT_ONCE // round(max(self.module.settings.search, 1) ** 0.5))
        bits = self._in_blocks(self.module.encode, real_layers(eigenvectors), step)
        return bits.reshape(len(eigenvectors), -1)

    @torch.no_grad()
    def decode(self, bits: Bits) -> Eigenvectors:
        layers = bits.reshape(-1, self.module.settings.payload_bits)
        vectors = self._in_blocks(self.module.decode, layers, _VECTORS_AT_ONCE)
        return vectors.view(np.complex64).reshape(len(bits), -1, *vectors.shape[1:3])

    @torch.no_grad()
    def prepare(self, eigenvectors: Eigenvectors) -> dict[str, NDArray[Any]]:
        """The module's training inputs, with the axes (samples, layers, ...)."""
        vectors, arrays = real_layers(eigenvectors), dict[str, NDArray[Any]]()
        for at in range(0, len(vectors), _VECTORS_AT_ONCE):
            rows = slice(at, at + _VECTORS_AT_ONCE)
            for name, tensor in self.module.prepare(self._tensor(vectors[rows])).items():
                part = tensor.cpu().numpy()
                if at == 0:
                    arrays[name] = np.empty((len(vectors), *part.shape[1:]), part.dtype)
                arrays[name][rows] = part
        shape = eigenvectors.shape[:2]
        return {name: array.reshape(*shape, *array.shape[1:]) for name, array in arrays.items()}

    def _in_blocks(
        self, function: Callable[[Tensor], Tensor], array: NDArray[Any], step: int
    ) -> NDArray[Any]:
        blocks = (self._tensor(array[at : at + step]) for at in range(0, len(array), step))
        return np.concatenate([function(block).cpu().numpy() for block in blocks])

    def _tensor(self, array: NDArray[Any]) -> Tensor:
        return torch.tensor(array, device=self.module.bit_values.device)


def real_layers(eigenvectors: Eigenvectors) -> NDArray[np.float32]:
    """(samples x layers, subbands, ports, real and imaginary)"""
    floats = np.ascontiguousarray(eigenvectors, np.complex64).view(np.float32)
    return floats.reshape(-1, *eigenvectors.shape[2:], 2)
