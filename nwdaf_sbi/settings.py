"""The settings that every NF has."""

from ipaddress import ip_address
from pathlib import Path
from typing import Annotated

from platformdirs import user_state_path
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from nwdaf_sbi.types.common import HttpUri, NfInstanceId, PlmnId, VendorId

IpAddress = Annotated[str, AfterValidator(lambda text: str(ip_address(text)))]


class Settings(BaseModel):
    """Something that a user writes: an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)


class Limits(Settings):
    body_bytes: int = Field(2_000_000, ge=1, description="The largest request body.")
    nesting: int = Field(32, ge=8, description="The deepest JSON nesting in a request.")
    model_bytes: int = Field(2_000_000_000, ge=1, description="The largest model to download.")
    subscriptions: int = Field(10_000, ge=1, description="The most subscriptions of one kind.")


class NfSettings(Settings):
    name: str = Field(min_length=1, description="The NF's name in logs and at the NRF.")
    instance_id: NfInstanceId | None = Field(
        None, description="By default a random one, kept with the NF's state."
    )
    host: IpAddress = Field("127.0.0.1", description="The address to listen on.")
    port: int = Field(ge=1, le=65535, description="The port to listen on.")
    advertise: str | None = Field(
        None, description="The address or name at which peers reach this NF. By default `host`."
    )
    nrf: HttpUri = Field("http://127.0.0.1:29510", description="The NRF's API root.")
    heartbeat_s: int = Field(10, ge=1, description="The heartbeat period; the NRF's value wins.")
    plmn: PlmnId = PlmnId(mcc="001", mnc="01")
    vendor_id: VendorId = Field("032473", description="The vendor in this NF's profile.")
    enterprise_number: VendorId = Field(
        "032473", description="Names the vendor-specific member. All peers must agree on it."
    )
    seed: int = Field(1, ge=0, description="Seeds data and training, never secrets.")
    state_dir: Path | None = Field(
        None, description="Holds the database and model files. By default the user's state folder."
    )
    database_url: str | None = Field(None, description="By default SQLite in `state_dir`.")
    model_hosts: list[str] = Field(
        default_factory=list,
        description="Hosts to download models from, besides the peer that announces one.",
    )
    insecure: bool = Field(False, description="Allow listening beyond loopback without security.")
    limits: Limits = Limits()

    @property
    def state_path(self) -> Path:
        return self.state_dir or user_state_path("nwdaf-fl") / f"{type(self).__name__}-{self.port}"

    @property
    def scheme(self) -> str:
        return "http"

    @property
    def address(self) -> str:
        return self.advertise or self.host

    @property
    def api_root(self) -> str:
        host = f"[{self.address}]" if ":" in self.address else self.address
        return f"{self.scheme}://{host}:{self.port}"

    @property
    def on_loopback(self) -> bool:
        return ip_address(self.host).is_loopback
