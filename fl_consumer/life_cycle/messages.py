"""The bodies of the life-cycle API. No standard defines it."""

import math
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import ConfigDict, Field, model_validator

from nwdaf_ml.two_sided import Values
from nwdaf_sbi.types.common import SbiModel

LIFE_CYCLE = "nwdaf-fl-life-cycle"
MOST_SAMPLES = 256
FEWEST_FOR_DRIFT = 32

Source = Literal["FEDERATED", "FILE", "FALLBACK"]
Alarm = Literal["INPUT_DRIFT", "CODE_DRIFT", "PROXY"]
Conditions = dict[str, list[str]]


class _Request(SbiModel):
    # A mistyped limit must not pass for no limit.
    model_config = ConfigDict(extra="forbid")


class Tensor(_Request):
    """Real numbers in row-major order. The first axis counts samples."""

    shape: list[Annotated[int, Field(ge=1, le=2**24)]] = Field(max_length=8)
    data: list[float] = Field(fail_fast=True)

    @classmethod
    def of(cls, values: Values) -> "Tensor":
        # The digits that float32 has, and not those that its conversion would add.
        data = values.astype(float).round(7).ravel().tolist()
        return cls.model_construct(shape=list(values.shape), data=data)

    @model_validator(mode="after")
    def _is_full(self) -> Self:
        if (size := math.prod(self.shape)) != len(self.data):
            raise ValueError(f"the shape needs {size} numbers, and `data` has {len(self.data)}")
        return self

    def array(self) -> Values:
        return np.array(self.data).reshape(self.shape)


class Findings(SbiModel):
    """What the last batch showed of one model."""

    score: float | None = Field(None, description="Measured against the ground truth.")
    proxyScore: float | None = Field(None, description="As a UE estimates it, with no decoder.")
    inputDrift: float | None = Field(None, description="From the reference, in standard errors.")
    codeDrift: float | None = Field(None, description="The same for the reports and outputs.")
    alarms: list[Alarm] | None = None


class ModelInfo(SbiModel):
    modelId: str
    source: Source
    state: Literal["ACTIVE", "INACTIVE", "DEACTIVATED"]
    payloadBits: int
    parameters: int | None = None
    encoderFlops: int | None = Field(None, description="For one report.")
    decoderFlops: int | None = None
    conditions: Conditions = Field(description="What it suits. It suits all that is not named.")
    modelUniqueId: int | None = Field(None, description="The MTLF's ID of a federated model.")
    validationScore: float | None = None
    findings: Findings | None = None


class ModelCatalog(SbiModel):
    activeModelId: str
    fallbackModelId: str
    heldByOperator: bool = Field(description="The active model was activated over this API.")
    metric: str
    inputShape: list[int] = Field(description="Of one sample.")
    configuration: dict[str, Any]
    models: list[ModelInfo]


class Budget(_Request):
    """What a UE can afford, and where it is."""

    maxBits: int | None = Field(None, ge=1, description="By default the consumer's `max_bits`.")
    maxEncoderFlops: float | None = Field(None, ge=0, description="For one report.")
    maxParameters: float | None = Field(None, ge=0, description="Of both sides together.")
    conditions: dict[str, str] = Field(default_factory=dict)


class Measurement(_Request):
    inputs: Tensor


class EncodeRequest(Measurement):
    modelId: str | None = Field(None, description="By default the active model.")


class EncodeResult(SbiModel):
    modelId: str
    reports: list[str] = Field(description="For each sample, its bits as 0 and 1.")
    proxyScores: list[float] | None = None
    inputDrift: float | None = Field(None, description=f"From {FEWEST_FOR_DRIFT} samples on.")


class DecodeRequest(_Request):
    modelId: str = Field(description="The one that encoded them, which may be active no longer.")
    reports: list[Annotated[str, Field(pattern=r"^[01]+$")]] = Field(
        min_length=1, max_length=MOST_SAMPLES
    )


class DecodeResult(SbiModel):
    outputs: Tensor
    codeDrift: float | None = Field(None, description=f"From {FEWEST_FOR_DRIFT} reports on.")


class CqiRequest(EncodeRequest):
    snrDb: float = Field(ge=-50, le=50, description="Of a layer that its eigenvector precodes.")
    gainsDb: Tensor | None = Field(
        None, description="Added to it, by sample, by sample and layer, or also by subband."
    )


class Cqi(SbiModel):
    """Indices of TS 38.214 Table 5.2.2.1-3, for each sample."""

    wideband: list[int]
    subbands: list[list[int]]


class CqiResult(SbiModel):
    modelId: str
    original: Cqi
    reconstructed: Cqi
