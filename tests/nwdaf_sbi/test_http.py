"""What every NF's routes get from the plumbing (TS 29.500), and the check of traces."""

import asyncio
import copy

import pytest
from fastapi.responses import RedirectResponse

from nwdaf_sbi.errors import SetupError
from nwdaf_sbi.http.serving import listening
from nwdaf_sbi.openapi.official_files import API_OF_NOTIFICATION, FILE_OF_API
from nwdaf_sbi.settings import Limits
from tests.support.data import data_path
from tests.support.nrf_api import (
    HEARTBEAT,
    INSTANCES,
    TRAINING_SUBSCRIPTIONS,
    body_of,
    refusal,
    service,
    training_subscription,
)
from tests.support.official_schemas import check_trace, official_files


async def nwdaf(core, nrf, **settings):
    return core.api((await core.registered(core.nwdaf("a", nrf.url, **settings))).api_root)


async def test_each_kind_of_bad_request_gets_its_problem(core, nrf):
    api = await nwdaf(core, nrf, limits=Limits(body_bytes=2000))
    path, good = TRAINING_SUBSCRIPTIONS, training_subscription()
    for method, target, body, options, expected in [
        ("POST", path, b"{", {}, (400, "INVALID_MSG_FORMAT")),
        ("POST", path, b"", {}, (400, "INVALID_MSG_FORMAT")),
        ("POST", path, b"null", {}, (400, "INVALID_MSG_FORMAT")),
        ("POST", path, b"[" * 900 + b"]" * 900, {}, (400, "INVALID_MSG_FORMAT")),
        ("POST", path, b'{"x": %d}' % 2**64, {}, (400, "INVALID_MSG_FORMAT")),
        ("POST", path, b'{"x": %d}' % (-(2**63) - 1), {}, (400, "INVALID_MSG_FORMAT")),
        (
            "POST",
            path,
            b'{"x": [%d, "%d", 0.%d]}' % (2**64 - 1, 2**70, 2**70),
            {},
            (400, "MANDATORY_IE_MISSING"),
        ),
        ("POST", path, {}, {}, (400, "MANDATORY_IE_MISSING")),
        ("POST", path, good | {"roundInd": "1"}, {}, (400, "INVALID_MSG_FORMAT")),
        ("POST", path + "?x=1", good, {}, (400, "INVALID_QUERY_PARAM")),
        ("POST", path.replace("v1", "v2"), good, {}, (400, "INVALID_API")),
        ("GET", "/nudm-sdm/v2/x", None, {}, (400, "INVALID_API")),
        ("POST", path + "/a/b", good, {}, (404, "RESOURCE_URI_STRUCTURE_NOT_FOUND")),
        ("GET", "/", None, {}, (404, "RESOURCE_URI_STRUCTURE_NOT_FOUND")),
        (
            "POST",
            "/callbacks/nf-status/é",
            {"event": "X", "nfInstanceUri": "x"},
            {},
            (404, "SUBSCRIPTION_NOT_FOUND"),
        ),
        ("GET", "/callbacks/training", None, {}, (405, None)),
        ("POST", path, good | {"x": "x" * 2000}, {}, (413, None)),
        ("POST", path, good, {"content_type": "text/plain"}, (415, "UNSUPPORTED_MEDIA_TYPE")),
        (
            "POST",
            path,
            good,
            {"headers": {"content-encoding": "gzip"}},
            (415, "UNSUPPORTED_MEDIA_TYPE"),
        ),
        ("GET", path, None, {}, (501, None)),
    ]:
        reply = await api.call(method, target, body, **options)
        assert refusal(reply) == expected, (method, target, body)
        assert reply.headers["content-type"] == "application/problem+json"
        assert reply.headers["server"].startswith("NWDAF-")
        assert reply.problem.status == reply.status
    wrong_resource = await nrf.call("POST", f"{INSTANCES}/x", {})
    assert (wrong_resource.status, wrong_resource.headers["allow"]) == (
        405,
        "DELETE, GET, PATCH, PUT",
    )
    patch = await nrf.call("PATCH", f"{INSTANCES}/x", HEARTBEAT, content_type="text/plain")
    assert patch.headers["accept-patch"] == "application/json-patch+json"


async def test_too_many_requests_are_refused_but_probes_are_not(core):
    nrf = await core.nrf(limits=Limits(requests_per_s=1))
    while (reply := await nrf.search()).status == 200:
        pass
    assert (*refusal(reply), reply.headers["retry-after"]) == (429, "NF_CONGESTION_RISK", "1")
    assert (await nrf.call("GET", "/healthz")).status == 200


async def test_a_redirect_repeats_the_method_and_the_body(core, nrf):
    (uri, inbox), port = await core.inbox(), core.free_port()
    await core.enter_async_context(listening(RedirectResponse(uri, 308), "127.0.0.1", port))
    assert (await nrf.call("POST", f"http://127.0.0.1:{port}/", {"a": 1})).status == 204
    assert (await inbox.get(), inbox.http_versions) == ({"a": 1}, ["2"])


@pytest.mark.parametrize("level", [0, 1, 2], ids=["tolerant", "strict", "strict with files"])
async def test_strictness(core, nrf, level):
    spec_dir = data_path("3gpp") if level == 2 else None
    api = await nwdaf(core, nrf, strict=level > 0, spec_dir=spec_dir)
    good, callback = training_subscription(), "/callbacks/training"
    notification = {"notifCorreId": "1", "termTrainReq": "OTHERS"}
    for path, body, refused_from, pointer in [
        (
            TRAINING_SUBSCRIPTIONS,
            good | {"unknown": None, "vendorSpecific-000001": {"a": []}},
            3,
            "",
        ),
        (TRAINING_SUBSCRIPTIONS, good | {"roundInd": None}, 1, "/roundInd"),
        (TRAINING_SUBSCRIPTIONS, good | {"mLModelInfos": []}, 1, "/mLModelInfos"),
        (TRAINING_SUBSCRIPTIONS, good | {"eventReq": {"immRep": None}}, 1, "/eventReq/immRep"),
        (TRAINING_SUBSCRIPTIONS, good | {"tgtRepUe": 7}, 2, "/tgtRepUe"),
        (callback, notification, 3, ""),
        (callback, notification | {"roundInd": None}, 1, "/roundInd"),
        (callback, [notification], 2, ""),
    ]:
        reply = await api.call("POST", path, body)
        assert (reply.status == 400) == (level >= refused_from), body
        assert reply.status < 300 or reply.problem.invalidParams[0].param == pointer


@pytest.mark.parametrize("with_files", [False, True])
async def test_strict_also_covers_a_patchs_result_and_the_query(core, with_files):
    nrf = await core.nrf(strict=True, spec_dir=data_path("3gpp") if with_files else None)
    nf_id = await nrf.register(nfServiceList={"a": service("a")}, customInfo={"a": None})
    patch = [{"op": "add", "path": "/nfServiceList/a/fqdn", "value": "localhost"}]
    reply = await nrf.call("PATCH", f"{INSTANCES}/{nf_id}", patch)
    assert (reply.status, reply.problem.invalidParams[0].param) == (400, "/nfServiceList/a/fqdn")
    assert await nrf.found(pgw_ind="true", limit=1, service_names="a,b") == {nf_id}
    assert (await nrf.search(pgw_ind="maybe")).status == (400 if with_files else 200)


async def test_a_folder_without_the_official_files_is_named_at_the_start(core):
    with pytest.raises(SetupError, match="cannot read the 3GPP file"):
        await core.nrf(strict=True, spec_dir=core.folder)


def test_every_operation_of_every_api_can_be_checked():
    files = official_files()
    for notification in API_OF_NOTIFICATION:
        (schema,) = files.request_bodies(files.callback(notification)).values()
        assert files.faults(schema, 7)
    for method, path in [
        ("POST", "/nnwdaf-mlmodelprovision/v1/subscriptions"),
        ("PATCH", "/nnwdaf-mlmodeltraining/v1/subscriptions/1"),
        ("POST", "/nnwdaf-mlmodelmonitor/v1/registrations"),
        ("POST", "/nnwdaf-eventssubscription/v1/subscriptions"),
        ("GET", "/nnwdaf-analyticsinfo/v1/analytics"),
        ("GET", "/nudm-sdm/v2/imsi-001010000000001/uc-data"),
        ("POST", "/nudm-sdm/v2/imsi-001010000000001/sdm-subscriptions"),
        ("GET", "/nadrf-mlmodelmanagement/v1/mlmodel-store-records"),
    ]:
        operation = files.operation(method, path)
        assert operation.node.file == FILE_OF_API[path.split("/")[1]]
        replies = operation.node.value["responses"]
        success = files.child(operation.node, replies.get("201") or replies["200"])
        assert files.faults(files.bodies(success)["application/json"], 7)


async def test_the_check_of_a_trace_fails_on_each_kind_of_fault(core, nrf):
    data_path("3gpp")
    await nrf.register(nfServices=[service("a", **{"vendorSpecific-000001": {"free": 1}})])
    assert body_of(await nrf.search(limit=1))["nfInstances"]
    registration, search = trace = core.trace
    unanswered = {"method": "GET", "url": "http://127.0.0.1/x"}
    assert sum(check_trace([*trace, unanswered]).values()) == 2

    def spoiled(line, *path, value):
        holder = line = copy.deepcopy(line)
        for step in path[:-1]:
            holder = holder[step]
        holder[path[-1]] = value
        return line

    first_service = ("request", "body", "nfServices", 0)
    for line, said in [
        (
            spoiled(registration, *first_service, "apiprefix", value="x"),
            "apiprefix is in no schema",
        ),
        (spoiled(registration, *first_service, "load", value=101), "nfServices/0/load"),
        (spoiled(registration, "response", "body", "fqdn", value=None), "reply /fqdn"),
        (spoiled(registration, "request", "body", "nfInstanceId", value="x"), "uuid"),
        (spoiled(registration, "request", "headers", "content-type", value="a/b"), "content type"),
        (spoiled(registration, "response", "headers", value={}), "lacks the header Location"),
        (spoiled(registration, "status", value=202), "status 202"),
        (spoiled(registration, "method", value="POST"), "no operation"),
        (spoiled(search, "url", value=search["url"] + "&limt=1"), "limt is in no schema"),
        (spoiled(search, "url", value=search["url"].replace("limit=1", "limit=0")), "query: limit"),
        (spoiled(search, "url", value=search["url"].partition("?")[0]), "is missing"),
    ]:
        with pytest.raises(AssertionError, match=said):
            check_trace([line])


async def test_a_cancelled_request_stays_cancelled_whenever_its_reply_comes(nrf):
    for turns in range(600):
        request = asyncio.create_task(nrf.call("GET", "/healthz"))
        for _ in range(turns % 100):
            await asyncio.sleep(0)
        if request.cancel():
            await asyncio.wait([request])
            assert request.cancelled()
