"""The client's settings plus `aggregates`, which needs the server's package too."""

from pydantic import Field

from nwdaf_client.settings import ClientOptions, ClientSettings
from nwdaf_server.settings import ClientRules


class ClientRoleOptions(ClientOptions):
    aggregates: ClientRules | None = Field(
        None, description="Have no data, but aggregate the clients within `tacs`, by these rules."
    )


class ClientRoleSettings(ClientRoleOptions, ClientSettings):
    pass
