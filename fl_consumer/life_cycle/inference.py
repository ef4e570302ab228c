"""Encoding, decoding and CQI for a caller. All of it is blocking, and changes nothing."""

import numpy as np

from fl_consumer.life_cycle.held_model import HeldModel
from fl_consumer.life_cycle.messages import (
    FEWEST_FOR_DRIFT,
    MOST_SAMPLES,
    Cqi,
    CqiRequest,
    CqiResult,
    DecodeResult,
    EncodeResult,
    Tensor,
)
from fl_consumer.life_cycle.monitors import code_features
from nwdaf_ml.errors import InputError
from nwdaf_ml.two_sided import TwoSided, Values
from nwdaf_sbi.http.problem import Problem

_LARGEST_GAIN_DB = 50


def read_inputs(sides: TwoSided, tensor: Tensor) -> Values:
    if tuple(tensor.shape[1:]) != sides.shape:
        wanted = ", ".join(map(str, sides.shape))
        raise _refusal("/inputs/shape", f"it must be [samples, {wanted}], not {tensor.shape}")
    if tensor.shape[0] > MOST_SAMPLES:
        raise _refusal("/inputs/shape", f"a request may have {MOST_SAMPLES} samples at most")
    try:
        return sides.checked(tensor.array())
    except InputError as error:
        raise _refusal("/inputs/data", str(error)) from error


def encode(sides: TwoSided, model: HeldModel, tensor: Tensor) -> EncodeResult:
    inputs = read_inputs(sides, tensor)
    digits = model.scheme.encode(inputs) + ord("0")
    result = EncodeResult(modelId=model.id, reports=[row.tobytes().decode() for row in digits])
    if model.reference:
        features = sides.features(inputs)
        if (estimates := model.proxy.estimate(features)) is not None:
            result.proxyScores = estimates.round(4).tolist()
        if len(inputs) >= FEWEST_FOR_DRIFT:
            result.inputDrift = model.reference.features.drift(features)
    return result


def decode(sides: TwoSided, model: HeldModel, texts: list[str]) -> DecodeResult:
    for place, text in enumerate(texts):
        if len(text) != model.scheme.bits:
            why = f"a report of {model.id} has {model.scheme.bits} bits, not {len(text)}"
            raise _refusal(f"/reports/{place}", why)
    reports = np.frombuffer("".join(texts).encode(), np.uint8).reshape(len(texts), -1) % 2
    outputs = model.scheme.decode(reports)
    result = DecodeResult(outputs=Tensor.of(outputs))
    if model.reference and len(reports) >= FEWEST_FOR_DRIFT:
        result.codeDrift = model.reference.code.drift(code_features(sides, reports, outputs))
    return result


def cqi(sides: TwoSided, model: HeldModel, request: CqiRequest) -> CqiResult:
    inputs = read_inputs(sides, request.inputs)
    gains_db = request.gainsDb.array() if request.gainsDb else np.zeros(())
    if np.abs(gains_db).max() > _LARGEST_GAIN_DB:
        raise _refusal("/gainsDb/data", f"a gain must be within ±{_LARGEST_GAIN_DB} dB")

    def by(precoders: Values) -> Cqi:
        try:
            wideband, subbands = sides.cqi(inputs, precoders, np.asarray(request.snrDb + gains_db))
        except InputError as error:
            raise _refusal("/gainsDb", str(error)) from error
        return Cqi(wideband=wideband.tolist(), subbands=subbands.tolist())

    original = by(inputs)
    rebuilt = model.scheme.decode(model.scheme.encode(inputs))
    return CqiResult(modelId=model.id, original=original, reconstructed=by(rebuilt))


def _refusal(pointer: str, why: str) -> Problem:
    return Problem(400, "MANDATORY_IE_INCORRECT", f"{pointer}: {why}", {pointer: why})
