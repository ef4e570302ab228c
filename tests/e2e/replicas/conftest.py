import pytest

from tests.e2e.replicas.machines import Postgres, Redis
from tests.nrf.core import core  # noqa: F401


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture
def redis(tmp_path):
    with Redis(tmp_path) as server:
        yield server
