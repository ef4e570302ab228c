"""A scenario's `strategy`. Reading it does not load Flower."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field


class StrategySpec(BaseModel):
    """A strategy by name or file. Every other key is an argument of its class."""

    model_config = ConfigDict(extra="allow", validate_by_name=True, serialize_by_alias=True)

    name: str = Field("FedAvg", description="One of Flower's strategies, or an installed one.")
    file: Path | None = Field(None, description="A Python file that defines a Flower strategy.")
    class_name: str | None = Field(
        None, alias="class", description="The class in `file`, if it defines several."
    )

    @property
    def arguments(self) -> dict[str, Any]:
        return dict(self.model_extra or {})
