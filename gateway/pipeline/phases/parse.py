"""The first phase: read the request and its options."""

from gateway.pipeline.call import Call
from gateway.pipeline.options import read_options
from gateway.pipeline.threads import offload_if_large
from gateway.wire.body import Body
from gateway.wire.request import ParsedRequest


async def parse(call: Call, raw: bytes) -> None:
    call.received_at = call.runtime.clock.now()
    use_request(call, await offload_if_large(len(raw), _read, call, raw))
    await offload_if_large(len(raw), parse_options, call)


def use_request(call: Call, request: ParsedRequest) -> None:
    """From here on, this is the request that attempts are made from."""
    call.request = request
    call.record.model, call.record.stream = request.model, request.stream


def parse_options(call: Call) -> None:
    call.options = read_options(call.downstream.headers, call.request.body.fields)
    call.record.user, call.record.tags = call.options.user, call.options.tags


def _read(call: Call, raw: bytes) -> ParsedRequest:
    return call.endpoint.read_request(Body(raw))
