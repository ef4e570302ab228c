"""The server's `compression` setting."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from nwdaf_ml.compression import Coding

SPARSE = {"ratio": 32, "prune": 0.3}


class Compression(Coding):
    prune: float = Field(
        0, ge=0, lt=1, description="The share of each weight matrix to prune when training stops."
    )
    fine_tune_rounds: int = Field(
        8,
        ge=1,
        description="Rounds after pruning. They count towards the round limit, and take at most "
        "half of it.",
    )

    @property
    def coding(self) -> dict[str, Any]:
        """What a client needs to know."""
        return self.model_dump(include=set(Coding.model_fields), exclude_none=True)


def _preset(value: Any) -> Any:
    if isinstance(value, str) and value not in ("none", "sparse"):
        raise ValueError("write none, sparse, or settings such as {ratio: 13}")
    return {"none": None, "sparse": SPARSE}[value] if isinstance(value, str) else value


CompressionOption = Annotated[
    Compression | None,
    BeforeValidator(_preset, json_schema_input_type=Literal["none", "sparse"] | Compression | None),
]
