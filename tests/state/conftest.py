import pytest

from gateway.state.redis import session, store
from tests.state.world import World
from tests.support.redis_server import RedisServer


@pytest.fixture(scope="module")
def shared_redis():
    with RedisServer() as server:
        yield server


@pytest.fixture
async def worlds():
    made = []

    def make(*args):
        made.append(World(*args))
        return made[-1]

    yield make
    for world in made:
        await world.close()


@pytest.fixture
def redis_world(shared_redis, worlds, monkeypatch):
    """The script is the real one, except that it reads the time from a key."""
    assert store.SCRIPT.count("call('TIME')") == 1
    script = store.SCRIPT.replace("call('TIME')", "call('HMGET', 'clock', 'seconds', 'microseconds')")
    monkeypatch.setattr(store, "SCRIPT", script)
    return worlds(shared_redis.url, shared_redis.client)


@pytest.fixture(params=["memory", "redis"])
def world(request, worlds):
    return worlds() if request.param == "memory" else request.getfixturevalue("redis_world")


@pytest.fixture
def quick_beats(monkeypatch):
    monkeypatch.setattr(session, "BEAT_EVERY", 0.1)
    monkeypatch.setattr(session, "RECONNECT_EVERY", 0.05)
