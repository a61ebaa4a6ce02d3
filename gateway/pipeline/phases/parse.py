"""The parse phase: checks the request's body, and reads the call's options."""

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
    """Make this the request that later phases see and that attempts are built from."""
    call.request = request
    call.record.model, call.record.stream = request.model, request.stream


def parse_options(call: Call) -> None:
    """Read the `x-gateway-*` headers and the body's `gateway` object. Raises CallError."""
    call.options = read_options(call.downstream.headers, call.request.body.fields)
    call.record.user, call.record.tags = call.options.user, call.options.tags


def _read(call: Call, raw: bytes) -> ParsedRequest:
    return call.endpoint.read_request(Body(raw))
