"""Nnwdaf_MLModelMonitor (TS 29.520)."""

from typing import Any, Self

from pydantic import Field, model_validator

from nwdaf_sbi.types.common import (
    HttpUri,
    NfInstanceId,
    Percent,
    SbiModel,
    SupportedFeatures,
    TimeWindow,
    Uinteger,
)
from nwdaf_sbi.types.provision import ReportingInformation

MONITOR = "nnwdaf-mlmodelmonitor"


class MLModelMonitorReg(SbiModel):
    modelId: Uinteger
    consumerId: NfInstanceId | None = None
    consumerSetId: str | None = None
    mLEvent: str | None = None

    @model_validator(mode="after")
    def _has_one_consumer(self) -> Self:
        if (self.consumerId is None) == (self.consumerSetId is None):
            raise ValueError("exactly one of consumerId and consumerSetId is required")
        return self


class MLModelAccuracyInfo(SbiModel):
    modelId: Uinteger
    modelMetric: str | None = None
    mlModelAcc: Percent | None = None
    inferenceNum: Uinteger | None = None
    monitorInterval: TimeWindow | None = None


class MLModelMonitorNotify(SbiModel):
    notifCorrId: str
    modelAccuInfos: list[MLModelAccuracyInfo] | None = None
    anaFeedbacks: list[dict[str, Any]] | None = None
    accuMeetInd: bool | None = None

    @model_validator(mode="after")
    def _has_content(self) -> Self:
        if not (self.modelAccuInfos or self.anaFeedbacks):
            raise ValueError("modelAccuInfos or anaFeedbacks is required")
        return self


class MLModelMonitorSub(SbiModel):
    modelIds: list[Uinteger] = Field(min_length=1)
    notificationUri: HttpUri
    notifCorrId: str
    modelMetric: str | None = None
    accuThreshold: Percent | None = None
    mLEvent: str | None = None
    eventReportReq: ReportingInformation | None = None
    immReport: MLModelMonitorNotify | None = None
    suppFeat: SupportedFeatures | None = None
