"""The job as a task of nwdaf-fl."""

import torch

from benchmarks.simulator_job.learning import build_network, generate
from nwdaf_ml.data import Samples
from nwdaf_ml.task import Metric
from nwdaf_ml.torch_task import TorchTask


class SmallJob(TorchTask):
    name = "small-job"
    metric = Metric("accuracy")

    def load(self, data, request):
        points, labels = generate(request.stream_seed, request.split)
        return Samples({"point": points.numpy(), "label": labels.numpy()})

    def build_module(self, fixed, info):
        return build_network()

    def build_optimizer(self, module):
        return torch.optim.SGD(module.parameters())

    def learning_rate(self, progress):
        return self.settings.learning_rate

    def loss(self, module, batch):
        return torch.nn.functional.cross_entropy(module(batch["point"]), batch["label"])

    def score(self, module, batch):
        return {"accuracy": (module(batch["point"]).argmax(1) == batch["label"]).sum().item()}
