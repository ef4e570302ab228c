"""The two sides of a model as ONNX files, each complete from eigenvectors to bits or back."""

import json

import torch
from torch import Tensor, nn

from csi_feedback.model.autoencoder import Autoencoder
from csi_feedback.task import CsiFeedbackTask
from nwdaf_ml.model import Model
from nwdaf_ml.onnx_export import export_module


class _Side(nn.Module):
    def __init__(self, autoencoder: Autoencoder) -> None:
        super().__init__()
        self.autoencoder = autoencoder


class _Encoder(_Side):
    def forward(self, eigenvectors: Tensor) -> Tensor:
        return self.autoencoder.encode(eigenvectors)


class _Decoder(_Side):
    def forward(self, bits: Tensor) -> Tensor:
        return self.autoencoder.decode(bits)


def export_sides(task: CsiFeedbackTask, model: Model) -> dict[str, bytes]:
    """The content of `encoder.onnx` and of `decoder.onnx`, by name."""
    module = task.codec(model).module.cpu()
    vectors = torch.ones(3, module.subbands, module.geometry.ports, 2)
    with torch.no_grad():
        bits = module.encode(vectors)
    header = {"task": model.task, "settings": task.settings.model_dump(), "info": model.info}
    metadata = {"nwdaf-fl": json.dumps(header, sort_keys=True)}
    return {
        "encoder.onnx": export_module(_Encoder(module), (vectors,), metadata),
        "decoder.onnx": export_module(_Decoder(module), (bits,), metadata),
    }
