"""Trained models, kept so that studies share them and an interrupted study goes on where it was."""

import hashlib
import inspect
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

from csi_feedback.data.generation import cache_folder
from nwdaf_ml.errors import InputError
from nwdaf_ml.model import Arrays, Model, decode_model, encode_model
from nwdaf_ml.torch_task import TorchTask
from nwdaf_ml.training import simulation

_PACKAGE = Path(__file__).parents[2]
_TRAINING_CODE = ("settings.py", "task.py", "port_order.py", "model/*.py", "studies/training.py")


def remembered(recipe: object, inputs: Iterable[Arrays], make: Callable[[], Model]) -> Model:
    """Reuse a model only if its recipe, every input byte and the training code are the same."""
    digest = hashlib.sha256(repr((recipe, torch.__version__)).encode())
    files = [file for pattern in _TRAINING_CODE for file in sorted(_PACKAGE.glob(pattern))]
    for file in (*files, Path(inspect.getfile(TorchTask)), Path(inspect.getfile(simulation))):
        digest.update(file.read_bytes())
    for arrays in inputs:
        for name, array in arrays.items():
            digest.update(repr((name, array.shape)).encode())
            digest.update(np.ascontiguousarray(array).data)
    path = cache_folder() / "models" / f"{digest.hexdigest()[:32]}.safetensors"
    with suppress(OSError, InputError):
        return decode_model(path.read_bytes())
    model = make()
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}")
        draft.write_bytes(encode_model(model))
        draft.replace(path)
    return model
