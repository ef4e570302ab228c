"""Serving two-sided models and managing them. No standard defines this API."""

import asyncio

from fastapi import Request, Response

from fl_consumer.api import consumer_of
from fl_consumer.life_cycle import inference
from fl_consumer.life_cycle.messages import (
    LIFE_CYCLE,
    Budget,
    CqiRequest,
    CqiResult,
    DecodeRequest,
    DecodeResult,
    EncodeRequest,
    EncodeResult,
    Measurement,
    ModelCatalog,
    ModelInfo,
)
from fl_consumer.life_cycle.service import LifeCycle
from nwdaf_sbi.http.problem import Problem
from nwdaf_sbi.http.routing import no_content, sbi_json, sbi_router
from nwdaf_sbi.security.authorization import authorize

router = sbi_router(f"/{LIFE_CYCLE}/v1", tags=["LifeCycle"])

_MAY_CONFLICT: dict[int | str, dict[str, str]] = {404: {}, 409: {}}


@router.get("/models", response_model=ModelCatalog)
async def list_models(request: Request) -> Response:
    """The models and fallbacks that are held, with what monitoring last found of each."""
    return _catalog_reply(_life_cycle_of(request))


@router.get("/models/{modelId}", response_model=ModelInfo)
async def get_model(modelId: str, request: Request) -> Response:
    """One of them."""
    catalog = _life_cycle_of(request).catalog
    return sbi_json(catalog.info(catalog.get(modelId)))


@router.post("/models/{modelId}/activate", response_model=ModelCatalog)
async def activate_model(modelId: str, request: Request) -> Response:
    """Switch to a model or a fallback. It stays until released, or beaten by the fallback."""
    life_cycle = _life_cycle_of(request)
    life_cycle.catalog.activate(life_cycle.catalog.get(modelId))
    return _catalog_reply(life_cycle)


@router.post("/models/{modelId}/deactivate", response_model=ModelCatalog, responses=_MAY_CONFLICT)
async def deactivate_model(modelId: str, request: Request) -> Response:
    """Take a model out of use until it is activated. It is still monitored, and still decodes."""
    life_cycle = _life_cycle_of(request)
    life_cycle.catalog.deactivate(life_cycle.catalog.get(modelId))
    return _catalog_reply(life_cycle)


@router.post("/release", response_model=ModelCatalog)
async def release_choice(request: Request) -> Response:
    """After an activation, leave the choice of the active model to monitoring again."""
    life_cycle = _life_cycle_of(request)
    life_cycle.catalog.release()
    return _catalog_reply(life_cycle)


@router.post("/pick", response_model=ModelInfo)
async def pick_model(body: Budget, request: Request) -> Response:
    """The best that a UE can afford. That is a fallback if no model fits, or none does better."""
    life_cycle = _life_cycle_of(request)
    return sbi_json(life_cycle.catalog.info(await life_cycle.monitoring.pick(body)))


@router.post("/encode", response_model=EncodeResult, responses=_MAY_CONFLICT)
async def encode(body: EncodeRequest, request: Request) -> Response:
    """The UE's side: inputs to reports."""
    catalog = _life_cycle_of(request).catalog
    model = catalog.usable(body.modelId)
    return sbi_json(await asyncio.to_thread(inference.encode, catalog.sides, model, body.inputs))


@router.post("/decode", response_model=DecodeResult, responses={404: {}})
async def decode(body: DecodeRequest, request: Request) -> Response:
    """The network's side: reports to outputs."""
    catalog = _life_cycle_of(request).catalog
    model = catalog.get(body.modelId)
    return sbi_json(await asyncio.to_thread(inference.decode, catalog.sides, model, body.reports))


@router.post("/cqi", response_model=CqiResult, responses={404: {}})
async def compute_cqi(body: CqiRequest, request: Request) -> Response:
    """The CQI that a UE would report from the original and from the reconstructed precoder."""
    catalog = _life_cycle_of(request).catalog
    model = catalog.active if body.modelId is None else catalog.get(body.modelId)
    return sbi_json(await asyncio.to_thread(inference.cqi, catalog.sides, model, body))


@router.post("/measurements", status_code=204)
async def add_measurement(body: Measurement, request: Request) -> Response:
    """Ground truth to monitor on. Each batch that it completes is judged before the answer."""
    life_cycle = _life_cycle_of(request)
    await life_cycle.monitoring.gather(inference.read_inputs(life_cycle.catalog.sides, body.inputs))
    return no_content()


def _life_cycle_of(request: Request) -> LifeCycle:
    life_cycle = consumer_of(request).life_cycle
    if life_cycle is None:
        raise Problem(400, "INVALID_API", "this NWDAF serves no models: set its `life_cycle`")
    authorize(request, [life_cycle.analytics_id])
    if not life_cycle.is_serving.is_set():
        raise Problem(503, None, "there is no model yet", headers={"Retry-After": "5"})
    return life_cycle


def _catalog_reply(life_cycle: LifeCycle) -> Response:
    catalog = life_cycle.catalog
    body = ModelCatalog(
        activeModelId=catalog.active.id,
        fallbackModelId=catalog.fallback.id,
        heldByOperator=catalog.held,
        metric=life_cycle.metric,
        inputShape=list(catalog.sides.shape),
        configuration=catalog.sides.configuration,
        models=list(map(catalog.info, catalog.models.values())),
    )
    return sbi_json(body)
