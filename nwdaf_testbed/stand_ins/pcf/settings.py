"""The settings of the stand-in PCF."""

from pydantic import Field

from nwdaf_sbi.settings import NfSettings, Settings


class PcfOptions(Settings):
    overload: int = Field(80, ge=1, le=100, description="The load that it wants warning of.")
    report_period_s: int = Field(10, ge=1, description="How often it hears the present load.")


class PcfSettings(PcfOptions, NfSettings):
    name: str = Field("pcf", min_length=1)
    port: int = Field(29507, ge=1, le=65535)
