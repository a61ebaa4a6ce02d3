import pytest

from gateway.config.faults import PolicyError
from gateway.config.loader import load_policy


@pytest.fixture
def load(tmp_path):
    def load(content, **environ):
        file = tmp_path / "policy.yaml"
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_policy(file, environ)

    return load


@pytest.fixture
def faults(load):
    def faults(content, **environ):
        with pytest.raises(PolicyError) as caught:
            load(content, **environ)
        return caught.value.faults

    return faults


@pytest.fixture
def fault(faults):
    """Return a loader for a policy with one mistake, which must give exactly one fault."""

    def fault(content, **environ):
        (only,) = faults(content, **environ)
        return only

    return fault
