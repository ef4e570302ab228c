"""Nnwdaf_MLModelTraining (TS 29.520)."""

from typing import Any

from pydantic import Field

from nwdaf_sbi.types.common import (
    DurationSec,
    HttpUri,
    Percent,
    SbiModel,
    SupportedFeatures,
    Uinteger,
)
from nwdaf_sbi.types.provision import MLEventNotif, MLEventSubscription, ReportingInformation

TRAINING = "nnwdaf-mlmodeltraining"


class DataAvReq(SbiModel):
    inpEvents: list[dict[str, Any]] = Field(min_length=1)
    minNumSamples: Uinteger | None = None


class MLModelTrainInfo(SbiModel):
    dataAvReq: DataAvReq | None = None
    timeAvReq: str | None = None


class MLTrainReportInfo(SbiModel):
    maxResTime: DurationSec | None = None


class DelayEventNotif(SbiModel):
    delayEventInd: bool
    delayCause: str | None = None
    expCompTime: DurationSec | None = None


class StatusReportInfo(SbiModel):
    mlModelAcc: Percent | None = None


class NwdafMLModelTrainNotif(SbiModel):
    notifCorreId: str
    mlCorreId: str | None = None
    roundInd: Uinteger | None = None
    mLModelInfos: list[MLEventNotif] | None = None
    statusReport: StatusReportInfo | None = None
    delayEventNotif: DelayEventNotif | None = None
    termTrainReq: str | None = None


class FailureEventInfoForMLModelTrain(SbiModel):
    mLTrainEvent: str
    failureCodeTrain: str


class TrainingRequest(SbiModel):
    """What a subscription and its patch have in common."""

    eventReq: ReportingInformation | None = None
    mLModelInfos: list[MLEventNotif] | None = None
    mLModelTrainInfos: list[MLModelTrainInfo] | None = None
    mLPreFlag: bool | None = None
    mLAccChkFlg: bool | None = None
    skipFlInd: bool | None = None
    mLTrainRepInfo: MLTrainReportInfo | None = None
    roundInd: Uinteger | None = None


class NwdafMLModelTrainSubscPatch(TrainingRequest):
    notifUri: HttpUri | None = None


class NwdafMLModelTrainSubsc(TrainingRequest):
    mLEventSubscs: list[MLEventSubscription] = Field(min_length=1)
    notifUri: HttpUri
    notifCorreId: str
    mlCorreId: str | None = None
    suppFeats: SupportedFeatures | None = None
    failEventReports: list[FailureEventInfoForMLModelTrain] | None = None
    immReport: NwdafMLModelTrainNotif | None = None
