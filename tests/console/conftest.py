import pytest

from tests.console import company
from tests.console.visitor import Visitor
from tests.support.gateway import Gateway
from tests.support.policies import ADMIN_KEY


@pytest.fixture(scope="session")
def gateway(tmp_path_factory):
    """A gateway whose ledger has the company's calls. It is shared, so a test undoes what it changes."""
    folder = tmp_path_factory.mktemp("console")
    company.fill(folder / "data")
    with Gateway(folder, company.policy()) as running:
        yield running


@pytest.fixture
def visitor(gateway):
    with Visitor(gateway.url) as someone:
        yield someone


@pytest.fixture
def admin(gateway):
    with Visitor(gateway.url) as someone:
        yield someone.signed_in(ADMIN_KEY)


@pytest.fixture
def viewer(gateway):
    with Visitor(gateway.url) as someone:
        yield someone.signed_in(company.VIEWER_KEY)
