import numpy as np
import pytest

from csi_feedback.data.generation import Deployment, generate
from csi_feedback.samples import csi_samples


@pytest.fixture(scope="session")
def four_layers():
    return generate(Deployment(rank=4), 384, seed=1)


@pytest.fixture(scope="session")
def uma(four_layers):
    """Rank 1, as a bare array that does not state its panel."""
    return csi_samples(np.ascontiguousarray(four_layers.arrays["eigenvectors"][:, :1]))


@pytest.fixture(scope="session")
def trained(uma):
    """The default task and a model of it, which has not seen the last 128 samples of `uma`."""
    from tests.csi_feedback.training import train

    return train(uma.select(slice(256)), steps=80)
