"""The style sheet, the script and the icon, read once."""

import hashlib
from importlib.resources import files
from typing import TYPE_CHECKING

from starlette.responses import Response

if TYPE_CHECKING:
    from gateway.console.context import PageContext

_TYPES = {"console.css": "text/css", "console.js": "text/javascript", "icon.svg": "image/svg+xml"}
_CONTENT = {name: (files("gateway.console") / "static" / name).read_bytes() for name in _TYPES}
_VERSION = hashlib.sha256(b"".join(_CONTENT.values())).hexdigest()[:12]


def asset_url(name: str) -> str:
    return f"/console/static/{name}?v={_VERSION}"


async def serve(context: "PageContext") -> Response:
    if (name := context.request.path_params["name"]) not in _CONTENT:
        return Response(status_code=404)
    # During an upgrade, an old replica can be asked for the new file.
    caching = "max-age=31536000, immutable" if context.asked("v") == _VERSION else "no-store"
    return Response(_CONTENT[name], headers={"cache-control": caching}, media_type=_TYPES[name])
