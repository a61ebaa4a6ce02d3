import re

from tests.support.gateway import Gateway
from tests.support.policies import policy_for
from tests.support.provider import Provider
from tests.support.replies import fitting_reply


def imported(gateway):
    return re.findall(r"^import time: .*\| +([\w.]+)$", gateway.log, re.MULTILINE)


def test_a_start_imports_what_the_first_call_needs_and_no_heavy_library_more(tmp_path):
    environ = {"PYTHONPROFILEIMPORTTIME": "1"}
    with Provider(fitting_reply) as provider, Gateway(tmp_path, policy_for(provider.url), environ=environ) as gateway:
        at_start = imported(gateway)
        assert gateway.chat().status_code == 200
        assert imported(gateway)[len(at_start) :] == []
    packages = {name.partition(".")[0] for name in at_start}
    assert "sqlalchemy" in packages
    assert not packages & {"alembic", "genai_prices", "jinja2", "openpyxl", "psycopg", "pygments", "redis"}
