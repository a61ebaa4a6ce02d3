"""The floor: Starlette and uvicorn on the gateway's own transport, with no keys, parsing, limits or books."""

import gc
import sys
from contextlib import asynccontextmanager

import httpx
import uvicorn
from starlette.applications import Starlette
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from gateway.server.interpreter import tune_interpreter
from gateway.upstream.pool import Exchange, Pool


def create_app(upstream):
    url = httpx.URL(f"{upstream}/v1/chat/completions")

    @asynccontextmanager
    async def lifespan(app):
        async with Pool() as pool:
            gc.freeze()
            yield {"pool": pool}

    async def pieces(stream):
        try:
            async for piece in stream:
                yield piece
        finally:
            await stream.aclose()

    async def relay(request):
        outgoing = httpx.Request(
            "POST",
            url,
            headers={"content-type": "application/json"},
            stream=httpx.ByteStream(await request.body()),
            extensions={"exchange": Exchange(connect_timeout=5)},
        )
        reply = await request.state.pool.handle_async_request(outgoing)
        kind = reply.headers["content-type"]
        if kind == "text/event-stream":
            return StreamingResponse(pieces(reply.stream), media_type=kind)
        return Response(b"".join([piece async for piece in pieces(reply.stream)]), reply.status_code, media_type=kind)

    return Starlette(routes=[Route("/v1/chat/completions", relay, methods=["POST"])], lifespan=lifespan)


if __name__ == "__main__":
    # Set up as a worker is, so that none of this counts to the gateway's credit.
    tune_interpreter()
    lean = {"access_log": False, "proxy_headers": False, "server_header": False, "log_level": "error"}
    uvicorn.run(create_app(sys.argv[2]), port=int(sys.argv[1]), backlog=8192, **lean)
