"""The kinds of NF. Each is imported on first use, so that the NRF loads no learning code."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Literal

from nwdaf_testbed.garbage import collect_garbage_as_usual

if TYPE_CHECKING:
    from fastapi import FastAPI

    from nwdaf_sbi.settings import NfSettings

Role = Literal["nrf", "server", "client", "consumer", "udm", "pcf"]

ROLES: dict[Role, tuple[str, str]] = {
    "nrf": ("nrf.settings:NrfSettings", "nrf.app"),
    "server": ("nwdaf_server.settings:ServerSettings", "nwdaf_server.app"),
    "client": ("nwdaf_testbed.hosting.role_settings:ClientRoleSettings", "nwdaf_client.app"),
    "consumer": ("fl_consumer.settings:ConsumerSettings", "fl_consumer.app"),
    "udm": ("nwdaf_testbed.stand_ins.udm.settings:UdmSettings", "nwdaf_testbed.stand_ins.udm.app"),
    "pcf": ("nwdaf_testbed.stand_ins.pcf.settings:PcfSettings", "nwdaf_testbed.stand_ins.pcf.app"),
}


def settings_type(role: Role) -> "type[NfSettings]":
    found: type[NfSettings] = resolve_name(ROLES[role][0])
    return found


def create_app(role: Role, settings: "NfSettings", *arguments: Any) -> "FastAPI":
    """`arguments` are those of the role's own `create_app`, after the settings."""
    module = (
        "nwdaf_testbed.hosting.aggregator"
        if getattr(settings, "aggregates", None)
        else ROLES[role][1]
    )
    create: Callable[..., FastAPI] = resolve_name(f"{module}:create_app")
    app = create(settings, *arguments)
    if role != "nrf":
        collect_garbage_as_usual()
    return app
