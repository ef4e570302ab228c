"""The user consent part of Nudm_SDM (TS 29.503)."""

from pydantic import Field

from nwdaf_sbi.types.common import ChangeItem, HttpUri, NfInstanceId, SbiModel

SDM = "nudm-sdm"
MODEL_TRAINING = "MODEL_TRAINING"
CONSENT_GIVEN = "CONSENT_GIVEN"
CONSENT_NOT_GIVEN = "CONSENT_NOT_GIVEN"


class UcSubscriptionData(SbiModel):
    userConsentPerPurposeList: dict[str, str] | None = None


class SdmSubscription(SbiModel):
    nfInstanceId: NfInstanceId
    callbackReference: HttpUri
    monitoredResourceUris: list[str] = Field(min_length=1)
    subscriptionId: str | None = None


class NotifyItem(SbiModel):
    resourceId: str
    changes: list[ChangeItem] = Field(min_length=1)


class ModificationNotification(SbiModel):
    notifyItems: list[NotifyItem] = Field(min_length=1)
    subscriptionId: str | None = None
