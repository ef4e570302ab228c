"""An FL client in its rounds: training, reporting, delays and skipping."""

from dataclasses import dataclass
from typing import Any

from nwdaf_testbed.conformance.check import Group
from nwdaf_testbed.conformance.checks.nwdaf.ml_subscription import (
    download,
    require_file,
    require_model_infos,
)
from nwdaf_testbed.conformance.checks.nwdaf.training import (
    DECLINE_CAUSES,
    PATCH,
    REPLACE,
    SUBSCRIBE,
    SUBSCRIPTIONS,
    global_model,
    patch,
)
from nwdaf_testbed.conformance.exchange import HttpExchange, dig, items
from nwdaf_testbed.conformance.peers import Document
from nwdaf_testbed.conformance.session import Endpoint, Session
from nwdaf_testbed.conformance.verdicts import NotReached

PROCEDURE = "TS 23.288 6.2C.2.2"
NOTIFY = "TS 29.520 4.6.2.4.2"
NOTIFICATION = "TS 29.520 5.5.6.2.8"

_SHORT_DEADLINE_S = 2

checks = Group("rounds")


@dataclass(frozen=True)
class _Joined:
    """A subscription that the client accepted in preparation."""

    url: str
    body: Document
    callback: Endpoint


@dataclass(frozen=True)
class _Round:
    joined: _Joined
    request: HttpExchange
    report: HttpExchange


async def _join(s: Session) -> _Joined:
    callback = s.endpoint()
    exchange = await SUBSCRIPTIONS.create(s, notifUri=callback.url)
    return _Joined(s.created(exchange), exchange.request.json, callback)


def _round_request(s: Session, number: int = 1, **changes: Any) -> Document:
    flags = {"mLPreFlag": False, "mLAccChkFlg": False, "skipFlInd": False}
    deadline = {"mLTrainRepInfo": {"maxResTime": s.waits.training_s}}
    return flags | deadline | {"roundInd": number} | global_model(s) | changes


async def _report(
    s: Session, callback: Endpoint, request: HttpExchange, skip: int = 0
) -> HttpExchange:
    """Wait for a round's result. Skip the check if the client only delays, or leaves."""
    s.expect(request, 200, 201, 204)

    def results(seen: list[HttpExchange]) -> list[HttpExchange]:
        return [each for each in seen if not each.get("delayEventNotif")][skip:]

    def ended(seen: list[HttpExchange]) -> bool:
        causes = [each.get("delayEventNotif", "delayCause") for each in seen]
        return bool(results(seen)) or "ML_MODEL_TRAIN_FAILURE" in causes

    seen = await s.received(callback, ended, s.waits.training_s + s.waits.transit_s)
    if not results(seen) and any(each.get("delayEventNotif") for each in seen):
        cause = seen[-1].get("delayEventNotif", "delayCause")
        raise NotReached(f"the client reported a delay ({cause}) and no result")
    s.require(results(seen), "a notification within maxResTime", request)
    report = results(seen)[0]
    if report.get("termTrainReq") and not report.get("mLModelInfos"):
        raise NotReached(f"the client left with {report.get('termTrainReq')}")
    return report


async def _run_round(s: Session, **changes: Any) -> _Round:
    joined = await _join(s)
    request = await patch(s, joined.url, _round_request(s, **changes))
    return _Round(joined, request, await _report(s, joined.callback, request))


async def first_round(s: Session) -> tuple[_Round, HttpExchange | None]:
    """One round, and the download of its result while the subscription lasts."""
    round_ = await _run_round(s)
    try:
        return round_, await download(s, round_.report.get("mLModelInfos", 0))
    except NotReached:
        return round_, None


async def _first(s: Session) -> _Round:
    return (await s.shared(first_round))[0]


def _require_model(s: Session, report: HttpExchange) -> None:
    require_model_infos(s, items(report.body, "mLModelInfos"), report)


@checks.shall(NOTIFY, "A round started by PATCH ends in a POST with the local model's address")
async def by_patch(s: Session) -> None:
    report = (await _first(s)).report
    s.require(report.method == "POST", "a POST", report)
    _require_model(s, report)


@checks.shall("TS 29.520 5.5.5.2.2", "The notification is one object, not an array")
async def one_object(s: Session) -> None:
    report = (await _first(s)).report
    s.require(isinstance(report.body, dict), "one NwdafMLModelTrainNotif", report)


def _add_correlation(name: str, title: str) -> None:
    @checks.shall(NOTIFICATION, title, name)
    async def correlated(s: Session) -> None:
        round_ = await _first(s)
        wanted = round_.joined.body[name]
        s.require(round_.report.get(name) == wanted, f"{name} {wanted}", round_.report)


_add_correlation("notifCorreId", "The notification repeats the subscription's notifCorreId")
_add_correlation("mlCorreId", "The notification names the FL process in mlCorreId")


@checks.shall(NOTIFICATION, "The model is announced by reference, and never inline")
async def no_inline_model(s: Session) -> None:
    report = (await _first(s)).report
    inline = any(dig(info, "mlFile") for info in items(report.body, "mLModelInfos"))
    s.require(not inline, "no mlFile", report)


@checks.shall("TS 29.520 5.4.6.2.8", "The local model can be fetched from its URL")
async def model_can_be_fetched(s: Session) -> None:
    _, fetched = await s.shared(first_round)
    if fetched is None:
        raise NotReached("the model is not at an HTTP URL")
    require_file(s, fetched)


@checks.shall(NOTIFICATION, "A second round is reported, and not under the first one's number")
async def second_round(s: Session) -> None:
    first = await _run_round(s, number=1)
    request = await patch(s, first.joined.url, _round_request(s, 2))
    report = await _report(s, first.joined.callback, request, skip=1)
    s.require(report.get("roundInd") in (None, 2), "roundInd 2, if any", request, report)
    _require_model(s, report)


@checks.shall(REPLACE, "A round can be started by PUT")
async def by_put(s: Session) -> None:
    joined = await _join(s)
    request = await s.send("PUT", joined.url, joined.body | _round_request(s))
    _require_model(s, await _report(s, joined.callback, request))


@checks.shall(SUBSCRIBE, "A round can be started by the POST itself, without preparation")
async def without_preparation(s: Session) -> None:
    callback = s.endpoint()
    request = await SUBSCRIPTIONS.create(s, notifUri=callback.url, **_round_request(s))
    _require_model(s, await _report(s, callback, request))


@checks.shall(PATCH, "The report goes to a notifUri that a patch has changed")
async def new_callback(s: Session) -> None:
    joined, callback = await _join(s), s.endpoint()
    await _report(s, callback, await patch(s, joined.url, _round_request(s, notifUri=callback.url)))


@checks.should("TS 29.520 5.5.5.2.2", "The report follows a 307 redirect")
async def redirected(s: Session) -> None:
    joined, target = await _join(s), s.endpoint()
    request = _round_request(s, notifUri=s.redirect_to(target).url)
    await _report(s, target, await patch(s, joined.url, request))


@checks.shall(PROCEDURE, "mLAccChkFlg is answered with an accuracy from 0 to 100")
async def accuracy_check(s: Session) -> None:
    round_ = await _run_round(s, mLAccChkFlg=True)
    accuracy = round_.report.get("statusReport", "mlModelAcc")
    if accuracy is None and not s.run.topic.has_percent:
        raise NotReached("the task defines no accuracy in percent, and mlModelAcc is optional")
    in_range = isinstance(accuracy, int) and 0 <= accuracy <= 100
    s.require(in_range, "statusReport.mlModelAcc from 0 to 100", round_.request, round_.report)


@checks.shall(PROCEDURE, "Before a short maxResTime ends, there is a result or a delay notice")
async def deadline(s: Session) -> None:
    joined = await _join(s)
    changes = _round_request(s, mLTrainRepInfo={"maxResTime": _SHORT_DEADLINE_S})
    request = s.expect(await patch(s, joined.url, changes), 200, 204)
    limit_s = _SHORT_DEADLINE_S + s.waits.transit_s
    report = await s.first(joined.callback, bool, "a notification", request, timeout_s=limit_s)
    parts = [name for name in ("mLModelInfos", "termTrainReq") if report.get(name)]
    if report.get("delayEventNotif"):
        s.require(not parts, "a delay without a model or a termination request", report)
    else:
        s.require(parts, "mLModelInfos, delayEventNotif or termTrainReq", report)


@checks.shall(PATCH, "A round whose model cannot be fetched gets 403, or a notice of failure")
async def missing_model(s: Session) -> None:
    joined = await _join(s)
    request = await patch(s, joined.url, _round_request(s, **global_model(s, available=False)))
    if s.expect(request, 403, 200, 204).succeeded:
        report = await s.first(joined.callback, bool, "403, or a notification", request)
        failed = report.get("delayEventNotif", "delayEventInd") or report.get("termTrainReq")
        s.require(failed, "delayEventNotif or termTrainReq", request, report)


@checks.shall(PROCEDURE, "With skipFlInd the round is not reported")
async def skipped(s: Session) -> None:
    joined = await _join(s)
    request = s.expect(await patch(s, joined.url, _round_request(s, skipFlInd=True)), 200, 204)
    seen = await s.received(joined.callback, timeout_s=s.waits.silence_s)
    trained = [report for report in seen if report.get("mLModelInfos")]
    s.require(not trained, "no model", request, *trained[:1])


@checks.shall(PATCH, "A new round during training is accepted, or declined with a listed cause")
async def while_training(s: Session) -> None:
    joined = await _join(s)
    s.expect(await patch(s, joined.url, _round_request(s, 1)), 200, 204)
    exchange = s.expect(await patch(s, joined.url, _round_request(s, 2)), 200, 204, 403)
    known = exchange.succeeded or exchange.get("cause") in (None, *DECLINE_CAUSES)
    s.require(known, "ML_TRAINING_NOT_COMPLETE or another listed cause", exchange)


@checks.shall(PATCH, "An immediate report repeats the result that is already there")
async def immediate_report(s: Session) -> None:
    round_ = await _run_round(s)
    exchange = await patch(s, round_.joined.url, {"eventReq": {"immRep": True}})
    if not s.expect(exchange, 200, 204).get("immReport"):
        raise NotReached("the client keeps no result that it has already reported")
    wanted = round_.joined.body["notifCorreId"]
    s.require(
        exchange.get("immReport", "notifCorreId") == wanted, f"notifCorreId {wanted}", exchange
    )
    require_model_infos(s, items(exchange.body, "immReport", "mLModelInfos"), exchange)
