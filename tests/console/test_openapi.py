import re

import jsonschema
from openapi_spec_validator import validate

from gateway.server.admin.openapi import description
from gateway.server.app import create_app
from tests.console.company import VIEWER_KEY
from tests.support.policies import ADMIN_KEY, KEY


def test_the_description_is_valid_and_for_operators(gateway):
    validate(gateway.get("/admin/openapi.json", VIEWER_KEY).json())
    assert gateway.get("/admin/openapi.json", KEY).status_code == 403


def test_it_names_every_route_under_admin_and_no_other():
    routes = [route for route in create_app(None).routes if route.path.startswith("/admin")]
    served = {(route.path_format, method.lower()) for route in routes for method in route.methods - {"HEAD"}}
    assert served == {(path, method) for path, methods in description()["paths"].items() for method in methods}


def test_replies_fit_their_schemas(gateway):
    def check(path, method, reply):
        described = description()["paths"][path][method]["responses"][str(reply.status_code)]
        schema = described["content"]["application/json"]["schema"] | {"components": description()["components"]}
        jsonschema.validate(reply.json(), schema)
        return reply.status_code

    def post(path, body, key=ADMIN_KEY):
        return check(path, "post", gateway.post(path.format(name="support-answer"), body, key))

    assert post("/admin/incident/disable/tenant", {"tenant": "docs", "reason": "drill"}) == 200
    assert post("/admin/prompts/{name}/rollback", {}) == 200
    queries = {"diff": "?from=1.0.0&to=1.1.0", "report": "?since=720h"}
    for path in (path for path, methods in description()["paths"].items() if "get" in methods):
        address = path.format(name="support-answer") + queries.get(path.rpartition("/")[2], "")
        assert check(path, "get", gateway.get(address, VIEWER_KEY)) == 200
    assert post("/admin/prompts/{name}/resume", {}) == 200
    assert post("/admin/incident/enable/tenant", {"tenant": "docs"}) == 200
    assert post("/admin/incident/purge", {"all": True}) == 200
    assert post("/admin/incident/purge", {"all": True}, VIEWER_KEY) == 403


def test_incident_bodies_have_the_fields_that_their_routes_take(gateway):
    for path, methods in description()["paths"].items():
        if path.startswith("/admin/incident/"):
            fields = methods["post"]["requestBody"]["content"]["application/json"]["schema"]["properties"]
            message = gateway.post(path, {"unknown": ""}, ADMIN_KEY).json()["error"]["message"]
            assert set(re.findall(r"\w+", message.partition("takes")[2])) - {"all"} == fields.keys() - {"all"}
