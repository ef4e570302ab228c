"""The retrieval part of Nadrf_MLModelManagement (TS 29.575)."""

from nwdaf_sbi.types.common import SbiModel, Uinteger
from nwdaf_sbi.types.provision import MLModelAddr

MODEL_MANAGEMENT = "nadrf-mlmodelmanagement"


class MLModelInfo(SbiModel):
    modelUniqueId: Uinteger
    mlFileAddr: MLModelAddr


class NadrfMLModelStoreRecord(SbiModel):
    mlModelInfo: list[MLModelInfo] | None = None
