"""A two-sided task in plain numpy: report a bearing. The model knows where the users are."""

import numpy as np

from nwdaf_ml.data import Samples
from nwdaf_ml.task import DataSettings, Metric, Task, TaskSettings, TrainingResult
from nwdaf_ml.two_sided import Scheme, SchemeCost, TwoSided


class BearingSettings(TaskSettings):
    bits: int = 2
    plane: str = "azimuth"


class BearingData(DataSettings):
    centre: float = 0.0
    file: object = None


def vectors(angles):
    return np.stack([np.cos(angles), np.sin(angles)], 1)


def users(centre, count, seed=0):
    return vectors(np.random.default_rng(seed).normal(centre, 0.15, count))


def quantizer(bits, centre, reach, cost=None):
    levels = vectors(centre + reach * ((2 * np.arange(2**bits) + 1) / 2**bits - 1))
    places = 2 ** np.arange(bits)
    return Scheme(
        bits,
        lambda inputs: ((inputs @ levels.T).argmax(1)[:, None] // places % 2).astype(np.uint8),
        lambda reports: levels[reports @ places],
        cost,
    )


class BearingSides(TwoSided):
    shape = (2,)

    def __init__(self, settings, direction):
        bits, centre = settings.bits, np.arctan2(direction[1], direction[0])
        self.learned = quantizer(bits, centre, 0.4, SchemeCost(2, 100 * 2**bits, 10))
        self.fallbacks = {f"even-{each}": quantizer(each, 0, np.pi) for each in (2, 4, 9)}
        self.configuration = {"plane": settings.plane}

    def inputs_of(self, samples):
        return samples.arrays["x"]

    def checked(self, values):
        return values

    def scores(self, inputs, outputs):
        return (1 + (inputs * outputs).sum(1)) / 2

    def features(self, inputs):
        return inputs

    def cqi(self, inputs, outputs, snr_db):
        raise NotImplementedError


class BearingTask(Task):
    name = "bearing"
    settings_type = BearingSettings
    data_type = BearingData
    metric = Metric("match")

    @property
    def report_bits(self):
        return self.settings.bits

    def two_sided(self, model):
        return BearingSides(self.settings, model.weights["direction"])

    def load(self, data, request):
        rows = np.load(data.file) if data.file else users(data.centre, 64, request.stream_seed)
        return Samples({"x": rows})

    def initial_model(self, statistics, seed):
        return self.new_model({"direction": np.array([1.0, 0.0])})

    def train(self, model, samples, job):
        return TrainingResult({"direction": samples.arrays["x"].mean(0)})

    def evaluate(self, model, samples):
        sides, inputs = self.two_sided(model), samples.arrays["x"]
        outputs = sides.learned.decode(sides.learned.encode(inputs))
        return {"match": sides.scores(inputs, outputs).sum(), "count": len(inputs)}
