"""The floor: Starlette and uvicorn with no keys, parsing, limits or books: bare_relay PORT UPSTREAM [aiohttp]

It calls the provider with the gateway's httpx transport, or else with aiohttp alone.
"""

import gc
import sys
from contextlib import asynccontextmanager

import aiohttp
import httpx
import uvicorn
from starlette.applications import Starlette
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from gateway.server.process.tuning import tune_interpreter
from gateway.upstream.transport import AiohttpTransport


@asynccontextmanager
async def own_client(url):
    async def post(body):
        request = httpx.Request("POST", url, headers={"content-type": "application/json"}, content=body)
        reply = await transport.handle_async_request(request)
        return reply.headers["content-type"], reply.aiter_bytes()

    async with AiohttpTransport() as transport:
        yield post


@asynccontextmanager
async def usual_client(url):
    async def post(body):
        reply = await session.post(url, data=body, headers={"content-type": "application/json"})
        return reply.headers["content-type"], reply.content.iter_any()

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        yield post


def create_app(client):
    @asynccontextmanager
    async def lifespan(app):
        async with client as post:
            gc.freeze()
            yield {"post": post}

    async def relay(request):
        kind, pieces = await request.state.post(await request.body())
        if kind == "text/event-stream":
            return StreamingResponse(pieces, media_type=kind)
        return Response(b"".join([piece async for piece in pieces]), media_type=kind)

    return Starlette(routes=[Route("/v1/chat/completions", relay, methods=["POST"])], lifespan=lifespan)


if __name__ == "__main__":
    # Set up as a worker is, so that none of this counts to the gateway's credit.
    tune_interpreter()
    lean = {"access_log": False, "proxy_headers": False, "server_header": False, "log_level": "error"}
    client = (usual_client if "aiohttp" in sys.argv[3:] else own_client)(f"{sys.argv[2]}/v1/chat/completions")
    uvicorn.run(create_app(client), port=int(sys.argv[1]), backlog=8192, **lean)
