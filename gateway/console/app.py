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
from gateway.console.context import Console, PageContext, PageError, redirect, to_page_error
from gateway.console.formatting import link
from gateway.console.pages import incidents, prompts, providers, requests, sign_in, spend
from gateway.console.security import add_security_headers, check_origin, read_form
from gateway.pipeline.runtime import Runtime

log = logging.getLogger("gateway.console")

PageHandler: TypeAlias = Callable[[PageContext], Awaitable[Response]]


def create_console(runtime: Runtime) -> ASGIApp:
    console = Console(runtime)

    def route(path: str, page: PageHandler, method: str = "GET", needs: str | None = "viewer") -> Route:
        async def endpoint(request: Request) -> Response:
            return add_security_headers(await _serve(PageContext(console, request), page, needs))

        return Route(f"/console{path}", endpoint, methods=[method])

    routes = [
        route("/static/{name}", assets.serve, needs=None),
        route("/sign-in", sign_in.form, needs=None),
        route("/sign-in", sign_in.submit, "POST", needs=None),
        route("/sign-out", sign_in.sign_out, "POST"),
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


async def _serve(context: PageContext, page: PageHandler, needs: str | None) -> Response:
    request = context.request
    try:
        if needs:
            context.operator = await context.console.sessions.operator_of(context.token)
            if context.operator is None:
                return sign_in.redirect_to_sign_in(context)
            if needs == "admin" and not context.is_admin:
                advice = "Your key has the role viewer, which only reads. Ask an admin, or sign in with an admin's key."
                raise PageError(403, "Only an admin can change this", advice)
        if request.method == "POST":
            check_origin(request, has_token=bool(needs))
            context.form = await read_form(request)
            if needs and not sessions.is_valid_csrf_token(context.token, context.form.pop("csrf", "")):
                raise PageError(403, "This form is out of date", "Nothing was changed. Reload the page and try again.")
        return await page(context)
    except Exception as error:
        if (problem := to_page_error(error)).status == 500:
            log.exception("a console page failed", extra={"fields": {"page": page.__qualname__}})
        return await context.page("problem", problem.status, problem=problem)


async def _home(context: PageContext) -> Response:
    return redirect("/console/spend")


async def _without_slash(context: PageContext) -> Response:
    return redirect(link(quote(context.request.path_params["section"]), context.request.query_params))


async def _nowhere(context: PageContext) -> Response:
    raise PageError(404, "There is no such page", "Check the address, or choose a section above.")
