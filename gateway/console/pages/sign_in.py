import logging
import re
from contextlib import suppress

from starlette.responses import Response

from gateway.console import sessions
from gateway.console.browser import is_over_tls
from gateway.console.reports import spend
from gateway.console.throttle import client_behind, is_too_long_to_guess, throttles_of, words_for_wait
from gateway.console.visit import Visit, redirect
from gateway.console.words import link
from gateway.ledger.errors import Unavailable
from gateway.ledger.session_revocations import operator_with
from gateway.ledger.sessions import LIFETIME

log = logging.getLogger("gateway.console")

_OWN_PAGE = re.compile(r"/console/(spend|statement|prompts|providers|requests)(/[\w%-]+)?(\?[!-~]*)?", re.ASCII)
_REFUSED = "That key does not open the console. Use an operator's key with the role viewer or admin."
_ENDED = {
    "page": "Your session has ended. Sign in again to go on.",
    "form": "Your session had ended, so nothing was changed. Sign in, then make the change again.",
}


def ask_for_key(visit: Visit) -> Response:
    """Sends someone who is not signed in to the form, and from there back to where they were going."""
    scope = visit.request.scope
    query = scope["query_string"].decode("latin-1")
    wanted = _own_page(scope["raw_path"].decode("latin-1") + (f"?{query}" if query else ""))
    ended = "form" if wanted and visit.request.method == "POST" else "page" if visit.token else None
    return redirect(link("sign-in", next=wanted, ended=ended))


async def form(visit: Visit) -> Response:
    visit.analysts.warm_up(spend.nothing)  # while the operator looks for their key
    notice = _ENDED.get(visit.asked("ended") or "")
    return await visit.page("sign_in", next=_own_page(visit.asked("next")), notice=notice, fault=None)


async def submit(visit: Visit) -> Response:
    throttle, client = throttles_of(visit.request).operator_routes, client_behind(visit.request)
    text, wanted = visit.form.get("key", "").strip().encode(), _own_page(visit.form.get("next"))
    clock = visit.runtime.clock
    wait = throttle.wait(client, clock.now())
    key = visit.policy.find_key(text) if not wait or is_too_long_to_guess(text) else None
    if key and (operator := operator_with(key, clock.wall())):
        token = await visit.console.sessions.begin(key)
        log.info("signed in", extra={"fields": {"operator": operator.name, "client": client.peer}})
        return _with_cookie(visit, redirect(wanted or "/console/spend"), token, LIFETIME)
    if wait:
        response = await visit.page("sign_in", 429, next=wanted, notice=None, fault=words_for_wait(wait))
        response.headers["retry-after"] = str(wait)
        return response
    throttle.failed(client, clock.now())
    log.info("sign-in refused", extra={"fields": {"client": client.peer, "forwarded_for": client.forwarded_for}})
    return await visit.page("sign_in", 403, next=wanted, notice=None, fault=_REFUSED)


async def leave(visit: Visit) -> Response:
    # With the ledger down the cookie must still go, or whoever uses this browser next would be signed in.
    with suppress(Unavailable):
        await visit.console.sessions.end(visit.token)
    return _with_cookie(visit, redirect(link("sign-in")), "", 0)


def _with_cookie(visit: Visit, response: Response, token: str, seconds: int) -> Response:
    # Lax and not Strict, so that a link in an alert opens signed in. No GET changes anything.
    secure = is_over_tls(visit.request)
    response.set_cookie(sessions.COOKIE, token, seconds, path="/console", secure=secure, httponly=True, samesite="lax")
    return response


def _own_page(path: str | None) -> str | None:
    return path if path and _OWN_PAGE.fullmatch(path) else None
