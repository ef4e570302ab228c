"""Users' consent, and who is told when it changes (TS 29.503)."""

from collections.abc import Iterable, Mapping
from urllib.parse import quote

from nwdaf_sbi.http.problem import Problem
from nwdaf_sbi.network_function import NetworkFunction
from nwdaf_sbi.storage.store import Message
from nwdaf_sbi.subscriptions import Subscriber, Subscription, Subscriptions
from nwdaf_sbi.types.common import ChangeItem
from nwdaf_sbi.types.sdm import (
    CONSENT_GIVEN,
    CONSENT_NOT_GIVEN,
    MODEL_TRAINING,
    SDM,
    ModificationNotification,
    NotifyItem,
    SdmSubscription,
)


class ConsentSubscription(Subscription):
    supi: str
    body: SdmSubscription


class ConsentRegister:
    """Stores each user's consent to model training, and notifies subscribers of a withdrawal."""

    def __init__(self, nf: NetworkFunction, consent: Mapping[str, bool]) -> None:
        self._nf = nf
        self._initial = consent
        self.subscriptions = Subscriptions(nf, "sdm", ConsentSubscription)
        nf.background(self._notify_missed_withdrawals)

    def consent_of(self, supi: str) -> str:
        if supi not in self._initial:
            raise Problem(404, "USER_NOT_FOUND", "there is no such user")
        given = self._initial[supi] and self._nf.store.read("withdrawn", supi) is None
        return CONSENT_GIVEN if given else CONSENT_NOT_GIVEN

    def subscribe(
        self, key: str, supi: str, body: SdmSubscription, subscriber: Subscriber
    ) -> SdmSubscription:
        self.consent_of(supi)
        self.subscriptions.check_room()
        body = body.model_copy(update={"subscriptionId": key})
        with self._nf.store.transaction() as transaction:
            subscription = ConsentSubscription(subscriber=subscriber, supi=supi, body=body)
            self.subscriptions.put(transaction, key, subscription)
        return body

    def withdraw(self, supis: Iterable[str]) -> None:
        change = ChangeItem(
            op="REPLACE",
            path=f"/userConsentPerPurposeList/{MODEL_TRAINING}",
            origValue=CONSENT_GIVEN,
            newValue=CONSENT_NOT_GIVEN,
        )
        withdrawn = set(supis)
        affected = {
            k: each for k, each in self.subscriptions.all().items() if each.supi in withdrawn
        }
        with self._nf.store.transaction() as transaction:
            for supi in withdrawn:
                transaction.put("withdrawn", supi, "")
            for key, each in affected.items():
                resource = f"{self._nf.api_root}/{SDM}/v2/{quote(each.supi, safe='')}/uc-data"
                items = [NotifyItem(resourceId=resource, changes=[change])]
                message = Message(
                    url=each.body.callbackReference,
                    body=ModificationNotification(notifyItems=items).wire(),
                    callback="Nudm_SDM_Notification; apiversion=2",
                    http1=each.subscriber.http1,
                )
                self.subscriptions.notify(transaction, key, message)

    async def _notify_missed_withdrawals(self) -> None:
        """Tell the subscribers of users who withdrew while this UDM was down."""
        known = self._nf.store.read_all("withdrawn")
        self.withdraw(s for s, given in self._initial.items() if not given and s not in known)
