"""The settings of the stand-in UDM."""

from pydantic import Field

from nwdaf_sbi.settings import NfSettings


class UdmSettings(NfSettings):
    name: str = Field("udm", min_length=1)
    port: int = Field(29503, ge=1, le=65535)
    consent: dict[str, bool] = Field(
        {}, description="By SUPI, whether the user consents to model training. Others are unknown."
    )
