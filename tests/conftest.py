import os
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from tests.support.needs import lacking

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# It would also draw constants from whichever modules earlier tests have imported.
providers._get_local_constants = lambda: providers._local_constants


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Tests neither read the user's cached channels nor add to them."""
    os.environ["NWDAF_FL_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _ordinary_floats():
    """Torch tasks flush subnormal floats in their thread, and hypothesis then draws no floats."""
    if torch := sys.modules.get("torch"):
        torch.set_flush_denormal(False)


@pytest.fixture(scope="session")
def test_data():
    """The folder with the official OpenAPI files, captured traffic and reference channels."""
    folder = os.environ.get("NWDAF_FL_TEST_DATA")
    if not folder or not Path(folder, "3gpp").is_dir():
        lacking("NWDAF_FL_TEST_DATA to name a folder with 3gpp/, interop/ and csi/")
    return Path(folder)


@pytest.fixture
async def fl_core(tmp_path):
    """A running NRF, to which a test adds the NFs that it needs."""
    from tests.support.core import empty_core

    async with empty_core(tmp_path) as core:
        await core.start("nrf")
        yield core
