import contextlib
import itertools

import pytest

from tests.support.gateway import Gateway
from tests.support.policies import policy_for
from tests.support.provider import Provider
from tests.support.redis_server import RedisServer
from tests.support.replies import fitting_reply


@pytest.fixture
def provider():
    with Provider(fitting_reply) as server:
        yield server


@pytest.fixture
def backup():
    with Provider(fitting_reply) as server:
        yield server


@pytest.fixture
def redis_server():
    with RedisServer() as server:
        yield server


@pytest.fixture(scope="session")
def running_gateway(tmp_path_factory):
    with Gateway(tmp_path_factory.mktemp("gateway"), policy_for("http://127.0.0.1:1")) as gateway:
        yield gateway


@pytest.fixture
def serve(running_gateway):
    """Loads a policy into the gateway that tests share. It makes one attempt a call, and its circuits stay closed."""

    def load(policy):
        for model in policy["models"].values():
            model.setdefault("retry", {"attempts": len(model["targets"])})
            model["circuit"] = {"failures": 1_000_000}
        return running_gateway.reload(policy)

    return load


@pytest.fixture
def launch(tmp_path):
    """Starts a gateway for this test alone."""
    numbers = itertools.count()
    with contextlib.ExitStack() as stack:
        yield lambda policy, *arguments, **options: stack.enter_context(
            Gateway(tmp_path / f"gateway-{next(numbers)}", policy, *arguments, **options)
        )
