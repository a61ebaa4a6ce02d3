import asyncio
import gzip

from starlette.requests import Request
from starlette.responses import Response

from gateway.control.gauges import shared_gauges, worker_gauges
from gateway.server.admin.access import require_operator
from gateway.server.requests import runtime_of
from gateway.telemetry.metrics.exposition import CONTENT_TYPE


async def scrape(request: Request) -> Response:
    require_operator(request, "metrics")
    runtime = runtime_of(request)
    metrics = runtime.metrics
    shared = await shared_gauges(runtime, metrics)
    text = await metrics.scrape(worker_gauges(runtime, metrics), shared)
    if "gzip" not in request.headers.get("accept-encoding", ""):
        return Response(text, media_type=CONTENT_TYPE)
    packed = await asyncio.to_thread(gzip.compress, text, 1)
    return Response(packed, headers={"content-encoding": "gzip"}, media_type=CONTENT_TYPE)
