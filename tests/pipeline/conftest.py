import pytest

from tests.pipeline.rig import Rig
from tests.support.virtual_time import VirtualLoop


@pytest.fixture
def rig(tmp_path):
    return lambda policy: Rig(tmp_path, policy)


def pytest_asyncio_loop_factories(config, item):
    return {"virtual_time": VirtualLoop}
