"""A model whose encoder runs in the UE and whose decoder runs in the network.

This is all that a consumer needs to serve such models and to manage their life cycle.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from nwdaf_ml.data import Samples
from nwdaf_ml.model import Model

Values = NDArray[np.floating[Any]]
"""Real numbers. The first axis counts samples."""
Reports = NDArray[np.uint8]
"""One report a row, one 0 or 1 a column."""


@dataclass(frozen=True)
class SchemeCost:
    parameters: int
    encoder_flops: int
    """For one report."""
    decoder_flops: int


@dataclass(frozen=True)
class Scheme:
    """One way to send an input in so many bits. Any thread may call it, and any bits decode."""

    bits: int
    encode: Callable[[Values], Reports]
    decode: Callable[[Reports], Values]
    cost: SchemeCost | None = None


class TwoSided(ABC):
    """One model's two sides, and what holds for all models of the same `configuration`."""

    learned: Scheme
    fallbacks: dict[str, Scheme]
    """The non-learned schemes by ID, at least one."""
    shape: tuple[int, ...]
    """Of one input, and of one output."""
    configuration: dict[str, Any]
    """What an input means, as JSON."""

    @abstractmethod
    def inputs_of(self, samples: Samples) -> Values:
        """The task's own data as inputs."""

    @abstractmethod
    def checked(self, values: Values) -> Values:
        """A caller's finite numbers, of the right `shape`, as inputs. Raises `InputError`."""

    @abstractmethod
    def scores(self, inputs: Values, outputs: Values) -> Values:
        """The task's metric for each sample, from 0 to 1. Higher is better."""

    @abstractmethod
    def features(self, inputs: Values) -> Values:
        """A few cheap statistics of each input, which show how hard it is and when it changes."""

    @abstractmethod
    def cqi(
        self, inputs: Values, outputs: Values, snr_db: Values
    ) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The wideband and subband CQIs if the network transmits by `outputs`.

        `snr_db` is one number, or as many as the task can use. Raises `InputError`.
        """


@runtime_checkable
class TwoSidedTask(Protocol):
    """What a task adds to be usable under a consumer's `life_cycle`."""

    @property
    def report_bits(self) -> int: ...

    def two_sided(self, model: Model) -> TwoSided: ...
