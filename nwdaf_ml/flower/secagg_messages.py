"""The messages of Flower's SecAgg+, as they travel between an FL server and its clients."""

import numpy as np
from flwr.app import ConfigRecord, RecordDict
from flwr.common import Code, FitRes, Parameters, Status, bytes_to_ndarray, ndarray_to_bytes
from flwr.common.secure_aggregation.secaggplus_constants import RECORD_KEY_CONFIGS, Key
from flwr.common.serde import config_record_from_proto, config_record_to_proto
from flwr.compat.common.recorddict_compat import fitres_to_recorddict
from flwr.proto.recorddict_pb2 import ConfigRecord as ConfigProto
from google.protobuf.message import DecodeError

from nwdaf_ml.errors import InputError
from nwdaf_ml.model import Arrays


def encode_record(content: RecordDict) -> bytes:
    record = config_record_to_proto(content.config_records[RECORD_KEY_CONFIGS])
    return bytes(record.SerializeToString())


def decode_record(encoded: bytes) -> RecordDict:
    try:
        record = config_record_from_proto(ConfigProto.FromString(encoded))
    except (DecodeError, TypeError, ValueError) as error:
        raise InputError("not a message of SecAgg+") from error
    return RecordDict({RECORD_KEY_CONFIGS: record})


def fit_result(parameters: Parameters) -> RecordDict:
    """Every client counts as one: its true weight is inside the masked vector."""
    return fitres_to_recorddict(FitRes(Status(Code.OK, ""), parameters, 1, {}), keep_input=True)


def reply_arrays(content: RecordDict) -> Arrays:
    """Flower holds the masked values in 64 bits, of which the modulus uses 32."""
    masked = content.config_records[RECORD_KEY_CONFIGS].get(Key.MASKED_PARAMETERS)
    if not isinstance(masked, list):
        return {"record": np.frombuffer(encode_record(content), np.uint8)}
    parts = [bytes_to_ndarray(part) for part in masked if isinstance(part, bytes)]
    return {"masked": np.concatenate(parts, dtype=np.uint32, casting="unsafe")}


def reply_content(arrays: Arrays) -> RecordDict:
    if "record" in arrays:
        return decode_record(arrays["record"].tobytes())
    # Flower puts a factor of its own before the vector.
    parts = np.split(arrays["masked"].astype(np.int64), [1])
    content = fit_result(Parameters([], ""))
    masked = [ndarray_to_bytes(part) for part in parts]
    content[RECORD_KEY_CONFIGS] = ConfigRecord({Key.MASKED_PARAMETERS: masked})
    return content
