import asyncio
import inspect

import pytest

from tests.pipeline.rig import Rig
from tests.support.virtual_time import VirtualLoop


@pytest.fixture
def rig(tmp_path):
    return lambda policy: Rig(tmp_path, policy)


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makeitem(collector, name, obj):
    """The asynchronous tests of this folder run on virtual time."""
    if name.startswith("test_") and inspect.iscoroutinefunction(obj):

        def on_virtual_time(**fixtures):
            with asyncio.Runner(loop_factory=VirtualLoop) as runner:
                runner.run(obj(**fixtures))

        on_virtual_time.__signature__ = inspect.signature(obj)
        on_virtual_time.pytestmark = getattr(obj, "pytestmark", [])
        setattr(collector.obj, name, on_virtual_time)
        return list(collector._genfunctions(name, on_virtual_time))
    return None
