"""What a browser sends, and the rules that it is given."""

import asyncio
from urllib.parse import parse_qsl

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from gateway.console.context import PageError

_MAX_FORM = 64 * 1024
_FORM_TIME = 30.0
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; form-action 'self'; "
        "base-uri 'none'; frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
}


def add_security_headers(response: Response) -> Response:
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)
    return response


def is_over_tls(request: Request) -> bool:
    """A false claim harms only whoever makes it, so the proxy need not be known. Origin covers a silent proxy."""
    headers = request.headers
    return (
        request.scope["scheme"] == "https"
        or "https" in headers.get("x-forwarded-proto", "").lower()
        or headers.get("origin", "").startswith("https://")
    )


def check_origin(request: Request, *, has_token: bool) -> None:
    """Refuses a form that another site made the browser send."""
    headers = request.headers
    if site := headers.get("sec-fetch-site"):
        is_own = site in ("same-origin", "none")
    elif (origin := headers.get("origin")) and not has_token:
        # Over plain HTTP a browser says no more than this.
        is_own = origin.partition("://")[2] in (headers.get("host"), headers.get("x-forwarded-host"))
    else:
        is_own = True
    if not is_own:
        advice = "Open the console itself and try again. A proxy in front of it must pass on the Host header."
        raise PageError(403, "This form came from another site", advice)


async def read_form(request: Request) -> dict[str, str]:
    body = b""
    try:
        async with asyncio.timeout(_FORM_TIME):
            async for piece in request.stream():
                if len(body := body + piece) > _MAX_FORM:
                    raise PageError(413, "This form is too long", "Go back and shorten what you entered.")
        return dict(parse_qsl(body.decode(), keep_blank_values=True, max_num_fields=50))
    except (TimeoutError, ClientDisconnect, ValueError):
        raise PageError(
            400, "This form did not arrive whole", "Nothing was changed. Go back and send it again."
        ) from None
