"""The keys of a scenario's `task` and `data` for temporal compression and for prediction."""

from typing import Literal, Self

from pydantic import Field, PositiveInt, ValidationError, model_validator

from csi_feedback.settings import CsiData, CsiSettings, first_problem
from nwdaf_ml.torch_task import TorchSettings

MAX_SLOTS = 4000
MAX_USERS = 100_000


class SequenceSettings(TorchSettings):
    negotiable = (
        TorchSettings.negotiable
        | dict.fromkeys(["rank", "ports", "subbands", "array", "width"])
        | {"slots": (2, 256)}
    )

    rank: int = Field(1, description="Layers; one model serves them all.")
    ports: int | None = Field(None, description="Default: a file's, or 32.")
    subbands: int | None = Field(None, description="Default: a file's, or 13.")
    array: tuple[PositiveInt, PositiveInt] | None = Field(
        None, description="[N1 columns, N2 rows]. Default: found from a file, or two rows."
    )
    slots: int = Field(32, ge=2, le=MAX_SLOTS, description="The length of a sequence.")
    width: int = Field(32, ge=4, le=1024, description="The width of the network's hidden layers.")

    @property
    def fewest_slots(self) -> int:
        return 2

    def one_slot(self) -> CsiSettings:
        """The per-slot task's settings for the same layers, subbands and ports."""
        return CsiSettings(
            rank=self.rank, ports=self.ports, subbands=self.subbands, array=self.array
        )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        try:
            self.one_slot()
        except ValidationError as error:
            raise ValueError(first_problem(error)) from error
        if self.slots < self.fewest_slots:
            raise ValueError(f"`slots` must be at least the {self.fewest_slots} of both windows")
        return self


class TemporalSettings(SequenceSettings):
    negotiable = SequenceSettings.negotiable | dict.fromkeys(
        ["payload_bits", "paths", "search", "lost_reports"]
    )

    payload_bits: int = Field(
        60,
        ge=24,
        le=320,
        description="The report's bits per slot and layer, including side information.",
    )
    paths: int | None = Field(
        None,
        ge=4,
        le=128,
        description="The paths in the state. By default it depends on the payload.",
    )
    search: int = Field(4, ge=1, le=64, description="Codes that the UE follows at each scale.")
    lost_reports: float = Field(
        0.0,
        ge=0,
        le=0.9,
        description="The share of reports that are lost, in training and in scoring.",
    )

    local_steps: int = Field(5, ge=1, description="Optimizer steps per client and round.")
    batch_size: int = Field(8, ge=1, description="Sequences per step.")
    learning_rate: float = Field(1e-2, gt=0, description="The peak of the schedule.")

    @property
    def path_count(self) -> int:
        return self.paths or 12 + self.payload_bits // 5


class PredictionSettings(SequenceSettings):
    negotiable = SequenceSettings.negotiable | dict.fromkeys(["observed", "predicted", "predictor"])

    observed: int = Field(4, ge=1, le=16, description="The slots of the observation window.")
    predicted: int = Field(1, ge=1, le=16, description="The slots of the prediction window.")
    predictor: Literal["network", "adaptive", "linear"] = Field(
        "network", description="The last two are linear, with taps for each user or for all."
    )

    slots: int = Field(12, ge=2, le=MAX_SLOTS, description="The length of a sequence.")
    batch_size: int = Field(16, ge=1, description="Windows per step.")
    learning_rate: float = Field(2e-2, gt=0, description="The peak of the schedule.")

    @property
    def fewest_slots(self) -> int:
        return self.observed + self.predicted


class TemporalData(CsiData):
    """Generated sequences, or a file."""

    samples: int = Field(128, ge=1, le=MAX_USERS, description="Users, each with one sequence.")
    validation_samples: int | None = Field(
        None, ge=1, le=MAX_USERS, description="Users besides. Default: a tenth, up to 512 slots."
    )
    speed_kmh: float = Field(3.0, ge=0, le=500, description="The speed of every user.")
    interval_ms: float = Field(5.0, ge=0.1, le=1000, description="From one slot to the next.")


class PredictionData(TemporalData):
    """Generated sequences, or a file."""

    samples: int = Field(512, ge=1, le=MAX_USERS, description="Users, each with one sequence.")
    speed_kmh: float = Field(30.0, ge=0, le=500, description="The speed of every user.")
    indoor: float = Field(0.0, ge=0, le=1, description="The share of UMa or UMi users indoors.")
