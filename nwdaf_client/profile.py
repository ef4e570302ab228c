"""What an FL client tells the NRF about itself."""

from nwdaf_client.settings import ClientSettings
from nwdaf_sbi.nrf_client.registration import Registration
from nwdaf_sbi.types.common import Tai
from nwdaf_sbi.types.nrf import MlAnalyticsInfo, MlModelInterInfo
from nwdaf_sbi.types.training import TRAINING


def advertise(
    settings: ClientSettings,
    registration: Registration,
    analytics_ids: list[str],
    fl_capability: str,
) -> None:
    """Offer Nnwdaf_MLModelTraining, and say for what, where and when the client can train."""
    registration.offer(TRAINING, full_version="1.0.5")
    registration.set_load(settings.load)
    vendors = settings.allowed_vendors or [settings.vendor_id]
    entry = MlAnalyticsInfo(
        mlAnalyticsIds=analytics_ids,
        flCapabilityType=fl_capability,
        trackingAreaList=[Tai(plmnId=settings.plmn, tac=tac) for tac in settings.tacs] or None,
        snssaiList=settings.snssais or None,
        flTimeInterval=settings.available,
        mlModelInterInfo=MlModelInterInfo(vendorList=vendors),
    )
    registration.set_ml_analytics([entry])
