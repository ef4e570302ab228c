"""A linear map to learn, without torch: enough weights to compress and to prune."""

import numpy as np

from nwdaf_ml.compression import KEEP_ZEROS
from nwdaf_ml.data import Samples
from nwdaf_ml.task import DataSettings, Metric, Task, TrainingResult

SIZE = 128


class MatrixTask(Task):
    name = "matrix"
    data_type = DataSettings
    default_analytics_id = "LINE"
    metric = Metric("r2")

    def load(self, data, request):
        truth = np.random.default_rng(0).laplace(size=(SIZE, SIZE)) / SIZE**0.5
        x = np.random.default_rng(request.stream_seed).normal(size=(400, SIZE))
        return Samples({"x": x.astype(np.float32), "y": (x @ truth).astype(np.float32)})

    def default_consumer_data(self, client_data):
        return client_data

    def initial_model(self, statistics, seed):
        matrix = 0.01 * np.random.default_rng(seed).standard_normal((SIZE, SIZE), np.float32)
        return self.new_model({"matrix": matrix, "steps": np.array(0)})

    def train(self, model, samples, job):
        matrix, x, y = model.weights["matrix"], samples.arrays["x"], samples.arrays["y"]
        step = np.float32(0.3 / len(x)) * x.T @ (x @ matrix - y)
        if job.config.get(KEEP_ZEROS):
            step *= matrix != 0
        return TrainingResult({"matrix": matrix - step, "steps": model.weights["steps"] + 1})

    def evaluate(self, model, samples):
        x, y = samples.arrays["x"], samples.arrays["y"]
        return {"error": np.sum((x @ model.weights["matrix"] - y) ** 2), "power": np.sum(y**2)}

    def metrics(self, sums):
        return {"r2": 1 - sums["error"] / sums["power"]}
