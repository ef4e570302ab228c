import pytest

from csi_feedback.data.generation import Deployment
from csi_feedback.geometry import Geometry
from csi_feedback.temporal.sequences import Motion, generate_sequences


@pytest.fixture(scope="session")
def walking():
    """16 ports and 6 subbands keep the tests quick."""
    deployment = Deployment(geometry=Geometry(4, 2), subbands=6, rank=2)
    return generate_sequences(deployment, Motion(3, 5, slots=16), users=32, seed=1)


@pytest.fixture(scope="session")
def driving():
    deployment = Deployment(geometry=Geometry(4, 2), subbands=6, indoor=0)
    return generate_sequences(deployment, Motion(30, 5, slots=10), users=128, seed=2)
