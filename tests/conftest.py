import os
import shutil

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLOTWISE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def go():
    if path := shutil.which("go"):
        return path
    (pytest.fail if os.environ.get("CI") else pytest.skip)("the lattigo backend needs Go 1.24 or later on the PATH")


@pytest.fixture(params=["seal", "lattigo"])
def backend(request):
    """Each real backend."""
    if request.param == "lattigo":
        request.getfixturevalue("go")
    return request.param
