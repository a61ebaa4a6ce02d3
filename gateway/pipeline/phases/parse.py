"""The parse phase: checks the request's body, and reads the call's options."""

from gateway.pipeline.call import Call
from gateway.pipeline.options import read_options
from gateway.pipeline.threads import OFFLOAD_ABOVE, offload_if_large
from gateway.wire.body import Body
from gateway.wire.request import ParsedRequest


async def parse(call: Call, raw: bytes) -> None:
    call.received_at = call.runtime.clock.now()
    await offload_if_large(len(raw), _read, call, raw)


def keep_parsed_if_small(body: Body) -> None:
    """Let the phases up to `route` share one parse of a body. With a large one, each of them waits for a thread."""
    if body.size <= OFFLOAD_ABOVE:
        body.keep_parsed()


def use_request(call: Call, request: ParsedRequest) -> None:
    """Make this the request that later phases see and that attempts are built from."""
    call.request = request
    call.record.model, call.record.stream = request.model, request.stream


def parse_options(call: Call) -> None:
    """Read the `x-gateway-*` headers and the body's `gateway` object. Raises CallError."""
    call.options = read_options(call.downstream.headers, call.request.body.fields)
    call.record.user, call.record.tags = call.options.user, call.options.tags


def _read(call: Call, raw: bytes) -> None:
    keep_parsed_if_small(body := Body(raw))
    use_request(call, call.endpoint.read_request(body))
    parse_options(call)
