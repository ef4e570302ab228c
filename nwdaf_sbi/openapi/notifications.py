"""The notifications of each kind of subscription, as operations."""

from dataclasses import dataclass

from pydantic import BaseModel

from nwdaf_sbi.openapi.replies import errors
from nwdaf_sbi.openapi.schemas import Json, ref
from nwdaf_sbi.types.analytics import NnwdafEventsSubscriptionNotification
from nwdaf_sbi.types.monitor import MLModelMonitorNotify
from nwdaf_sbi.types.nrf import NotificationData
from nwdaf_sbi.types.provision import NwdafMLModelProvNotif
from nwdaf_sbi.types.sdm import ModificationNotification
from nwdaf_sbi.types.training import NwdafMLModelTrainNotif


@dataclass(frozen=True)
class Notification:
    name: str
    subscription: str
    uri_attribute: str
    body: type[BaseModel]
    summary: str
    in_array: bool = False

    @property
    def request_body(self) -> Json:
        schema = ref(self.body.__name__)
        if self.in_array:
            schema = {"type": "array", "items": schema, "minItems": 1}
        return {"required": True, "content": {"application/json": {"schema": schema}}}

    @property
    def operation(self) -> Json:
        return {
            "summary": self.summary,
            "description": f"Sent to the `{self.uri_attribute}` of a {self.subscription}, "
            "at least once and without a token.",
            "requestBody": self.request_body,
            "responses": {"204": {"description": "No Content"}} | errors("400", "404", "503"),
        }

    @property
    def callbacks(self) -> Json:
        return {self.name: {f"{{$request.body#/{self.uri_attribute}}}": {"post": self.operation}}}


NOTIFICATIONS = (
    Notification(
        "model",
        "NwdafMLModelProvSubsc",
        "notifUri",
        NwdafMLModelProvNotif,
        "An MTLF reports progress or a model",
        in_array=True,
    ),
    Notification(
        "training",
        "NwdafMLModelTrainSubsc",
        "notifUri",
        NwdafMLModelTrainNotif,
        "An FL client reports a result, a delay or that it leaves",
    ),
    Notification(
        "accuracy",
        "MLModelMonitorSub",
        "notificationUri",
        MLModelMonitorNotify,
        "An AnLF reports how a model does in use",
    ),
    Notification(
        "analytics",
        "NnwdafEventsSubscription",
        "notificationURI",
        NnwdafEventsSubscriptionNotification,
        "An NWDAF reports statistics or a prediction",
        in_array=True,
    ),
    Notification(
        "nf_status",
        "SubscriptionData",
        "nfStatusNotificationUri",
        NotificationData,
        "The NRF reports that an NF came, changed or went",
    ),
    Notification(
        "consent",
        "SdmSubscription",
        "callbackReference",
        ModificationNotification,
        "The UDM reports that a user's consent has changed",
    ),
)
