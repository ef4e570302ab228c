"""Wires the MTLF together."""

from fastapi import APIRouter, FastAPI

from nwdaf_ml.aggregation import Aggregator
from nwdaf_sbi.host import Host
from nwdaf_sbi.http.app import build_app
from nwdaf_sbi.models import model_files
from nwdaf_sbi.network_function import NetworkFunction
from nwdaf_sbi.nrf_client import nf_status
from nwdaf_sbi.nrf_client.registration import Registration
from nwdaf_server.api import monitor, provision, training
from nwdaf_server.metrics import FlMetrics
from nwdaf_server.profile import advertise
from nwdaf_server.provision.monitoring import Monitoring
from nwdaf_server.provision.subscriptions import ProvisionSubscriptions
from nwdaf_server.settings import ServerSettings
from nwdaf_server.training.manager import ProcessManager
from nwdaf_server.training.phases import RoundGate

FEDERATION_ROUTERS: tuple[APIRouter, ...] = (training.callbacks, nf_status.router)
"""What any NF that has FL clients serves, given `remote_clients_of`, `knows_process` and
`status_watches`."""

ROUTERS = (
    *FEDERATION_ROUTERS,
    model_files.router,
    provision.router,
    monitor.router,
    monitor.callbacks,
)


def create_app(
    settings: ServerSettings, host: Host | None = None, gate: RoundGate | None = None
) -> FastAPI:
    # A wrong strategy or selection is named now, not in the first round.
    Aggregator(settings.strategy)
    if settings.selection:
        settings.selection.build()
    nf = NetworkFunction("NWDAF", settings, host)
    processes = ProcessManager(nf, settings, gate)
    advertise(nf, settings, Registration(nf), processes)
    app = build_app(nf, "FL server NWDAF", ROUTERS)
    app.state.provision = ProvisionSubscriptions(nf, settings, processes)
    app.state.monitoring = Monitoring(nf, settings.retraining, processes)
    FlMetrics(nf, processes)
    app.state.processes = processes
    app.state.remote_clients_of = processes.remote_clients
    app.state.knows_process = processes.knows
    app.state.status_watches = [processes.directory.watch] if processes.directory else []
    return app
