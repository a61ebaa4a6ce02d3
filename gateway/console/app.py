"""The console's routes, and what every one of them passes through."""

import logging
from collections.abc import Awaitable, Callable
from typing import TypeAlias
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp

from gateway.console import assets, sessions
from gateway.console.browser import check_origin, read_form, secured
from gateway.console.pages import incidents, prompts, providers, requests, sign_in, spend
from gateway.console.problems import Problem, problem_of
from gateway.console.visit import Console, Visit, redirect
from gateway.console.words import link
from gateway.pipeline.runtime import Runtime

log = logging.getLogger("gateway.console")

Page: TypeAlias = Callable[[Visit], Awaitable[Response]]


def create_console(runtime: Runtime) -> ASGIApp:
    console = Console(runtime)

    def route(path: str, page: Page, method: str = "GET", needs: str | None = "viewer") -> Route:
        async def endpoint(request: Request) -> Response:
            return secured(await _serve(Visit(console, request), page, needs))

        return Route(f"/console{path}", endpoint, methods=[method])

    routes = [
        route("/static/{name}", assets.serve, needs=None),
        route("/sign-in", sign_in.form, needs=None),
        route("/sign-in", sign_in.submit, "POST", needs=None),
        route("/sign-out", sign_in.leave, "POST"),
        route("", _home),
        route("/", _home),
        route("/spend", spend.overview),
        route("/spend/download", spend.download),
        route("/statement", spend.statement),
        route("/prompts", prompts.show),
        route("/prompts", prompts.change, "POST", needs="admin"),
        route("/providers", providers.show),
        route("/providers", incidents.change, "POST", needs="admin"),
        route("/requests", requests.listing),
        route("/{section}/", _without_slash),
        route("/requests/{id:path}", requests.one),
        route("/{rest:path}", _nowhere),
        route("/{rest:path}", _nowhere, "POST"),
    ]
    return Router(routes, redirect_slashes=False)


async def _serve(visit: Visit, page: Page, needs: str | None) -> Response:
    request = visit.request
    try:
        if needs:
            visit.operator = await visit.console.sessions.operator_of(visit.token)
            if visit.operator is None:
                return sign_in.ask_for_key(visit)
            if needs == "admin" and not visit.is_admin:
                advice = "Your key has the role viewer, which only reads. Ask an admin, or sign in with an admin's key."
                raise Problem(403, "Only an admin can change this", advice)
        if request.method == "POST":
            check_origin(request, has_token=bool(needs))
            visit.form = await read_form(request)
            if needs and not sessions.is_form_token(visit.token, visit.form.pop("csrf", "")):
                raise Problem(403, "This form is out of date", "Nothing was changed. Reload the page and try again.")
        return await page(visit)
    except Exception as error:
        if (problem := problem_of(error)).status == 500:
            log.exception("a console page failed", extra={"fields": {"page": page.__qualname__}})
        return await visit.page("problem", problem.status, problem=problem)


async def _home(visit: Visit) -> Response:
    return redirect("/console/spend")


async def _without_slash(visit: Visit) -> Response:
    return redirect(link(quote(visit.request.path_params["section"]), visit.request.query_params))


async def _nowhere(visit: Visit) -> Response:
    raise Problem(404, "There is no such page", "Check the address, or choose a section above.")
