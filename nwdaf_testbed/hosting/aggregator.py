"""An FL_SERVER_AND_CLIENT NWDAF: the client's role, with an FL server as its trainer."""

from collections.abc import Callable

from nwdaf_client.app import FlClientRole
from nwdaf_ml.errors import InputError
from nwdaf_ml.task_catalog import TaskCatalog
from nwdaf_ml.training.trainer import Trainer
from nwdaf_sbi.host import Host
from nwdaf_sbi.network_function import NetworkFunction
from nwdaf_sbi.types.nrf import FL_SERVER_AND_CLIENT
from nwdaf_server.api.training import HasFlClients
from nwdaf_server.app import FL_CALLBACK_ROUTERS
from nwdaf_server.training.hierarchy import AreaTrainer
from nwdaf_testbed.hosting.role_settings import ClientRoleSettings


class AreaAggregatorApp(FlClientRole, HasFlClients):
    """An FL client of the server above it, and the FL server of the clients in its area."""

    def __init__(
        self,
        settings: ClientRoleSettings,
        host: Host | None = None,
        wrap_trainer: Callable[[Trainer], Trainer] | None = None,
    ) -> None:
        assert settings.aggregates
        if not settings.tacs:
            raise InputError(
                f"{settings.name} needs `tacs`: it aggregates the clients in that area"
            )
        nf = NetworkFunction("NWDAF", settings, host)
        catalog = TaskCatalog([settings.task], settings, main_is_shared=settings.task_is_shared)
        area = AreaTrainer(nf, settings.aggregates, settings.tacs, catalog.main)
        super().__init__(
            nf,
            settings,
            catalog,
            {catalog.main.analytics_id: wrap_trainer(area) if wrap_trainer else area},
            lambda subscription_id, analytics_id: area.data_version(subscription_id),
            fl_capability=FL_SERVER_AND_CLIENT,
            other_routers=FL_CALLBACK_ROUTERS,
        )
        self.processes = area
        self.status_watches = [area.directory.watch]
