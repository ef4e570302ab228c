"""Common data types (TS 29.571). Attributes have their wire names, odd spellings and all."""

from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, AwareDatetime, BaseModel, ConfigDict, Field, Strict


class SbiModel(BaseModel):
    """A JSON object. Unknown attributes are kept, and a known one must have its JSON type."""

    model_config = ConfigDict(extra="allow", strict=True, allow_inf_nan=False)

    def wire(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_none=True, by_alias=True)


@dataclass(frozen=True)
class StrictPattern:
    """Marks a string that real peers get wrong: only `strict` holds it to this pattern."""

    pattern: str


FQDN_PATTERN = r"([0-9A-Za-z]([-0-9A-Za-z]{0,61}[0-9A-Za-z])?\.)+[A-Za-z]{2,63}\.?"


def _callable_uri(uri: str) -> str:
    parts = urlsplit(uri)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("must be an absolute http or https URI")
    return uri


HttpUri = Annotated[str, AfterValidator(_callable_uri)]
DateTime = Annotated[AwareDatetime, Strict(False)]
Uinteger = Annotated[int, Field(ge=0, lt=2**63)]
Percent = Annotated[int, Field(ge=0, le=100)]
DurationSec = Annotated[int, Field(ge=0, lt=2**31)]
SupportedFeatures = Annotated[str, Field(pattern=r"^[A-Fa-f0-9]*$")]
VendorId = Annotated[str, Field(pattern=r"^[0-9]{6}$")]
Tac = Annotated[str, Field(pattern=r"^([A-Fa-f0-9]{4}|[A-Fa-f0-9]{6})$")]
NfInstanceId = Annotated[
    str,
    Field(pattern=r"^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$"),
    AfterValidator(str.lower),
]


def common_features(offered: str | None, supported: int) -> int:
    """The features that both sides support (TS 29.500 clause 6.6.2). Feature 1 is bit 0."""
    return int(offered or "0", 16) & supported


class PlmnId(SbiModel):
    mcc: str = Field(pattern=r"^[0-9]{3}$")
    mnc: str = Field(pattern=r"^[0-9]{2,3}$")


class Tai(SbiModel):
    plmnId: PlmnId
    tac: Tac


class Snssai(SbiModel):
    sst: int = Field(ge=0, le=255)
    sd: str | None = Field(None, pattern=r"^[A-Fa-f0-9]{6}$")


class TimeWindow(SbiModel):
    startTime: DateTime
    stopTime: DateTime


class ChangeItem(SbiModel):
    op: str
    path: str
    origValue: Any = None
    newValue: Any = None


class InvalidParam(SbiModel):
    param: str
    reason: str | None = None


class ProblemDetails(SbiModel):
    status: int | None = None
    title: str | None = None
    cause: str | None = None
    detail: str | None = None
    invalidParams: list[InvalidParam] | None = None
