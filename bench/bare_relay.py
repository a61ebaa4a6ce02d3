"""The floor: Starlette and uvicorn on the gateway's own transport, with no keys, parsing, limits or books."""

import gc
import sys
from contextlib import asynccontextmanager, closing

import uvicorn
from starlette.applications import Starlette
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from gateway.server.interpreter import tune_interpreter
from gateway.upstream.http.pool import Pool
from gateway.upstream.network import Exchange


def create_app(upstream):
    url, headers = f"{upstream}/v1/chat/completions", {b"content-type": b"application/json"}

    @asynccontextmanager
    async def lifespan(app):
        with closing(Pool()) as pool:
            gc.freeze()
            yield {"pool": pool}

    async def pieces(reply):
        try:
            while piece := await reply.read():
                yield piece
        finally:
            await reply.aclose()

    async def relay(request):
        reply = await request.state.pool.send("POST", url, headers, await request.body(), Exchange(connect_timeout=5))
        kind = reply.headers["content-type"]
        if kind == "text/event-stream":
            return StreamingResponse(pieces(reply), media_type=kind)
        return Response(b"".join([piece async for piece in pieces(reply)]), reply.status, media_type=kind)

    return Starlette(routes=[Route("/v1/chat/completions", relay, methods=["POST"])], lifespan=lifespan)


if __name__ == "__main__":
    # Set up as a worker is, so that none of this counts to the gateway's credit.
    tune_interpreter()
    lean = {"access_log": False, "proxy_headers": False, "server_header": False, "log_level": "error"}
    uvicorn.run(create_app(sys.argv[2]), port=int(sys.argv[1]), backlog=8192, **lean)
