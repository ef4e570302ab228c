"""What an MTLF tells the NRF about itself."""

from nwdaf_sbi.network_function import NetworkFunction
from nwdaf_sbi.nrf_client.registration import Registration
from nwdaf_sbi.types.common import Tai
from nwdaf_sbi.types.monitor import MONITOR
from nwdaf_sbi.types.nrf import FL_SERVER, MlAnalyticsInfo, MlModelInterInfo
from nwdaf_sbi.types.provision import PROVISION
from nwdaf_sbi.types.vendor import FlActivity
from nwdaf_server.settings import ServerSettings
from nwdaf_server.training.manager import ProcessManager


def advertise(
    nf: NetworkFunction,
    settings: ServerSettings,
    registration: Registration,
    processes: ProcessManager,
) -> None:
    """Describe the MTLF, and keep it known for which Analytics IDs it is doing FL."""
    registration.offer(PROVISION, full_version="1.1.4")
    registration.offer(MONITOR, full_version="1.0.2")
    advertised: set[str] | None = None

    def entry(analytics_id: str, doing_fl: bool) -> MlAnalyticsInfo:
        info = MlAnalyticsInfo(
            mlAnalyticsIds=[analytics_id],
            flCapabilityType=FL_SERVER if settings.fl_server else None,
            trackingAreaList=[Tai(plmnId=settings.plmn, tac=tac) for tac in settings.tacs] or None,
            snssaiList=settings.snssais or None,
            mlModelInterInfo=MlModelInterInfo(
                vendorList=settings.allowed_vendors or [settings.vendor_id]
            ),
        )
        return nf.vendor.attach(info, FlActivity(doingFl=doing_fl))

    def refresh() -> None:
        nonlocal advertised
        busy = processes.doing_fl()
        if busy != advertised:
            advertised = busy
            registration.set_ml_analytics([entry(i, i in busy) for i in processes.planner.tasks])

    processes.on_change = refresh
    refresh()
