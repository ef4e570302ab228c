"""The query parameters of NFDiscover that this NRF acts on (TS 29.510 clause 6.2.3.2.3.1)."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, Json, ValidationError
from pyreqwest.http import Url

from nrf.coverage import plmn_key
from nrf.criteria import Criteria
from nwdaf_sbi.problem import Problem, validation_problem
from nwdaf_sbi.types.common import NfInstanceId, PlmnId, SupportedFeatures, Tai, VendorId
from nwdaf_sbi.types.nrf import ExtSnssai, MlAnalyticsInfo

_Item = TypeVar("_Item")
_Word = Annotated[str, Field(min_length=1)]
_Commas = Annotated[list[_Item], BeforeValidator(lambda text: text.split(","))]
_Some = Annotated[list[_Item], Field(min_length=1)]
_Flag = Literal["true", "false"]

_MANDATORY = ("target-nf-type", "requester-nf-type")
_KIND_OF_LIST = {
    "service_names": "service",
    "target_nf_instance_id_list": "id",
    "vendor_ids": "vendor",
    "nsi_list": "nsi",
}
_KIND_OF_VALUE = {
    "target_nf_type": "type",
    "target_nf_instance_id": "id",
    "target_nf_set_id": "set",
    "serving_nf_type": "servingType",
    "serving_nf_set_id": "servingSet",
}
_CAPABILITY_OF_FLAG = {
    "ml_accuracy_checking_ind": "mlModelAccuracyChecking",
    "analytics_accuracy_checking_ind": "analyticsAccuracyChecking",
    "analytics_aggregation_ind": "analyticsAggregation",
    "analytics_metadata_prov_ind": "analyticsMetadataProvisioning",
    "roaming_exchange_ind": "roamingExchange",
}


class DiscoveryQuery(BaseModel):
    """Any other parameter lands in `model_extra`, and is reported as ignored."""

    model_config = ConfigDict(extra="allow", alias_generator=lambda name: name.replace("_", "-"))

    target_nf_type: _Word
    requester_nf_type: _Word
    requester_nf_instance_id: NfInstanceId | None = None
    requester_nf_instance_fqdn: Annotated[str, Field(max_length=253)] | None = None
    requester_plmn_list: Json[_Some[PlmnId]] | None = None
    requester_snssais: Json[_Some[ExtSnssai]] | None = None
    requester_features: SupportedFeatures | None = None
    service_names: _Commas[_Word] | None = None
    ml_analytics_info_list: Json[_Some[MlAnalyticsInfo]] | None = None
    target_nf_instance_id: NfInstanceId | None = None
    target_nf_instance_id_list: _Commas[NfInstanceId] | None = None
    exclude_nfinst_list: _Commas[NfInstanceId] | None = None
    target_nf_fqdn: _Word | None = None
    target_nf_set_id: _Word | None = None
    target_plmn_list: Json[_Some[PlmnId]] | None = None
    snssais: Json[_Some[ExtSnssai]] | None = None
    nsi_list: _Commas[_Word] | None = None
    tai: Json[Tai] | None = None
    group_id_list: _Commas[_Word] | None = None
    amf_set_id: _Word | None = None
    amf_region_id: _Word | None = None
    vendor_ids: _Commas[VendorId] | None = None
    nwdaf_event_list: _Commas[_Word] | None = None
    event_id_list: _Commas[_Word] | None = None
    serving_nf_type: _Word | None = None
    serving_nf_set_id: _Word | None = None
    ml_accuracy_checking_ind: Literal["true"] | None = None
    analytics_accuracy_checking_ind: Literal["true"] | None = None
    roaming_exchange_ind: Literal["true"] | None = None
    analytics_aggregation_ind: _Flag | None = None
    analytics_metadata_prov_ind: _Flag | None = None
    limit: int | None = Field(None, ge=1)
    max_payload_size: int | None = Field(None, le=2000)
    max_payload_size_ext: int | None = None

    def criteria(self) -> Criteria:
        criteria = Criteria()
        criteria.one_of("status", ["REGISTERED"])
        for name in self.model_fields_set:
            if (value := self.__dict__.get(name)) is not None:
                _narrow(criteria, name, value)
        return criteria


def read_query(query_string: bytes) -> DiscoveryQuery:
    # Parsed in Rust: urllib would take a fifth of the whole request's time.
    pairs = Url(f"http://nrf/?{query_string.decode('latin-1')}").query_pairs
    parameters = dict(pairs)
    if len(parameters) < len(pairs):
        # Some peers repeat a key where the standard has one list with commas.
        repeated: dict[str, list[str]] = {}
        for name, value in pairs:
            repeated.setdefault(name, []).append(value)
        parameters = {name: ",".join(values) for name, values in repeated.items()}
    try:
        return DiscoveryQuery.model_validate(parameters)
    except ValidationError as error:
        raise _problem(error) from None


def _problem(error: ValidationError) -> Problem:
    faults = [
        # An attribute that is missing inside a parameter does not make the parameter missing.
        {**fault, "type": "invalid"} if len(fault["loc"]) > 1 else fault
        for fault in error.errors()
    ]
    problem = validation_problem(faults, "query")
    if faults[0]["loc"] in [(name,) for name in _MANDATORY] and faults[0]["type"] != "missing":
        problem.details.cause = "MANDATORY_QUERY_PARAM_INCORRECT"
    return problem


def _narrow(criteria: Criteria, name: str, value: Any) -> None:
    if name in _KIND_OF_VALUE:
        criteria.one_of(_KIND_OF_VALUE[name], [value])
    elif name in _KIND_OF_LIST:
        criteria.one_of(_KIND_OF_LIST[name], value)
    elif name in _CAPABILITY_OF_FLAG and value == "true":
        criteria.one_of("capability", [_CAPABILITY_OF_FLAG[name]])
    match name:
        case "ml_analytics_info_list":
            criteria.with_ml(value)
        case "snssais":
            criteria.in_slices(value)
        case "tai":
            criteria.in_area([value])
        case "nwdaf_event_list":
            criteria.all_of("nwdafEvent", value)
        case "event_id_list":
            criteria.all_of("eventId", value)
        case "target_plmn_list":
            criteria.one_of("plmn", map(plmn_key, value))
        case "target_nf_fqdn":
            criteria.one_of("fqdn", [value.lower().rstrip(".")])
        case "group_id_list":
            criteria.one_of("group", map(str.lower, value))
        case "amf_set_id":
            criteria.one_of("amfSet", [value.lower()])
        case "amf_region_id":
            criteria.one_of("amfRegion", [value.lower()])
        case "exclude_nfinst_list":
            excluded = set(value)
            criteria.tests.append(lambda instance: instance.id not in excluded)
