"""CSI feedback as a task of federated learning."""

from typing import Any, ClassVar, cast

import numpy as np
from torch import Tensor, nn

from csi_feedback.data.generation import generate_cached
from csi_feedback.data.reading import read_csi
from csi_feedback.geometry import Geometry, find_geometry, port_similarity
from csi_feedback.kpis import codebook_at, transmit
from csi_feedback.model.autoencoder import Autoencoder
from csi_feedback.model.codec import LearnedCodec
from csi_feedback.samples import CsiSamples
from csi_feedback.settings import CsiData, CsiSettings
from nwdaf_ml.data import DataRequest, Samples
from nwdaf_ml.errors import InputError
from nwdaf_ml.model import Arrays, Model
from nwdaf_ml.task import Baseline, Metric, Sums
from nwdaf_ml.torch_task import Batch, TorchTask

_CONSUMER_SAMPLES = 2000
_MOST_VALIDATION_SAMPLES = 256
_SAMPLES_FOR_GEOMETRY = 8192


class CsiFeedbackTask(TorchTask[CsiSettings, CsiData]):
    name = "csi-feedback"
    settings_type = CsiSettings
    data_type = CsiData
    default_analytics_id = "CSI_FEEDBACK"
    input_event: ClassVar = {"afEvent": "CSI_REPORT"}
    needs_statistics = True

    @property
    def metric(self) -> Metric:
        return Metric("sgcs")

    @property
    def interoperability(self) -> str:
        settings = self.settings
        parts = (settings.front_end, settings.backbone, settings.quantizer)
        return f"{self.name}/1;{'-'.join(parts)};{settings.payload_bits}bit;safetensors"

    def load(self, data: CsiData, request: DataRequest) -> Samples:
        settings = self.settings
        if data.file is None:
            count = data.samples
            if request.split in ("validation", "monitor"):
                count = data.validation_samples or min(-(-count // 10), _MOST_VALIDATION_SAMPLES)
            deployment = data.deployment(settings)
            return generate_cached(deployment, count, request.stream_seed, request.progress)
        samples = read_csi(
            data.file,
            layout=data.layout,
            key=data.key,
            subbands=settings.subbands,
            rank=settings.rank,
        )
        check_shape(samples, settings.subbands, settings.array_ports, f"{data.file}", "the task")
        return _take_by_user(samples, request)

    def default_consumer_data(self, client_data: CsiData) -> CsiData | None:
        if client_data.file is not None:
            return None
        return client_data.model_copy(update={"samples": _CONSUMER_SAMPLES})

    def statistics(self, samples: Samples) -> Arrays:
        """The data's size and its panel if known, in the names; otherwise what reveals the panel."""
        vectors = samples.arrays["eigenvectors"]
        statistics: Arrays = {"samples/{}x{}".format(*vectors.shape[2:]): np.array([len(vectors)])}
        if array := samples.info.get("array"):
            return statistics | {"array/{}x{}".format(*array): np.array([len(vectors)])}
        spread = vectors[:: -(-len(vectors) // _SAMPLES_FOR_GEOMETRY), 0]
        return statistics | {f"similarity/{vectors.shape[3]}": port_similarity(spread)}

    def derive(self, statistics: Arrays) -> tuple[Arrays, dict[str, Any]]:
        sizes, panels = _named_pairs(statistics, "samples/"), _named_pairs(statistics, "array/")
        if len(sizes) != 1:
            listing = " and ".join(f"{subbands} x {ports}" for subbands, ports in sizes)
            raise InputError(f"the clients' data differ in subbands x ports: {listing}")
        subbands, ports = sizes[0]
        panel = self.settings.array or (panels[0] if panels else None)
        if panels and panel:
            geometry = Geometry(*panel)
        else:
            geometry = find_geometry(statistics[f"similarity/{ports}"], panel)
        array = [geometry.columns, geometry.rows]
        return {}, {"subbands": subbands, "array": array, "port_order": geometry.port_order}

    def build_module(self, fixed: Arrays, info: dict[str, Any]) -> Autoencoder:
        return Autoencoder(self.settings, geometry_of(info), info["subbands"])

    def codec(self, model: Model) -> LearnedCodec:
        return LearnedCodec(cast(Autoencoder, self.module_of(model)))

    def training_arrays(self, model: Model, samples: Samples) -> Arrays:
        prepared = samples.prepared if isinstance(samples, CsiSamples) else {}
        key = (self.settings, repr(model.info))
        if key not in prepared:
            check_fits(samples, model)
            prepared.clear()
            prepared[key] = self.codec(model).prepare(samples.arrays["eigenvectors"])
        return dict(prepared[key])

    def loss(self, module: nn.Module, batch: Batch) -> Tensor:
        layers = {name: tensor.flatten(0, 1) for name, tensor in batch.items()}
        return cast(Autoencoder, module).loss(layers)

    def score(self, module: nn.Module, batch: Batch) -> Sums:
        samples = Samples({"eigenvectors": batch["eigenvectors"].cpu().numpy()})
        layers = transmit(LearnedCodec(cast(Autoencoder, module)), samples).sgcs.sum(0)
        each = {f"sgcs_layer_{number}": float(total) for number, total in enumerate(layers, 1)}
        return {"sgcs": float(layers.mean())} | (each if len(layers) > 1 else {})

    def evaluate(self, model: Model, samples: Samples) -> Sums:
        check_fits(samples, model)
        return super().evaluate(model, samples)

    def baseline(self, model: Model, samples: Samples) -> Baseline:
        check_fits(samples, model)
        bits = self.settings.rank * self.settings.payload_bits
        scores = codebook_at(bits, geometry_of(model.info), samples)
        return Baseline(f"eType II at {scores.bits} bits", float(scores.sgcs.mean()))


def geometry_of(info: dict[str, Any]) -> Geometry:
    columns, rows = info["array"]
    return Geometry(columns, rows, tuple(info["port_order"]))


def check_fits(samples: Samples, model: Model) -> None:
    ports = geometry_of(model.info).ports
    check_shape(samples, model.info["subbands"], ports, "the data", "the model")


def check_shape(
    samples: Samples, subbands: int | None, ports: int | None, source: str, user: str
) -> None:
    sizes = samples.arrays["eigenvectors"].shape[2:]
    for noun, size, wanted in zip(("subbands", "ports"), sizes, (subbands, ports), strict=True):
        if wanted not in (None, size):
            raise InputError(f"{source} has {size} {noun}, but {user} has {wanted}")


def _named_pairs(statistics: Arrays, prefix: str) -> list[tuple[int, int]]:
    """The pairs in names such as `samples/13x32`, the one with the most samples first."""
    names = sorted(name for name in statistics if name.startswith(prefix))
    names.sort(key=lambda name: -statistics[name].item())
    pairs = (name.removeprefix(prefix).split("x") for name in names)
    return [(int(first), int(second)) for first, second in pairs]


def _take_by_user(samples: Samples, request: DataRequest) -> Samples:
    """A user's samples resemble each other, so they all go to one split."""
    if samples.users is None:
        return request.take(samples)
    users = np.unique(samples.users)
    chosen = request.take(Samples({"user": users}, users)).arrays["user"]
    return samples.select(np.isin(samples.users, chosen))
