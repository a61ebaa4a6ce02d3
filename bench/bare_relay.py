"""The floor: Starlette and uvicorn with no keys, parsing, limits or books: bare_relay PORT UPSTREAM [aiohttp]

It calls the provider with the gateway's own client, or else with aiohttp, the quickest of the usual ones.
"""

import gc
import sys
from contextlib import asynccontextmanager, closing

import aiohttp
import uvicorn
from starlette.applications import Starlette
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from gateway.server.process.tuning import tune_interpreter
from gateway.upstream.http.pool import Pool
from gateway.upstream.network import Exchange


@asynccontextmanager
async def own_client(url):
    async def post(body):
        reply = await pool.send("POST", url, {b"content-type": b"application/json"}, body, Exchange(connect_timeout=5))
        return reply.headers["content-type"], reply.read

    with closing(Pool()) as pool:
        yield post


@asynccontextmanager
async def usual_client(url):
    async def post(body):
        reply = await session.post(url, data=body, headers={"content-type": "application/json"})
        return reply.headers["content-type"], reply.content.readany

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        yield post


def create_app(client):
    @asynccontextmanager
    async def lifespan(app):
        async with client as post:
            gc.freeze()
            yield {"post": post}

    async def pieces(read):
        while piece := await read():
            yield piece

    async def relay(request):
        kind, read = await request.state.post(await request.body())
        if kind == "text/event-stream":
            return StreamingResponse(pieces(read), media_type=kind)
        return Response(b"".join([piece async for piece in pieces(read)]), media_type=kind)

    return Starlette(routes=[Route("/v1/chat/completions", relay, methods=["POST"])], lifespan=lifespan)


if __name__ == "__main__":
    # Set up as a worker is, so that none of this counts to the gateway's credit.
    tune_interpreter()
    lean = {"access_log": False, "proxy_headers": False, "server_header": False, "log_level": "error"}
    client = (usual_client if "aiohttp" in sys.argv[3:] else own_client)(f"{sys.argv[2]}/v1/chat/completions")
    uvicorn.run(create_app(client), port=int(sys.argv[1]), backlog=8192, **lean)
