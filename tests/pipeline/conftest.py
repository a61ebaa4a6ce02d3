import pytest

from gateway.wire.body import Body
from tests.pipeline.rig import Rig
from tests.support.virtual_time import VirtualLoop


@pytest.fixture
def rig(tmp_path):
    return lambda policy: Rig(tmp_path, policy)


@pytest.fixture(autouse=True)
def parsed_bodies_stay_true_to_their_bytes(monkeypatch):
    """Fail any test in which a phase modifies the parsed form that the phases share."""
    drop, modified = Body.drop_parsed, []

    def checked_drop(body):
        shared = body.fields
        drop(body)
        if shared is not body.fields and dict(shared) != dict(body.fields):
            modified.append(shared)

    monkeypatch.setattr(Body, "drop_parsed", checked_drop)
    yield
    assert not modified


def pytest_asyncio_loop_factories(config, item):
    return {"virtual_time": VirtualLoop}
